"""The soft Hamming distance between census transforms."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._reference.precision import working_dtype


def _grey(image: Tensor) -> Tensor:
    if image.shape[1] != 3:
        return 255 * image.mean(1, keepdim=True)
    red, green, blue = image.split(1, 1)
    return 255 * (0.2989 * red + 0.5870 * green + 0.1140 * blue)


def census(x: Tensor, y: Tensor, window: int) -> Tensor:
    dtype, radius = working_dtype(x, y), window // 2
    height, width = x.shape[2:]
    centre = torch.cat((_grey(x.to(dtype)), _grey(y.to(dtype))), 1)
    padded = functional.pad(centre, (radius,) * 4)
    distance = torch.zeros_like(centre[:, :1])
    for top in range(window):
        for left in range(window):
            step = padded[:, :, top : top + height, left : left + width] - centre
            sign_x, sign_y = (step / (0.81 + step * step).sqrt()).split(1, 1)
            gap = (sign_x - sign_y) ** 2
            distance = distance + gap / (0.1 + gap)
    return distance
