"""What to tell a caller who passes something other than the network that a function needs."""

import os

from torch import nn

from flowrecon._core.foreign import origin_of
from flowrecon.models import _published, registry
from flowrecon.models.adapter import Adapted


def model_error(model: object, wanted: str, otherwise: str = "") -> TypeError:
    """The error for ``model``. It ends with ``otherwise`` if there is no better advice."""
    kind = type(model).__name__
    if kind in registry.classes():
        kind = f"the {kind} of {type(model).__module__}"
    advice = advice_for(model) or otherwise
    return TypeError(f"model must be {wanted}, but got {kind}. {advice}".strip())


def advice_for(model: object) -> str | None:
    """How to get one of flowrecon's networks from ``model``, if that is possible."""
    if isinstance(model, (str, os.PathLike)):
        return "Open it first, with flowrecon.models.load, or load_checkpoint for a checkpoint."
    if isinstance(model, tuple) and model and registry.class_of(model[0]):
        return "Pass only the first of the two results of load_checkpoint."
    if not isinstance(model, nn.Module):
        return "Open these weights with RAFT.from_published." if _published.find(model) else None
    # Many of these have RAFT's first keys, but are no plain RAFT.
    if isinstance(model, Adapted) or origin_of(model) == "ptlflow":
        return None
    for name, part in model.named_modules():
        if name and registry.class_of(part):
            return f"Pass it without its wrapper, as model.{name}."
    if _published.find(model.state_dict()):
        return (
            "Convert torchvision's or the authors' RAFT with "
            "flowrecon.models.RAFT.from_published(model.state_dict()). To run it as it is, pass "
            "flowrecon.models.adapt(model), with scale=(0, 255) and multiple=8 for the authors'."
        )
    return None
