"""Reading and adding at the ends of a flow's vectors, in plain torch, for the warps' twins."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core.precision import widen

# Whole in every float type, and far outside any frame.
FAR = 2**29


def usable_flow(flow: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The flow with finite values only, and the mask of the pixels where it was NaN."""
    lost = flow.isnan().any(1, keepdim=True)
    return flow.to(dtype).masked_fill(lost, 0).clamp(-FAR, FAR), lost


def restore_nan(out: Tensor, flow: Tensor, lost: Tensor) -> Tensor:
    # Through the usable flow, so that a nearest warp gives it a gradient too: zero.
    return torch.where(lost, flow[:, :1] * 0 + torch.nan, out)


def pixel_origins(flow: Tensor, offset: Tensor | None) -> tuple[Tensor, Tensor]:
    """The integer x and y in the image from which the flow's vectors start."""
    x = torch.arange(flow.shape[3], device=flow.device).view(1, 1, 1, -1)
    y = torch.arange(flow.shape[2], device=flow.device).view(1, 1, -1, 1)
    if offset is None:
        return x, y
    offset = offset.clamp(-FAR // 2, FAR // 2)[:, :, None, None]
    return x + offset[:, :1], y + offset[:, 1:]


class _Footprint(NamedTuple):
    """Each vector's top-left tap, and how far beyond it the vector ends."""

    x: Tensor
    y: Tensor
    right: Tensor
    down: Tensor


def _footprint(flow: Tensor, offset: Tensor | None, mode: str) -> _Footprint:
    # The fraction comes from the flow alone, so it loses no precision on wide images.
    whole = flow.detach().floor()
    fraction = flow - whole
    step = whole.long() + (fraction >= 0.5).long() if mode == "nearest" else whole.long()
    x, y = pixel_origins(flow, offset)
    return _Footprint(x + step[:, :1], y + step[:, 1:], fraction[:, :1], fraction[:, 1:])


def _tap(x: Tensor, y: Tensor, size: Sequence[int], channels: int) -> tuple[Tensor, Tensor]:
    """The index of the nearest pixel in the flattened frame, and whether the tap is outside."""
    inside_x, inside_y = x.clamp(0, size[1] - 1), y.clamp(0, size[0] - 1)
    index = (inside_y * size[1] + inside_x).flatten(2).expand(-1, channels, -1)
    return index, (inside_x != x) | (inside_y != y)


def _lerp(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    # A neighbour of weight 0 sets the right-hand derivative, but must not spread its NaN.
    step = b - a
    return a + t * step.masked_fill((t == 0) & ~step.isfinite(), 0)


def gather(image: Tensor, flow: Tensor, offset: Tensor | None, mode: str, padding: str) -> Tensor:
    pixels = widen(image).flatten(2)
    flow, lost = usable_flow(flow, pixels.dtype)
    at = _footprint(flow, offset, mode)

    def read(dx: int, dy: int) -> Tensor:
        index, outside = _tap(at.x + dx, at.y + dy, image.shape[2:], image.shape[1])
        values = pixels.gather(2, index).reshape(*image.shape[:2], *flow.shape[2:])
        return values.masked_fill(outside, 0) if padding == "zeros" else values

    out = read(0, 0)
    if mode == "bilinear":
        top, bottom = _lerp(out, read(1, 0), at.right), _lerp(read(0, 1), read(1, 1), at.right)
        out = _lerp(top, bottom, at.down)
    return restore_nan(out, flow, lost).to(image.dtype)


def scatter(
    values: Tensor,
    flow: Tensor,
    offset: Tensor | None,
    size: Sequence[int],
    mode: str,
    padding: str,
) -> Tensor:
    """Add each value to the pixels of a frame of ``size`` that the warp would read it from."""
    wide = widen(values)
    flow, lost = usable_flow(flow, wide.dtype)
    wide = wide.masked_fill(lost, 0)
    at = _footprint(flow, offset, mode)
    out = wide.new_zeros(*values.shape[:2], size[0] * size[1])
    for dx, dy in [(0, 0), (1, 0), (0, 1), (1, 1)] if mode == "bilinear" else [(0, 0)]:
        index, outside = _tap(at.x + dx, at.y + dy, size, values.shape[1])
        share = wide.masked_fill(outside, 0) if padding == "zeros" else wide
        if mode == "bilinear":
            share = share * (at.down if dy else 1 - at.down) * (at.right if dx else 1 - at.right)
        out = out.scatter_add(2, index, share.flatten(2))
    return out.reshape(*values.shape[:2], *size).to(values.dtype)
