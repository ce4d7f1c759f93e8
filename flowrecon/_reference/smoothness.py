"""Edge-aware smoothness."""

import functools

import torch
from torch import Tensor

from flowrecon._reference.loss import weigh
from flowrecon._reference.photometric import Penalty, apply_penalty, as_scalar, power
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
    halves = []
    for dim in (3, 2):
        # Where no stencil fits the term is empty, and all that it depends on gets a zero gradient.
        size = flow.shape[dim]
        count = size - order if size > order else 0
        term = apply_penalty(penalty, flow.diff(order, dim)) / 2
        if image is not None:
            image = image.to(flow.dtype)
            start = order - 1 if last_edge and count else 0
            step = image.narrow(dim, size - count, count) - image.narrow(dim, start, count)
            step = as_scalar(edge) * step
            term = term * torch.exp(-(step * step if gaussian else step.abs()).mean(1, True))
        if per_stencil and count:
            term = term * size / count
        halves.append(torch.cat((term, torch.zeros_like(flow.narrow(dim, 0, size - count))), dim))
    return weigh(halves[0] + halves[1], None, reduce)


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
