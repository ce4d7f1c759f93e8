"""Reading and adding at the ends of a flow's vectors, in plain torch, for the warps' twins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core.precision import widen
from flowrecon._kernels.gaps import alarm

# Every float type holds this as a whole number, and it lies far outside any frame.
FAR = 2**29
# A position further out than this is not reflected, and reads the border. So does an infinite one.
MOST_REFLECTED = FAR // 4
# The parameter of Keys' cubic kernel, as in grid_sample.
_KEYS = -0.75


def usable_flow(flow: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The flow with finite values only, and the mask of the pixels where it was NaN."""
    lost = flow.isnan().any(1, keepdim=True)
    return flow.to(dtype).masked_fill(lost, 0).clamp(-FAR, FAR), lost


def restore_nan(out: Tensor, flow: Tensor, lost: Tensor) -> Tensor:
    # This depends on the flow, so that even a nearest warp gives the flow a gradient, of zero.
    return torch.where(lost, flow[:, :1] * 0 + torch.nan, out)


def pixel_origins(flow: Tensor, offset: Tensor | None) -> tuple[Tensor, Tensor]:
    """The integer x and y in the image from which the flow's vectors start."""
    x = torch.arange(flow.shape[3], device=flow.device).view(1, 1, 1, -1)
    y = torch.arange(flow.shape[2], device=flow.device).view(1, 1, -1, 1)
    if offset is None:
        return x, y
    offset = offset.clamp(-FAR // 2, FAR // 2)[:, :, None, None]
    return x + offset[:, :1], y + offset[:, 1:]


class _Axis(NamedTuple):
    """Along one axis: the tap before each vector's end, and how far beyond it the vector ends."""

    tap: Tensor
    fraction: Tensor
    size: int

    def pixel(self, step: int, padding: str) -> tuple[Tensor, Tensor]:
        """The pixel that stands for the tap ``step`` further on, and whether it is another."""
        tap, last = self.tap + step, self.size - 1
        pixel = tap
        if padding == "reflection":
            period = (tap * 0 + 2 * last).clamp(min=1)  # a tensor, since the size may be symbolic
            mirrored = last - (tap.abs() % period - last).abs()
            pixel = torch.where(self.tap.abs() > MOST_REFLECTED, tap, mirrored)
        pixel = pixel.clamp(0, last)
        return pixel, pixel != tap

    def weights(self, mode: str) -> dict[int, Tensor]:
        """The taps' steps from the position's own, and their weights."""
        t = self.fraction
        if mode != "bicubic":
            return {0: 1 - t, 1: t} if mode == "bilinear" else {0: torch.ones_like(t)}
        s = 1 - t
        near = [1 + d * d * ((_KEYS + 2) * d - (_KEYS + 3)) for d in (t, s)]
        return {-1: _KEYS * t * s * s, 0: near[0], 1: near[1], 2: _KEYS * t * t * s}


def _axes(
    flow: Tensor, offset: Tensor | None, size: Sequence[int], mode: str, absolute: bool
) -> tuple[_Axis, _Axis]:
    # The fraction comes from the flow alone, so it loses no precision on wide images.
    whole = flow.detach().floor()
    fraction = flow - whole
    step = whole.long() + (fraction >= 0.5).long() if mode == "nearest" else whole.long()
    x, y = (0, 0) if absolute else pixel_origins(flow, offset)
    return (
        _Axis(x + step[:, :1], fraction[:, :1], size[1]),
        _Axis(y + step[:, 1:], fraction[:, 1:], size[0]),
    )


def _rise(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    # A neighbour of weight 0 sets the right-hand derivative, but must not spread its NaN.
    step = b - a
    return step.masked_fill((t == 0) & ~step.isfinite(), 0)


def lerp(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    return a + t * _rise(a, b, t)


def _blend(values: dict[int, Tensor], weights: dict[int, Tensor], t: Tensor) -> Tensor:
    out = values[0]
    for step, weight in weights.items():
        if step:
            rise = _rise(values[0], values[step], t)
            # The weight must not get 0 times NaN as its gradient. `gather` adds the NaN itself.
            out = out + torch.where(rise.isfinite(), weight, weight.detach()) * rise
    return out


def _taps(
    x: _Axis, y: _Axis, steps: Sequence[int], padding: str, channels: int
) -> Iterator[tuple[int, int, Tensor, Tensor | None]]:
    """Each tap's steps along x and y, its index in the flattened frame, and where it is 0."""
    columns = [(dx, *x.pixel(dx, padding)) for dx in steps]
    for dy in steps:
        row, moved_y = y.pixel(dy, padding)
        for dx, column, moved_x in columns:
            index = (row * x.size + column).flatten(2).expand(-1, channels, -1)
            yield dx, dy, index, moved_x | moved_y if padding == "zeros" else None


def gather(
    image: Tensor,
    flow: Tensor,
    offset: Tensor | None,
    mode: str,
    padding: str,
    absolute: bool = False,
) -> Tensor:
    """Read the image where the flow points. With ``absolute``, every vector starts at (0, 0)."""
    pixels = widen(image).flatten(2)
    flow, lost = usable_flow(flow, pixels.dtype)
    x, y = _axes(flow, offset, image.shape[2:], mode, absolute)
    along, down = x.weights(mode), y.weights(mode)
    rows: dict[int, dict[int, Tensor]] = {dy: {} for dy in down}
    for dx, dy, index, outside in _taps(x, y, list(along), padding, image.shape[1]):
        values = pixels.gather(2, index).reshape(*image.shape[:2], *flow.shape[2:])
        rows[dy][dx] = values if outside is None else values.masked_fill(outside, 0)
    out = _blend({dy: _blend(row, along, x.fraction) for dy, row in rows.items()}, down, y.fraction)
    if mode != "nearest":
        out = out + alarm(flow.sum(1, keepdim=True), ~out.isfinite())
    return restore_nan(out, flow, lost).to(image.dtype)


def scatter(
    values: Tensor,
    flow: Tensor,
    offset: Tensor | None,
    size: Sequence[int],
    mode: str,
    padding: str,
    absolute: bool = False,
) -> Tensor:
    """Add each value to the pixels of a frame of ``size`` that the warp would read it from."""
    wide = widen(values)
    flow, lost = usable_flow(flow, wide.dtype)
    wide = wide.masked_fill(lost, 0)
    x, y = _axes(flow, offset, size, mode, absolute)
    along, down = x.weights(mode), y.weights(mode)
    out = wide.new_zeros(*values.shape[:2], size[0] * size[1])
    for dx, dy, index, outside in _taps(x, y, list(along), padding, values.shape[1]):
        share = wide if outside is None else wide.masked_fill(outside, 0)
        if mode != "nearest":
            share = share * down[dy] * along[dx]
        out = out.scatter_add(2, index, share.flatten(2))
    return out.reshape(*values.shape[:2], *size).to(values.dtype)
