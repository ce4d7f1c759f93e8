"""What is known about a tensor in a running network, and the call that a rule reads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from torch import Tensor

from flowrecon.alignment._map import CoordinateMap


class CannotFollow(Exception):
    """Raised by a rule, with the reason as a clause."""


@dataclass(frozen=True)
class Axis:
    """The example's y or x axis inside a tensor. Fractions keep comparisons exact.

    After a reshape an axis may share its dimension: its ``size`` pixels then lie ``step``
    indices apart.
    """

    dim: int
    size: int
    step: int = 1
    scale: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)
    lowest_scale: Fraction = Fraction(1)  # so far; it is higher in a skip connection

    def then(self, scale: Fraction | int, offset: Fraction | int, size: int) -> "Axis":
        """The axis after an operation that takes coordinate c to ``scale * c + offset``."""
        total = self.scale * scale
        return replace(
            self,
            size=size,
            scale=total,
            offset=self.offset * scale + offset,
            lowest_scale=min(self.lowest_scale, abs(total)),
        )

    def at(self, dim: int) -> "Axis":
        return replace(self, dim=dim)

    def require_alone(self, tensor: Tensor) -> None:
        if tensor.shape[self.dim] != self.size:
            raise CannotFollow("it works on a dimension into which rows or columns were flattened")


@dataclass(frozen=True)
class Layout:
    """A tensor's two axes. Constants have neither, and ``pooled_by`` names what removed one."""

    y: Axis | None = None
    x: Axis | None = None
    pooled_by: str = field(default="", compare=False)

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis in (self.y, self.x) if axis]

    def apply(self, change: Callable[[Axis], Axis | None]) -> "Layout":
        return replace(self, y=self.y and change(self.y), x=self.x and change(self.x))

    def to_map(self) -> CoordinateMap:
        """The map, with NaN for a missing axis."""
        scale = [float(axis.scale if axis else "nan") for axis in (self.y, self.x)]
        offset = [float(axis.offset if axis else "nan") for axis in (self.y, self.x)]
        return CoordinateMap((scale[0], scale[1]), (offset[0], offset[1]))


@dataclass(frozen=True)
class Lost:
    """A tensor without a map. It is an error only once it reaches an output."""

    reason: str


State = Layout | Lost


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


@dataclass(frozen=True)
class Call:
    """One finished torch call."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    outputs: list[Tensor]
    state: Callable[[Tensor], State]
    tolerance: float

    def get(self, position: int, *names: str, default: Any = None) -> Any:
        """An argument, given by position or under any of its names."""
        if position < len(self.args):
            value = self.args[position]
        else:
            value = next((self.kwargs[name] for name in names if name in self.kwargs), None)
        return default if value is None else value

    def dims(self, position: int, default: Any = ()) -> list[int]:
        """The ``dim`` argument as a list of non-negative numbers."""
        value = self.get(position, "dim", "dims", "axis", default=default)
        listed = value if isinstance(value, (tuple, list)) else [value]
        return [int(dim) % self.input.ndim for dim in listed]

    @property
    def operands(self) -> list[Tensor]:
        keywords = [value for name, value in self.kwargs.items() if name != "out"]
        return list(tensors_in([self.args, keywords]))

    @property
    def input(self) -> Tensor:
        return self.get(0, "input", "tensor", "self", "x")

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


# From the layout of a call's first argument to that of all its outputs, or of each.
Rule = Callable[[Call, Layout], Layout | list[Layout]]
