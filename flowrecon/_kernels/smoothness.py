"""A penalty on a field's first or second differences, relaxed at an image's edges."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.penalties import Penalty, apply_penalty, as_scalar, power, weigh
from flowrecon._core.precision import working_dtype
from flowrecon._kernels.loss import Launch, LossCall, check_power
from flowrecon._native import Op


def check_order(order: int) -> int:
    order = checks.check_integer("order", order, 1)
    checks.check_choice("order", order, (1, 2))
    return order


class Smoothness(LossCall):
    """Half the horizontal plus half the vertical term, each at the first pixel of its stencil."""

    flow: Tensor
    image: Tensor | None
    order: int
    edge: float
    squared: bool
    eps: float
    exponent: float
    gaussian: bool  # weigh by exp(-mean((edge * step)²)), not exp(-mean(edge * |step|))
    last_edge: bool  # take the image's step over the stencil's last two pixels, not end to end
    per_stencil: bool  # scale each direction, so that the map's mean is over the stencils that fit
    reduce: bool

    learnable = 1

    def check(self) -> None:
        checks.check_image("flow", self.flow)
        check_order(self.order)
        if (image := self.image) is not None:
            checks.check_image("image", image)
            checks.check_same_frame("image", image, "flow", self.flow)
            if image.shape[1] == 0:
                raise ValueError(f"image must have a channel, but has shape {tuple(image.shape)}.")
        checks.check_number("edge", self.edge, allow_zero=True)
        checks.check_in_float32("edge", self.edge, checks.MAX_FACTOR, self.flow, image)
        check_power(self.squared, self.eps, self.exponent, self.flow, image)

    def twin(self) -> tuple[Tensor, Tensor]:
        return self.with_penalty(
            lambda z: power(z, self.squared, self.eps, self.exponent), self.edge
        )

    def with_penalty(self, penalty: Penalty, edge: float | Tensor) -> tuple[Tensor, Tensor]:
        """The twin, under any penalty and edge in place of the call's own."""
        flow, order = self.flow.to(working_dtype(self.flow, self.image)), self.order
        image, halves = None if self.image is None else self.image.to(flow.dtype), []
        for dim in (3, 2):
            # Where no stencil fits the term is empty, so its inputs get gradients of zero.
            size = flow.shape[dim]
            count = size - order if size > order else 0
            term = apply_penalty(penalty, flow.diff(order, dim)) / 2
            if image is not None:
                start = order - 1 if self.last_edge and count else 0
                step = image.narrow(dim, size - count, count) - image.narrow(dim, start, count)
                step = as_scalar(edge) * step
                term = term * torch.exp(
                    -(step * step if self.gaussian else step.abs()).mean(1, True)
                )
            if self.per_stencil and count:
                term = term * size / count
            rest = torch.zeros_like(flow.narrow(dim, 0, size - count))
            halves.append(torch.cat((term, rest), dim))
        return weigh(halves[0] + halves[1], None, self.reduce)

    def launch(self) -> Launch:
        integers = (self.order, self.gaussian, self.last_edge, self.per_stencil, self.squared)
        flow, reals = self.flow, (self.eps, self.exponent, self.edge)
        return Launch(
            "smoothness", flow, self.image, None, flow.shape, self.reduce, integers, reals
        )


SMOOTHNESS = Op("smoothness", Smoothness)
