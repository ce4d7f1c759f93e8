"""What the table of a recording adds up, in one pass over a pair of frames and its flow."""

import torch
from torch import Tensor

from flowrecon._kernels.resample import Resample
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op


class Measures(Call):
    """Gives three channels for each pixel.

    The first is the vector's length. The second is the absolute difference between the first frame
    and the warped second one, summed over the channels, and the third is their number. Those two
    are 0 where the vector leaves the frame, or anything is NaN.
    """

    first: Tensor
    second: Tensor
    flow: Tensor

    learnable = 0

    def check(self) -> None:
        check_planes("first", self.first, (None,) * 4)
        check_planes("second", self.second, self.first.shape, self.first)
        check_planes("flow", self.flow, (len(self.first), 2, *self.first.shape[2:]), self.first)

    def twin(self) -> Tensor:
        (u, v), (channels, height, width) = self.flow.split(1, 1), self.first.shape[1:]
        warped = Resample(self.second, self.flow, None, "bilinear", "border").twin()
        misses = (warped - self.first).abs().sum(1, keepdim=True)
        x, y = torch.arange(width, device=u.device), torch.arange(height, device=u.device)[:, None]
        inside = (u >= -x) & (u <= width - 1 - x) & (v >= -y) & (v <= height - 1 - y)
        counts = inside & ~misses.isnan()
        return torch.cat((torch.hypot(u, v), misses.where(counts, 0), channels * counts.float()), 1)

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.flow.new_empty((len(self.flow), 3, *self.flow.shape[2:]))
        launch_stages(kernels, "measures", (self.first, self.second, self.flow), (out,))
        return out


MEASURES = Op("_measures", Measures)
