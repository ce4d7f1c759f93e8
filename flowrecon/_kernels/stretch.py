"""Stretches pairs of frames to [0, 1], and finds their NaNs and infinities on the way."""

import torch
from torch import Tensor

from flowrecon._core import levels
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

# A frame's worst fault. It is 0 if all values are finite.
NAN, INFINITE = 1, 2
_MOST_CHANNELS = 3  # so that the kernels can count a pair's cells in 32 bits
_PER_ROW, _PER_CELL = 5, 4  # the numbers that the kernels keep for a row of cells


class Stretch(Call):
    """Gives the N first frames and then the N second ones, between each pair's `extremes`.

    The second result is ``(N, 4)``: half of the low and of the high level, and each frame's fault.
    """

    first: Tensor
    second: Tensor

    learnable, returns = 0, "(Tensor, Tensor)"

    def check(self) -> None:
        check_planes("first", self.first, (None,) * 4)
        check_planes("second", self.second, self.first.shape, self.first)
        if self.first.shape[1] > _MOST_CHANNELS:
            raise ValueError(f"first must have at most {_MOST_CHANNELS} channels.")

    def twin(self) -> tuple[Tensor, Tensor]:
        """It serves float64 too."""
        pairs = torch.stack((self.first, self.second), 1).mul_(0.5)  # no difference overflows
        low, high = levels.extremes(pairs)
        found = torch.cat((low.flatten(1), high.flatten(1), faults_of(pairs)), 1)
        span = (high - low).clamp_min(torch.finfo(pairs.dtype).tiny)
        images = pairs.sub_(low).div_(span).clamp_(0, 1)
        return images.transpose(0, 1).flatten(0, 1).contiguous(), found

    def forward(self, kernels: Kernels) -> tuple[Tensor, Tensor]:
        first, step = self.first, levels.cell_side(self.first)
        count, channels, height, width = first.shape
        rows, columns = 2 * channels * -(-height // step), -(-width // step)
        images = first.new_empty((2 * count, channels, height, width))
        found = first.new_empty((count, 4))
        grid = first.new_empty((count, 1, rows, _PER_ROW + _PER_CELL * columns))
        integers = step, levels.STAMP_RIM
        reals = levels.STRAYS, levels.STAMP_SHARE, levels.STAMP_GAP
        outputs = images, found, grid
        launch_stages(kernels, "stretch", (first, self.second), outputs, integers, reals)
        return images, found


def faults_of(pairs: Tensor) -> Tensor:
    """``(N, 2)``, for ``(N, 2, C, H, W)`` frames."""
    values = pairs.flatten(2)
    worst = torch.maximum(NAN * values.isnan().any(2), INFINITE * values.isinf().any(2))
    return worst.to(pairs.dtype)


STRETCH = Op("_stretch", Stretch)
