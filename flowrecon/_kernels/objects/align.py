"""One step of inverse search, which moves each vector to where its descriptors differ least."""

import torch
from torch import Tensor

from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.pixels import DIRECTIONS, SQUARE, near
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Call, Kernels, Op

# The slopes are differences over two pixels, so a gain of 2 is Gauss-Newton's own step.
_DAMPING, _GAIN = 0.05, 2.2


class Align(Call):
    """A damped Gauss-Newton step of at most a pixel, with the slopes of the frame that stays."""

    features: Tensor
    usable: Tensor | None
    flow: Tensor

    learnable = 0

    def check(self) -> None:
        pixels.check_pairs("features", self.features, DIRECTIONS + 1)
        pixels.check_like(self.features, 1, usable=self.usable)
        pixels.check_flow(self.flow, self.features)

    def twin(self) -> Tensor:
        flow, features = self.flow, self.features[:, :DIRECTIONS]
        own, theirs = features[: len(flow)], pixels.opposite(features, len(flow))

        def around(dy: int, dx: int) -> Tensor:
            return torch.cat([near(own, j + dy, i + dx) for j, i in SQUARE], 1)

        across, down = around(0, 1) - around(0, -1), around(1, 0) - around(-1, 0)
        error = around(0, 0) - torch.cat(pixels.Landing(flow).patch(theirs), 1)
        products = across * across, across * down, down * down, across * error, down * error
        xx, xy, yy, by_x, by_y = (product.sum(1, keepdim=True) for product in products)
        xx, yy = xx + _DAMPING, yy + _DAMPING
        step = torch.cat((yy * by_x - xy * by_y, xx * by_y - xy * by_x), 1) / (xx * yy - xy**2)
        return flow + (_GAIN * pixels.comparable(flow, self.usable) * step).clamp(-1, 1)

    def forward(self, kernels: Kernels) -> Tensor:
        inputs, out = (self.features, self.flow, self.usable), pixels.new(self.flow, 2)
        launch_stages(kernels, "fit_align", inputs, (out,), (), (_DAMPING, _GAIN))
        return out


ALIGN = Op("_fit_align", Align)
