"""SSIM under a separable window, masked and summed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core.penalties import weigh
from flowrecon._core.precision import working_dtype
from flowrecon._kernels import window
from flowrecon._kernels.loss import Launch, LossCall
from flowrecon._kernels.window import MAX_WINDOW, PADDINGS
from flowrecon._kernels.window_offset import find_offsets
from flowrecon._native import Op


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
        width = len(self.taps)
        if width > most:
            raise ValueError(f"The kernels take up to {most} taps, but got {width}.")
        check_taps(self.taps)
        window.check_images(self.x, self.y, self.mask, width, self.padding, self.data_range)

    def twin(self) -> tuple[Tensor, Tensor]:
        lost, mask = window.cropped(self.mask, len(self.taps), self.padding)
        dtype = working_dtype(self.x, self.y)
        x, y, span = self.x.to(dtype), self.y.to(dtype), self.data_range
        if 0 in x.shape[1:]:
            return weigh((x - y)[:, :, lost:, lost:], mask, self.reduce)
        # With s = x + y and d = x - y, 1 - SSIM is a product of ratios that cannot be negative.
        # Centring s keeps the digits of its variance, which float64 has to spare.
        centre = 0.0 if dtype == torch.float64 else span
        down, across = [window.folded(self.taps, self.padding, x, dim) for dim in (2, 3)]
        margins = self.padding, len(down) // 2, len(across) // 2
        offsets = None if dtype == torch.float64 else find_offsets(x, y, self.mask, span)
        if offsets is None:
            s, d = window.pad(x + y, *margins) - centre, window.pad(x - y, *margins)
        else:
            x, y = window.pad(x, *margins) - offsets[0], window.pad(y, *margins) - offsets[1]
            s, d = x + y - centre, x - y
        (mean_s, mean_d, square_s, square_d), marks = window.moments(s, d, down, across)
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
        x, taps = self.x, self.taps
        lost, mask = window.cropped(self.mask, len(taps), self.padding)
        shape = (x.shape[0], x.shape[1], x.shape[2] - lost, x.shape[3] - lost)
        integers = (len(taps), PADDINGS.index(self.padding), self.luminance, self.as_loss)
        reals = (self.data_range, *taps, *(0.0,) * (MAX_WINDOW - len(taps)))
        return Launch("ssim", x, self.y, mask, shape, self.reduce, integers, reals)


SSIM = Op("ssim", Ssim)
