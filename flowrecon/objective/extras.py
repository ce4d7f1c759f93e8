"""The named maps of a call beside its flows, as a view reads them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from flowrecon._core.maps import BOTH, Extras
from flowrecon._core.precision import widen
from flowrecon.objective.frames import FramePyramid
from flowrecon.objective.masking import subsample


def in_order(extras: Extras, order: Sequence[int]) -> Extras:
    """The same maps, for flows that were put in this order."""
    return {
        name: [side if len(side) == 1 else [side[index] for index in order] for side in sides]
        for name, sides in extras.items()
    }


def as_given(extras: Mapping[str, Any]) -> dict[str, Any]:
    """The maps in a form that a call takes: a list, or a forward and a backward list."""
    return {name: sides[0] if len(sides) == 1 else tuple(sides) for name, sides in extras.items()}


def select(extras: Extras, name: str, level: int, backward: bool, size: tuple[int, int]) -> Tensor:
    """The map of one level and direction, at this size."""
    if name not in extras:
        raise KeyError(
            f"A term reads the map {name!r}, but the extras hold {list(extras)}. Pass "
            f"extras={{{name!r}: maps}}, or under SelfSupervised let the network return "
            f"Prediction(flows, extras={{{name!r}: maps}})."
        )
    if backward and len(extras[name]) == 1:
        raise KeyError(
            f"A term reads the map {name!r} of the backward direction, but only the forward one "
            f"was given. Give both as {BOTH}, or build the loss with directions=(1, 0)."
        )
    side = extras[name][backward]
    return resized(side[0] if len(side) == 1 else side[level], size)


def resized(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Floats are averaged down, or enlarged bilinearly. Labels are sampled, and never mixed."""
    if maps.is_floating_point():
        maps = widen(maps)
    if (maps.shape[2], maps.shape[3]) == size:
        return maps
    if not maps.is_floating_point():
        return subsample(maps, size)
    return FramePyramid(maps[:, :, None], "area").resized(size)[:, :, 0]


class LazyMaps(Mapping[str, Tensor]):
    """A view's maps by name. Each is made only when a term reads it."""

    def __init__(self, names: list[str], make: Callable[[str], Tensor]) -> None:
        self._names, self._make = names, make

    def __getitem__(self, name: str) -> Tensor:
        return self._make(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
