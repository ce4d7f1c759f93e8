"""What UnsupervisedLoss returns."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch import distributed as dist

from flowrecon.losses import processes
from flowrecon.losses.reduction import (
    WeightedSum,
    columns,
    divide,
    refuse_addend,
    refuse_attribute,
    same_rows,
    side_by_side,
    start_sum,
)


class LossReport(NamedTuple):
    """Every term of a loss before its division, so that sharding the batch changes nothing.

    Row ``n*(T-1) + t`` of each tensor is pair t of clip n, and ``nn.DataParallel`` gathers them.

    ``weight * report`` and ``report / count`` scale every term. ``report + other`` has the terms of
    both, with those of one name added up, and pools ``visible``.

    Example:
        >>> report = fr.UnsupervisedLoss()(torch.rand(1, 3, 2, 8, 8), [torch.zeros(1, 2, 8, 8)])
        >>> list(report.summary())
        ['loss', 'census', 'coarse', 'smooth', 'visible']
    """

    terms: dict[str, WeightedSum]
    """With every weight applied, so their means add up to the loss. Each holds ``(N*(T-1), K)``:
    a column for each level and direction that counts."""
    visible: WeightedSum
    """Its mean is the share of the pixels that the mask of the best level lets through."""

    def mean(
        self, distributed: bool | None = None, group: "dist.ProcessGroup | None" = None
    ) -> Tensor:
        """The loss. The arguments are those of :meth:`WeightedSum.mean`; it all-reduces once."""
        parts = list(self.terms.values())
        if processes.takes_all(distributed, group, [part.total for part in parts]):
            return divide(*processes.summed_over_all(parts, group, distributed is None))
        return side_by_side(parts).mean(distributed=False)

    def summary(
        self, distributed: bool = False, group: "dist.ProcessGroup | None" = None
    ) -> dict[str, Tensor]:
        """Detached scalars to log: ``"loss"``, each term and ``"visible"``.

        They are this process's own, so one process may log alone. With ``distributed=True`` they
        are those of all processes, each of which must make this call.
        """
        parts = [*self.terms.values(), self.visible]
        sums = torch.stack(tuple(side_by_side(parts))).detach().sum(1)
        if processes.takes_all(bool(distributed), group, [sums]):
            dist.all_reduce(sums, group=group)
        blocks = sums.split([columns(part.total).shape[1] for part in parts], 1)
        *means, visible = (divide(*block) for block in blocks)
        named = dict(zip(self.terms, means, strict=True))
        return {"loss": torch.stack(means).sum(), **named, "visible": visible}

    def __mul__(self, factor: float | Tensor) -> "LossReport":  # type: ignore[override]
        return LossReport({name: sums * factor for name, sums in self.terms.items()}, self.visible)

    def __rmul__(self, factor: float | Tensor) -> "LossReport":  # type: ignore[override]
        return self * factor

    def __truediv__(self, divisor: float | Tensor) -> "LossReport":
        return LossReport({name: sums / divisor for name, sums in self.terms.items()}, self.visible)

    def __add__(self, other: "LossReport") -> "LossReport":  # type: ignore[override]
        if not isinstance(other, LossReport):
            refuse_addend(self, other)
        terms = dict(self.terms)
        for name, sums in other.terms.items():
            terms[name] = terms[name] + sums if name in terms else sums
        totals, weights = (
            same_rows([a, b]) for a, b in zip(self.visible, other.visible, strict=True)
        )
        return LossReport(terms, WeightedSum(totals[0] + totals[1], weights[0] + weights[1]))

    def __radd__(self, other: int) -> "LossReport":
        return start_sum(self, other)


# Otherwise a NumPy number on the left takes this for an array.
LossReport.__array_priority__ = 1000  # type: ignore[attr-defined]
LossReport.__getattr__ = refuse_attribute  # type: ignore[attr-defined]
