"""The base of the loss modules."""

import copy

from flowrecon._core.checks import check_choice
from flowrecon._core.options import OptionsModule
from flowrecon._core.penalties import Penalty
from flowrecon.losses.penalties import L1, Charbonnier, Robust, check_penalty, kernel_settings
from flowrecon.losses.results import REDUCTIONS


def own(penalty: Penalty) -> Penalty:
    """Copy a penalty that has no tensors, so that editing it cannot change a shared default."""
    check_penalty(penalty)
    fixed = isinstance(penalty, (L1, Charbonnier, Robust)) and kernel_settings(penalty)
    return copy.deepcopy(penalty) if fixed else penalty


class LossModule(OptionsModule):
    """Holds the reduction."""

    def __init__(self, reduction: str) -> None:
        super().__init__()
        check_choice("reduction", reduction, REDUCTIONS)
        self.reduction = reduction


class PenaltyLossModule(LossModule):
    """Also holds a penalty, whose parameters become the module's."""

    def __init__(self, *, penalty: Penalty = Charbonnier(), reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.penalty = own(penalty)
