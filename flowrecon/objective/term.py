"""The base of the terms of an objective."""

from collections.abc import Sequence
from typing import Any

from flowrecon._core import checks
from flowrecon._core.options import OptionsModule
from flowrecon._core.penalties import Penalty
from flowrecon.losses.module import own
from flowrecon.losses.penalties import Charbonnier
from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective.divisor import DIVISORS, Divisor
from flowrecon.objective.schedule import check_ramp, waits
from flowrecon.objective.view import LossInputs, View


class Term(OptionsModule):
    """One term of an :class:`UnsupervisedLoss`. Subclass it and write ``forward`` to add one.

    Every built-in term takes these options too.

    Args:
        weight: Multiplies the whole term. At 0 the term is not computed.
        levels: A weight for each level, best first: the finest flow leads, and of flows of one
            size the last. Levels of weight 0 are not computed.
        decay: Each level past ``levels`` weighs this many times the one before it.
        full_size: Enlarge each flow to the frames, instead of shrinking the frames to it.
        ramp: ``(first, last)``: the steps between which the weight rises from 0.

    Example:
        >>> class Colour(fr.objective.Term):
        ...     def forward(self, view):
        ...         x, y = view.warped, view.target
        ...         return fr.photometric_loss(x, y, view.mask, reduction="batch")
        >>> criterion = fr.UnsupervisedLoss({"colour": Colour(0.5, decay=1)})
    """

    # A built-in term joins the fused step by defining `_kernel_request(view)`; see request.py.

    def __init__(
        self,
        weight: float = 1.0,
        *,
        levels: Sequence[float] = (1.0,),
        decay: float = 0.0,
        full_size: bool = False,
        ramp: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.weight = float(checks.check_number("weight", weight, allow_zero=True))
        self.levels = checks.check_weights("levels", levels)
        self.decay = float(checks.check_number("decay", decay, allow_zero=True))
        self.full_size = bool(full_size)
        self.ramp = None if ramp is None else check_ramp(ramp)

    def forward(self, view: View) -> WeightedSum:
        """The term for one level and direction, before any weight: ``(rows,)`` sums."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, view).")

    def level_weight(self, level: int) -> float:
        """``weight`` times the weight of this level."""
        listed = min(level, len(self.levels) - 1)
        return self.weight * self.levels[listed] * self.decay ** (level - listed)


def is_built_in(term: Term) -> bool:
    return type(term).__module__.startswith("flowrecon.")


def level_weights(term: Term, call: LossInputs) -> dict[int, float]:
    """The weight of each level that counts at this step."""
    levels = () if waits(call.step, term.ramp) else range(len(call.raw_flows[0]))
    weights = {level: term.level_weight(level) for level in levels}
    return {level: weight for level, weight in weights.items() if weight}


class PenaltyTerm(Term):
    """A term that applies a ``penalty`` to each element of its map."""

    def __init__(
        self, weight: float = 1.0, *, penalty: Penalty = Charbonnier(), **options: Any
    ) -> None:
        super().__init__(weight, **options)
        self.penalty = own(penalty)


class MaskedTerm(Term):
    """A term that averages a map over the mask. `Photometric` describes the options."""

    def __init__(
        self, weight: float = 1.0, *, divisor: str = "mask", mask_eps: float = 0.0, **options: Any
    ) -> None:
        super().__init__(weight, **options)
        checks.check_choice("divisor", divisor, DIVISORS)
        self.divisor = divisor
        self.mask_eps = float(checks.check_number("mask_eps", mask_eps, allow_zero=True))

    def _divisor(self, view: View) -> Divisor:
        if self.divisor == "pixels":
            return Divisor()
        per_sample = self.divisor == "sample" or (self.divisor != "mask" and view.uncropped)
        return Divisor(True, self.mask_eps, per_sample)
