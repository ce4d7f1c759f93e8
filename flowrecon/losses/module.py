"""The base of the loss modules."""

import copy

from torch import nn

from flowrecon._reference.photometric import Penalty
from flowrecon.losses.penalties import L1, Charbonnier, Robust, check_penalty, kernel_settings
from flowrecon.losses.reduction import check_reduction


class LossModule(nn.Module):
    """Holds the reduction, and shows every plain option in its ``repr``."""

    def __init__(self, reduction: str) -> None:
        super().__init__()
        check_reduction(reduction)
        self.reduction = reduction

    def extra_repr(self) -> str:
        options = {k: v for k, v in vars(self).items() if k[0] != "_" and k != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())


class PenaltyLossModule(LossModule):
    """Also holds a penalty, whose parameters become the module's."""

    def __init__(self, penalty: Penalty, reduction: str) -> None:
        super().__init__(reduction)
        check_penalty(penalty)
        # A default argument is one object, and an edit to it would reach every other module.
        fixed = isinstance(penalty, (L1, Charbonnier, Robust)) and kernel_settings(penalty)
        self.penalty = copy.deepcopy(penalty) if fixed else penalty
