"""Edge-aware smoothness, as in UFlow (Jonschkowski et al., 2020)."""

from torch import Tensor

from flowrecon import backend
from flowrecon._core.checks import check_channels_first, plain
from flowrecon._core.penalties import Penalty
from flowrecon._kernels.smoothness import SMOOTHNESS, Smoothness, check_order
from flowrecon.losses.module import PenaltyLossModule
from flowrecon.losses.penalties import (
    L1_SETTINGS,
    Charbonnier,
    Setting,
    check_setting,
    keep_setting,
    kernel_settings,
)
from flowrecon.losses.results import Loss, finish, needs_sums, reducing

_FIELD_CHANNELS = (1, 2, 3, 4)


def smoothness(
    flow: Tensor,
    image: Tensor | None,
    order: int,
    edge: Setting,
    penalty: Penalty,
    reduction: str,
    *,
    gaussian: bool = False,
    last_edge: bool = False,
    per_stencil: bool = True,
) -> Loss:
    """:func:`smoothness_loss` with the published variants that the twin describes."""
    flags = (gaussian, last_edge, per_stencil, needs_sums(reduction))
    order, edge, settings = plain(order), plain(edge), kernel_settings(penalty)
    if settings is not None and not isinstance(edge, Tensor):
        return finish(
            backend.run(SMOOTHNESS, flow, image, order, edge, *settings, *flags), reduction
        )
    call = Smoothness(flow, image, order, 0.0, *L1_SETTINGS, *flags)
    call.check()
    check_setting("edge", edge, allow_zero=True)
    return finish(call.with_penalty(penalty, edge), reduction)


@reducing
def smoothness_loss(
    flow: Tensor,
    image: Tensor | None = None,
    *,
    order: int = 1,
    edge: Setting = 150.0,
    penalty: Penalty = Charbonnier(),
    reduction: str = "mean",
) -> Loss:
    """Penalise the flow's differences, less so where the image has an edge.

    Each difference is weighted by ``exp(-edge * mean_c |step|)``, where the step of the image
    spans the difference's two ends. The loss is the mean of the horizontal and the vertical
    term, each a mean over the differences that fit. A direction in which none fits adds 0.

    Args:
        flow: ``(N, 2, H, W)``, or any other field ``(N, K, H, W)``, such as a disparity.
        image: ``(N, C, H, W)`` in [0, 1], or ``None`` for no edge weights.
        order: 1 favours constant flow, 2 flow that changes linearly.
        edge: How sharply the weight falls. A tensor or a parameter gets its gradient.
        penalty: As for :func:`photometric_loss`.
        reduction: As for :func:`photometric_loss`. The map of ``"none"`` has the flow's shape,
            holds each difference at its first pixel, and has the loss as its mean.

    Example:
        >>> ramp = torch.arange(4.0).expand(1, 2, 3, 4)
        >>> fr.smoothness_loss(ramp, penalty=fr.L1())
        tensor(0.5000)
    """
    check_channels_first("flow", flow, _FIELD_CHANNELS)
    return smoothness(flow, image, order, edge, penalty, reduction)


class SmoothnessLoss(PenaltyLossModule):
    """:func:`smoothness_loss` as a module."""

    edge: Setting

    def __init__(
        self,
        *,
        order: int = 1,
        edge: Setting = 150.0,
        penalty: Penalty = Charbonnier(),
        reduction: str = "mean",
    ) -> None:
        super().__init__(penalty=penalty, reduction=reduction)
        self.order = check_order(order)
        keep_setting(self, "edge", edge, allow_zero=True)

    def forward(self, flow: Tensor, image: Tensor | None = None) -> Loss:
        check_channels_first("flow", flow, _FIELD_CHANNELS)
        return smoothness(flow, image, self.order, self.edge, self.penalty, self.reduction)
