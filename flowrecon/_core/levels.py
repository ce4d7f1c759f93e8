"""Brings frames that use little of their range, as 12 bits do in a 16-bit file, to [0, 1].

Samples that are not finite are unknown, and take no part. Off the CPU, no value is read on the
host. `fit_flow` finds the same levels with the kernels of ``csrc/common/stretch.h``.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Frames that span less than this are dim. A 14-bit camera spans a quarter at most.
_DIM = 0.3
# The share of the values that may lie beyond each end, such as a sensor's hot and dead pixels.
STRAYS = 1e-3
# A 16-bit level is larger. Less than this is rounding, and stretching it would show nothing.
_FLAT = 1e-6
# A stamp covers at most this share of the pixels, and its rim is at most this many cells wide.
STAMP_SHARE, STAMP_RIM = 0.1, 3
# It lies beyond the other levels by more than this many times their span.
STAMP_GAP = 3
_SAMPLE = 1, 2, 3  # the dimensions of one sample
# The proof that there is no stamp tries this many blocks for each aim, out of about that many.
_WITNESSES, _CANDIDATES = 4, 1024


def stretch_dim(frames: Tensor) -> Tensor:
    """Stretch each sample of ``(N, ..., H, W)`` that is dim or far outside [0, 1].

    The others stay exactly as they are, and so does NaN. The result may be ``frames`` itself.
    """
    if not frames.numel():
        return frames
    wide = frames.to(torch.promote_types(frames.dtype, torch.float32))
    low, high = extremes(wide.detach())
    span = high - low
    changes = ((span < _DIM) & (span > _FLAT)) | (low < -_DIM) | (high > 1 + _DIM)
    if _may_look(frames) and not changes.any():
        return frames
    stretched = ((wide - low) / span.clamp(min=_FLAT)).clamp(0, 1).to(frames.dtype)
    return torch.where(changes, stretched, frames)


def may_be_dim(frames: Sequence[Tensor]) -> bool:
    """A quick look at one sample's frames of bytes. If it says no, they need no stretching."""
    counts = torch.stack([_sparse(frame) for frame in frames]).flatten().bincount()
    levels = counts.nonzero()[:, 0]
    counts[levels[[0, -1]]] = 0  # either may be a stamp
    below, strays = counts.cumsum(0), STRAYS * counts.sum()
    return int(((below > strays) & (below < below[-1] - strays)).sum()) < 255 * _DIM


def is_plainly_bright(frame: Tensor) -> bool:
    """A quick look at some of a frame's pixels on the CPU. If it says yes, the frame is not dim.

    It leaves out more of them at each end than a stamp may cover.
    """
    stride = 1 + int((frame.numel() / _CANDIDATES) ** 0.5)
    levels = np.sort(frame[..., ::stride, ::stride].numpy(), None)
    ends = int(1.5 * STAMP_SHARE * len(levels))
    return bool(levels[0] >= 0 and levels[-1] <= 1 and levels[-1 - ends] - levels[ends] > _DIM)


