"""Local normalised cross-correlation under a box, masked and summed."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.penalties import weigh
from flowrecon._core.precision import working_dtype
from flowrecon._kernels import window as windows
from flowrecon._kernels.loss import Launch, LossCall
from flowrecon._kernels.window import MAX_WINDOW, PADDINGS
from flowrecon._kernels.window_offset import find_offsets
from flowrecon._native import Op

# The least eps, in roundings of a window's mean square. It is `kRounding` in csrc/common/ncc.h.
_ROUNDINGS = 16
# Beyond these, the variances' reciprocals or the window's sums would leave the range of float32.
_LEAST_EPS, _MOST_EPS, _MOST_RANGE = 1e-30, 1e30, 1e15


def check_box(window: int) -> int:
    # A single pixel has no variance, so its loss would be a constant.
    return windows.check_width(window, 3)


def check_scale(data_range: float, eps: float) -> None:
    data_range, eps = checks.check_number("data_range", data_range), checks.check_number("eps", eps)
    if data_range > _MOST_RANGE:
        raise ValueError(f"data_range must be at most {_MOST_RANGE:g}, but got {data_range:g}.")
    if not _LEAST_EPS <= eps * data_range * data_range <= _MOST_EPS:
        raise ValueError(
            f"eps * data_range**2 must lie between {_LEAST_EPS:g} and {_MOST_EPS:g}, but eps is "
            f"{eps:g} and data_range is {data_range:g}."
        )


class Ncc(LossCall):
    x: Tensor
    y: Tensor
    mask: Tensor | None
    window: int
    padding: str
    data_range: float
    eps: float
    reduce: bool

    def check(self, most: int = MAX_WINDOW) -> None:
        if check_box(self.window) > most:
            raise ValueError(f"The kernels take a window of up to {most}, but got {self.window}.")
        check_scale(self.data_range, self.eps)
        windows.check_images(self.x, self.y, self.mask, self.window, self.padding, self.data_range)

    def twin(self) -> tuple[Tensor, Tensor]:
        dtype, padding, span = working_dtype(self.x, self.y), self.padding, self.data_range
        x, y = self.x.to(dtype), self.y.to(dtype)
        lost, mask = windows.cropped(self.mask, self.window, padding)
        if 0 in x.shape[1:]:
            return weigh((x - y)[:, :, lost:, lost:], mask, self.reduce)
        box = (1 / self.window,) * self.window
        down, across = [windows.folded(box, padding, x, dim) for dim in (2, 3)]
        offsets = None if dtype == torch.float64 else find_offsets(x, y, self.mask, span, reach=1)
        x, y = [windows.pad(image, padding, len(down) // 2, len(across) // 2) for image in (x, y)]
        if offsets is not None:
            x, y = x - offsets[0], y - offsets[1]
        if dtype != torch.float64:
            # Centring keeps the digits of the variances, which float64 has to spare.
            x, y = x - span / 2, y - span / 2
        means, marks = windows.moments(x, y, down, across, crossed=True)
        mean_x, mean_y, square_x, square_y, product = means
        covariance = product - mean_x * mean_y
        of_x, of_y = self._variance(mean_x, square_x), self._variance(mean_y, square_y)
        values = _not_negative(1 - (covariance / of_x) * (covariance / of_y))
        return weigh(values if marks is None else values + marks, mask, self.reduce, marks is None)

    def launch(self) -> Launch:
        x, (lost, mask) = self.x, windows.cropped(self.mask, self.window, self.padding)
        shape = (x.shape[0], x.shape[1], x.shape[2] - lost, x.shape[3] - lost)
        integers, reals = (self.window, PADDINGS.index(self.padding)), (self.data_range, self.eps)
        return Launch("ncc", x, self.y, mask, shape, self.reduce, integers, reals)

    def _variance(self, mean: Tensor, square: Tensor) -> Tensor:
        """The variance plus eps, which is raised where rounding could pass for texture."""
        rounding = _ROUNDINGS * torch.finfo(square.dtype).eps * square.detach()
        eps = rounding.clamp(min=self.eps * self.data_range * self.data_range)
        return _not_negative(square - mean * mean) + eps


def _not_negative(values: Tensor) -> Tensor:
    """Lift what only rounding has made negative to 0, and leave the gradient as it is."""
    return values - values.detach().clamp(max=0)


NCC = Op("_ncc", Ncc)
