"""Reductions that give the same number and gradient however the batch is sharded."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, ParamSpec, Protocol, TypeAlias, cast, overload

import torch
from torch import Tensor
from torch import distributed as dist

from flowrecon._core.checks import check_choice

REDUCTIONS = ("mean", "sum", "none", "batch")


class WeightedSum(NamedTuple):
    """A mean before its division: what ``reduction="batch"`` returns.

    A mean of per-device means is wrong for uneven shards and for masks. ``nn.DataParallel``
    gathers these two per-sample tensors instead, and :meth:`mean` divides afterwards.
    A term that adds up K means, one for each level say, holds ``(N, K)`` instead.

    Example:
        >>> fr.WeightedSum(torch.tensor([2.0, 4.0]), torch.tensor([2.0, 1.0])).mean()
        tensor(2.)
    """

    total: Tensor
    """``(N,)``: each sample's masked sum."""
    weight: Tensor
    """``(N,)``: the sum of its mask, over the same elements."""

    def mean(self, distributed: bool = False, group: "dist.ProcessGroup | None" = None) -> Tensor:
        """Divide the summed totals by the summed weights; 0 where there is no weight.

        Args:
            distributed: Take the sums over all processes, each of which must make this call.
                Each gets the loss of the whole batch, and the gradient that DDP averages is the
                single-process one. Without a process group this changes nothing.
            group: The process group, if not the default one.
        """
        total, weight = self.total.sum(0), self.weight.sum(0)
        if distributed and dist.is_available() and dist.is_initialized():
            sums = torch.stack((total, weight)).detach()
            dist.all_reduce(sums, group=group)
            total = sums[0] + (total - total.detach()) * dist.get_world_size(group)
            weight = sums[1]
        means = total / weight.masked_fill(weight == 0, 1)
        return means.sum() if means.dim() else means


# A tensor, or a WeightedSum for "batch". As a union it would make every caller narrow the type.
Loss: TypeAlias = Any
_P = ParamSpec("_P")
_Input: TypeAlias = Tensor | Sequence[Tensor] | None
_Plain: TypeAlias = Literal["mean", "sum", "none"]


class _Reducing(Protocol[_P]):
    @overload
    def __call__(self, *args: _Input, reduction: Literal["batch"], **rest: Any) -> WeightedSum: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: _Input, reduction: _Plain, **rest: Any) -> Tensor: ...
    @overload
    def __call__(self, *args: _Input, reduction: str, **rest: Any) -> Loss: ...
    @overload
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> Tensor: ...


def reducing(function: Callable[_P, Loss]) -> _Reducing[_P]:
    """Tell a type checker which result each ``reduction`` gives. The function stays as it is."""
    return cast(_Reducing[_P], function)


def check_reduction(reduction: str) -> None:
    check_choice("reduction", reduction, REDUCTIONS)


def needs_sums(reduction: str) -> bool:
    """Whether an op should sum its map for each sample."""
    check_reduction(reduction)
    return reduction != "none"


def finish(results: tuple[Tensor, Tensor], reduction: str) -> Loss:
    """Turn what an op returned into what ``reduction`` asks for."""
    values, weight = results
    if reduction == "none":
        return values
    if reduction == "sum":
        return values.sum()
    sums = WeightedSum(values, weight)
    return sums if reduction == "batch" else sums.mean()
