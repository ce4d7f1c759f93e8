"""The order of the work on one pair, from its smallest copy to the frames themselves."""

from collections.abc import Callable

import torch
from torch import Tensor

from flowrecon.fit._coarse import fit_coarse
from flowrecon.fit._fine import fit_fine
from flowrecon.fit._planes import MAX_SIDE
from flowrecon.ops.pyramid import resize, resize_flow
from flowrecon.ops.splatting import splat
from flowrecon.ops.unknown import clear_of_gaps, shrunk
from flowrecon.ops.warp import resample2d

# The coarse stage ends at a quarter of the size, or at the first level with this many pixels.
_MOST_COARSE = 40_000
_COARSE_LEVELS = 3
# In the backward flow, a vector's weight falls by a factor of e for each 1% of error in colour.
_SHARPNESS = 100.0
# How far the blur, the warp and the census window reach, at full size and at the other levels.
_MARGIN, _COARSE_MARGIN = 2, 1


def fit_pair(
    pair: Tensor,
    initial: Tensor | None,
    steps: int,
    smoothness: float,
    progress: Callable[[float], object] = lambda share: None,
    known: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The flow ``(1, 2, H, W)`` between two frames ``(2, C, H, W)`` in [0, 1].

    Where ``known``, ``(2, 1, H, W)``, is 0, the frames have been filled, and are not compared.
    """
    levels = [pair, _halved(pair, pair)]
    if initial is None:
        while len(levels) < 3 or _too_large(levels[-1]):
            levels.append(_halved(pair, levels[-1]))
        flow, given = _large_motion(levels, known), None
    else:
        half = levels[1].shape[2], levels[1].shape[3]
        both = initial, _reverse(pair, initial, known)
        flow = given = torch.cat([resize_flow(flow, half) for flow in both])
    work = [frames[0, 0].numel() for frames in levels]
    for level, frames in reversed(list(enumerate(levels))):
        backward = flow[1:]
        flow = fit_fine(frames, flow, given, level, steps, smoothness, _usable(known, frames))
        given = initial
        progress(sum(work[level:]) / sum(work))
    return flow, backward


def _too_large(frames: Tensor) -> bool:
    return frames[0, 0].numel() > _MOST_COARSE or max(frames.shape[2:]) > MAX_SIDE


def _halved(pair: Tensor, level: Tensor) -> Tensor:
    return resize(pair, ((level.shape[2] + 1) // 2, (level.shape[3] + 1) // 2), antialias=True)


def _usable(known: Tensor | None, level: Tensor) -> Tensor | None:
    """The pixels of a level whose comparison reads nothing of the filling."""
    if known is None:
        return None
    size = level.shape[2], level.shape[3]
    return clear_of_gaps(
        shrunk(known, size), _MARGIN if size == known.shape[2:] else _COARSE_MARGIN
    )


def _large_motion(levels: list[Tensor], known: Tensor | None) -> Tensor:
    """Both flows at the last of ``levels``."""
    coarse = levels[-2:]
    while len(coarse) <= _COARSE_LEVELS:
        coarse.append(_halved(levels[0], coarse[-1]))
    flow = levels[0].new_zeros(2, 2, 1, 1)
    for finer, frames in zip(coarse[-2::-1], coarse[:0:-1], strict=True):
        size = frames.shape[2], frames.shape[3]
        flow, detailed = fit_coarse(frames, finer, resize_flow(flow, size), _usable(known, frames))
    return detailed


def _reverse(pair: Tensor, flow: Tensor, known: Tensor | None) -> Tensor:
    """The backward flow. Where vectors collide, the one whose colours match best wins."""
    first, second = pair.split(1)
    miss = (resample2d(second, flow) - first).abs_().mean(1, keepdim=True)
    weight = miss.mul_(-_SHARPNESS).clamp_min_(-10).exp_()
    weight = weight if known is None else weight * known[:1]
    sums = splat(torch.cat((flow * weight, weight), 1), flow)
    # What nothing reaches takes the vector of its own place.
    return -(sums[:, :2] + 1e-6 * flow) / (sums[:, 2:] + 1e-6)
