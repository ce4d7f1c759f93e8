"""The forward-backward consistency loss: the two flows of a pair should cancel."""

from torch import Tensor

from flowrecon._core.penalties import Penalty
from flowrecon.losses.module import PenaltyLossModule
from flowrecon.losses.penalties import Charbonnier
from flowrecon.losses.photometric import penalize
from flowrecon.losses.results import Loss, reducing
from flowrecon.ops.occlusion import matching_flows
from flowrecon.ops.warp import resample2d


@reducing
def consistency_loss(
    flow: Tensor,
    backward_flow: Tensor,
    mask: Tensor | None = None,
    *,
    penalty: Penalty = Charbonnier(),
    reduction: str = "mean",
) -> Loss:
    """``penalty(flow(p) + backward_flow(p + flow(p)))``, averaged over u, v and the mask.

    Both flows get gradients. Outside the frame the backward flow repeats its border.

    Args:
        flow: ``(N, 2, H, W)`` in pixels, from the first frame to the second.
        backward_flow: The same shape, from the second frame to the first.
        mask: ``(N, 1, H, W)`` on the first frame, such as :func:`visibility` gives. A constant.
        penalty: As for :func:`photometric_loss`.
        reduction: As for :func:`photometric_loss`.

    Example:
        >>> flow = torch.ones(1, 2, 4, 4)
        >>> fr.consistency_loss(flow, -3 * flow, penalty=fr.L1())
        tensor(2.)
    """
    flow, backward_flow = matching_flows(flow, backward_flow)
    return penalize(flow + resample2d(backward_flow, flow), None, mask, penalty, reduction)


class ConsistencyLoss(PenaltyLossModule):
    """:func:`consistency_loss` as a module."""

    def forward(self, flow: Tensor, backward_flow: Tensor, mask: Tensor | None = None) -> Loss:
        return consistency_loss(
            flow, backward_flow, mask, penalty=self.penalty, reduction=self.reduction
        )
