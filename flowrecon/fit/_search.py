"""Discrete moves, which reach the motions that a gradient cannot."""

from collections.abc import Callable

from torch import Tensor

from flowrecon.fit.filters import box_mean, keep_cheaper, mismatch, neighbours
from flowrecon.losses.census import hamming_distance
from flowrecon.ops.unknown import ends_on
from flowrecon.ops.warp import resample2d

# On the scale of the 3x3 census distance, 0 to 8.
_COLOUR_WEIGHT = 60.0
_COLOUR_LIMIT = 4.0


def comparable(flow: Tensor, usable: Tensor) -> Tensor:
    """Where the forward flow, or each of both flows, starts and ends on a pair's usable pixels."""
    return usable[: len(flow)] * ends_on(flow, usable.flip(0)[: len(flow)])


class Search:
    """Keeps, for each pixel, the best-matching flow of all that it is offered.

    Args:
        score: Gives the cost ``(N, 1, H, W)`` of a flow.
        flow: The flow to start from.
        cost: Its cost, if not what ``score`` gives.
    """

    def __init__(
        self, score: Callable[[Tensor], Tensor], flow: Tensor, cost: Tensor | None = None
    ) -> None:
        self.score = score
        self.flow = flow
        self.cost = score(flow) if cost is None else cost

    def offer(self, flow: Tensor, margin: float) -> None:
        """Take ``flow`` where it costs less by ``margin``."""
        flow = flow.contiguous()
        self.flow, self.cost = keep_cheaper(self.flow, self.cost, flow, self.score(flow), margin)

    def offer_neighbours(self, distances: tuple[int, ...], margin: float) -> None:
        for distance in distances:
            for flow in list(neighbours(self.flow, distance)):
                self.offer(flow, margin)


class CensusCost:
    """The cost of a flow from ``targets`` to ``sources``, by census and colour over 5x5 pixels.

    ``contrast`` is the factor by which both images were scaled. ``usable`` holds the pixels of
    both frames that can be compared, if not all can.
    """

    def __init__(
        self, targets: Tensor, sources: Tensor, contrast: float, usable: Tensor | None
    ) -> None:
        self.targets, self.sources, self.usable = targets, sources, usable
        self.colour_weight = _COLOUR_WEIGHT / contrast

    def __call__(self, flow: Tensor, outside: float = 3.0) -> Tensor:
        """``outside`` is the cost of a vector that leaves the frame, and so cannot be checked."""
        warped = resample2d(self.sources, flow)
        cost = hamming_distance(self.targets, warped, window=3)
        colour = self.colour_weight, _COLOUR_LIMIT
        cost = mismatch(self.targets, warped, flow, cost, *colour, outside)
        if self.usable is not None:
            cost = cost.sub_(outside).mul_(comparable(flow, self.usable)).add_(outside)
        return box_mean(cost, radius=2)
