"""What a built-in term asks of the fused step's kernels. See docs/dev/fused-step.md."""

from typing import NamedTuple

from flowrecon._core import checks
from flowrecon._kernels import ssim
from flowrecon._kernels.loss import check_power
from flowrecon._kernels.smoothness import check_order
from flowrecon.losses.penalties import L1_SETTINGS
from flowrecon.objective.divisor import Divisor

# The sums that the kernels compute, as csrc/flowrecon.h numbers them. A term may ask for any but
# the mask's. PIXELWISE is the census or the photometric sum.
PIXELWISE, SSIM, SMOOTHNESS, CONSISTENCY, OCCLUDED, MASK = KINDS = range(6)
NUMBERS = (int, float)


class Request(NamedTuple):
    """One term on one level. Its total is ``(sum + bias) / length``, under the ``divisor``.

    Requests are the key of a cached plan, so two terms that give equal ones must compute the same.
    """

    kind: int
    elements: int  # of the map, in each row
    divisor: Divisor = Divisor()
    penalty: tuple[bool, float, float] | None = L1_SETTINGS  # as `kernel_settings` gives it
    mask_images: bool = False
    bias: float = 0.0
    length: int = 1
    # PIXELWISE
    window: int = 1  # of a census, which compares grey frames; 1 is the photometric sum
    # SSIM
    taps: tuple[float, ...] = ()
    padding: str = "valid"
    # SMOOTHNESS
    raw: bool = False
    order: int = 1
    edge: float | None = None
    gaussian: bool = False
    last_edge: bool = False
    per_stencil: bool = False
    diagonals: bool = False

    def is_plain(self) -> bool:
        """Whether the penalty is a power, and no setting is a tensor."""
        plain_edge = self.edge is None or type(self.edge) in NUMBERS
        return self.penalty is not None and plain_edge and type(self.divisor.extra) in NUMBERS

    def fits_kernels(self) -> bool:
        """Whether the kernels take these options, which anyone may have edited in the term."""
        try:
            check_power(*self.penalty)  # type: ignore[misc]
            check_order(self.order)
            checks.check_number("edge", self.edge or 0, allow_zero=True)
            checks.check_in_float32("edge", self.edge or 0, checks.MAX_FACTOR)
            checks.check_choice("padding", self.padding, ssim.PADDINGS)
            if self.kind == SSIM:
                ssim.check_taps(self.taps)
        except (TypeError, ValueError):
            return False
        if self.diagonals and (self.order != 2 or self.edge is not None or self.per_stencil):
            return False
        return len(self.taps) <= ssim.MAX_WINDOW
