"""Small image filters. Beyond the frame, each sees the border."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional


def neighbours(field: Tensor, distance: int) -> Iterator[Tensor]:
    """Views of the field that lie ``distance`` pixels left, right, above and below."""
    height, width = field.shape[2:]
    padded = functional.pad(field, (distance,) * 4, mode="replicate")
    for y, x in ((1, 0), (1, 2), (0, 1), (2, 1)):
        yield padded.narrow(2, y * distance, height).narrow(3, x * distance, width)


def _taps(field: Tensor, dim: int, radius: int) -> list[Tensor]:
    padding = (radius, radius, 0, 0) if dim == 3 else (0, 0, radius, radius)
    padded = functional.pad(field, padding, mode="replicate")
    return [padded.narrow(dim, start, field.shape[dim]) for start in range(2 * radius + 1)]


def box_sum(field: Tensor, radius: int) -> Tensor:
    """The sum over a square. It is several times faster than ``avg_pool2d`` on a CPU."""
    for dim in (2, 3):
        first, second, *others = _taps(field, dim, radius)
        field = first + second
        for tap in others:
            field += tap
    return field


def median(field: Tensor) -> Tensor:
    """The median of five along the columns, then along the rows."""
    for dim in (2, 3):
        a, b, c, d, e = _taps(field, dim, 2)
        # The least and the greatest of four values cannot be the median of five.
        low = torch.maximum(torch.minimum(a, b), torch.minimum(c, d))
        high = torch.minimum(torch.maximum(a, b), torch.maximum(c, d))
        field = e.clamp(torch.minimum(low, high), torch.maximum(low, high))
    return field
