"""Small filters on ``(N, C, H, W)``. Beyond the frame, each sees the border.

Those without a kernel use shifted views, which on a CPU is several times faster than pooling.
"""

from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.ops.filters import add_alike, line_median

# How fast the weight of a neighbour falls with its difference in colour.
_COLOUR_FALLOFF = 30.0
_HIDDEN_WEIGHT = 0.1
_FILL_DISTANCES = (1, 2, 4, 8, 16, 32)


def neighbours(field: Tensor, distance: int) -> Iterator[Tensor]:
    """The field as it is ``distance`` pixels left, right, above and below."""
    for dim in (3, 2):
        yield from taps(field, dim, distance)[:: 2 * distance]


def taps(field: Tensor, dim: int, radius: int) -> list[Tensor]:
    padding = (radius, radius, 0, 0) if dim == 3 else (0, 0, radius, radius)
    padded = functional.pad(field, padding, mode="replicate")
    return [padded.narrow(dim, start, field.shape[dim]) for start in range(2 * radius + 1)]


def blur(image: Tensor, share: float) -> Tensor:
    """Along each side, take ``share`` from each of the two neighbours."""
    for dim in (2, 3):
        before, centre, after = taps(image, dim, 1)
        image = (before + after).mul_(share).add_(centre, alpha=1 - 2 * share)
    return image


def widest(field: Tensor, radius: int) -> Tensor:
    """The greatest value in each square."""
    for dim in (2, 3):
        field = reduce(torch.maximum, taps(field, dim, radius))
    return field


def halve(field: Tensor) -> Tensor:
    """The sums of 2x2 blocks."""
    height, width = field.shape[2:]
    if height % 2 or width % 2:
        field = functional.pad(field, (0, width % 2, 0, height % 2))
    rows = field[..., ::2, :] + field[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]


def median(field: Tensor) -> Tensor:
    """The median of five along the columns, then along the rows."""
    for dim in (2, 3):
        a, b, c, d, e = taps(field, dim, 2)
        # The least and the greatest of four values cannot be the median of five.
        low = torch.maximum(torch.minimum(a, b), torch.minimum(c, d))
        high = torch.minimum(torch.maximum(a, b), torch.maximum(c, d))
        field = e.clamp(torch.minimum(low, high), torch.maximum(low, high))
    return field


def weighted_median(field: Tensor, image: Tensor, visible: Tensor | None = None) -> Tensor:
    """The median of seven pixels, two apart, along the columns and then along the rows.

    Pixels count more if they are of like colour, and if they are visible.
    """
    if visible is None:
        trust = torch.ones_like(field[:, :1])
    else:
        trust = visible.float().clamp_min_(_HIDDEN_WEIGHT)
    for step in ((2, 0), (0, 2)):
        field = line_median(field, image, trust, step, _COLOUR_FALLOFF)
    return field


def fill(field: Tensor, known: Tensor, image: Tensor, trust: Tensor) -> Tensor:
    """Replace what is not ``known`` by a mean of known pixels that are near and of like colour.

    ``trust`` weighs them further.
    """
    weight = (known * trust).clamp_min_(1e-12)
    sums = torch.cat((field * weight, weight), 1)
    for distance in _FILL_DISTANCES:
        sums = add_alike(sums, image, distance, _COLOUR_FALLOFF, 0.5 / distance)
    return torch.where(known, field, sums[:, :-1] / sums[:, -1:])