def extremes(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest level of each sample, but for stray pixels and stamps.

    A stamp is a saturated spot or a burned-in text: a few pixels of one extreme level, far from
    all others. A bright animal on a blank ground looks the same, but for its motion, and stretching
    that ground would only show noise. So a stamp must stand still, or lie on a texture.
    """
    shape = (-1, *[1] * (frames.dim() - 1))
    frames = frames.reshape(len(frames), -1, *frames.shape[-2:])
    if _may_look(frames) and None not in (found := [_plain_extremes(x) for x in frames.detach()]):
        low, high = frames.new_tensor(found).view(-1, 2).unbind(1)
    else:
        low, high = _any_extremes(frames)
    return low.view(shape), high.view(shape)


def _may_look(frames: Tensor) -> bool:
    """On a CPU it costs nothing to look at a value, and most frames need only part of the work."""
    return frames.is_cpu and not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def _plain_extremes(sample: Tensor) -> tuple[float, float] | None:
    """A short way to the result of `_any_extremes`, for one sample ``(P, H, W)``.

    It gives None unless all values are finite, and it can prove that there is no stamp.
    """
    if min(sample.shape[1:]) < 2 or sample.dtype not in (torch.float32, torch.float64):
        return None
    tops, bottoms = sample.amax(2).numpy(), -sample.amin(2).numpy()
    if not (np.isfinite(tops).all() and np.isfinite(bottoms).all()):
        return None
    planes, step = sample.numpy(), cell_side(sample)
    low, high = -_plain_level(planes, -1, bottoms, step), _plain_level(planes, 1, tops, step)
    if _is_near_the_rest(planes, low, high, [low, high], step):
        return low, high
    # A level that fills much of the frames, such as a black background, is no stamp.
    pixels = planes[:, :-1:step, :-1:step]
    rare = [x for x in (low, high) if np.count_nonzero(pixels == x) <= STAMP_SHARE * pixels.size]
    if not rare or (len(rare) == 1 and _is_near_the_rest(planes, low, high, rare, step)):
        return low, high
    return None


def _plain_level(planes: np.ndarray, sign: int, peaks: np.ndarray, step: int) -> float:
    """`_End.level`, from only those rows whose peak, the top of ``sign * row``, could raise it."""
    lower = np.minimum if sign > 0 else np.maximum
    bounds = np.minimum(peaks[:, :-1], peaks[:, 1:])
    order, level, width = np.argsort(-bounds, axis=None), -np.inf, planes.shape[2]
    count = 16  # a few rows mostly settle it, and later ones come as they fit in the cache
    while len(order):
        plane, row = np.divmod(order[:count], bounds.shape[1])
        columns = lower(planes[plane, row], planes[plane, row + 1]).ravel()
        blocks = lower(columns[:-1], columns[1:])
        blocks[width - 1 :: width] = -sign * np.inf  # which would join two rows
        level = max(level, float(blocks.max() if sign > 0 else -blocks.min()))
        order, count = order[count:], max(2**15 // width, 1)
        order = order[bounds.flat[order] > level]
    pixels = planes[:, ::step, ::step]
    beyond = sign * pixels[peaks[:, ::step] > level]
    beyond, rank = beyond[beyond > level], 1 + int(STRAYS * pixels.size)
    return level if len(beyond) < rank else float(np.partition(beyond, -rank)[-rank])


def _is_near_the_rest(
    planes: np.ndarray, low: float, high: float, suspects: list[float], step: int
) -> bool:
    """Whether some blocks prove that these levels are too near the others to be stamps.

    A block with no pixel of a suspect level around it lies outside every stamp and its rim. So
    the other levels span at least what such blocks do.
    """
    if not 0 < high - low < 1e30:
        return low == high
    stride = 1 + int((planes.size / _CANDIDATES) ** 0.5)
    sides = slice(0, -1, stride), slice(1, None, stride)
    corners = np.stack([planes[:, rows, columns] for rows in sides for columns in sides])
    floors, ceilings = corners.min(0), corners.max(0)
    # The most extreme blocks would prove most, but they often lie in the suspects' rims.
    aims = (floors, 0.8), (floors, 0.5), (ceilings, 0.25), (ceilings, 0.0)
    misses = np.stack([abs(x.ravel() - (low + share * (high - low))) for x, share in aims])
    count = min(_WITNESSES, floors.size)
    best = np.argpartition(misses, count - 1)[:, :count].ravel()
    plane, row, column = (x[:, None, None] for x in np.unravel_index(best, floors.shape))
    reach = np.arange(-(STAMP_RIM + 1) * step, (STAMP_RIM + 1) * step + 1)
    rows = np.minimum(abs(row * stride + reach[:, None]), planes.shape[1] - 1)
    columns = np.minimum(abs(column * stride + reach), planes.shape[2] - 1)
    around = planes[plane, rows, columns]
    clear = best[~np.any([around == level for level in suspects], (0, 2, 3))]
    if not len(clear):
        return False
    top, bottom = float(floors.flat[clear].max()), float(ceilings.flat[clear].min())
    gaps = [high - top if level == high else bottom - low for level in suspects]
    return max(gaps) < 0.99 * STAMP_GAP * (top - bottom)  # with room for rounding


def _any_extremes(frames: Tensor) -> tuple[Tensor, Tensor]:
    """`extremes` of ``(N, P, H, W)``, for any values and on any device."""
    may_look = _may_look(frames)
    finite = may_look and bool(frames.sum().isfinite())
    ends = _End(frames, -1, finite), _End(frames, 1, finite)
    levels = [end.level for end in ends]
    stamps = ends[0].stamp | ends[1].stamp
    if not may_look or stamps.any():
        stamped = _widened(stamps)
        rest = [end.level_without(stamped) for end in ends]
        span = rest[0] + rest[1]
        for side, (end, other) in enumerate(zip(ends, rest, strict=True)):
            far = (span > 0) & (end.level - other > STAMP_GAP * span) & (_count(end.stamp) > 0)
            if not may_look or far.any():
                is_stamp = far & (end.is_still() | _is_textured(frames, stamped))
                levels[side] = torch.where(is_stamp, other, end.level)
    return -levels[0].nan_to_num(0, 0, 0), levels[1].nan_to_num(0, 0, 0)


class _End:
    """The top of ``sign * frames``, found on a grid of at most about 256x256 cells.

    Attributes:
        level: The highest level but for stray pixels. A bright thing of 2x2 pixels is no stray.
        stamp: The cells that hold that level, if it is flat and covers little.
    """

    def __init__(self, frames: Tensor, sign: int, finite: bool) -> None:
        if not finite:
            frames = frames.nan_to_num(*[-sign * torch.inf] * 3)
        self._frames, self._sign, self._cells = frames, sign, _cells(frames, sign)
        peak = sign * (frames.amax if sign > 0 else frames.amin)(_SAMPLE, keepdim=True)
        pixels = sign * _sparse(frames)
        level = _top(pixels, self._cells)
        # If every other row is unknown, so are all blocks, and perhaps all cells' first pixels.
        self.level = torch.where(level > -torch.inf, level, peak)
        self._pixels = pixels[..., : self._cells.shape[2], : self._cells.shape[3]]
        ties = self._pixels == self.level
        stamp = ties | (self._cells == self.level)
        flat = (self.level == peak) | (_count(ties) >= 4)
        self.stamp = stamp & flat & (_count(stamp) <= STAMP_SHARE * stamp[0].numel())

    def is_still(self) -> Tensor:
        """Whether the stamp lies at the same pixels in all frames."""
        blocks, step = self._sign * _blocks(self._frames, self._sign), cell_side(self._frames)
        _, places = functional.max_pool2d(blocks, step, ceil_mode=True, return_indices=True)
        everywhere = (self.stamp & (places == places[:, :1])).all(1, keepdim=True)
        return _count(everywhere) == _count(self.stamp.any(1, keepdim=True))

    def level_without(self, cells: Tensor) -> Tensor:
        return _top(*(x.masked_fill(cells, -torch.inf) for x in (self._pixels, self._cells)))


def _blocks(frames: Tensor, sign: int, start: int = 0, step: int = 1) -> Tensor:
    """The level that all 2x2 pixels of each block reach, in every ``step``-th row of blocks."""
    lower = torch.minimum if sign > 0 else torch.maximum
    if frames.shape[2] > 1:
        frames = lower(frames[:, :, start:-1:step], frames[:, :, start + 1 :: step])
    else:
        frames = frames[:, :, start:]
    return lower(frames[..., :-1], frames[..., 1:]) if frames.shape[3] > 1 else frames.clone()


def _cells(frames: Tensor, sign: int) -> Tensor:
    """The top block of each cell. On a CPU, ``max_pool2d`` of all blocks is far slower."""
    step, higher = cell_side(frames), torch.maximum if sign > 0 else torch.minimum
    tops = _blocks(frames, sign, 0, step)
    for start in range(1, step):
        rows = _blocks(frames, sign, start, step)
        shared = tops[:, :, : rows.shape[2]]
        higher(shared, rows, out=shared)
    cells = functional.max_pool1d(tops.mul_(sign).flatten(0, 1), step, ceil_mode=True)
    return cells.unflatten(0, frames.shape[:2])


def _top(pixels: Tensor, cells: Tensor) -> Tensor:
    values = pixels.flatten(1)
    common = values.topk(1 + int(STRAYS * values.shape[1]), sorted=False).values.amin(1)
    return torch.maximum(common.view(-1, 1, 1, 1), cells.amax(_SAMPLE, keepdim=True))


def _widened(mask: Tensor) -> Tensor:
    for dim in (-2, -1):
        narrow, mask = mask, mask.clone()
        for shift in range(1, min(STAMP_RIM + 1, mask.shape[dim])):
            side = mask.shape[dim] - shift
            mask.narrow(dim, 0, side).logical_or_(narrow.narrow(dim, shift, side))
            mask.narrow(dim, shift, side).logical_or_(narrow.narrow(dim, 0, side))
    return mask


def _is_textured(frames: Tensor, without: Tensor) -> Tensor:
    """Whether pixels lie closer to their neighbours than to the mean. In noise they lie farther."""
    step, (height, width) = cell_side(frames), without.shape[2:]
    pixels, beside = (
        frames[..., ::step, left::step][..., :height:4, :width]
        for left in (0, int(frames.shape[3] > 1))
    )
    pixels = pixels.masked_fill(without[..., ::4, :], torch.nan)
    spread = (pixels - pixels.nanmean((2, 3), keepdim=True)).abs().nanmean(_SAMPLE, keepdim=True)
    return (pixels - beside).abs().nanmean(_SAMPLE, keepdim=True) < spread


def _count(mask: Tensor) -> Tensor:
    return mask.sum(_SAMPLE, keepdim=True, dtype=torch.int32)


def cell_side(frames: Tensor) -> int:
    """In pixels, for a grid of at most about 256x256 cells."""
    return 1 + int((frames.shape[-2] * frames.shape[-1]) ** 0.5 / 256)


def _sparse(frames: Tensor) -> Tensor:
    """The first pixel of each cell."""
    return frames[..., :: cell_side(frames), :: cell_side(frames)]
