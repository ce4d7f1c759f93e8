"""Pairs of frames as every stage of a fit takes them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core.channels import balanced
from flowrecon._core.grey import grey
from flowrecon._core.levels import extremes
from flowrecon.fit.flicker import without_flicker
from flowrecon.fit.pattern import without_pattern
from flowrecon.ops.unknown import filled, known_pixels


class Frames(NamedTuple):
    """N pairs, as the N first frames and then the N second ones.

    Attributes:
        images: Contiguous float32 ``(2 * N, C, H, W)`` in [0, 1]. Unknown pixels are filled.
        known: ``(2 * N, 1, H, W)``, with 0 for an unknown pixel and 1 for any other. It is None if
            all are known.
    """

    images: Tensor
    known: Tensor | None = None

    def select(self, pick: Callable[[Tensor], Tensor]) -> "Frames":
        """The same choice of samples from the images and from their masks."""
        return Frames(pick(self.images), None if self.known is None else pick(self.known))

    def pair(self, n: int) -> "Frames":
        return self.select(lambda planes: planes[n :: len(planes) // 2].contiguous())

    def in_grey(self) -> "Frames":
        return Frames(grey(self.images), self.known)


def prepared(first: Tensor, second: Tensor) -> Frames:
    """Stretch each pair of ``(N, C, H, W)`` frames to [0, 1], mend it, and fill its NaN pixels."""
    images = _stretched(first.detach(), second.detach())
    images = without_flicker(images.transpose(0, 1).flatten(0, 1).float().contiguous())
    if not images.sum().isnan():
        return Frames(without_pattern(images))
    known = known_pixels(images)
    return Frames(without_pattern(filled(images, known)), known)


def _stretched(first: Tensor, second: Tensor) -> Tensor:
    """``(N, 2, C, H, W)``."""
    if first.shape[1] not in (1, 3):
        return balanced(torch.stack((first, second), 1).transpose(1, 2)).transpose(1, 2)
    dtype = torch.promote_types(torch.result_type(first, second), torch.float32)
    pairs = first.new_empty((len(first), 2, *first.shape[1:]), dtype=dtype)
    for frames, half in zip((first, second), pairs.unbind(1), strict=True):
        torch.mul(frames.to(dtype), 0.5, out=half)  # so that no difference overflows
    low, high = extremes(pairs)
    span = (high - low).clamp_min(torch.finfo(dtype).tiny)
    return pairs.sub_(low).div_(span).clamp_(0, 1)
