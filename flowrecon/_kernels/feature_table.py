"""Two feature maps as one table, with a row for each pixel: what all of RAFT's lookups share.

The first map's rows come first, divided by the root of the number of channels. The levels of the
second map follow, finest first. Zeros fill each row up to whole vectors.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.precision import working_dtype
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

MAX_LEVELS = 16
ALIGNMENT = 16


def level_sizes(height: int, width: int, levels: int) -> list[tuple[int, int]]:
    return [(height // 2**level, width // 2**level) for level in range(levels)]


def count_rows(height: int, width: int, levels: int) -> int:
    return height * width + sum([h * w for h, w in level_sizes(height, width, levels)])


class FeatureTable(Call):
    a: Tensor
    b: Tensor
    levels: int

    unread = (0, 1)

    def check(self) -> None:
        checks.check_pair(self.a, self.b, ("a", "b"))
        checks.check_integer("levels", self.levels, 1, MAX_LEVELS)
        if self.a.shape[1] == 0:
            raise ValueError(f"a must have a channel at least, but is {tuple(self.a.shape)}.")

    def twin(self) -> Tensor:
        dtype, (_, channels, height, width) = working_dtype(self.a, self.b), self.a.shape
        maps = [self.a.to(dtype) * channels**-0.5, self.b.to(dtype)]
        for h, w in level_sizes(height, width, self.levels)[1:]:
            maps.append(_halve(_halve(maps[-1], 2, h), 3, w))
        table = torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1)
        return functional.pad(table, (0, -channels % ALIGNMENT))

    def forward(self, kernels: Kernels) -> Tensor:
        a, b, (batch, channels, height, width) = self.a, self.b, self.a.shape
        shape = batch, count_rows(height, width, self.levels), channels + -channels % ALIGNMENT
        table = a.new_empty(shape, dtype=working_dtype(a, b))
        kernels.launch("feature_table", (a, b), (table,), (self.levels, False))
        return table

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        found = [t.new_empty(t.shape) for t in (self.a, self.b)]
        kernels.launch("feature_table", found, (grad.contiguous(),), (self.levels, True))
        return [gradient if need else None for gradient, need in zip(found, needs, strict=True)]


def _halve(image: Tensor, dim: int, size: int) -> Tensor:
    # Pooling refuses to give no pixels, and slices would tie a compiled graph to an even side.
    even = 2 * torch.arange(size, device=image.device)
    return (image.index_select(dim, even) + image.index_select(dim, even + 1)) / 2


FEATURE_TABLE = Op("_feature_table", FeatureTable)
