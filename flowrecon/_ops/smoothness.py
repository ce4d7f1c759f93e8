"""A penalty on a field's first or second differences, relaxed at an image's edges."""

from typing import Any

from torch import Tensor

from flowrecon import _checks
from flowrecon._ops.loss import LossCall, loss_op
from flowrecon._ops.photometric import check_settings
from flowrecon._reference import smoothness as reference


def check_order(order: int) -> None:
    _checks.check_integer("order", order, 1)
    _checks.check_choice("order", order, (1, 2))


def check_arguments(flow: Tensor, image: Tensor | None, order: int) -> None:
    _checks.check_image("flow", flow)
    check_order(order)
    if image is not None:
        _checks.check_image("image", image)
        _checks.check_same_frame("image", image, "flow", flow)
        if image.shape[1] == 0:
            raise ValueError(f"image must have a channel, but has shape {tuple(image.shape)}.")


def _check(
    flow: Tensor,
    image: Tensor | None,
    order: int,
    edge: float,
    squared: bool,
    eps: float,
    exponent: float,
    *flags: Any,
) -> None:
    check_arguments(flow, image, order)
    _checks.check_number("edge", edge, allow_zero=True)
    check_settings(eps, exponent)


def _call(
    flow: Tensor,
    image: Tensor | None,
    order: int,
    edge: float,
    squared: bool,
    eps: float,
    exponent: float,
    gaussian: bool,
    last_edge: bool,
    per_stencil: bool,
    reduce: bool,
) -> LossCall:
    integers = (order, gaussian, last_edge, per_stencil, squared)
    reals = (eps, exponent, edge)
    return LossCall("smoothness", flow, image, None, flow.shape, reduce, integers, reals)


SMOOTHNESS = loss_op(
    "smoothness",
    "Tensor flow, Tensor? image, int order, float edge, bool squared, float eps, float exponent, "
    "bool gaussian, bool last_edge, bool per_stencil, bool reduce",
    check=_check,
    call=_call,
    twin=reference.smoothness,
    learnable=1,
)
