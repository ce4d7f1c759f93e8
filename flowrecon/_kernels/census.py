"""The soft Hamming distance between the census transforms of two images."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.grey import grey
from flowrecon._core.precision import working_dtype
from flowrecon._kernels.gaps import alarm, may_have_gaps
from flowrecon._native import Call, Gradients, Kernels, Needs, Op


def check_window(window: int) -> int:
    window = checks.check_integer("window", window, 3)
    checks.check_choice("window", window, (3, 5, 7))
    return window


class Census(Call):
    x: Tensor
    y: Tensor
    window: int

    def check(self) -> None:
        checks.check_pair(self.x, self.y)
        check_window(self.window)
        if self.x.shape[1] == 0:
            raise ValueError(f"x must have at least one channel, but is {tuple(self.x.shape)}.")

    def twin(self) -> Tensor:
        dtype, (height, width) = working_dtype(self.x, self.y), self.x.shape[2:]
        centre = 255 * torch.cat((grey(self.x.to(dtype)), grey(self.y.to(dtype))), 1)
        distance = torch.zeros_like(centre[:, :1])
        if 0 not in centre.shape[2:] and may_have_gaps(centre):
            gaps = ~centre.isfinite()
            found = functional.pad(gaps.any(1, keepdim=True).to(dtype), (self.window // 2,) * 4)
            spoilt = functional.max_pool2d(found, self.window, 1) > 0
            distance = distance.masked_fill(spoilt, torch.nan)
            distance = distance + alarm(centre.sum(1, keepdim=True), spoilt)
            centre = centre.masked_fill(gaps, 0)
        padded = functional.pad(centre, (self.window // 2,) * 4)
        for top in range(self.window):
            for left in range(self.window):
                step = padded[:, :, top : top + height, left : left + width] - centre
                sign_x, sign_y = (step / (0.81 + step * step).sqrt()).split(1, 1)
                gap = (sign_x - sign_y) ** 2
                distance = distance + gap / (0.1 + gap)
        return distance

    def forward(self, kernels: Kernels) -> Tensor:
        x, y = self.x, self.y
        out = x.new_empty((x.shape[0], 1, x.shape[2], x.shape[3]), dtype=working_dtype(x, y))
        kernels.launch("census", (x, y, None), (out, None, None), (self.window // 2,))
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        grad_x = torch.empty_like(self.x) if needs[0] else None
        grad_y = torch.empty_like(self.y) if needs[1] else None
        inputs = (self.x, self.y, grad)
        kernels.launch("census", inputs, (None, grad_x, grad_y), (self.window // 2,))
        return grad_x, grad_y


CENSUS = Op("census", Census)
