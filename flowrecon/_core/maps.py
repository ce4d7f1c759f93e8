"""The forms in which named maps are given beside flows, and their conversion to rows."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from flowrecon._core import checks, clips

# Under each name, for the forward and perhaps the backward direction, one map or a map for each
# flow. Each is (N*(T-1), K, h, w).
Extras = dict[str, list[list[Tensor]]]

BOTH = "([forward], [backward])"


def read_maps(
    extras: Mapping[str, Any] | None, frames: Tensor, count: int, layout: str | None
) -> Extras:
    """Check the maps beside ``count`` flows of the frames ``(N, C, T, H, W)``, and give rows."""
    if extras is None:
        return {}
    checks.check_kind("extras", extras, Mapping, 'a dict such as {"name": maps}')
    return {
        name: _read_one(f"extras[{name!r}]", maps, frames, count, layout)
        for name, maps in extras.items()
    }


def _read_one(
    name: str, maps: Any, frames: Tensor, count: int, layout: str | None
) -> list[list[Tensor]]:
    given, sides = _directions(name, maps, count), []
    for side in given:
        if len(side) not in (1, count):
            raise ValueError(
                f"{name} must hold one map, or one for each of the {count} flows, but holds "
                f"{len(side)}. Give the two directions as {BOTH}."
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
    checks.check_kind(name, maps, (list, tuple), f"a map, a list of maps, or {BOTH}")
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
            f"or to the two flows. For directions, give {BOTH}. For the flows, use a list."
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
