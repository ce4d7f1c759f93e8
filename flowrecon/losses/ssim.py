"""Structural similarity (Wang et al., 2004), at one scale and at several."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.precision import widen, working_dtype
from flowrecon._kernels.ssim import SSIM
from flowrecon._kernels.window import MAX_WINDOW, PADDINGS, check_width
from flowrecon._kernels.window_offset import find_offsets
from flowrecon._native import Op
from flowrecon.losses.module import LossModule
from flowrecon.losses.results import Loss, finish, needs_sums, reducing

# Wang, Simoncelli and Bovik (2003), finest scale first.
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_SCORE_FLOOR = 1e-3
_SAMPLED = 8  # one row and one column in this many


def window_taps(window: int, sigma: float | None) -> tuple[float, ...]:
    """The 1-D weights of a Gaussian window, or of a box."""
    window = check_width(window)
    if sigma is None:
        return (1 / window,) * window
    # Below this, every tap but the centre is 0 already.
    sigma = max(checks.check_number("sigma", sigma), 0.01)
    # torch.compile may make sigma symbolic, and then refuses a power of a negative number.
    bell = [math.exp(-0.5 * (abs(i - window // 2) / sigma) ** 2) for i in range(window)]
    total = sum(bell)
    return tuple(value / total for value in bell)


def compare(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    taps: Sequence[float],
    padding: str,
    data_range: float,
    reduction: str,
    *,
    luminance: bool = True,
    as_loss: bool = True,
) -> Loss:
    """Reduce ``(1 - SSIM) / 2``, or SSIM itself, under the outer product of ``taps``."""
    options = taps, padding, checks.plain(data_range), luminance, as_loss
    return under_window(SSIM, len(taps), reduction, x, y, mask, *options)


def under_window(op: Op, width: int, reduction: str, *args: Any) -> Loss:
    """Run the op of SSIM or NCC, or its twin for a window that is wider than the kernels take."""
    args = *args, needs_sums(reduction)
    if width <= MAX_WINDOW:
        return finish(backend.run(op, *args), reduction)
    call: Any = op.call(*args)
    call.check(most=width)
    return finish(call.twin(), reduction)


def ssim(
    x: Tensor,
    y: Tensor,
    *,
    window: int = 11,
    sigma: float | None = 1.5,
    padding: str = "reflect",
    data_range: float = 1.0,
) -> Tensor:
    """The map of structural similarity, for each channel. It never exceeds 1.

    With ``d = x - y`` and moments under the window, it is computed as
    ``(1 - mean(d)² / (μx² + μy² + C1)) * (1 - var(d) / (σx² + σy² + C2))``, where
    ``C1 = (0.01 data_range)²`` and ``C2 = (0.03 data_range)²``.

    Args:
        x: ``(N, C, H, W)``.
        y: The same shape.
        window: An odd size, up to 65,535. The native kernels serve windows up to 15.
        sigma: Of the Gaussian window; ``None`` is a box.
        padding: ``"reflect"`` (as often as needed, so any size works), ``"zeros"``, or
            ``"valid"``, which makes the map ``window - 1`` pixels smaller.
        data_range: The span of the values, which usually lie in [0, data_range]. Each channel of
            each image may have an offset of its own, which takes a second pass. Up to 10,000
            ranges, float32 then gives the value to 1e-4, and the gradient to a thousandth of its
            largest entry.

    Example:
        >>> image = torch.rand(1, 3, 8, 8)
        >>> fr.ssim(image, image).mean()
        tensor(1.)
    """
    checks.check_channels_first("x", x)
    taps = window_taps(window, sigma)
    return compare(x, y, None, taps, padding, data_range, "none", as_loss=False)


@reducing
def ssim_loss(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None = None,
    *,
    window: int = 11,
    sigma: float | None = 1.5,
    padding: str = "reflect",
    data_range: float = 1.0,
    reduction: str = "mean",
) -> Loss:
    """``(1 - ssim) / 2``, with the options of :func:`ssim`.

    The mask and the reduction are those of :func:`photometric_loss`. The mask has the images'
    size under every padding, and weighs the window that is centred on each pixel.

    Example:
        >>> image = torch.rand(1, 3, 8, 8)
        >>> fr.ssim_loss(image, image)
        tensor(0.)
    """
    checks.check_channels_first("x", x)
    return compare(x, y, mask, window_taps(window, sigma), padding, data_range, reduction)


def ms_ssim(
    x: Tensor,
    y: Tensor,
    *,
    window: int = 11,
    sigma: float | None = 1.5,
    padding: str = "reflect",
    data_range: float = 1.0,
    weights: Sequence[float] = _SCALE_WEIGHTS,
) -> Tensor:
    """Multi-scale SSIM, ``(N,)``: computed for each channel, then averaged over them.

    A scale that scores below 0.001 is bent smoothly toward 0 and stays positive, so that
    anticorrelated images have a finite value and a gradient.

    Args:
        x: ``(N, C, H, W)``. The other options are those of :func:`ssim`.
        y: The same shape.
        weights: The exponent of each scale, finest first. Each scale averages 2x2 blocks of the
            last. ``padding="valid"`` gives the published measure, for sides from 161 pixels on.

    Example:
        >>> image = torch.rand(2, 3, 32, 32)
        >>> fr.ms_ssim(image, image)
        tensor([1., 1.])
    """
    taps = window_taps(window, sigma)
    checks.check_channels_first("x", x)
    checks.check_pair(x, y)
    if len(weights) == 0:
        raise ValueError("weights must hold an exponent for each scale, but is empty.")
    weights = checks.check_weights("weights", weights)
    least = (len(taps) - 1) * 2 ** (len(weights) - 1) + 1 if padding == "valid" else 1
    if x.shape[2] < least or x.shape[3] < least:
        raise ValueError(
            f"{len(weights)} scales with window={window} and padding={padding!r} need images of "
            f"at least {least}x{least}, but they are {x.shape[2]}x{x.shape[3]}."
        )
    (batch, channels), dtype = x.shape[:2], working_dtype(x, y)
    x, y = (image.flatten(0, 1).unsqueeze(1) for image in (x, y))
    factors, offsets = [], None
    for scale, exponent in enumerate(weights):
        if scale == 1 and (offsets := _offsets(x, y, data_range)) is not None:
            # Beside a large offset, float32 would round away the detail of the averages.
            x, y = x - offsets[0], y - offsets[1]
        if scale:
            x, y = _halve(x), _halve(y)
        last, pair = scale == len(weights) - 1, (x, y)
        # Only the luminance and a padding of zeros depend on the offsets.
        if offsets is not None and (last or padding == "zeros"):
            pair = _with_offset(x, offsets[0]), _with_offset(y, offsets[1])
        sums = compare(
            *pair, None, taps, padding, data_range, "batch", luminance=last, as_loss=False
        )
        factors.append(_positive(sums.total / sums.weight).to(dtype) ** exponent)
    return math.prod(factors[1:], start=factors[0]).view(batch, channels).mean(1)


def _offsets(x: Tensor, y: Tensor, data_range: float) -> tuple[Tensor, Tensor] | None:
    """Estimate the planes' offsets from a few pixels. Planes in float64 need none."""
    if working_dtype(x, y) == torch.float64 or 0 in x.shape:
        return None
    sampled = [widen(image[:, :, ::_SAMPLED, ::_SAMPLED]) for image in (x, y)]
    return find_offsets(sampled[0], sampled[1], None, checks.plain(data_range))


