"""The base of the loss modules."""

import copy

from torch import nn

from flowrecon._core.checks import check_choice
from flowrecon._core.penalties import Penalty
from flowrecon.losses.penalties import L1, Charbonnier, Robust, check_penalty, kernel_settings
from flowrecon.losses.results import REDUCTIONS


def plain_options(module: nn.Module) -> str:
    """The public attributes that are neither modules nor tensors, for a ``repr``."""
    options = {k: v for k, v in vars(module).items() if k[0] != "_" and k != "training"}
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def own(penalty: Penalty) -> Penalty:
    """Copy a penalty that has no tensors, so that editing it cannot change a shared default."""
    check_penalty(penalty)
    fixed = isinstance(penalty, (L1, Charbonnier, Robust)) and kernel_settings(penalty)
    return copy.deepcopy(penalty) if fixed else penalty


class LossModule(nn.Module):
    """Holds the reduction, and shows every plain option in its ``repr``."""

    def __init__(self, reduction: str) -> None:
        super().__init__()
        check_choice("reduction", reduction, REDUCTIONS)
        self.reduction = reduction

    def extra_repr(self) -> str:
        return plain_options(self)


class PenaltyLossModule(LossModule):
    """Also holds a penalty, whose parameters become the module's."""

    def __init__(self, penalty: Penalty, reduction: str) -> None:
        super().__init__(reduction)
        self.penalty = own(penalty)
