"""Small filters on ``(N, C, H, W)``. Beyond the frame, each sees the border.

They are written with shifted views, which on a CPU is several times faster than pooling.
"""

from collections.abc import Callable, Iterator
from functools import reduce, wraps
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

Filter = Callable[..., Tensor]

_BAND_PIXELS = 2**20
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


def keep_lower(field: Tensor, cost: Tensor, other: Tensor, other_cost: Tensor) -> None:
    """Overwrite ``field`` and ``cost`` where ``other`` costs less."""
    # A blend by 0 or 1 is exact, and on a CPU much faster than torch.where.
    field.lerp_(other, torch.lt(other_cost, cost, out=torch.empty_like(cost)))
    cost.clamp_max_(other_cost)


def blur(image: Tensor, share: float) -> Tensor:
    """Along each side, take ``share`` from each of the two neighbours."""
    for dim in (2, 3):
        before, centre, after = taps(image, dim, 1)
        image = (before + after).mul_(share).add_(centre, alpha=1 - 2 * share)
    return image


def box_mean(field: Tensor, radius: int) -> Tensor:
    for dim in (2, 3):
        first, second, *others = taps(field, dim, radius)
        field = first + second
        for tap in others:
            field += tap
    return field.div_((2 * radius + 1) ** 2)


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


def _likeness(image: Tensor, other: Tensor) -> Tensor:
    distance = (image - other).abs_().sum(1, keepdim=True)
    return distance.mul_(-_COLOUR_FALLOFF / image.shape[1]).exp_()


def _in_bands(reach: int) -> Callable[[Filter], Filter]:
    """Run a filter that sees ``reach`` rows each way on a band at a time, which spares memory."""

    def decorate(function: Filter) -> Filter:
        @wraps(function)
        def banded(*fields: Tensor) -> Tensor:
            count, _, height, width = fields[0].shape
            rows = max(_BAND_PIXELS // (count * width), 4 * reach)
            result = torch.empty_like(fields[0])
            for top in range(0, height, rows):
                above = min(top, reach)
                band = function(*(f[:, :, top - above : top + rows + reach] for f in fields))
                result[:, :, top : top + rows] = band[:, :, above : above + rows]
            return result

        return banded

    return decorate


@_in_bands(6)
def weighted_median(field: Tensor, image: Tensor, visible: Tensor | None = None) -> Tensor:
    """The median of seven pixels, two apart, along the columns and then along the rows.

    Pixels count more if they are of like colour, and if they are visible.
    """
    for dim in (2, 3):
        values, colours = (taps(tensor, dim, 6)[::2] for tensor in (field, image))
        weights = [_likeness(image, colour) for colour in colours]
        if visible is not None:
            trust = taps(visible.float().clamp_min_(_HIDDEN_WEIGHT), dim, 6)[::2]
            weights = [weight.mul_(factor) for weight, factor in zip(weights, trust, strict=True)]
        # The median is the value with the least weighted distance to all others.
        costs = [torch.zeros_like(field) for _ in values]
        for i, j in combinations(range(len(values)), 2):
            distance = (values[i] - values[j]).abs_()
            costs[i].addcmul_(distance, weights[j])
            costs[j].addcmul_(distance, weights[i])
        field = values[0].clone()
        for value, cost in zip(values[1:], costs[1:], strict=True):
            keep_lower(field, costs[0], value, cost)
    return field


@_in_bands(sum(_FILL_DISTANCES))
def fill(field: Tensor, known: Tensor, image: Tensor, trust: Tensor) -> Tensor:
    """Replace what is not ``known`` by a mean of known pixels that are near and of like colour.

    ``trust`` weighs them further.
    """
    weight = (known * trust).clamp_min_(1e-12)
    sums = torch.cat((field * weight, weight), 1)
    for distance in _FILL_DISTANCES:
        around = zip(neighbours(image, distance), neighbours(sums, distance), strict=True)
        total = sums.clone()
        for colour, other in around:
            total.addcmul_(other, _likeness(image, colour), value=0.5 / distance)
        sums = total
    return torch.where(known, field, sums[:, :-1] / sums[:, -1:])
