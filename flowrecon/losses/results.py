"""What a loss returns for each value of its ``reduction``."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, Protocol, TypeAlias, cast, overload

from torch import Tensor

from flowrecon._core.checks import check_choice
from flowrecon.losses.reduction import WeightedSum

REDUCTIONS = ("mean", "sum", "none", "batch")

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


def needs_sums(reduction: str) -> bool:
    """Whether an op should sum its map for each sample."""
    check_choice("reduction", reduction, REDUCTIONS)
    return reduction != "none"


def finish(results: tuple[Tensor, Tensor], reduction: str) -> Loss:
    """Turn what an op returned into what ``reduction`` asks for."""
    values, weight = results
    if reduction == "none":
        return values
    if reduction == "sum":
        return values.sum()
    sums = WeightedSum(values, weight)
    return sums if reduction == "batch" else sums.mean(distributed=False)
