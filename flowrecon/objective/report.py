"""What UnsupervisedLoss returns."""

from collections.abc import Mapping
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor
from torch import distributed as dist

from flowrecon._core.checks import check_kind
from flowrecon.losses import processes
from flowrecon.losses.reduction import (
    NAMED_ADDEND,
    WeightedSum,
    columns,
    divide,
    refuse_addend,
    refuse_attribute,
    same_rows,
    side_by_side,
    start_sum,
)

# LossReport.summary() puts these beside the terms.
TAKEN_NAMES = ("loss", "visible")


class LossReport(NamedTuple):
    """Every term of a loss before its division, so that sharding the batch changes nothing.

    Row ``n*(T-1) + t`` of each tensor is pair t of clip n, and ``nn.DataParallel`` gathers them.

    ``weight * report`` and ``report / count`` scale every term. ``report + other`` has the terms of
    both, with those of one name added up, and pools ``visible``. ``report + {"name": sums}``
    adds a :class:`WeightedSum` of your own as a term.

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

    def __add__(self, other: "LossReport | Mapping[str, WeightedSum]") -> "LossReport":  # type: ignore[override]
        if isinstance(other, Mapping):
            return LossReport(_merged(self.terms, _as_terms(other)), self.visible)
        if not isinstance(other, LossReport):
            refuse_addend(self, other)
        totals, weights = (
            same_rows([a, b]) for a, b in zip(self.visible, other.visible, strict=True)
        )
        visible = WeightedSum(totals[0] + totals[1], weights[0] + weights[1])
        return LossReport(_merged(self.terms, other.terms), visible)

    def __radd__(self, other: "int | Mapping[str, WeightedSum]") -> "LossReport":
        return self + other if isinstance(other, Mapping) else start_sum(self, other)


def _merged(terms: dict[str, WeightedSum], more: dict[str, WeightedSum]) -> dict[str, WeightedSum]:
    terms = dict(terms)
    for name, sums in more.items():
        terms[name] = terms[name] + sums if name in terms else sums
    return terms


def _as_terms(named: Mapping[str, WeightedSum]) -> dict[str, WeightedSum]:
    """A user's sums, in the columns that a report's terms have."""
    for name, sums in named.items():
        if not isinstance(name, str) or name in TAKEN_NAMES:
            raise ValueError(
                f"A term's name must be a string other than {TAKEN_NAMES}, but got {name!r}."
            )
        wanted = 'a WeightedSum, as a loss gives with reduction="batch"'
        advice = " Add a plain number to report.mean() instead."
        check_kind(f"The term {name!r}", sums, WeightedSum, wanted, advice)
    return {name: side_by_side([sums]) for name, sums in named.items()}


def _refuse_change(*_: object) -> NoReturn:
    raise TypeError(f"A LossReport is not a dict. {NAMED_ADDEND}")


# Inside the class, these would make a type checker accept what they refuse.
for _operator in ("__setitem__", "__or__"):
    setattr(LossReport, _operator, _refuse_change)
# Otherwise a NumPy number on the left takes this for an array.
LossReport.__array_priority__ = 1000  # type: ignore[attr-defined]
LossReport.__getattr__ = refuse_attribute  # type: ignore[attr-defined]
