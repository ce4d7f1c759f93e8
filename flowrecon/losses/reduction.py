"""Sums whose mean gives the same number and gradient however the batch is sharded."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch import distributed as dist

from flowrecon._core.checks import plain
from flowrecon._core.penalties import as_scalar
from flowrecon.losses import processes

NAMED_ADDEND = 'To add sums to a report, give them a name: report + {"name": sums}.'


class WeightedSum(NamedTuple):
    """A mean before its division: what ``reduction="batch"`` returns.

    A mean of per-device means is wrong for uneven shards and for masks. ``nn.DataParallel``
    gathers these two per-sample tensors instead, and :meth:`mean` divides afterwards.
    A term that adds up K means, one for each level say, holds ``(N, K)`` instead.

    ``4 * sums``, ``sums / 4`` and ``sums + other`` act on the mean, and are not yet divided.

    Example:
        >>> fr.WeightedSum(torch.tensor([2.0, 4.0]), torch.tensor([2.0, 1.0])).mean()
        tensor(2.)
    """

    total: Tensor
    """``(N,)``: each sample's masked sum."""
    weight: Tensor
    """``(N,)``: the sum of its mask, over the same elements."""

    def mean(
        self, distributed: bool | None = None, group: "dist.ProcessGroup | None" = None
    ) -> Tensor:
        """Divide the summed totals by the summed weights; 0 where there is no weight.

        Args:
            distributed: Take the sums over all processes, each of which must make this call.
                Each gets the loss of the whole batch, and the gradient that DDP averages is the
                single-process one. ``None`` does so if the loss needs a gradient, and ``False``
                gives this process's own mean. Without a process group this changes nothing.
            group: The process group, if not the default one.
        """
        if processes.takes_all(distributed, group, [self.total]):
            return divide(*processes.summed_over_all([self], group, distributed is None))
        return divide(self.total.sum(0), self.weight.sum(0))

    def __mul__(self, factor: float | Tensor) -> "WeightedSum":  # type: ignore[override]
        return WeightedSum(self.total * _factor(factor), self.weight)

    def __rmul__(self, factor: float | Tensor) -> "WeightedSum":  # type: ignore[override]
        return self * factor

    def __truediv__(self, divisor: float | Tensor) -> "WeightedSum":
        return WeightedSum(self.total / _factor(divisor), self.weight)

    def __add__(self, other: "WeightedSum") -> "WeightedSum":  # type: ignore[override]
        if not isinstance(other, WeightedSum):
            refuse_addend(self, other)
        return side_by_side([self, other])

    def __radd__(self, other: int) -> "WeightedSum":
        return start_sum(self, other)


# Otherwise a NumPy number on the left takes this for an array.
WeightedSum.__array_priority__ = 1000  # type: ignore[attr-defined]


def divide(total: Tensor, weight: Tensor) -> Tensor:
    """The sum of each column's mean, given the column's sums."""
    means = total / weight.masked_fill(weight == 0, 1)
    return means.sum() if means.dim() else means


def refuse_attribute(sums: object, name: str) -> NoReturn:
    """The ``__getattr__`` of sums. It says what to do with a name that a tensor has."""
    kind = type(sums).__name__
    if name.startswith("_") or not hasattr(Tensor, name):
        raise AttributeError(f"{kind!r} object has no attribute {name!r}")
    call = f"{name}()" if callable(getattr(Tensor, name)) else name
    raise AttributeError(
        f"A {kind} holds sums that are not yet divided, and has no {name!r}. Its .mean() is the "
        f"loss, so write .mean().{call}."
    )


# Inside the class, this would make a type checker accept any attribute.
WeightedSum.__getattr__ = refuse_attribute  # type: ignore[attr-defined]


def start_sum(sums: Any, other: Any) -> Any:
    """``other + sums``, where ``other`` may only be the 0 from which ``sum()`` starts."""
    if isinstance(other, int) and other == 0:
        return sums
    return refuse_addend(sums, other) if isinstance(other, (Tensor, Real)) else NotImplemented


def _factor(factor: float | Tensor) -> float | Tensor:
    is_single_tensor = isinstance(factor, Tensor) and factor.numel() == 1
    if not (is_single_tensor or isinstance(factor, (int, float, Real))):
        raise TypeError(f"Sums are scaled by a single number, but got {factor!r}.")
    return as_scalar(plain(factor))


def refuse_addend(sums: object, other: object) -> NoReturn:
    kinds = type(sums).__name__, type(other).__name__
    named = f" {NAMED_ADDEND}" if "LossReport" in kinds else ""
    raise TypeError(
        f"A {kinds[0]} adds to another, but not to a {kinds[1]}. Take its .mean() first.{named}"
    )


def columns(sums: Tensor) -> Tensor:
    return sums if sums.dim() == 2 else sums.reshape(-1, 1)


def side_by_side(parts: Sequence[WeightedSum]) -> WeightedSum:
    """Sums whose mean is the sum of the parts' means."""
    totals, weights = [columns(p.total) for p in parts], [columns(p.weight) for p in parts]
    return WeightedSum(torch.cat(same_rows(totals), 1), torch.cat(same_rows(weights), 1))


def same_rows(tensors: list[Tensor]) -> list[Tensor]:
    """Pad the shorter batches with rows of zeros, which do not change a mean."""
    most = max([t.shape[0] for t in tensors])
    return [
        t if t.shape[0] == most else torch.cat((t, t.new_zeros(most - t.shape[0], *t.shape[1:])))
        for t in tensors
    ]
