"""Frames that come with scikit-image, so that the examples run without any files."""

import functools

import torch
from torch import Tensor
from torch.nn import functional


@functools.cache
def built_in_pair() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """scikit-image's stereo pair of a motorcycle at half size, its flow and where that is known."""
    from skimage.data import stereo_motorcycle

    left, right, disparity = (torch.tensor(array) for array in stereo_motorcycle())
    first, second = (functional.avg_pool2d(x.permute(2, 0, 1) / 255, 2) for x in (left, right))
    u = functional.avg_pool2d(-disparity[None] / 2, 2)
    valid = u.isfinite()
    return first, second, torch.cat((u.where(valid, 0), torch.zeros_like(u))), valid


def panning_clip(frames: int, size: tuple[int, int], motion: tuple[int, int] = (2, 1)) -> Tensor:
    """``(3, frames, height, width)`` of the built-in picture, moving by ``(u, v)`` a frame."""
    picture = built_in_pair()[0]
    corners = [(140 - t * motion[0], 90 - t * motion[1]) for t in range(frames)]
    return torch.stack([picture[:, y : y + size[0], x : x + size[1]] for x, y in corners], 1)
