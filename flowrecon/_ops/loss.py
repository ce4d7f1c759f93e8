"""What the loss ops share. Their kernels all begin with the fields of ``FrLoss``."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._ops.op import Anticipated, Gradients, Kernels, Needs, Op
from flowrecon._reference.precision import working_dtype

# A CUDA sum goes through one partial sum for each block, so that it needs no atomics.
_PIXELS_PER_BLOCK = 1024
_MAX_BLOCKS_PER_SAMPLE = 512


class LossCall(NamedTuple):
    """A loss kernel and its arguments, ready to run in either direction."""

    name: str
    x: Tensor
    y: Tensor | None
    mask: Tensor | None
    shape: Sequence[int]  # of the map
    reduce: bool
    integers: Sequence[int]
    reals: Sequence[float]

    def forward(
        self, kernels: Kernels, gradients: Gradients = (None, None)
    ) -> tuple[Tensor, Tensor]:
        """The masked map, or its sum for each sample; and the mask's sum for each sample."""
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
        self._launch(kernels, None, (*map_and_total, weight, partials, *gradients))
        return values, weight

    def anticipate(self, kernels: Kernels, needs: Needs) -> Anticipated | None:
        """A sum's gradient is known up to a factor, and on a CPU one pass finds it with the sum.

        Half precision is left out, because the gradient would be rounded before it is scaled.
        """
        if kernels.is_cuda or not self.reduce or not any(needs):
            return None
        gradients, dtype = self._allocate(needs), working_dtype(self.x, self.y)
        if any(g is not None and g.dtype != dtype for g in gradients):
            return None

        def finish(grad: Tensor) -> Gradients:
            for gradient in gradients:
                if gradient is not None:
                    gradient.mul_(grad.view(-1, 1, 1, 1))
            return gradients

        return self.forward(kernels, gradients), finish

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        # By the same route as a first backward, so that a second one gives the same bits.
        if early := self.anticipate(kernels, needs):
            return early[1](grad)
        gradients = self._allocate(needs)
        if any(needs):
            self._launch(kernels, grad, (None, None, None, None, *gradients))
        return gradients

    def _allocate(self, needs: Needs) -> Gradients:
        grad_y = torch.empty_like(self.y) if needs[1] and self.y is not None else None
        return torch.empty_like(self.x) if needs[0] else None, grad_y

    def _launch(
        self, kernels: Kernels, grad: Tensor | None, outputs: Sequence[Tensor | None]
    ) -> None:
        inputs = (self.x, self.y, self.mask, grad)
        kernels.launch(self.name, inputs, outputs, self.integers, self.reals)


def loss_op(
    name: str,
    arguments: str,
    *,
    check: Callable[..., None],
    call: Callable[..., LossCall],
    twin: Callable[..., tuple[Tensor, Tensor]],
    learnable: int = 2,
) -> Op:
    """An op that returns what ``LossCall.forward`` does; ``call`` takes its arguments."""
    return Op(
        name,
        arguments,
        "(Tensor, Tensor)",
        check=check,
        forward=lambda kernels, *args: call(*args).forward(kernels),
        backward=lambda kernels, grad, needs, *args: call(*args).backward(kernels, grad, needs),
        anticipate=lambda kernels, needs, *args: call(*args).anticipate(kernels, needs),
        twin=twin,
        learnable=learnable,
    )
