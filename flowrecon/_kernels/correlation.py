"""The cost volume: the product of two feature maps under each displacement of a patch."""

from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.precision import working_dtype
from flowrecon._native import Call, Gradients, Kernels, Needs, Op


class Correlation(Call):
    """Displacements run row by row. An even patch reaches one step further down and right."""

    a: Tensor
    b: Tensor
    patch: Annotated[Sequence[int], "int[2]"]
    dilation: Annotated[Sequence[int], "int[2]"]
    mean: bool

    def check(self) -> None:
        checks.check_pair(self.a, self.b, ("a", "b"))
        checks.check_size("patch", self.patch)
        checks.check_size("dilation", self.dilation)
        for count, step in zip(self.patch, self.dilation, strict=True):
            if (span := count * step) > checks.MAX_SIDE:
                raise ValueError(
                    f"The patch spans {span:,} pixels, but the limit is {checks.MAX_SIDE:,}."
                )

    def twin(self) -> Tensor:
        a, b, patch, dilation = self.a, self.b, self.patch, self.dilation
        result_dtype, dtype = torch.promote_types(a.dtype, b.dtype), working_dtype(a, b)
        _, channels, height, width = a.shape
        margins = [
            steps * dilation[axis]
            for axis in (1, 0)
            for steps in ((patch[axis] - 1) // 2, patch[axis] // 2)
        ]
        a, b = a.to(dtype), functional.pad(b.to(dtype), margins)
        scores = [
            (a * b[:, :, top : top + height, left : left + width]).sum(1)
            for top in range(0, patch[0] * dilation[0], dilation[0])
            for left in range(0, patch[1] * dilation[1], dilation[1])
        ]
        volume = torch.stack(scores, 1)
        return (volume / channels if self.mean and channels else volume).to(result_dtype)

    def forward(self, kernels: Kernels) -> Tensor:
        a, b, options = self.a, self.b, (*self.patch, *self.dilation, self.mean)
        shape = (a.shape[0], self.patch[0] * self.patch[1], a.shape[2], a.shape[3])
        out = a.new_empty(shape, dtype=torch.promote_types(a.dtype, b.dtype))
        kernels.launch("correlation", (a, b, None), (out, None, None), options)
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        grad_a = torch.empty_like(self.a) if needs[0] else None
        grad_b = torch.empty_like(self.b) if needs[1] else None
        options = (*self.patch, *self.dilation, self.mean)
        kernels.launch("correlation", (self.a, self.b, grad), (None, grad_a, grad_b), options)
        return grad_a, grad_b


CORRELATION = Op("correlation", Correlation)
