"""The frames of one call, in colour and in grey, each resized once for each size."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import clips
from flowrecon._core.grey import grey
from flowrecon._kernels.shrink import SHRINK
from flowrecon.ops.pyramid import resize_frames

SHRINKS = ("area", "bilinear", "antialias")


class FramePyramid:
    """Holds ``(N, C, T, H, W)`` and what has been made from it so far."""

    def __init__(self, frames: Tensor, shrink: str) -> None:
        self.size = (frames.shape[3], frames.shape[4])
        self.shrink = shrink
        self.colour = frames
        self._halves = [frames]
        self._grey: FramePyramid | None = None
        # A list, since the sizes of a compiled graph cannot be keys.
        self._pairs: list[tuple[tuple[int, int], tuple[Tensor, Tensor]]] = []

    def pair(self, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Frames t and t+1, each ``(N*(T-1), C, h, w)``."""
        for known, pair in self._pairs:
            if known == size:
                return pair
        pair = clips.split_pairs(self._resized(size))
        self._pairs.append((size, pair))
        return pair

    def grey(self) -> "FramePyramid":
        """The same frames in the one channel that the census transform would make of them."""
        if self._grey is None:
            self._grey = FramePyramid(grey(self.colour), self.shrink)
        return self._grey

    def _resized(self, size: tuple[int, int]) -> Tensor:
        frames, (height, width) = self.colour, size
        if self.shrink != "area" or height > self.size[0] or width > self.size[1]:
            return resize_frames(frames, size, antialias=self.shrink == "antialias")
        # A bilinear halving is the mean of 2x2 blocks, and each level can start from the last.
        # Asking which sizes divide would compile a graph for each answer.
        halvings, eager = 0, not torch.compiler.is_compiling()
        while eager and frames.shape[3] % (2 * height) == 0 and frames.shape[4] % (2 * width) == 0:
            halvings += 1
            if halvings == len(self._halves):
                half = (frames.shape[3] // 2, frames.shape[4] // 2)
                self._halves.append(resize_frames(frames, half))
            frames = self._halves[halvings]
        if (frames.shape[3], frames.shape[4]) == size:
            return frames
        planes = backend.run(SHRINK, frames.flatten(1, 2), size, False)
        return planes.unflatten(1, frames.shape[1:3])
