"""A penalty on the difference of two images."""

from torch import Tensor

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.penalties import Penalty
from flowrecon._kernels.photometric import PHOTOMETRIC, Photometric
from flowrecon.losses.module import PenaltyLossModule
from flowrecon.losses.penalties import L1_SETTINGS, Charbonnier, kernel_settings
from flowrecon.losses.results import Loss, finish, needs_sums, reducing


def penalize(
    x: Tensor,
    y: Tensor | None,
    mask: Tensor | None,
    penalty: Penalty,
    reduction: str,
    *,
    rim: int = 0,
) -> Loss:
    """Reduce ``penalty(x - y)``, or ``penalty(x)``. The outer ``rim`` pixels weigh 0."""
    reduce, settings = needs_sums(reduction), kernel_settings(penalty)
    if settings is not None:
        return finish(backend.run(PHOTOMETRIC, x, y, mask, *settings, rim, reduce), reduction)
    call = Photometric(x, y, mask, *L1_SETTINGS, rim, reduce)
    call.check()
    return finish(call.with_penalty(penalty), reduction)


@reducing
def photometric_loss(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None = None,
    *,
    penalty: Penalty = Charbonnier(),
    reduction: str = "mean",
) -> Loss:
    """``penalty(x - y)``, averaged over the channels and the mask.

    Args:
        x: ``(N, C, H, W)``.
        y: The same shape.
        mask: ``(N, 1, H, W)``, bool or float; 1 means "use this pixel". A constant.
        penalty: :class:`L1`, :class:`Charbonnier`, :class:`Robust` or any element-wise function.
        reduction: ``"mean"`` over the mask (0 for an empty one), ``"sum"``, ``"none"`` for the
            masked map, or ``"batch"`` for a :class:`WeightedSum`. Half-precision input gives a
            float32 result.

    Example:
        >>> fr.photometric_loss(torch.zeros(1, 3, 4, 4), torch.ones(1, 3, 4, 4), penalty=fr.L1())
        tensor(1.)
    """
    checks.check_tensor("y", y)
    return penalize(x, y, mask, penalty, reduction)


class PhotometricLoss(PenaltyLossModule):
    """:func:`photometric_loss` as a module."""

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Loss:
        return photometric_loss(x, y, mask, penalty=self.penalty, reduction=self.reduction)
