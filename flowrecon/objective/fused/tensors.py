"""Makes the tensors that the planner names."""

import functools
from typing import Any

from torch import Tensor

from flowrecon import backend
from flowrecon._core import clips
from flowrecon._kernels.pyramid import MAX_BOX, MAX_LEVELS, MAX_STRIDE, PYRAMID
from flowrecon.objective.frames import FramePyramid
from flowrecon.objective.fused.groups import Flow
from flowrecon.objective.fused.planner import Order
from flowrecon.objective.view import LossInputs, View

Size = tuple[int, int]
Level = tuple[int, bool]  # a stride, and whether it is grey


def gather(scene: LossInputs, order: Order) -> tuple[list[Tensor], list[Tensor]]:
    """The op's flows and constants."""
    pairs = _pairs(scene.frames, order.frames)
    constants = [
        pairs[name[1:3]][name[3]] if name[0] == "frame" else _constant(scene, *name)
        for name in order.constants
    ]
    return [_flow(scene, flow) for flow in order.flows], constants


def _pairs(frames: FramePyramid, wanted: tuple[tuple[Size, bool], ...]) -> dict[Any, Any]:
    """``frames.pair`` at each size, in colour or grey. Most come from one pass over the frames."""
    clip, box = frames.colour, frames.shrink == "area"
    levels, first, second = _rounds(frames.size, frames.shrink, clip.shape[1] == 1, wanted)
    made = {(1, False): clip}
    if first:
        made |= zip(first, _shrink(clip, first, box), strict=True)
    for grey, strides in second:
        found = _shrink(made[MAX_BOX, grey], [(s // MAX_BOX, False) for s in strides], box)
        made |= zip([(stride, grey) for stride in strides], found, strict=True)
    pairs = {}
    greys = FramePyramid(made[1, True], frames.shrink) if (1, True) in made else frames
    for (size, grey), level in zip(wanted, levels, strict=True):
        if level in made:
            pairs[size, grey] = clips.split_pairs(made[level])
        else:
            pairs[size, grey] = (greys if grey else frames).pair(size)
    return pairs


def _shrink(clip: Tensor, levels: Any, box: bool) -> list[Tensor]:
    strides, greys = zip(*levels, strict=True)
    return backend.run(PYRAMID, clip, strides, greys, box)


@functools.lru_cache(maxsize=256)
def _rounds(
    whole: Size, shrink: str, is_grey: bool, wanted: tuple[tuple[Size, bool], ...]
) -> tuple[list[Level], list[Level], list[tuple[bool, list[int]]]]:
    """Each size as a level, the levels to make from the frames, and those to make from a level.

    A size that the pyramid cannot make has a stride of 0.
    """
    halvings = 1 if shrink == "antialias" else MAX_STRIDE.bit_length()
    strides = {(whole[0] / 2**k, whole[1] / 2**k): 2**k for k in range(halvings)}
    levels = [(strides.get(size, 0), grey and not is_grey) for size, grey in wanted]
    most = MAX_BOX if shrink == "area" else MAX_STRIDE
    first = sorted({(min(stride or 1, most), grey) for stride, grey in levels} - {(1, False)})
    second = [
        (grey, sorted({s for s, g in levels if s > most and g == grey})) for grey in (False, True)
    ]
    # There are enough for all boxes. Any level past them is made alone, and needs the grey frames.
    if len(first) > MAX_LEVELS:
        first = sorted({*first, (1, True)})[:MAX_LEVELS]
    return levels, first, [pair for pair in second if pair[1]]


def _flow(scene: LossInputs, flow: Flow) -> Tensor:
    if flow.form == "raw":
        return scene.raw_flows[flow.backward][flow.level]
    return View(scene, flow.level, flow.backward, flow.form == "enlarged").flow


def _constant(scene: Any, kind: str, *which: Any) -> Any:
    """The tensor that the planner means by this name."""
    if kind == "whole":
        frames, (grey, second) = scene.full_frames, which
        return (frames.grey() if grey else frames).pair(frames.size)[second]
    if kind == "valid":
        return _valid(scene, *which)
    if kind == "offset":  # The op refuses one with fractions.
        return scene.offset if scene.offset.is_floating_point() else scene.offset.long()
    return scene.step.clone()  # The op saves it, and the caller may count on before backward.


def _valid(scene: Any, size: tuple[int, int], backward: bool) -> Any:
    given = scene.valid.pair(size)[backward]
    # At full size it may be the caller's own memory, which is free to change before backward.
    return given.clone() if size == scene.frames.size else given
