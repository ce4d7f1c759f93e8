"""Pairs of frames as every stage of a fit takes them."""

from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core.channels import balanced
from flowrecon._core.levels import extremes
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


def prepared(first: Tensor, second: Tensor) -> Frames:
    """Stretch each pair of ``(N, C, H, W)`` frames to [0, 1], and fill its NaN pixels."""
    images = _stretched(torch.stack((first, second), 1).detach())
    images = images.transpose(0, 1).flatten(0, 1).float().contiguous()
    if not images.sum().isnan():
        return Frames(images)
    known = known_pixels(images)
    return Frames(filled(images, known), known)


def _stretched(pairs: Tensor) -> Tensor:
    if pairs.shape[2] not in (1, 3):
        return balanced(pairs.transpose(1, 2)).transpose(1, 2)
    # Halved, so that no difference overflows.
    pairs = pairs.to(torch.promote_types(pairs.dtype, torch.float32)).mul_(0.5)
    low, high = extremes(pairs)
    span = (high - low).clamp_min(torch.finfo(pairs.dtype).tiny)
    return pairs.sub_(low).div_(span).clamp_(0, 1)
