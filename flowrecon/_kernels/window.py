"""What SSIM and NCC share: the checks and paddings of their window, and the means under it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._kernels.gaps import alarm, may_have_gaps

PADDINGS = ("reflect", "zeros", "valid")

# FR_MAX_WINDOW: a CUDA tile with a wider halo would not fit in shared memory.
MAX_WINDOW = 15
_WIDEST = 65_535


def check_width(window: int, least: int = 1) -> int:
    window = checks.check_integer("window", window, least, _WIDEST)
    if window % 2 == 0:
        raise ValueError(f"window must be odd, but got {window}.")
    return window


def check_images(
    x: Tensor, y: Tensor, mask: Tensor | None, window: int, padding: str, data_range: float
) -> None:
    checks.check_pair(x, y)
    checks.check_mask("mask", mask, x)
    checks.check_choice("padding", padding, PADDINGS)
    checks.check_number("data_range", data_range)
    checks.check_in_float32("data_range", data_range, checks.MAX_SQUARED, x, y)
    if padding == "valid" and (x.shape[2] < window or x.shape[3] < window):
        raise ValueError(
            f'padding="valid" needs images of at least the window\'s {window}x{window}, but '
            f'they are {x.shape[2]}x{x.shape[3]}. Use padding="reflect" or a smaller window.'
        )


def cropped(mask: Tensor | None, window: int, padding: str) -> tuple[int, Tensor | None]:
    """How much shorter the map's sides are than the images', and the mask at that size."""
    rim = window // 2 if padding == "valid" else 0
    return 2 * rim, mask if mask is None or rim == 0 else mask[:, :, rim:-rim, rim:-rim]


def folded(taps: Sequence[float], padding: str, image: Tensor, dim: int) -> Sequence[float]:
    """Taps that act alike along a side, and reach at most one pixel further than its length."""
    if len(taps) <= MAX_WINDOW or padding == "valid" or not checks.is_concrete(image):
        return taps
    radius, side = len(taps) // 2, image.shape[dim]
    period, half = max(2 * side - 2, 1), [0.0] * (side + 1)
    for distance, tap in enumerate(taps[radius + 1 :], 1):
        phase = distance % period
        half[min(distance, side) if padding == "zeros" else min(phase, period - phase)] += tap
    while len(half) > 1 and half[-1] == 0:
        half.pop()
    return [*half[:0:-1], taps[radius] + 2 * half[0], *half[1:]]


def pad(image: Tensor, padding: str, down: int, across: int) -> Tensor:
    if padding == "reflect":
        return _mirror(_mirror(image, 2, down), 3, across)
    margins = across, across, down, down
    return functional.pad(image, margins) if padding == "zeros" else image


def moments(
    a: Tensor, b: Tensor, down: Sequence[float], across: Sequence[float], crossed: bool = False
) -> tuple[Sequence[Tensor], Tensor | None]:
    """The windows' means of a, b, their squares and, if ``crossed``, their product.

    They are 0 where a window holds a gap. If there may be gaps, the second result is NaN in those
    windows and 0 in the others.
    """
    gaps = may_have_gaps(a) or may_have_gaps(b)
    first, second = [part.masked_fill(~part.isfinite(), 0) if gaps else part for part in (a, b)]
    maps = [a, b, first * first, second * second, *([first * second] if crossed else [])]
    means = _blur(torch.cat(maps, 1), down, across).chunk(len(maps), 1)
    if not gaps:
        return means, None
    spoilt = ~(means[0] + means[1] + means[2] + means[3]).isfinite()
    marks = torch.zeros_like(means[0]).masked_fill(spoilt, torch.nan)
    # For SSIM, the first map holds both images.
    marks = marks + alarm(means[0] + means[1] if crossed else means[0], spoilt)
    return [mean.masked_fill(spoilt, 0) for mean in means], marks


def _mirror(image: Tensor, dim: int, radius: int) -> Tensor:
    """Reflect about the edge pixels, as often as it takes."""
    size = image.shape[dim]
    period = 2 * size - 2 if size > 1 else 1
    phase = torch.arange(-radius, size + radius, device=image.device).remainder(period)
    return image.index_select(dim, torch.minimum(phase, period - phase))


def _blur(maps: Tensor, down: Sequence[float], across: Sequence[float]) -> Tensor:
    groups = maps.shape[1]
    # Channels-last would go to cuDNN, which may round to TF32.
    maps = maps.contiguous() if maps.is_cuda else maps
    for taps, shape in ((down, (-1, 1)), (across, (1, -1))):
        # Filled in place: a copy from the host would wait for the GPU, and cannot be captured.
        # Repeated, because MPS misreads expanded weights (pytorch#192212).
        window = torch.stack([maps.new_full((), tap) for tap in taps]).view(shape)
        # Autocast would round the moments to 8 bits, and their differences to noise.
        with torch.autocast("cpu" if maps.is_meta else maps.device.type, enabled=False):
            maps = functional.conv2d(maps, window.repeat(groups, 1, 1, 1), groups=groups)
    return maps
