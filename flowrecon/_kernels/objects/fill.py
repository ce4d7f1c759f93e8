"""Finds the pixels that the other frame hides, and gives them the flow of visible ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.costs import Costed
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Kernels, Op

# How fast a vector's weight falls with its cost, and with a difference in colour.
_COSTLY, _FALLOFF = 0.5, 60.0
_STRIKING = 0.25
_FASTEST, _HIDDEN_WEIGHT, _UNCHECKED = 256, 1e-12, 8


class Fill(Costed):
    """The filled flow, and 1 where a pixel is visible, which is where its round trip closes.

    A hidden pixel takes the ``given`` flow. Without one, it takes a mean of pixels that are near
    and of like colour, gathered in steps that double up to ``longest``. What gets hidden is mostly
    background, which mostly moves slower than what hides it. So a vector's weight falls with the
    sixth power of its speed.
    """

    back: Tensor | None  # of any size; None if the flow has both directions
    given: Tensor | None
    weights: Sequence[float]
    longest: int
    loose: float  # a share of the vectors' squares, allowed too if no other pixel ends there
    tolerance: float  # what any round trip may miss, in squared pixels

    returns = "Tensor[]"

    def check(self) -> None:
        self.check_cost(self.weights, 1)
        check_planes("back", self.back, (len(self.flow), 2, None, None), self.flow)
        pixels.check_like(self.flow, 2, given=self.given)
        checks.check_integer("longest", self.longest, 1, pixels.LONGEST_STEP)
        if self.back is None and len(self.flow) != len(self.images):
            raise ValueError("A flow of one direction needs back.")

    def twin(self) -> list[Tensor]:
        flow, seen = self.flow, self._is_visible()
        if self.given is not None:
            return [flow.where(seen, self.given).contiguous(), seen.float()]
        slow = (_FASTEST**2 / (flow.square().sum(1, keepdim=True) + 1)).clamp_min(1)
        weight = slow**3 * (-_COSTLY * self.cost(flow, self.weights, _UNCHECKED)).exp()
        sums = torch.cat((flow, torch.ones_like(slow)), 1) * weight.where(seen, _HIDDEN_WEIGHT)
        images = self.images[: len(flow)]
        for distance in (2**k for k in range(self.longest.bit_length())):
            around = [
                pixels.likeness(_FALLOFF * pixels.contrast(images, *at)) * pixels.near(sums, *at)
                for at in ((0, -distance), (0, distance), (-distance, 0), (distance, 0))
            ]
            sums = sums + pixels.total(around) * (0.5 / distance)
        return [flow.where(seen, sums[:, :2] / sums[:, 2:]).contiguous(), seen.float()]

    def _is_visible(self) -> Tensor:
        flow = self.flow
        back = pixels.opposite(flow, len(flow)) if self.back is None else self.back
        scales = back.shape[3] / flow.shape[3], back.shape[2] / flow.shape[2]
        ends = zip(pixels.coordinates(flow), flow.split(1, 1), scales, strict=True)
        end = torch.cat([(pixel + shift + 0.5) * scale - 0.5 for pixel, shift, scale in ends], 1)
        u, v = pixels.Landing(end, (0, 0)).sample(back).split(1, 1)
        back = torch.cat((u / scales[0], v / scales[1]), 1)
        miss, lengths = (x.sum(1, keepdim=True) for x in ((flow + back) ** 2, flow**2 + back**2))
        rival = (pixels.Landing(flow + back).sample(flow) + back).square().sum(1, keepdim=True)
        is_alone = (rival > self.tolerance) | (pixels.comparable(flow, None) == 0)
        seen = miss < self.tolerance
        seen |= is_alone & (miss < self.loose * lengths + self.tolerance)
        # A small thing is nearly all rim, where the backward flow is a blend. It only has to match.
        grey, other = self.texture[: len(flow)], pixels.opposite(self.texture, len(flow))
        matches = (pixels.Landing(flow).sample(other) - grey).abs() < _STRIKING / 2
        seen |= pixels.stands_out(grey, _STRIKING) & matches
        if self.usable is None:
            return seen
        reached = pixels.Landing(flow).sample(pixels.opposite(self.usable, len(flow)))
        return seen & (self.usable[: len(flow)] * reached > 0.5)

    def forward(self, kernels: Kernels) -> list[Tensor]:
        outputs = [pixels.new(self.flow, 2), pixels.new(self.flow, 1)]
        inputs = self.images, self.texture, self.usable, self.flow, self.back, self.given
        reals = *self.weights, self.loose, self.tolerance, _COSTLY, _FALLOFF
        launch_stages(kernels, "fit_fill", inputs, outputs, (self.longest,), reals, 7)
        return outputs


FILL = Op("_fit_fill", Fill)