def _with_offset(image: Tensor, offset: Tensor) -> Tensor:
    """Add the offset in float64, except on Apple's GPUs and for ONNX, which lack that dtype."""
    return (image if image.is_mps or torch.onnx.is_in_onnx_export() else image.double()) + offset


def _halve(image: Tensor) -> Tensor:
    """Average 2x2 blocks, and what there is of one at an odd side's end."""
    image = widen(image)
    # Compiled, avg_pool2d's ceil_mode gives such a block half of its gradient.
    if not checks.is_concrete(image) or image.shape[2] % 2 or image.shape[3] % 2:
        image = functional.pad(image, (0, 1, 0, 1), "replicate")
    return functional.avg_pool2d(image.contiguous(), 2)


def _positive(score: Tensor) -> Tensor:
    """The identity above the floor, and below it a hyperbola with the same value and slope."""
    tail = _SCORE_FLOOR**2 / (2 * _SCORE_FLOOR - score.clamp(max=_SCORE_FLOOR))
    return torch.where(score >= _SCORE_FLOOR, score, tail)


class SSIMLoss(LossModule):
    """:func:`ssim_loss` as a module."""

    def __init__(
        self,
        *,
        window: int = 11,
        sigma: float | None = 1.5,
        padding: str = "reflect",
        data_range: float = 1.0,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction)
        window_taps(window, sigma)
        checks.check_choice("padding", padding, PADDINGS)
        self.window = checks.plain(window)
        self.sigma = checks.plain(sigma)
        self.padding = padding
        self.data_range = checks.check_number("data_range", data_range)

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Loss:
        checks.check_channels_first("x", x)
        taps = window_taps(self.window, self.sigma)
        return compare(x, y, mask, taps, self.padding, self.data_range, self.reduction)
