"""The filters of ``fit_flow`` that have kernels. They are not public.

Each takes float32 tensors ``(N, C, H, W)`` of one frame size, and sees the border beyond the frame.
A step is a distance down and to the right. The *likeness* of two pixels of an image is
``exp(-falloff * d)``, where ``d`` is the mean absolute difference of their channels.
"""

from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.filters import FILTER

Offset = tuple[int, int]

_ADAM_EPS = 1e-6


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
