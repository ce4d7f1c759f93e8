"""Brings frames that use little of their range, as 12 bits do in a 16-bit file, to [0, 1].

Samples that are not finite are unknown, and take no part. No value is read on the host.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

# Frames that span less than this are dim. A 14-bit camera spans a quarter at most.
_DIM = 0.3
# The share of the values that may lie beyond each end, such as a sensor's hot and dead pixels.
_STRAYS = 1e-3
# A 16-bit level is larger. Less than this is rounding, and stretching it would show nothing.
_FLAT = 1e-6
# A stamp covers at most this share of the pixels, and its rim is at most this many pixels wide.
_STAMP_SHARE, _STAMP_RIM = 0.1, 3
# It lies beyond the other levels by more than this many times their span.
_STAMP_GAP = 3


def stretch_dim(frames: Tensor) -> Tensor:
    """Stretch each sample of ``(N, ..., H, W)`` that is dim or far outside [0, 1].

    The others stay exactly as they are, and so does NaN.
    """
    if not frames.numel():
        return frames
    wide = frames.to(torch.promote_types(frames.dtype, torch.float32))
    low, high = extremes(wide.detach())
    span = high - low
    outside = (low < -_DIM) | (high > 1 + _DIM)
    stretched = ((wide - low) / span.clamp(min=_FLAT)).clamp(0, 1).to(frames.dtype)
    return torch.where(((span < _DIM) & (span > _FLAT)) | outside, stretched, frames)


def may_be_dim(frames: Sequence[Tensor]) -> bool:
    """A quick look at one sample's frames of bytes. If it says no, they need no stretching."""
    counts = torch.stack([_sparse(frame) for frame in frames]).flatten().bincount()
    levels = counts.nonzero()[:, 0]
    counts[levels[[0, -1]]] = 0  # either may be a stamp
    below, strays = counts.cumsum(0), _STRAYS * counts.sum()
    return int(((below > strays) & (below < below[-1] - strays)).sum()) < 255 * _DIM


def extremes(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest level of each sample, but for stray pixels and stamps.

    A stamp is a saturated spot or a burned-in text: a few pixels of one extreme level, far from
    all others. A bright animal on a blank ground looks the same, but for its motion, and stretching
    that ground would only show noise. So a stamp must stand still, or lie on a texture.
    """
    shape = (-1, *[1] * (frames.dim() - 1))
    frames = frames.reshape(len(frames), -1, *frames.shape[-2:])
    ends = _range(frames)
    stamps = [_flat_spots(frames == end) for end in ends]
    rest = frames.masked_fill(_widened(stamps[0] | stamps[1]), torch.nan)
    inner = _range(rest)
    span, textured = inner[1] - inner[0], _is_textured(rest)
    levels = []
    for end, other, stamp in zip(ends, inner, stamps, strict=True):
        still = _count(stamp.all(1, keepdim=True)) >= 0.9 * _count(stamp.any(1, keepdim=True))
        far = (span > 0) & ((end - other).abs() > _STAMP_GAP * span) & (_count(stamp) > 0)
        levels.append(torch.where(far & (still | textured), other, end).nan_to_num(0, 0, 0))
    return levels[0].view(shape), levels[1].view(shape)


def _range(frames: Tensor) -> tuple[Tensor, Tensor]:
    return -_top(-frames), _top(frames)


def _top(frames: Tensor) -> Tensor:
    """The highest level but for stray pixels. A bright thing of 2x2 pixels is no stray."""
    blocks = frames.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
    values = _sparse(blocks).flatten(1)
    common = values.topk(1 + int(_STRAYS * values.shape[1]), sorted=False).values.amin(1)
    for dim in (-2, -1):
        if (side := frames.shape[dim] - 1) > 0:
            blocks = torch.minimum(blocks.narrow(dim, 0, side), blocks.narrow(dim, 1, side))
    return torch.maximum(common, blocks.flatten(1).amax(1)).view(-1, 1, 1, 1)


def _flat_spots(equal: Tensor) -> Tensor:
    """The pixels of one level, unless they are too many for a stamp, or as few as on a peak."""
    count = _count(equal)
    return equal & (count >= 4) & (count <= _STAMP_SHARE * equal[0].numel())


def _widened(mask: Tensor) -> Tensor:
    for dim in (-2, -1):
        narrow, mask = mask, mask.clone()
        for shift in range(1, min(_STAMP_RIM + 1, mask.shape[dim])):
            side = mask.shape[dim] - shift
            mask.narrow(dim, 0, side).logical_or_(narrow.narrow(dim, shift, side))
            mask.narrow(dim, shift, side).logical_or_(narrow.narrow(dim, 0, side))
    return mask


def _is_textured(frames: Tensor) -> Tensor:
    """Whether pixels lie closer to their neighbours than to the mean. In noise they lie farther."""
    rows = frames[..., :: 1 + frames.shape[-2] // 64, :]
    spread = (rows - rows.nanmean((2, 3), keepdim=True)).abs().nanmean((1, 2, 3), keepdim=True)
    return rows.diff().abs().nanmean((1, 2, 3), keepdim=True) < spread


def _count(mask: Tensor) -> Tensor:
    return mask.sum((1, 2, 3), keepdim=True, dtype=torch.int32)


def _sparse(frames: Tensor) -> Tensor:
    """Evenly spread pixels, at most about 256x256 of them."""
    step = 1 + int((frames.shape[-2] * frames.shape[-1]) ** 0.5 / 256)
    return frames[..., ::step, ::step]
