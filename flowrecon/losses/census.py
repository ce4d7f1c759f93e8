"""The census loss (Meister et al., 2018): local patterns of brighter and darker, compared."""

from torch import Tensor

from flowrecon import backend
from flowrecon._core.checks import check_channels_first, plain
from flowrecon._core.penalties import Penalty
from flowrecon._kernels.census import CENSUS, check_window
from flowrecon.losses.module import PenaltyLossModule
from flowrecon.losses.penalties import Robust
from flowrecon.losses.photometric import penalize
from flowrecon.losses.results import Loss, reducing


def census_distance(x: Tensor, y: Tensor, *, window: int = 7) -> Tensor:
    """The soft Hamming distance between the census transforms of two images, ``(N, 1, H, W)``.

    With ``d`` a neighbour's grey level minus the centre's, on a scale of 0 to 255, and
    ``t = d / sqrt(0.81 + d²)``, it sums ``g / (0.1 + g)`` over the window for
    ``g = (tx - ty)²``. Outside the image the grey level is 0.

    Args:
        x: ``(N, C, H, W)`` in [0, 1]. Three channels are RGB; any other number is averaged.
        y: The same shape.
        window: 3, 5 or 7.

    Example:
        >>> image = torch.rand(1, 3, 8, 8)
        >>> fr.census_distance(image, image).max()
        tensor(0.)
    """
    check_channels_first("x", x)
    return backend.run(CENSUS, x, y, plain(window))


@reducing
def census_loss(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None = None,
    *,
    window: int = 7,
    penalty: Penalty = Robust(),
    reduction: str = "mean",
) -> Loss:
    """``penalty(census_distance(x, y))``. Pixels whose window leaves the image weigh 0.

    The mask, the penalty and the reduction are those of :func:`photometric_loss`.

    Example:
        >>> image = torch.rand(1, 3, 8, 8)
        >>> fr.census_loss(image, image)  # 0.01 ** 0.4
        tensor(0.1585)
    """
    distance = census_distance(x, y, window=window)
    return penalize(distance, None, mask, penalty, reduction, rim=plain(window) // 2)


class CensusLoss(PenaltyLossModule):
    """:func:`census_loss` as a module."""

    def __init__(
        self, *, window: int = 7, penalty: Penalty = Robust(), reduction: str = "mean"
    ) -> None:
        super().__init__(penalty=penalty, reduction=reduction)
        self.window = check_window(window)

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Loss:
        return census_loss(
            x, y, mask, window=self.window, penalty=self.penalty, reduction=self.reduction
        )
