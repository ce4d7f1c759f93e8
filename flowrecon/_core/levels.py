"""Brings frames that use little of their range, as 12 bits do in a 16-bit file, to [0, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Frames that span less than this are dim. A 14-bit camera spans a quarter at most.
_DIM = 0.3
# The share of the values that may lie beyond each end, such as a sensor's hot and dead pixels.
_STRAYS = 1e-3
# A 16-bit level is larger. Less than this is rounding, and stretching it would show nothing.
_FLAT = 1e-6


def stretch_dim(frames: Tensor) -> Tensor:
    """Stretch each sample of ``(N, ..., H, W)`` that is dim or far outside [0, 1].

    The others stay exactly as they are. No value is read on the host.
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
    """A quick look at one sample's frames of bytes. If not, `stretch_dim` would leave them."""
    values = torch.stack([_sparse(frame) for frame in frames])[None].short()
    return int(_common_top(values) + _common_top(-values)) < 255 * _DIM


def extremes(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest level of each sample, but for stray pixels."""
    return -_top(-frames), _top(frames)


def _top(frames: Tensor) -> Tensor:
    """The highest level but for stray pixels. A bright thing of 2x2 pixels is no stray."""
    common = _common_top(_sparse(frames))
    blocks = frames
    for dim in (-2, -1):
        if (side := frames.shape[dim] - 1) > 0:
            blocks = torch.minimum(blocks.narrow(dim, 0, side), blocks.narrow(dim, 1, side))
    return torch.maximum(common, blocks.flatten(1).amax(1)).view(-1, *[1] * (frames.dim() - 1))


def _sparse(frames: Tensor) -> Tensor:
    """Evenly spread pixels, at most about 256x256 of them."""
    step = 1 + int((frames.shape[-2] * frames.shape[-1]) ** 0.5 / 256)
    return frames[..., ::step, ::step]


def _common_top(samples: Tensor) -> Tensor:
    values = samples.flatten(1)
    return values.topk(1 + int(_STRAYS * values.shape[1]), sorted=False).values.amin(1)
