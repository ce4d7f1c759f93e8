"""Bilinear resizing with half-pixel centres."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._reference.precision import widen


def resize(image: Tensor, size: Sequence[int], as_flow: bool) -> Tensor:
    wide = widen(image)
    if as_flow:
        u, v = wide.unbind(1)
        wide = torch.stack((u * (size[1] / image.shape[3]), v * (size[0] / image.shape[2])), 1)
    return functional.interpolate(wide, tuple(size), mode="bilinear").to(image.dtype)
