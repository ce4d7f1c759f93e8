"""Pixels that hold NaN, such as the borders that motion correction leaves. This is not public.

They are filled, so that filters and networks can run, and then masked. Each mask here is
``(N, 1, H, W)``, with 1 for a pixel that counts.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.ops.warp import resample2d

_LEAST_WEIGHT = 1e-12


def known_pixels(frames: Tensor) -> Tensor:
    """Where no channel, along dimension 1, is NaN."""
    return (~frames.isnan().any(1, keepdim=True)).to(frames.dtype)


def filled(maps: Tensor, known: Tensor) -> Tensor:
    """``(N, C, H, W)``, continued smoothly from the known pixels, or 0 if there are none."""
    return _push_pull(maps.masked_fill(known == 0, 0), known)


def _push_pull(sums: Tensor, weight: Tensor) -> Tensor:
    """Each pixel takes the mean of the smallest block around it that holds known pixels."""
    means, size = sums / weight.clamp_min(_LEAST_WEIGHT), sums.shape[2:]
    if max(size) == 1:
        return means
    half = [(side + 1) // 2 for side in size]
    coarse = _push_pull(*(functional.interpolate(x, half, mode="area") for x in (sums, weight)))
    coarse = functional.interpolate(coarse, size, mode="bilinear")
    return torch.where(weight >= 0.5, means, coarse.lerp(means, 2 * weight))


def clear_of_gaps(known: Tensor, margin: int) -> Tensor:
    """The known pixels that lie more than ``margin`` from any unknown block of 3x3 pixels.

    A window that reaches into such a gap sees the filling. Thinner gaps, such as dead pixels, are
    filled well enough by their neighbours, and a margin around each would leave nothing.
    """
    gaps = 1 - _dilated(known, 1)
    return known * (1 - _dilated(gaps, margin + 1))


def _dilated(mask: Tensor, radius: int) -> Tensor:
    side = 2 * radius + 1
    mask = functional.max_pool2d(mask, (side, 1), 1, (radius, 0))
    return functional.max_pool2d(mask, (1, side), 1, (0, radius))


def shrunk(known: Tensor, size: tuple[int, int]) -> Tensor:
    """The mask at another size, where a pixel is known if most of its area is."""
    return (functional.interpolate(known, size, mode="area") > 0.5).to(known.dtype)


def ends_on(flow: Tensor, known: Tensor, offset: Tensor | None = None) -> Tensor:
    """Where a vector ends on a pixel that the other frame's mask lets through."""
    return resample2d(known, flow.detach().to(known.dtype), mode="nearest", offset=offset)


def common_box(known: Tensor) -> tuple[slice, slice]:
    """The rows and columns around what is known in both frames ``(2, 1, H, W)``, or else all.

    It reads the mask on the host.
    """
    both = known.amin((0, 1)) > 0
    if not both.any():
        return slice(None), slice(None)
    rows, columns = (both.any(dim).nonzero()[:, 0].tolist() for dim in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
