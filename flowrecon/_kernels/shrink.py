"""Resizing under a filter as wide as the step, so that every pixel takes part.

It gives what torch's adaptive pooling and antialiased ``interpolate`` should. Those tie a
compiled graph to one size, are missing or limited on MPS, and the second is wrong at a width of 1.
"""

from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.precision import widen, working_dtype
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

# A CUDA thread reads ratio² pixels. Past this ratio, each axis gets its own pass.
_MOST_AT_ONCE = 4


class Shrink(Call):
    image: Tensor
    size: Annotated[Sequence[int], "SymInt[2]"]
    triangle: bool  # otherwise a box: the mean of the pixels that a result's pixel overlaps

    learnable, unread = 1, (0,)

    def check(self) -> None:
        checks.check_image("image", self.image)
        checks.check_size("size", self.size)
        checks.check_pixels("image", self.image, "resize")

    def twin(self) -> Tensor:
        rows = self._filter_rows(widen(self.image), self.size[0])
        return self._filter_rows(rows.mT, self.size[1]).mT.contiguous().to(self.image.dtype)

    def forward(self, kernels: Kernels) -> Tensor:
        image, (height, width) = self.image, self.size
        out = image.new_empty((image.shape[0], image.shape[1], height, width))
        if kernels.is_cuda and image.shape[2] > _MOST_AT_ONCE * height:
            rows = image.new_empty((*out.shape[:3], image.shape[3]), dtype=working_dtype(image))
            image = self._launch(kernels, image, rows, adjoint=False)
        return self._launch(kernels, image, out, adjoint=False)

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        return (self._launch(kernels, grad, grad.new_empty(self.image.shape), adjoint=True),)

    def _launch(self, kernels: Kernels, source: Tensor, out: Tensor, adjoint: bool) -> Tensor:
        kernels.launch("shrink", (source,), (out,), (self.triangle, adjoint))
        return out

    def _filter_rows(self, image: Tensor, count: int) -> Tensor:
        # Positions are scaled to 2 * height * count, so that each row's centre is an integer.
        height = image.shape[2]
        reach = height + count + (abs(height - count) if self.triangle else 0)
        centres = (2 * torch.arange(count, device=image.device)[:, None] + 1) * height
        first = (centres - reach + count).clamp(min=0) // (2 * count)
        rows = first + torch.arange(reach // count + 1, device=image.device)
        shares = (reach - ((2 * rows + 1) * count - centres).abs()).clamp(min=0) * (rows < height)
        weights = (shares if self.triangle else shares > 0).to(image.dtype)[:, :, None]
        taps = image.index_select(2, rows.clamp(max=height - 1).flatten()).unflatten(2, rows.shape)
        return (taps.masked_fill(weights == 0, 0) * (weights / weights.sum(1, True))).sum(3)


SHRINK = Op("_shrink", Shrink)
