"""Local normalised cross-correlation as a term."""

from typing import Any

from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.ncc import NCC as NCC_OP
from flowrecon._kernels.ncc import check_box, check_scale
from flowrecon._kernels.window import PADDINGS
from flowrecon.losses.reduction import WeightedSum
from flowrecon.losses.ssim import under_window
from flowrecon.objective.image_terms import ImageTerm, count_windows, no_sums
from flowrecon.objective.view import View


class NCC(ImageTerm):
    """:func:`ncc_loss` as a term. Under ``"valid"`` padding a level too small for it adds 0.

    It takes ``divisor``, ``mask_eps`` and ``mask_images`` as :class:`Photometric` does.

    Example:
        >>> criterion = fr.UnsupervisedLoss(
        ...     {"ncc": fr.objective.NCC(), "smooth": fr.objective.Smoothness()}
        ... )
    """

    def __init__(
        self,
        weight: float = 1.0,
        *,
        window: int = 9,
        padding: str = "reflect",
        eps: float = 1e-5,
        **options: Any,
    ) -> None:
        super().__init__(weight, **options)
        checks.check_choice("padding", padding, PADDINGS)
        check_scale(1.0, eps)
        self.window = check_box(window)
        self.padding = padding
        self.eps = float(eps)

    def _compare(self, x: Tensor, y: Tensor, mask: Tensor | None, view: View) -> WeightedSum:
        if self._elements(view) == 0:
            return no_sums(x)
        window, eps = check_box(self.window), checks.plain(self.eps)
        return under_window(NCC_OP, window, "batch", x, y, mask, window, self.padding, 1.0, eps)

    def _elements(self, view: View) -> int:
        return count_windows(view, self.window, self.padding)
