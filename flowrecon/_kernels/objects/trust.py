"""How far to trust each match of a small frame."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.costs import Costed
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Kernels, Op

# A match is half trusted if its round trip misses by this many squared pixels, or if this share
# of the round trips around it close.
_MISS, _SUPPORT = 0.6, 0.5
# How fast a match's weight falls with its cost.
_COSTLY = 4.0


class Trust(Costed):
    """For both flows, a trust from 0 to 1, and a weight that also falls with the cost."""

    weights: Sequence[float]
    outside: float

    returns = "Tensor[]"

    def check(self) -> None:
        self.check_cost(self.weights, pixels.DIRECTIONS + 1)
        pixels.check_like(self.images, 2, flow=self.flow)

    def twin(self) -> list[Tensor]:
        flow = self.flow
        back = pixels.Landing(flow).sample(pixels.opposite(flow, len(flow)))
        closes = (1.5 - (flow + back).square().sum(1, keepdim=True) / _MISS).clamp(0, 1)
        closes = closes * pixels.comparable(flow, self.usable)
        usable = torch.ones_like(closes) if self.usable is None else self.usable
        support = pixels.box_sum(closes, 2) / (pixels.box_sum(usable, 2) + 0.01)
        trust = closes * ((support - _SUPPORT) * 5 + 0.5).clamp(0, 1)
        cost = pixels.box_sum(self.cost(flow, self.weights, self.outside), 1) / 9
        return [trust, trust * (-_COSTLY * cost).exp()]

    def forward(self, kernels: Kernels) -> list[Tensor]:
        outputs = [pixels.new(self.flow, 1), pixels.new(self.flow, 1)]
        inputs = self.images, self.texture, self.usable, self.flow
        reals = *self.weights, self.outside, _MISS, _SUPPORT, _COSTLY
        launch_stages(kernels, "fit_trust", inputs, outputs, (), reals, 3)
        return outputs


TRUST = Op("_fit_trust", Trust)
