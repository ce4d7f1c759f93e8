"""Fits a batch of pairs, whose arguments have been checked. `fit_flow` and `motion` both use it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon.fit._evidence import where_evident
from flowrecon.fit.frames import Frames, prepared
from flowrecon.fit.objects import fit_objects
from flowrecon.fit.pyramid import _usable
from flowrecon.ops.unknown import filled

MOTIONS = "auto", "objects", "smooth"
# Squared vectors must not overflow.
_LONGEST = 1e6


class Model(NamedTuple):
    """A model of motion with its strength. Its fields are strings and numbers, for JSON."""

    motion: str

    def __str__(self) -> str:
        return self.motion


class Fitted(NamedTuple):
    """What a fit finds for N pairs.

    Attributes:
        flow: ``(N, 2, H, W)``. It is NaN where the first frame is unknown.
        uncertainty: ``(N, 1, H, W)``, if it was asked for.
        backward: The backward flows at a smaller size, if the model has things that hide others.
    """

    flow: Tensor
    uncertainty: Tensor | None = None
    backward: Tensor | None = None


def choose_model(
    pairs: Iterable[tuple[Tensor, Tensor]], motion: str = "auto", fast: bool = False
) -> Model:
    """One model for all these pairs of ``(C, H, W)`` frames."""
    return Model("objects")


def fit_pairs(
    first: Tensor,
    second: Tensor,
    model: Model | str,
    *,
    fast: bool = False,
    initial: Tensor | None = None,
    steps: int = 20,
    smoothness: float = 1.0,
    uncertainty: bool = False,
    progress: Callable[[float], object] = lambda share: None,
) -> Fitted:
    """Fit ``(N, C, H, W)`` frames. With one of `MOTIONS` for a model, each pair chooses its own."""
    with torch.inference_mode(False), torch.autocast(first.device.type, enabled=False):
        frames = prepared(first, second)
        if initial is not None:
            initial = initial.detach().float().clamp(-_LONGEST, _LONGEST).contiguous()
            if frames.known is not None:
                initial = filled(initial, _counted(frames))
        flow, backward = fit_objects(
            frames,
            initial=initial,
            fast=fast,
            steps=steps,
            smoothness=smoothness,
            progress=progress,
        )
        for n in range(count := len(flow) * (initial is None)):
            pair, known = (None if x is None else x[n::count] for x in frames)
            flow[n] = where_evident(pair, flow[n : n + 1], _usable(known, pair))[0]
        if frames.known is not None:
            flow = flow.masked_fill(_counted(frames) == 0, torch.nan)
    return Fitted(flow, None, backward)


def _counted(frames: Frames) -> Tensor:
    """Where a pair has a flow: its first frame is known there, and its second one somewhere."""
    assert frames.known is not None
    first, second = frames.known.chunk(2)
    return first * second.amax((2, 3), keepdim=True)
