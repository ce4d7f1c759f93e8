"""What to tell a caller who passes something other than one of our networks."""

import os

from torch import nn

from flowrecon.models import _published
from flowrecon.models.pwcnet import PWCNet
from flowrecon.models.raft import RAFT


def refusal(model: object, otherwise: str) -> TypeError:
    """The error for ``model``. It ends with ``otherwise`` if there is no better cure."""
    kind = type(model).__name__
    if kind in ("PWCNet", "RAFT"):
        kind = f"the {kind} of {type(model).__module__}"
    cure = _cure(model) or otherwise
    return TypeError(f"model must be flowrecon's own, a PWCNet or a RAFT, but got {kind}. {cure}")


def _cure(model: object) -> str | None:
    if isinstance(model, (str, os.PathLike)):
        return "Open a file first, with load_checkpoint or RAFT.from_published."
    if isinstance(model, tuple) and model and isinstance(model[0], (PWCNet, RAFT)):
        return "Pass only the first of the two results of load_checkpoint."
    if not isinstance(model, nn.Module):
        return "Open these weights with RAFT.from_published." if _published.find(model) else None
    for name, part in model.named_modules():
        if isinstance(part, (PWCNet, RAFT)):
            return f"Pass it without its wrapper, as model.{name}."
    if _published.find(model.state_dict()):
        return (
            "Convert torchvision's or the authors' RAFT with "
            "flowrecon.models.RAFT.from_published(model.state_dict())."
        )
    return None
