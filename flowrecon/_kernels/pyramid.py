"""A clip at several sizes that divide its own, in colour or in grey, from one pass over it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.grey import grey
from flowrecon._native import Call, Kernels, Op

MAX_LEVELS = 8  # FR_MAX_LEVELS
# One CUDA thread reads a whole box.
MAX_BOX = 8
MAX_STRIDE = MAX_BOX * MAX_BOX


class Pyramid(Call):
    """Level i of ``(N, C, T, H, W)`` is ``strides[i]`` times smaller, and grey if ``greys[i]``.

    A pixel is the mean of its ``box``, or else bilinear: the mean of the central four.
    """

    clip: Tensor
    strides: Sequence[int]
    greys: Sequence[int]
    box: bool

    returns, learnable = "Tensor[]", 0

    def check(self) -> None:
        clip, count = self.clip, len(self.strides)
        checks.check_tensor("clip", clip)
        if clip.dim() != 5 or clip.dtype not in (torch.float32, torch.float64) or 0 in clip.shape:
            raise ValueError("clip must be (N, C, T, H, W) in float32 or float64, and not empty.")
        height, width = checks.check_size("the frames' size", clip.shape[3:])
        if not 0 < count <= MAX_LEVELS or len(self.greys) != count:
            raise ValueError(f"strides and greys must name 1 to {MAX_LEVELS} levels.")
        for stride in self.strides:
            checks.check_integer("each stride", stride, 1, MAX_BOX if self.box else MAX_STRIDE)
            if stride & (stride - 1) or height % stride or width % stride:
                raise ValueError(f"{stride} is no power of 2 that divides {height} and {width}.")

    def twin(self) -> list[Tensor]:
        levels = []
        for stride, is_grey in zip(self.strides, self.greys, strict=True):
            taps, level = self._taps(stride), grey(self.clip) if is_grey else self.clip
            for dim in (4, 3):
                blocks = level.unflatten(dim, (-1, stride))
                level = blocks.narrow(dim + 1, (stride - taps) // 2, taps).mean(dim + 1)
            levels.append(level)
        return levels

    def forward(self, kernels: Kernels) -> list[Tensor]:
        clip = self.clip
        batch, channels, length, height, width = clip.shape
        # Channels and frames merge without a copy only in the order in which they lie in memory.
        stacked = clip.stride(1) < clip.stride(2)
        planes = (clip.transpose(1, 2) if stacked else clip).flatten(1, 2)
        levels, integers = [], [length, *((1, channels) if stacked else (length, 1))]
        for stride, is_grey in zip(self.strides, self.greys, strict=True):
            shape = batch, 1 if is_grey else channels, length, height // stride, width // stride
            levels.append(clip.new_empty(shape))
            integers += stride, self._taps(stride), bool(is_grey)
        spare = MAX_LEVELS - len(levels)
        outputs = [level.flatten(1, 2) for level in levels] + [None] * spare
        kernels.launch("pyramid", (planes,), outputs, integers + [0] * 3 * spare)
        return levels

    def _taps(self, stride: int) -> int:
        return stride if self.box else min(stride, 2)


PYRAMID = Op("_pyramid", Pyramid)
