"""Puts stored weights into a network that the user has built."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from flowrecon.models import _ptlflow, _published
from flowrecon.models.raft import RAFT

Weights = Mapping[str, Any]
# Checkpoints, ours among them, keep their state dict under one of these keys.
_PLACES = "weights", "state_dict", "model"


def fill(network: nn.Module, path: Path, contents: Any, own: nn.Module | None = None) -> None:
    """Load all of the network's weights, or none. ``own`` is our network that the file holds."""
    if not isinstance(contents, Mapping):
        raise ValueError(f"{path} holds no state dict, but a {type(contents).__name__}.")
    stored = next((contents[k] for k in _PLACES if isinstance(contents.get(k), Mapping)), contents)
    wanted = network.state_dict()
    for weights in _spellings(stored, own):
        if not _misfit(weights, wanted):
            network.load_state_dict(weights)
            _ptlflow.restore_settings(network, contents)
            return
    raise ValueError(f"{path} holds the weights of another network: {_misfit(stored, wanted)}.")


def _spellings(stored: Weights, own: nn.Module | None) -> Iterator[Weights]:
    """The weights as they are, and those of a plain RAFT in the keys of each of its projects."""
    yield stored
    yield _unwrapped(stored)
    if own is None and _published.find(stored):
        with suppress(ValueError):
            own = RAFT.from_published(stored)
    if isinstance(own, RAFT):
        yield own.state_dict()
        for origin in _published.ORIGINS:
            yield _unwrapped(own.to_published(origin))


def _unwrapped(weights: Weights) -> Weights:
    return {str(key).removeprefix("module."): value for key, value in weights.items()}


def _misfit(weights: Weights, wanted: Weights) -> str | None:
    for key, like in wanted.items():
        # Files from before torch counted a batch norm's batches load without that count.
        if key not in weights and not key.endswith("num_batches_tracked"):
            return f"it lacks {key}"
        is_sized = isinstance(like, Tensor) and not nn.parameter.is_lazy(like)
        if is_sized and (shape := getattr(weights.get(key, like), "shape", ())) != like.shape:
            return f"its {key} has shape {tuple(shape)}, and not {tuple(like.shape)}"
    return next(
        (f"its {key} has no place in this one" for key in weights if key not in wanted), None
    )
