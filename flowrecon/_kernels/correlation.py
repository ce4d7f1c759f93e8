"""The cost volume: the product of two feature maps under each displacement of a patch."""

from collections.abc import Sequence
from typing import Annotated

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.precision import working_dtype
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

# A patch that reaches further than this is cut down to the displacements that meet the frame.
_NEAR = 64
_MOST_ELEMENTS, _MOST_PADDING = 2**36, 2**32
# A larger volume, of a patch that was cut, starts as zeros that take no memory.
_LAZY_BYTES = 2**20


def check_volume(elements: int, padding: int) -> None:
    """``padding`` counts the elements that lie wholly outside the frame, and so are 0."""
    if torch.compiler.is_compiling() or not (type(elements) is type(padding) is int):
        return
    if elements > _MOST_ELEMENTS or padding > _MOST_PADDING:
        raise ValueError(
            f"The cost volume would hold {max(elements, padding):,} numbers, of which {padding:,} "
            f"lie outside the frame, but the limits are {_MOST_ELEMENTS:,} and {_MOST_PADDING:,}. "
            "Search less far."
        )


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
        if cut := self._cut():
            (batch, _, height, width), kept = self.a.shape, cut[0].patch
            pixels, count = batch * height * width, self.patch[0] * self.patch[1]
            check_volume(pixels * count, pixels * (count - kept[0] * kept[1]))

    def twin(self) -> Tensor:
        if not (cut := self._cut()):
            return self._products()
        inner, rows, columns = cut
        margins = [0, 0, 0, 0, columns.start, self.patch[1] - columns.stop]
        margins += [rows.start, self.patch[0] - rows.stop]
        return functional.pad(inner._products().unflatten(1, inner.patch), margins).flatten(1, 2)

    def _products(self) -> Tensor:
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
        cut = self._cut()
        if not (
            cut and cut[0].patch != tuple(self.patch) and a.is_cpu and out.nbytes > _LAZY_BYTES
        ):
            kernels.launch("correlation", (a, b, None), (out, None, None), options)
            return out
        # NumPy's zeros take memory only where they are written.
        zeros = torch.from_numpy(numpy.zeros(out.nbytes, numpy.uint8))
        out, (inner, rows, columns) = out.set_(zeros.untyped_storage(), 0, shape, out.stride()), cut
        found = inner.forward(kernels).unflatten(1, inner.patch)
        out.unflatten(1, self.patch)[:, rows, columns] = found
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        call = self
        if cut := self._cut():
            call, rows, columns = cut
            grad = grad.unflatten(1, self.patch)[:, rows, columns].flatten(1, 2)
        grad_a = torch.empty_like(self.a) if needs[0] else None
        grad_b = torch.empty_like(self.b) if needs[1] else None
        options = (*call.patch, *call.dilation, self.mean)
        kernels.launch("correlation", (self.a, self.b, grad), (None, grad_a, grad_b), options)
        return grad_a, grad_b

    def _cut(self) -> tuple["Correlation", slice, slice] | None:
        """For a patch that reaches far: the part that meets the frame, and its rows and columns."""
        patch, dilation = self.patch, self.dilation
        if patch[0] // 2 * dilation[0] <= _NEAR and patch[1] // 2 * dilation[1] <= _NEAR:
            return None
        if not checks.is_concrete(self.a) or 0 in self.a.shape[2:]:
            return None
        kept, places = [], []
        for count, step, side in zip(patch, dilation, self.a.shape[2:], strict=True):
            kept.append(min(count, 2 * ((side - 1) // step) + 1))
            start = (count - 1) // 2 - (kept[-1] - 1) // 2
            places.append(slice(start, start + kept[-1]))
        return Correlation(self.a, self.b, tuple(kept), dilation, self.mean), places[0], places[1]


CORRELATION = Op("correlation", Correlation)
