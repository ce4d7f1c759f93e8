"""Bilinear resizing with half-pixel centres, of an image or of a flow with its vectors."""

from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.precision import widen, working_dtype
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

# A CUDA thread of the adjoint reads ratio² pixels. Past this ratio, each axis gets its own pass.
_MOST_AT_ONCE = 4


class Resize(Call):
    image: Tensor
    size: Annotated[Sequence[int], "SymInt[2]"]
    as_flow: bool

    learnable, unread = 1, (0,)

    def check(self) -> None:
        name, image = "flow" if self.as_flow else "image", self.image
        checks.check_image(name, image, 2 if self.as_flow else None)
        checks.check_size("size", self.size)
        checks.check_pixels(name, image, "resize")

    def twin(self) -> Tensor:
        wide = widen(self.image)
        if self.as_flow:
            x, y = self._gains()
            wide = torch.stack((wide[:, 0] * x, wide[:, 1] * y), 1)
        return functional.interpolate(wide, tuple(self.size), mode="bilinear").to(self.image.dtype)

    def forward(self, kernels: Kernels) -> Tensor:
        image = self.image
        out = image.new_empty((image.shape[0], image.shape[1], *self.size))
        kernels.launch("resize", (image,), (out,), (False,), self._gains())
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        (height, width), size = self.image.shape[2:], self.size
        if kernels.is_cuda and min(size[0] // height, size[1] // width) > _MOST_AT_ONCE:
            narrow = grad.new_empty((*grad.shape[:3], width), dtype=working_dtype(grad))
            kernels.launch("resize", (grad,), (narrow,), (True,), (1.0, 1.0))
            grad = narrow
        out = self.image.new_empty(self.image.shape)
        kernels.launch("resize", (grad,), (out,), (True,), self._gains())
        return (out,)

    def _gains(self) -> tuple[float, float]:
        shape, size = self.image.shape, self.size
        return (size[1] / shape[3], size[0] / shape[2]) if self.as_flow else (1.0, 1.0)


RESIZE = Op("resize", Resize)
