"""Flow networks, their checkpoints, and the flow that a network gives for two frames."""

from flowrecon.models.adapter import adapt
from flowrecon.models.checkpoint import load_checkpoint, save_checkpoint
from flowrecon.models.estimate import estimate_flow
from flowrecon.models.lknet import LKNet
from flowrecon.models.loading import load
from flowrecon.models.pwcnet import PWCNet
from flowrecon.models.raft import RAFT
from flowrecon.network import Prediction

__all__ = [
    "RAFT",
    "LKNet",
    "PWCNet",
    "Prediction",
    "adapt",
    "estimate_flow",
    "load",
    "load_checkpoint",
    "save_checkpoint",
]
