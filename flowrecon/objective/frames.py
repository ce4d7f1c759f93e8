"""The frames of one call, in colour and in grey, each resized once for each size."""

import functools
from typing import Any

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import clips
from flowrecon._core.grey import grey as to_grey
from flowrecon._kernels.pyramid import MAX_BOX, MAX_LEVELS, MAX_STRIDE, PYRAMID
from flowrecon._kernels.shrink import SHRINK
from flowrecon.ops.pyramid import resize_frames

SHRINKS = ("area", "bilinear", "antialias")

Size = tuple[int, int]
Level = tuple[int, bool]  # how many times smaller than the frames, and whether grey


class FramePyramid:
    """Holds ``(N, C, T, H, W)`` and what has been made from it so far."""

    def __init__(self, frames: Tensor, shrink: str) -> None:
        self.size = (frames.shape[3], frames.shape[4])
        self.shrink = shrink
        self.colour = frames
        # The frames and their successive halvings, by whether they are grey.
        self._halves = {False: [frames]}
        # A list, since the sizes of a compiled graph cannot be keys.
        self._pairs: list[tuple[Size, bool, tuple[Tensor, Tensor]]] = []

    def pair(self, size: Size, grey: bool = False) -> tuple[Tensor, Tensor]:
        """Frames t and t+1, each ``(N*(T-1), C, h, w)``, or in the census transform's grey."""
        for known_size, is_grey, pair in self._pairs:
            if is_grey == grey and known_size == size:
                return pair
        pair = clips.split_pairs(self.resized(size, grey))
        self._pairs.append((size, grey, pair))
        return pair

    def prepare(self, wanted: tuple[tuple[Size, bool], ...]) -> None:
        """Make most of these pairs in one pass over the frames. They must need no gradient."""
        clip, box = self.colour, self.shrink == "area"
        levels, direct, coarse = _levels(self.size, self.shrink, clip.shape[1] == 1, wanted)
        made = {(1, False): clip}
        if direct:
            made |= zip(direct, _shrink(clip, direct, box), strict=True)
        for grey, strides in coarse:
            found = _shrink(made[MAX_BOX, grey], [(s // MAX_BOX, False) for s in strides], box)
            made |= zip([(stride, grey) for stride in strides], found, strict=True)
        if (1, True) in made:
            self._halves[True] = [made[1, True]]
        for (size, grey), level in zip(wanted, levels, strict=True):
            if level in made:
                self._pairs.append((size, grey, clips.split_pairs(made[level])))

    def resized(self, size: Size, grey: bool = False) -> Tensor:
        """All the frames, as ``(N, C, T, h, w)``."""
        if grey not in self._halves:
            self._halves[grey] = [to_grey(self.colour)]
        halves, (height, width) = self._halves[grey], size
        frames = halves[0]
        if self.shrink != "area" or height > self.size[0] or width > self.size[1]:
            return resize_frames(frames, size, antialias=self.shrink == "antialias")
        # A bilinear halving is the mean of 2x2 blocks, and each level can start from the last.
        # Asking which sizes divide would compile a graph for each answer.
        halvings, eager = 0, not torch.compiler.is_compiling()
        while eager and frames.shape[3] % (2 * height) == 0 and frames.shape[4] % (2 * width) == 0:
            halvings += 1
            if halvings == len(halves):
                halves.append(resize_frames(frames, (frames.shape[3] // 2, frames.shape[4] // 2)))
            frames = halves[halvings]
        if (frames.shape[3], frames.shape[4]) == size:
            return frames
        planes = backend.run(SHRINK, frames.flatten(1, 2), size, False)
        return planes.unflatten(1, frames.shape[1:3])


def _shrink(clip: Tensor, levels: Any, box: bool) -> list[Tensor]:
    strides, greys = zip(*levels, strict=True)
    return backend.run(PYRAMID, clip, strides, greys, box)


@functools.lru_cache(maxsize=256)
def _levels(
    whole: Size, shrink: str, is_grey: bool, wanted: tuple[tuple[Size, bool], ...]
) -> tuple[list[Level], list[Level], list[tuple[bool, list[int]]]]:
    """Each size as a level, the levels to make from the frames, and those to make from a level.

    A size that the pyramid op cannot make has a stride of 0. It is resized later, on its own.
    """
    halvings = 1 if shrink == "antialias" else MAX_STRIDE.bit_length()
    strides = {(whole[0] / 2**k, whole[1] / 2**k): 2**k for k in range(halvings)}
    levels = [(strides.get(size, 0), grey and not is_grey) for size, grey in wanted]
    most = MAX_BOX if shrink == "area" else MAX_STRIDE
    direct = sorted({(min(stride or 1, most), grey) for stride, grey in levels} - {(1, False)})
    coarse = [
        (grey, sorted({s for s, g in levels if s > most and g == grey})) for grey in (False, True)
    ]
    # Levels past the op's limit are resized later too, for which they need the grey frames.
    if len(direct) > MAX_LEVELS:
        direct = sorted({*direct, (1, True)})[:MAX_LEVELS]
    return levels, direct, [pair for pair in coarse if pair[1]]
