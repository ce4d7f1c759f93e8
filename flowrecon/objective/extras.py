"""The named maps of a call beside its flows: how they are given, and how a view reads them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from flowrecon._core import checks, clips
from flowrecon._core.precision import widen
from flowrecon.objective.frames import FramePyramid
from flowrecon.objective.masking import subsample

# Under each name, for the forward and perhaps the backward direction, one map or a map for each
# flow. Each is (N*(T-1), K, h, w).
Extras = dict[str, list[list[Tensor]]]

_BOTH = "([forward], [backward])"


def read(
    extras: Mapping[str, Any] | None, frames: Tensor, count: int, layout: str | None
) -> Extras:
    """Check the maps beside ``count`` flows of the frames ``(N, C, T, H, W)``, and give rows."""
    if extras is None:
        return {}
    if not isinstance(extras, Mapping):
        raise TypeError(
            f'extras must be a dict such as {{"name": maps}}, but got {type(extras).__name__}.'
        )
    return {
        name: _read_one(f"extras[{name!r}]", maps, frames, count, layout)
        for name, maps in extras.items()
    }


def in_order(extras: Extras, order: Sequence[int]) -> Extras:
    """The same maps, for flows that were put in this order."""
    return {
        name: [side if len(side) == 1 else [side[index] for index in order] for side in sides]
        for name, sides in extras.items()
    }


def as_given(extras: Extras) -> dict[str, Any]:
    """The maps in a form that a call takes: a list, or a forward and a backward list."""
    return {name: sides[0] if len(sides) == 1 else tuple(sides) for name, sides in extras.items()}


def tensors(extras: Extras) -> list[Tensor]:
    return [maps for sides in extras.values() for side in sides for maps in side]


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
            f"was given. Give both as {_BOTH}, or build the loss with directions=(1, 0)."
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


def _read_one(
    name: str, maps: Any, frames: Tensor, count: int, layout: str | None
) -> list[list[Tensor]]:
    given, sides = _directions(name, maps, count), []
    for side in given:
        if len(side) not in (1, count):
            raise ValueError(
                f"{name} must hold one map, or one for each of the {count} flows, but holds "
                f"{len(side)}. Give the two directions as {_BOTH}."
            )
        sides.append([_rows(name, level, frames, layout) for level in side])
    if len(sides) == 2:
        return [[level[0] for level in sides[0]], [level[-1] for level in sides[1]]]
    # Maps of the frames serve both directions.
    directions = min([len(level) for level in sides[0]])
    return [[level[backward] for level in sides[0]] for backward in range(directions)]


def _directions(name: str, maps: Any, count: int) -> list[list[Any]]:
    """A list of maps for each direction that is given."""
    if isinstance(maps, Tensor):
        return [[maps]]
    if not isinstance(maps, (list, tuple)):
        raise TypeError(
            f"{name} must be a map, a list of maps, or {_BOTH}, but got {type(maps).__name__}."
        )
    if len(maps) != 2:
        return [list(maps)]
    first, second = maps
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return [list(first), list(second)]
    are_tensors = isinstance(first, Tensor) and isinstance(second, Tensor)
    if not (isinstance(maps, tuple) and are_tensors and first.shape == second.shape):
        return [list(maps)]
    if count == 2:
        raise ValueError(
            f"{name} is a tuple of two maps of one shape. They could belong to the two directions "
            f"or to the two flows. For directions, give {_BOTH}. For the flows, use a list."
        )
    return [[first], [second]]


def _rows(name: str, maps: Any, frames: Tensor, layout: str | None) -> tuple[Tensor, ...]:
    """A map of the pairs as rows. A map of the frames gives the rows of frame t and of t+1."""
    checks.check_tensor(name, maps)
    checks.check_same_device(name, maps, "clip", frames)
    batch, pairs = frames.shape[0], frames.shape[2] - 1
    shape = tuple(maps.shape)
    if maps.dim() == 5 and shape[0] == batch and 0 not in shape[1:]:
        maps = clips.channels_first(maps, layout)
        if maps.shape[2] == pairs:
            return (maps.transpose(1, 2).flatten(0, 1),)
        if maps.shape[2] == pairs + 1:
            return clips.split_pairs(maps)
    elif maps.dim() == 4 and 0 not in shape[1:]:
        if shape[0] == batch * pairs:
            return (maps,)
        if shape[0] == batch and shape[1] % pairs == 0:
            return (maps.reshape(batch * pairs, shape[1] // pairs, *shape[2:]),)
    five = "({}, {}, K, h, w)" if layout == "NTCHW" else "({}, K, {}, h, w)"
    raise ValueError(
        f"{name} has shape {shape}, but {batch} clips of {pairs + 1} frames need "
        f"{five.format(batch, pairs)}, ({batch}, K*{pairs}, h, w) or ({batch * pairs}, K, h, w), "
        f"or {five.format(batch, pairs + 1)} for a map of each frame. nn.DataParallel splits a "
        "map rightly only if its first dimension is the clips."
    )
