"""SSIM under a separable window, masked and summed."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.penalties import weigh
from flowrecon._core.precision import working_dtype
from flowrecon._kernels.gaps import alarm, may_have_gaps
from flowrecon._kernels.loss import Launch, LossCall
from flowrecon._kernels.ssim_offset import find_offsets
from flowrecon._native import Op

PADDINGS = ("reflect", "zeros", "valid")

# FR_MAX_WINDOW: a CUDA tile with a wider halo would not fit in shared memory.
MAX_WINDOW = 15


def check_taps(taps: Sequence[float]) -> None:
    # The kernels read only half of the taps, and do not divide by their sum.
    is_mean = len(taps) % 2 == 1 and min(taps) >= 0 and abs(sum(taps) - 1) < 1e-5
    if not is_mean or taps != taps[::-1]:
        raise ValueError(
            "taps must be odd in number, symmetric and not negative, and add up to 1, "
            f"but are {taps}."
        )


class Ssim(LossCall):
    x: Tensor
    y: Tensor
    mask: Tensor | None
    taps: Sequence[float]
    padding: str
    data_range: float
    luminance: bool
    as_loss: bool
    reduce: bool

    def check(self, most: int = MAX_WINDOW) -> None:
        x, window = self.x, len(self.taps)
        if window > most:
            raise ValueError(f"The kernels take up to {most} taps, but got {window}.")
        check_taps(self.taps)
        checks.check_pair(x, self.y)
        checks.check_mask("mask", self.mask, x)
        checks.check_choice("padding", self.padding, PADDINGS)
        checks.check_number("data_range", self.data_range)
        checks.check_in_float32("data_range", self.data_range, checks.MAX_SQUARED, x, self.y)
        if self.padding == "valid" and (x.shape[2] < window or x.shape[3] < window):
            raise ValueError(
                f'padding="valid" needs images of at least the window\'s {window}x{window}, but '
                f'they are {x.shape[2]}x{x.shape[3]}. Use padding="reflect" or a smaller window.'
            )

    def twin(self) -> tuple[Tensor, Tensor]:
        dtype, (lost, mask) = working_dtype(self.x, self.y), self._cropped()
        x, y, span = self.x.to(dtype), self.y.to(dtype), self.data_range
        if 0 in x.shape[1:]:
            return weigh((x - y)[:, :, lost:, lost:], mask, self.reduce)
        # With s = x + y and d = x - y, 1 - SSIM is a product of ratios that cannot be negative.
        # Centring s keeps the digits of its variance, which float64 has to spare.
        centre = 0.0 if dtype == torch.float64 else span
        down, across = self._folded(x.shape[2]), self._folded(x.shape[3])
        radii = len(down) // 2, len(across) // 2
        offsets = None if dtype == torch.float64 else find_offsets(x, y, self.mask, span)
        if offsets is None:
            s, d = self._pad(x + y, *radii) - centre, self._pad(x - y, *radii)
        else:
            x, y = self._pad(x, *radii) - offsets[0], self._pad(y, *radii) - offsets[1]
            s, d = x + y - centre, x - y
        (mean_s, mean_d, square_s, square_d), marks = _moments(s, d, down, across)
        var_s = (square_s - mean_s * mean_s).clamp(min=0)
        var_d = (square_d - mean_d * mean_d).clamp(min=0)
        score = 1 - var_d / ((var_s + var_d) / 2 + (0.03 * span) ** 2)
        if self.luminance:
            level, gap = mean_s + centre, mean_d
            if offsets is not None:
                level, gap = level + (offsets[0] + offsets[1]), gap + (offsets[0] - offsets[1])
            score = score * (1 - gap**2 / ((level**2 + gap**2) / 2 + (0.01 * span) ** 2))
        if marks is not None:
            score = score + marks
        return weigh((1 - score) / 2 if self.as_loss else score, mask, self.reduce, marks is None)

    def launch(self) -> Launch:
        x, taps, (lost, mask) = self.x, self.taps, self._cropped()
        shape = (x.shape[0], x.shape[1], x.shape[2] - lost, x.shape[3] - lost)
        integers = (len(taps), PADDINGS.index(self.padding), self.luminance, self.as_loss)
        reals = (self.data_range, *taps, *(0.0,) * (MAX_WINDOW - len(taps)))
        return Launch("ssim", x, self.y, mask, shape, self.reduce, integers, reals)

    def _cropped(self) -> tuple[int, Tensor | None]:
        """How much shorter the map's sides are than the images', and the mask at that size."""
        rim, mask = len(self.taps) // 2 if self.padding == "valid" else 0, self.mask
        return 2 * rim, mask if mask is None or rim == 0 else mask[:, :, rim:-rim, rim:-rim]

    def _folded(self, side: int) -> Sequence[float]:
        """Taps that act alike along a side, and reach at most one pixel further than its length."""
        radius = len(self.taps) // 2
        if (
            len(self.taps) <= MAX_WINDOW
            or self.padding == "valid"
            or not checks.is_concrete(self.x)
        ):
            return self.taps
        period, half = max(2 * side - 2, 1), [0.0] * (side + 1)
        for distance, tap in enumerate(self.taps[radius + 1 :], 1):
            phase = distance % period
            half[
                min(distance, side) if self.padding == "zeros" else min(phase, period - phase)
            ] += tap
        while len(half) > 1 and half[-1] == 0:
            half.pop()
        return [*half[:0:-1], self.taps[radius] + 2 * half[0], *half[1:]]

    def _pad(self, image: Tensor, down: int, across: int) -> Tensor:
        if self.padding == "reflect":
            return _mirror(_mirror(image, 2, down), 3, across)
        margins = across, across, down, down
        return functional.pad(image, margins) if self.padding == "zeros" else image


def _moments(
    s: Tensor, d: Tensor, down: Sequence[float], across: Sequence[float]
) -> tuple[Sequence[Tensor], Tensor | None]:
    """The windows' means of s, d and their squares, which are 0 where a window holds a gap.

    If there may be gaps, the second result is NaN in those windows and 0 in the others.
    """
    if not (may_have_gaps(s) or may_have_gaps(d)):
        return _blur(torch.cat((s, d, s * s, d * d), 1), down, across).chunk(4, 1), None
    filled = [part.masked_fill(~part.isfinite(), 0) for part in (s, d)]
    moments = _blur(torch.cat((s, d, *[part * part for part in filled]), 1), down, across)
    means = moments.chunk(4, 1)
    spoilt = ~(means[0] + means[2] + means[3]).isfinite()
    marks = alarm(means[0], spoilt) + torch.zeros_like(means[0]).masked_fill(spoilt, torch.nan)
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


SSIM = Op("ssim", Ssim)
