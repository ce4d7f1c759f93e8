"""The small filters of `fit_flow`. They are not public.

Each takes float32 tensors ``(N, C, H, W)`` of one frame size, and sees the border beyond the frame.
A step is a distance down and to the right. The *likeness* of two pixels of an image is
``exp(-falloff * d)``, where ``d`` is the mean absolute difference of their channels.

Those without a kernel use shifted views, which on a CPU is several times faster than pooling.
"""

from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon import backend
from flowrecon._kernels.filters import FILTER

Offset = tuple[int, int]

# How fast the weight of a neighbour falls with its difference in colour.
_COLOUR_FALLOFF = 30.0
_HIDDEN_WEIGHT = 0.1
_FILL_DISTANCES = (1, 2, 4, 8, 16, 32)
_ADAM_EPS = 1e-6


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


def box_mean(field: Tensor, radius: int) -> Tensor:
    return _run("box_mean", [field], (radius, radius))[0]


def line_median(
    field: Tensor, image: Tensor, trust: Tensor, step: Offset, falloff: float
) -> Tensor:
    """The median of seven pixels that are a step apart, weighted by likeness times ``trust``."""
    return _run("weighted_median", [field, image, trust], step, falloff / image.shape[1])[0]


def add_alike(field: Tensor, image: Tensor, distance: int, falloff: float, gain: float) -> Tensor:
    """Add the four neighbours at ``distance``, each times its likeness and ``gain``."""
    step = distance, distance
    return _run("add_alike", [field, image], step, falloff / image.shape[1], gain)[0]


def add_linked(field: Tensor, links: Tensor, step: Offset) -> Tensor:
    """Add the pixels a step ahead and a step behind, times the two channels of ``links``."""
    return _run("add_linked", [field, links], step)[0]


def keep_cheaper(
    field: Tensor, cost: Tensor, other: Tensor, other_cost: Tensor, margin: float
) -> list[Tensor]:
    """``field`` and ``cost``, but ``other`` and ``other_cost + margin`` where that is lower."""
    return _run("keep_cheaper", [field, cost, other, other_cost], (0, 0), margin)


def mismatch(
    target: Tensor,
    warped: Tensor,
    flow: Tensor,
    cost: Tensor,
    weight: float,
    limit: float,
    outside: float,
) -> Tensor:
    """``cost`` plus ``weight`` times the images' mean absolute difference, which ends at ``limit``.

    Within a pixel of where ``flow`` leaves the frame, the result fades to ``outside``.
    """
    reals = weight / target.shape[1], limit, outside
    return _run("mismatch", [target, warped, flow, cost], (0, 0), *reals)[0]


def adam_moments(
    gradient: Tensor, mean: Tensor, square: Tensor, mean_share: float, square_share: float
) -> list[Tensor]:
    """Adam's direction uphill, and both moments after they have moved by these shares."""
    reals = mean_share, square_share, _ADAM_EPS
    return _run("adam_moments", [gradient, mean, square], (0, 0), *reals)


def _run(kind: str, fields: list[Tensor], step: Offset, *reals: float) -> list[Tensor]:
    return backend.run(FILTER, fields, kind, step, [float(real) for real in reals])
