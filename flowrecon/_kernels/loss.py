"""What the loss ops share. Their kernels all begin with the fields of ``FrLoss``."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.precision import working_dtype
from flowrecon._native import torch_state
from flowrecon._native.call import Anticipated, Call, Gradients, Needs
from flowrecon._native.library import Kernels, Tensors

# A CUDA sum goes through one partial sum for each block, so that it needs no atomics.
_PIXELS_PER_BLOCK = 1024
_MAX_BLOCKS_PER_SAMPLE = 512


def check_power(squared: bool, eps: float, exponent: float, *tensors: Tensor | None) -> None:
    checks.check_number("eps", eps, allow_zero=True)
    limit = checks.MAX_SQUARED if squared else checks.MAX_FACTOR
    checks.check_in_float32("eps", eps, limit, *tensors)
    checks.check_number("exponent", exponent)


class Launch(NamedTuple):
    """A loss kernel and its arguments."""

    name: str
    x: Tensor
    y: Tensor | None
    mask: Tensor | None
    shape: Sequence[int]  # of the map
    reduce: bool
    integers: Sequence[int]
    reals: Sequence[float]

    def values(self, kernels: Kernels, gradients: Gradients = (None, None)) -> tuple[Tensor, ...]:
        x, batch = self.x, self.shape[0]
        dtype = working_dtype(x, self.y)
        values = x.new_empty((batch,) if self.reduce else self.shape, dtype=dtype)
        weight = x.new_empty((batch,), dtype=dtype)
        partials = None
        if kernels.is_cuda:
            pixels = self.shape[1] * self.shape[2] * self.shape[3]
            blocks = min(pixels // _PIXELS_PER_BLOCK + 1, _MAX_BLOCKS_PER_SAMPLE)
            partials = x.new_empty((batch, blocks, 2), dtype=dtype)
        map_and_total = (None, values) if self.reduce else (values, None)
        self.run(kernels, None, (*map_and_total, weight, partials, *gradients))
        return values, weight

    def with_gradients(self, kernels: Kernels, needs: Needs) -> Anticipated | None:
        """A sum's gradient is known up to a factor, and on a CPU one pass finds it with the sum.

        Half precision is left out, because the gradient would be rounded before it is scaled.
        """
        dtypes = {t.dtype for t, need in zip((self.x, self.y), needs, strict=True) if need}  # type: ignore
        if kernels.is_cuda or not self.reduce or dtypes != {working_dtype(self.x, self.y)}:
            return None
        gradients = self.allocate(needs)

        def finish(grad: Tensor) -> Gradients:
            return [g if g is None else g.mul_(grad.view(-1, 1, 1, 1)) for g in gradients]

        return self.values(kernels, gradients), finish

    def allocate(self, needs: Needs) -> Gradients:
        grad_y = torch.empty_like(self.y) if needs[1] and self.y is not None else None
        return torch.empty_like(self.x) if needs[0] else None, grad_y

    def run(self, kernels: Kernels, grad: Tensor | None, outputs: Tensors) -> None:
        mask = self.mask
        if kernels.is_cuda and mask is not None and mask.dtype is torch.float64:
            # The images set the precision, and a CUDA kernel in float32 reads no float64.
            mask = mask.to(working_dtype(self.x, self.y))
        inputs = (self.x, self.y, mask, grad)
        kernels.launch(self.name, inputs, outputs, self.integers, self.reals)


class LossCall(Call):
    """Returns the masked map or its sum for each sample, and the mask's sum for each sample."""

    returns = "(Tensor, Tensor)"

    def launch(self) -> Launch:
        raise NotImplementedError

    def forward(self, kernels: Kernels) -> tuple[Tensor, ...]:
        return self.launch().values(kernels)

    def anticipate(self, kernels: Kernels, needs: Needs) -> Anticipated | None:
        if kernels.is_cuda or torch_state.manages_saved_tensors():
            return None
        return self.launch().with_gradients(kernels, needs)

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        launch = self.launch()
        # A repeated backward takes the same route as the first, so that it gives the same bits.
        if early := launch.with_gradients(kernels, needs):
            return early[1](grad)
        gradients = launch.allocate(needs)
        launch.run(kernels, grad, (None, None, None, None, *gradients))
        return gradients
