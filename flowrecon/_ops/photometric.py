"""A penalty on the difference of two images, or on one image, masked and summed."""

from torch import Tensor

from flowrecon import _checks
from flowrecon._ops.loss import LossCall, loss_op
from flowrecon._reference import photometric as reference


def check_tensors(x: Tensor, y: Tensor | None, mask: Tensor | None) -> None:
    if y is None:
        _checks.check_image("x", x)
    else:
        _checks.check_pair(x, y)
    _checks.check_mask("mask", mask, x)


def check_settings(eps: float, exponent: float) -> None:
    _checks.check_number("eps", eps, allow_zero=True)
    _checks.check_number("exponent", exponent)


def _check(
    x: Tensor,
    y: Tensor | None,
    mask: Tensor | None,
    squared: bool,
    eps: float,
    exponent: float,
    rim: int,
    reduce: bool,
) -> None:
    check_tensors(x, y, mask)
    check_settings(eps, exponent)
    _checks.check_integer("rim", rim, 0)


def _call(
    x: Tensor,
    y: Tensor | None,
    mask: Tensor | None,
    squared: bool,
    eps: float,
    exponent: float,
    rim: int,
    reduce: bool,
) -> LossCall:
    return LossCall("photometric", x, y, mask, x.shape, reduce, (rim, squared), (eps, exponent))


PHOTOMETRIC = loss_op(
    "photometric",
    "Tensor x, Tensor? y, Tensor? mask, bool squared, float eps, float exponent, int rim, "
    "bool reduce",
    check=_check,
    call=_call,
    twin=reference.photometric,
)
