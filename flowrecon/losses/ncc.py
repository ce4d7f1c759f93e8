"""Local normalised cross-correlation, the usual loss of image registration."""

from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.ncc import NCC, check_box, check_scale
from flowrecon._kernels.window import PADDINGS
from flowrecon.losses.module import LossModule
from flowrecon.losses.results import Loss, reducing
from flowrecon.losses.ssim import under_window


@reducing
def ncc_loss(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None = None,
    *,
    window: int = 9,
    padding: str = "reflect",
    data_range: float = 1.0,
    eps: float = 1e-5,
    reduction: str = "mean",
) -> Loss:
    """One less the squared correlation of two images in a box around each pixel, for each channel.

    The map is ``1 - cov(x, y)² / ((var(x) + e) (var(y) + e))``, with ``e = eps * data_range²``.
    It lies in [0, 1], and is near 0 where one image is the other under any gain and offset, also
    a negative gain. A window in which either image is flat costs 1, and gives no gradient.

    The mask and the reduction are those of :func:`photometric_loss`. The mask has the images'
    size under every padding, and weighs the window that is centred on each pixel.

    Args:
        x: ``(N, C, H, W)``.
        y: The same shape.
        window: The box's side, odd and at least 3. The native kernels serve windows up to 15.
        padding: ``"reflect"``; ``"zeros"`` as in VoxelMorph, whose false edge scores as a match;
            or ``"valid"``, which makes the map ``window - 1`` pixels smaller.
        data_range: The span of the values, which usually lie in [0, data_range]. Each channel of
            each image may have an offset of its own, as for :func:`ssim`.
        eps: The variance, in squared ranges, below which a window fades into a flat one. With
            a variance of ``e`` in both images, a perfect match costs 0.75. In float32, ``e`` is at
            least 2e-6 of the window's centred mean square, so that rounding is not taken for
            texture.

    Example:
        >>> image = torch.rand(1, 3, 16, 16)
        >>> fr.ncc_loss(image, 0.5 * image + 0.2) < 0.001
        tensor(True)
        >>> fr.ncc_loss(image, torch.ones_like(image))
        tensor(1.)
    """
    checks.check_channels_first("x", x)
    window, scale = check_box(window), (checks.plain(data_range), checks.plain(eps))
    return under_window(NCC, window, reduction, x, y, mask, window, padding, *scale)


class NCCLoss(LossModule):
    """:func:`ncc_loss` as a module."""

    def __init__(
        self,
        *,
        window: int = 9,
        padding: str = "reflect",
        data_range: float = 1.0,
        eps: float = 1e-5,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction)
        checks.check_choice("padding", padding, PADDINGS)
        check_scale(data_range, eps)
        self.window = check_box(window)
        self.padding = padding
        self.data_range = checks.plain(data_range)
        self.eps = checks.plain(eps)

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Loss:
        return ncc_loss(
            x,
            y,
            mask,
            window=self.window,
            padding=self.padding,
            data_range=self.data_range,
            eps=self.eps,
            reduction=self.reduction,
        )
