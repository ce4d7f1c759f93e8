"""Edge-aware smoothness."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._reference.loss import weigh
from flowrecon._reference.photometric import Penalty, power
from flowrecon._reference.precision import working_dtype


def penalize_differences(
    flow: Tensor,
    image: Tensor | None,
    order: int,
    edge: float | Tensor,
    penalty: Penalty,
    gaussian: bool,
    last_edge: bool,
    per_stencil: bool,
    reduce: bool,
) -> tuple[Tensor, Tensor]:
    """Half the horizontal plus half the vertical term, each at the first pixel of its stencil.

    Args:
        gaussian: Weigh by ``exp(-mean((edge * step)²))``, not ``exp(-mean(edge * |step|))``.
        last_edge: Take the image's step over the stencil's last two pixels, not end to end.
        per_stencil: Scale each direction so that the map's mean is the mean over the stencils
            that fit, and not over all pixels.
    """
    flow = flow.to(working_dtype(flow, image))
    values = flow * 0 if flow.shape[2] <= order and flow.shape[3] <= order else None
    for dim in (3, 2):
        count = flow.shape[dim] - order
        if count <= 0:
            continue
        term = penalty(flow.diff(order, dim)) / 2
        if image is not None:
            image = image.to(flow.dtype)
            start = order - 1 if last_edge else 0
            step = edge * (image.narrow(dim, order, count) - image.narrow(dim, start, count))
            term = term * torch.exp(-(step * step if gaussian else step.abs()).mean(1, True))
        if per_stencil:
            term = term * flow.shape[dim] / count
        term = functional.pad(term, (0, order, 0, 0) if dim == 3 else (0, 0, 0, order))
        values = term if values is None else values + term
    assert values is not None
    return weigh(values, None, reduce)


def smoothness(
    flow: Tensor,
    image: Tensor | None,
    order: int,
    edge: float,
    squared: bool,
    eps: float,
    exponent: float,
    *flags: bool,
) -> tuple[Tensor, Tensor]:
    penalty = functools.partial(power, squared=squared, eps=eps, exponent=exponent)
    return penalize_differences(flow, image, order, edge, penalty, *flags)
