"""SSIM under a separable window, masked and summed."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from flowrecon import _checks
from flowrecon._ops.loss import LossCall, loss_op
from flowrecon._reference import ssim as reference

PADDINGS = ("reflect", "zeros", "valid")

# FR_MAX_WINDOW: a CUDA tile with a wider halo would not fit in shared memory.
MAX_WINDOW = 15


def check_taps(taps: Sequence[float]) -> None:
    # The kernels read half of the taps, and their moments are means.
    is_mean = len(taps) % 2 == 1 and min(taps) >= 0 and abs(sum(taps) - 1) < 1e-5
    if not is_mean or taps != taps[::-1]:
        raise ValueError(
            "taps must be odd in number, symmetric and not negative, and add up to 1, "
            f"but are {taps}."
        )


def check_arguments(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    taps: Sequence[float],
    padding: str,
    data_range: float,
) -> None:
    window = len(taps)
    check_taps(taps)
    _checks.check_pair(x, y)
    _checks.check_mask("mask", mask, x)
    _checks.check_choice("padding", padding, PADDINGS)
    _checks.check_number("data_range", data_range)
    if padding == "valid" and (x.shape[2] < window or x.shape[3] < window):
        raise ValueError(
            f'padding="valid" needs images of at least the window\'s {window}x{window}, but they '
            f'are {x.shape[2]}x{x.shape[3]}. Use padding="reflect" or a smaller window.'
        )


def _check(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    taps: Sequence[float],
    padding: str,
    data_range: float,
    *flags: Any,
) -> None:
    if len(taps) > MAX_WINDOW:
        raise ValueError(f"The kernels take up to {MAX_WINDOW} taps, but got {len(taps)}.")
    check_arguments(x, y, mask, taps, padding, data_range)


def _call(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    taps: Sequence[float],
    padding: str,
    data_range: float,
    luminance: bool,
    as_loss: bool,
    reduce: bool,
) -> LossCall:
    lost = len(taps) - 1 if padding == "valid" else 0
    shape = (x.shape[0], x.shape[1], x.shape[2] - lost, x.shape[3] - lost)
    integers = (len(taps), PADDINGS.index(padding), luminance, as_loss)
    reals = (data_range, *taps, *(0.0,) * (MAX_WINDOW - len(taps)))
    mask = reference.crop(mask, lost // 2)
    return LossCall("ssim", x, y, mask, shape, reduce, integers, reals)


SSIM = loss_op(
    "ssim",
    "Tensor x, Tensor y, Tensor? mask, float[] taps, str padding, float data_range, "
    "bool luminance, bool as_loss, bool reduce",
    check=_check,
    call=_call,
    twin=reference.ssim,
)
