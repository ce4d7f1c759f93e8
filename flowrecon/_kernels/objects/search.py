"""Discrete moves, which reach the motions that a gradient cannot."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.costs import Costed
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Kernels, Op

_MOST_ROUNDS = 8


class Search(Costed):
    """In each round a pixel is offered the vectors of its four neighbours at some distance.

    It takes the offer that lowers the mean cost around it most, if that is by more than a margin.
    A distance of 0 offers the ``other`` flow instead. A vector that lies within ``nearest``, plus
    ``slope`` times the distance, of the pixel's own is no offer.
    """

    other: Tensor | None
    weights: Sequence[float]
    distances: Sequence[int]
    nearest: float
    slope: float
    outside: float  # the cost of an offer that cannot be checked
    own_outside: float  # and that of the pixel's own vector
    margin: float
    other_margin: float

    def check(self) -> None:
        self.check_cost(
            self.weights, 1 if self.texture.shape[1:2] == (1,) else pixels.DIRECTIONS + 1
        )
        pixels.check_like(self.flow, 2, other=self.other)
        checks.check_integer("the number of distances", len(self.distances), 1, _MOST_ROUNDS)
        least = int(self.other is None)
        if not least <= min(self.distances) <= max(self.distances) <= pixels.LONGEST_STEP:
            raise ValueError(f"distances must be from {least} to {pixels.LONGEST_STEP}.")

    def twin(self) -> Tensor:
        flow, radius = self.flow, 2 if self.texture.shape[1] == 1 else 1
        for distance in self.distances:
            steps = (0, -distance), (0, distance), (-distance, 0), (distance, 0)
            offers = [pixels.near(flow, *step) for step in steps] if distance else [self.other]
            own, best = self.cost(flow, self.weights, self.own_outside), flow
            least = torch.full_like(own, -(self.margin if distance else self.other_margin))
            for offer in offers:
                assert offer is not None
                gap = (offer - flow).abs().sum(1, keepdim=True)
                offered = gap > self.nearest + distance * self.slope
                change = (self.cost(offer, self.weights, self.outside) - own).where(offered, 0)
                change = pixels.box_sum(change, radius) / (2 * radius + 1) ** 2
                wins = offered & (change < least)
                best, least = offer.where(wins, best), change.where(wins, least)
            flow = best
        return flow.contiguous()

    def forward(self, kernels: Kernels) -> Tensor:
        rounds = len(self.distances)
        flows = [pixels.new(self.flow, 2) for _ in range(min(rounds, 2))]
        inputs = self.images, self.texture, self.usable, self.flow, self.other
        rules = self.nearest, self.slope, self.outside, self.own_outside
        reals = *self.weights, *rules, self.margin, self.other_margin
        launch_stages(kernels, "fit_search", inputs, flows, (rounds, *self.distances), reals)
        return flows[0]


SEARCH = Op("_fit_search", Search)
