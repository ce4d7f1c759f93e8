"""The model of things that move apart and hide each other."""

from collections.abc import Callable

import torch
from torch import Tensor

from flowrecon.fit.frames import Frames
from flowrecon.fit.pyramid import fit_pair


def fit_objects(
    frames: Frames,
    *,
    initial: Tensor | None = None,
    fast: bool = False,
    steps: int = 20,
    smoothness: float = 1.0,
    progress: Callable[[float], object] = lambda share: None,
) -> tuple[Tensor, Tensor]:
    """The flows ``(N, 2, H, W)``, and the backward flows at half that size or less."""
    count, found = len(frames.images) // 2, []
    for n in range(count):
        pair, known = (None if x is None else x[n::count].contiguous() for x in frames)
        given = None if initial is None else initial[n : n + 1]
        found.append(fit_pair(pair, given, steps, smoothness, lambda share: None, known))
        progress((n + 1) / count)
    flows, backward = zip(*found, strict=True)
    return torch.cat(flows), torch.cat(backward)
