"""Convex upsampling: each fine pixel is a weighted mean of the nine coarse vectors around it."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.precision import working_dtype
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

MAX_FACTOR = 64


def factor_of(logits: Tensor) -> int:
    # This searches, since torch.compile cannot take the root of a symbolic number of channels.
    factor, channels = 1, logits.shape[1]
    while factor < MAX_FACTOR and 9 * factor * factor < channels:
        factor += 1
    return factor


class Upsample(Call):
    flow: Tensor
    logits: Tensor

    def check(self) -> None:
        checks.check_flow("flow", self.flow)
        checks.check_image("logits", self.logits)
        checks.check_same_frame("logits", self.logits, "flow", self.flow)
        factor, (_, channels, height, width) = factor_of(self.logits), self.logits.shape
        if channels != 9 * factor * factor:
            raise ValueError(
                f"logits must have 9 * factor**2 channels for a factor from 1 to {MAX_FACTOR}, "
                f"such as 576 for 8, but has {channels}."
            )
        if height > 0 and width > 0:
            checks.check_size("The upsampled flow", (factor * height, factor * width))

    def twin(self) -> Tensor:
        factor, (batch, _, height, width) = factor_of(self.logits), self.flow.shape
        dtype = working_dtype(self.flow, self.logits)
        weights = self.logits.to(dtype).unflatten(1, (9, 1, factor * factor)).softmax(1)
        padded = functional.pad(self.flow.to(dtype), (1, 1, 1, 1))[:, :, None]
        near = [padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)]
        blocks = (weights * torch.stack(near, 1)).sum(1).unflatten(2, (factor, factor))
        fine = blocks.permute(0, 1, 4, 2, 5, 3).reshape(batch, 2, factor * height, factor * width)
        return (factor * fine).to(self.flow.dtype).contiguous()

    def forward(self, kernels: Kernels) -> Tensor:
        factor, (batch, _, height, width) = factor_of(self.logits), self.flow.shape
        out = self.flow.new_empty((batch, 2, factor * height, factor * width))
        kernels.launch(
            "upsample", (self.flow, self.logits, None), (out, None, None, None), (factor,)
        )
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        flow, logits = self.flow, self.logits
        shares = grad_flow = None
        if needs[0]:
            shape = flow.shape[0], 18, *flow.shape[2:]
            shares = flow.new_empty(shape, dtype=working_dtype(flow, logits))
            grad_flow = flow.new_empty(flow.shape)
        # In the logits' layout, which is the one that the convolution before them wants.
        grad_logits = torch.empty_like(logits) if needs[1] else None
        results = None, shares, grad_flow, grad_logits
        kernels.launch("upsample", (flow, logits, grad), results, (factor_of(self.logits),))
        return grad_flow, grad_logits


UPSAMPLE = Op("upsample_flow", Upsample)
