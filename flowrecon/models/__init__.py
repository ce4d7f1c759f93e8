"""Flow networks and their checkpoints."""

from flowrecon.models.checkpoint import load_checkpoint, save_checkpoint
from flowrecon.models.pwcnet import PWCNet

__all__ = ["PWCNet", "load_checkpoint", "save_checkpoint"]
