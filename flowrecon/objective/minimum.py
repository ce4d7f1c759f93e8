"""The least error over a frame's two neighbours, as in monodepth2 (Godard et al., 2019)."""

from typing import Any

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon.losses.minimum import minimum_loss
from flowrecon.losses.reduction import WeightedSum
from flowrecon.losses.ssim import compare, window_taps
from flowrecon.objective.term import MaskedTerm
from flowrecon.objective.view import View

_BOX = window_taps(3, None)


class Minimum(MaskedTerm):
    """:func:`minimum_loss` over the next frame and the one before, as a term.

    A pixel that one neighbour hides is usually visible in the other, and is charged the lower of
    its two errors. It counts as far as either view's mask lets it through, and a neighbour whose
    mask is 0 there does not compete. The first and the last frame have one neighbour, and are
    charged its error. The term needs clips of three frames or more, and backward flows.
    It takes ``divisor`` and ``mask_eps`` as :class:`Photometric` does.

    Args:
        ssim: The share of the 3x3 :func:`ssim_loss` in an error. The rest is the absolute
            difference.
        automask: Let the unwarped neighbours compete too. Where one wins, no flow is taught.
            Unlike in monodepth2 there is no noise, and a tie goes to the warp.

    Example:
        >>> clip, flows = torch.rand(1, 3, 3, 8, 8), [torch.zeros(1, 2, 2, 8, 8)]
        >>> criterion = fr.UnsupervisedLoss({"minimum": fr.objective.Minimum()})
        >>> criterion(clip, flows, flows).terms["minimum"].total.shape
        torch.Size([2, 2])
    """

    def __init__(
        self, weight: float = 1.0, *, ssim: float = 0.85, automask: bool = False, **options: Any
    ) -> None:
        super().__init__(weight, **options)
        self.ssim = float(checks.check_number("ssim", ssim, allow_zero=True))
        if self.ssim > 1:
            raise ValueError(f"ssim is a share and must be at most 1, but got {ssim}.")
        self.automask = bool(automask)

    def forward(self, view: View) -> WeightedSum:
        previous = view.previous
        if previous is None:
            raise ValueError(
                "A Minimum term compares a frame with both of its neighbours, so it needs clips of "
                "at least three frames, as from Recordings(sources, frames=3), and backward_flows."
            )
        mask, other_mask = view.mask, previous.mask
        errors = [self._error(side.warped, view.target) for side in (view, previous)]
        if mask is not None and other_mask is not None:
            first = torch.where(mask > 0, errors[0], errors[1])
            errors = [first, torch.where(other_mask > 0, errors[1], first)]
            mask = torch.maximum(mask, other_mask)
        unwarped = [view.source, previous.source] if self.automask else []
        unwarped = [self._error(source, view.target) for source in unwarped]
        sums = minimum_loss(errors, mask, unwarped=unwarped, reduction="batch")
        return self._divisor(view).apply(sums, view.size[0] * view.size[1])

    def _error(self, image: Tensor, target: Tensor) -> Tensor:
        error = (1 - self.ssim) * (image - target).abs()
        if self.ssim:
            unlike = compare(image, target, None, _BOX, "reflect", 1.0, "none")
            error = error + self.ssim * unlike
        return error.mean(1, keepdim=True)
