"""The loss of a network that learns from labelled crops."""

import torch
from torch import Tensor, nn

from flowrecon._core.precision import widen
from flowrecon.losses.reduction import WeightedSum
from flowrecon.network import best_first, predict
from flowrecon.objective import LossReport
from flowrecon.ops.pyramid import resize, scale_flow
from flowrecon.ops.warp import in_frame
from flowrecon.training.crops import seen_by

# Each level or iteration counts this share of the next better one.
_DECAY = 0.8
# The penalty is the end-point error to this power, rounded off below this many pixels. A power
# below 1 lets the network follow what most labels agree on, and pass over a fit's blunders.
_POWER, _ROUNDING = 0.8, 0.01


class Imitation(nn.Module):
    """Charges each of the network's flows, in its own pixels, for its distance from the label."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, labelled: Tensor, step: int, seeds: Tensor | None, known: Tensor | None = None
    ) -> LossReport:
        """Takes a batch of `LabelledCrops`, which have no gaps."""
        clip, label = seen_by(self.network, labelled[:, :, :2]), labelled[:, :, 2]
        flows = list(predict(self.network, clip).flows)
        flows = [widen(flows[index]) for index in best_first(flows)]
        totals, weights = [], []
        for rank, flow in enumerate(flows):
            height, width = flow.shape[2:]
            target, weight = resize(label, (height, width), antialias=True).split(2, 1)
            target = scale_flow(target, width / label.shape[3], height / label.shape[2])
            squares = (flow - target).square().sum(1, keepdim=True) + _ROUNDING**2
            totals.append(_DECAY**rank * (weight * squares ** (_POWER / 2)).sum((1, 2, 3)))
            weights.append(weight.sum((1, 2, 3)))
        distance = WeightedSum(torch.stack(totals, 1), torch.stack(weights, 1))
        return LossReport({"fit": distance}, staying_inside(flows[0]))


def staying_inside(flow: Tensor) -> WeightedSum:
    """The share of each flow's vectors that end in the crop, which the log calls ``visible``."""
    share = in_frame(flow).float().mean((1, 2, 3))
    return WeightedSum(share, torch.ones_like(share))
