"""Terms that compare the warped source with the target."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.penalties import Penalty
from flowrecon._kernels.census import check_window
from flowrecon._kernels.ssim import PADDINGS, check_taps
from flowrecon.losses.census import census_loss
from flowrecon.losses.penalties import Robust, kernel_settings
from flowrecon.losses.photometric import penalize
from flowrecon.losses.reduction import WeightedSum
from flowrecon.losses.ssim import compare, window_taps
from flowrecon.objective import request
from flowrecon.objective.request import Request
from flowrecon.objective.term import MaskedTerm, PenaltyTerm, Term
from flowrecon.objective.view import View


class ImageTerm(MaskedTerm):
    """A comparison of two images under the mask. `Photometric` describes the options."""

    def __init__(self, weight: float = 1.0, *, mask_images: bool = False, **options: Any) -> None:
        super().__init__(weight, **options)
        self.mask_images = bool(mask_images)

    def forward(self, view: View) -> WeightedSum:
        (x, y), mask, elements = self._images(view), view.mask, self._elements(view)
        if not self.mask_images:
            return self._divisor(view).apply(self._compare(x, y, mask, view), elements)
        if mask is not None:
            x, y = x * mask, y * mask
        total = self._compare(x, y, None, view).total
        return self._divisor(view).apply(WeightedSum(total, view.visible * elements), elements)

    def _images(self, view: View) -> tuple[Tensor, Tensor]:
        return view.warped, view.target

    def _compare(self, x: Tensor, y: Tensor, mask: Tensor | None, view: View) -> WeightedSum:
        """The sums of the map under the mask."""
        raise NotImplementedError

    def _elements(self, view: View) -> int:
        """How many elements the map has in each row."""
        return view.channels * view.size[0] * view.size[1]

    def _request_for(self, kind: int, view: View, **options: Any) -> Request:
        elements, divisor = self._elements(view), self._divisor(view)
        return Request(kind, elements, divisor, mask_images=bool(self.mask_images), **options)


class Photometric(PenaltyTerm, ImageTerm):
    """:func:`photometric_loss` as a term.

    Args:
        penalty: As for that function.
        divisor: What the masked sum is divided by: the sum of the batch's ``"mask"``, by default;
            the number of ``"pixels"`` as in UnFlow, so that masking more lowers the term; each
            ``"sample"``'s own mask; or that only where the warp reads the uncropped frame,
            ``"sample-if-uncropped"``, as in SMURF.
        mask_eps: Added to the mask's sum for each element of the map, as in UFlow.
        mask_images: Multiply the images by the mask, and not the map, as ARFlow does. A window
            then sees the mask's outline as an edge.
    """

    def _compare(self, x: Tensor, y: Tensor, mask: Tensor | None, view: View) -> WeightedSum:
        return penalize(x, y, mask, self.penalty, "batch")

    def _kernel_request(self, view: View) -> Request:
        return self._request_for(request.PIXELWISE, view, penalty=kernel_settings(self.penalty))


class Census(PenaltyTerm, ImageTerm):
    """:func:`census_loss` as a term. It takes the options of :class:`Photometric` too.

    Args:
        window: One size, or one for each level, of which the last serves all further levels.
    """

    def __init__(
        self,
        weight: float = 1.0,
        *,
        window: int | Sequence[int] = 7,
        penalty: Penalty = Robust(),
        **options: Any,
    ) -> None:
        super().__init__(weight, penalty=penalty, **options)
        windows: Any = checks.items(window) or (window,)
        self.window = tuple(map(check_window, windows))

    def _images(self, view: View) -> tuple[Tensor, Tensor]:
        return view.grey_warped, view.grey_target

    def _compare(self, x: Tensor, y: Tensor, mask: Tensor | None, view: View) -> WeightedSum:
        window = self._window(view)
        return census_loss(x, y, mask, window=window, penalty=self.penalty, reduction="batch")

    def _elements(self, view: View) -> int:
        return view.size[0] * view.size[1]

    def _window(self, view: View) -> int:
        return self.window[min(view.level, len(self.window) - 1)]

    def _kernel_request(self, view: View) -> Request:
        window, penalty = check_window(self._window(view)), kernel_settings(self.penalty)
        return self._request_for(request.PIXELWISE, view, window=window, penalty=penalty)


class SSIM(ImageTerm):
    """:func:`ssim_loss` as a term. Under ``"valid"`` padding a level too small for it adds 0.

    It takes ``divisor``, ``mask_eps`` and ``mask_images`` as :class:`Photometric` does.

    Args:
        taps: The window's 1-D weights, in place of ``window`` and ``sigma``.
    """

    def __init__(
        self,
        weight: float = 1.0,
        *,
        window: int = 11,
        sigma: float | None = 1.5,
        padding: str = "reflect",
        taps: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(weight, **options)
        checks.check_choice("padding", padding, PADDINGS)
        if taps is None:
            taps = window_taps(window, sigma)
        elif (window, sigma) != (11, 1.5):
            raise ValueError("taps replaces window and sigma. To set those, pass taps=None.")
        self.taps = checks.check_weights("taps", taps)
        check_taps(self.taps)
        self.padding = padding

    def _compare(self, x: Tensor, y: Tensor, mask: Tensor | None, view: View) -> WeightedSum:
        if self._elements(view) == 0:
            return no_sums(x)
        return compare(x, y, mask, self.taps, self.padding, 1.0, "batch")

    def _elements(self, view: View) -> int:
        return count_windows(view, len(self.taps), self.padding)

    def _kernel_request(self, view: View) -> Request:
        return self._request_for(request.SSIM, view, taps=tuple(self.taps), padding=self.padding)


def count_windows(view: View, window: int, padding: str) -> int:
    """How many elements the map of SSIM or NCC has in each row."""
    lost = window - 1 if padding == "valid" else 0
    height, width = view.size[0] - lost, view.size[1] - lost
    return 0 if height <= 0 or width <= 0 else view.channels * height * width


def no_sums(image: Tensor) -> WeightedSum:
    zeros = image[:, :0].sum((1, 2, 3))
    return WeightedSum(zeros, zeros.detach())


class Sobel(Photometric):
    """A penalty on the Sobel responses of the difference, as in UnFlow.

    The horizontal response leaves out the outer columns, and the vertical one the outer rows.
    The options are those of :class:`Photometric`.
    """

    def _compare(self, x: Tensor, y: Tensor, mask: Tensor | None, view: View) -> WeightedSum:
        total, weight = no_sums(x)
        for along, across in ((3, 2), (2, 3)):
            count = x.shape[along] - 2
            if count <= 0:
                continue
            padded = functional.pad(x - y, (0, 0, 1, 1) if across == 2 else (1, 1))
            step = padded.narrow(along, 2, count) - padded.narrow(along, 0, count)
            before, centre, after = (step.narrow(across, i, x.shape[across]) for i in range(3))
            inner = None if mask is None else mask.narrow(along, 1, count)
            sums = penalize(before + 2 * centre + after, None, inner, self.penalty, "batch")
            total, weight = total + sums.total, weight + sums.weight
        return WeightedSum(total, weight)

    def _elements(self, view: View) -> int:
        return 2 * super()._elements(view)


class WeightedSSIM(Term):
    """UFlow's SSIM: 3x3 moments that the mask weighs, and no luminance factor."""

    def forward(self, view: View) -> WeightedSum:
        x, y, mask = view.warped, view.target, view.mask
        if x.shape[2] < 3 or x.shape[3] < 3:
            return no_sums(x)
        if mask is None:
            mask = x.new_ones(x.shape[0], 1, *view.size)
        coverage = functional.avg_pool2d(mask, 3, 1)

        def average(values: Tensor) -> Tensor:
            # On MPS, the gradient of pooling channels-last is wrong (pytorch#175190).
            weighted = ((mask + 0.01) * values).contiguous()
            return functional.avg_pool2d(weighted, 3, 1) / (coverage + 0.01)

        def variance(values: Tensor) -> Tensor:
            return (average(values * values) - average(values) ** 2).clamp(min=0)

        # (1 - SSIM) / 2 in the form that cannot leave [0, 1]; centring keeps float32's digits.
        apart, together = variance(x - y), variance(x + y - 1)
        values = apart / (apart + together + 2 * 9e-6) * coverage
        return WeightedSum(values.sum((1, 2, 3)), coverage.sum((1, 2, 3)) * x.shape[1])
