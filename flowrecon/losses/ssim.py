"""Structural similarity (Wang et al., 2004), at one scale and at several."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.precision import widen
from flowrecon._kernels.ssim import MAX_WINDOW, PADDINGS, SSIM, Ssim
from flowrecon.losses.module import LossModule
from flowrecon.losses.results import Loss, finish, needs_sums, reducing

# Wang, Simoncelli and Bovik (2003), finest scale first.
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_SCORE_FLOOR = 1e-3
_WIDEST = 65_535


def window_taps(window: int, sigma: float | None) -> tuple[float, ...]:
    """The 1-D weights of a Gaussian window, or of a box."""
    window = checks.check_integer("window", window, 1, _WIDEST)
    if window % 2 == 0:
        raise ValueError(f"window must be odd, but got {window}.")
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
    args = (
        x,
        y,
        mask,
        taps,
        padding,
        checks.plain(data_range),
        luminance,
        as_loss,
        needs_sums(reduction),
    )
    if len(taps) <= MAX_WINDOW:
        return finish(backend.run(SSIM, *args), reduction)
    call = Ssim(*args)
    call.check(most=len(taps))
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
        data_range: The values must lie in [0, data_range]; a little beyond does no harm. In
            float32, an offset of many times the range rounds the variances away: subtract it
            from both images first, or use float64.

    Example:
        >>> image = torch.rand(1, 3, 8, 8)
        >>> fr.ssim(image, image).mean()
        tensor(1.)
    """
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
            last. ``padding="valid"`` gives the published measure.

    Example:
        >>> image = torch.rand(2, 3, 32, 32)
        >>> fr.ms_ssim(image, image)
        tensor([1., 1.])
    """
    taps = window_taps(window, sigma)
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
    batch, channels = x.shape[:2]
    x, y = (image.flatten(0, 1).unsqueeze(1) for image in (x, y))
    factors = []
    for scale, exponent in enumerate(weights):
        if scale:
            x, y = _halve(x), _halve(y)
        last = scale == len(weights) - 1
        sums = compare(
            x, y, None, taps, padding, data_range, "batch", luminance=last, as_loss=False
        )
        factors.append(_positive(sums.total / sums.weight) ** exponent)
    return math.prod(factors[1:], start=factors[0]).view(batch, channels).mean(1)


def _halve(image: Tensor) -> Tensor:
    """Average 2x2 blocks, and what there is of one at an odd side's end."""
    # Compiled, avg_pool2d's ceil_mode gives such a block half of its gradient.
    padded = functional.pad(widen(image), (0, 1, 0, 1), "replicate")
    return functional.avg_pool2d(padded.contiguous(), 2)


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
        taps = window_taps(self.window, self.sigma)
        return compare(x, y, mask, taps, self.padding, self.data_range, self.reduction)
