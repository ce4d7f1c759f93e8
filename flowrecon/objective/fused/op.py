"""The op of the fused step: its check, and its ways to the kernels and to the twin."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._native import Call, Gradients, Kernels, Needs, Op, torch_state
from flowrecon._native.call import Anticipated
from flowrecon._native.library import Library
from flowrecon.objective.fused import plan as plans
from flowrecon.objective.fused import twin
from flowrecon.objective.fused.launches import OnePass, Staged


class FusedStep(Call):
    """Returns the totals of each term, their weights, the visible share and its weight of ones.

    What follows those is for ``backward``. It differs between the libraries, and tracing asks for
    it without one, so ``staged`` says whether the call is meant for the CUDA kernels.
    """

    flows: Sequence[Tensor]
    constants: Sequence[Tensor]
    plan: str
    staged: bool

    returns, learnable = "Tensor[]", 1

    @property
    def differentiable(self) -> int:  # type: ignore[override]
        return len(plans.read(self.plan).terms)

    @property
    def saved(self) -> slice:  # type: ignore[override]
        return slice(2 * self.differentiable + 2, None)

    def check(self) -> None:
        jobs, flows, constants = plans.read(self.plan).jobs, self.flows, self.constants
        if len(flows) != len(jobs) or max([max(job.reads) for job in jobs]) >= len(constants):
            raise ValueError("The plan needs a flow for each job, and each constant that it reads.")
        for tensor in (*flows, *constants):
            checks.check_tensor("each tensor", tensor)
        first = flows[0]
        checks.check_flow("flows[0]", first)
        rows, dtype, device = first.shape[0], first.dtype, first.device
        if dtype not in (torch.float32, torch.float64) or not rows:
            raise ValueError(f"flows must be float32 or float64, and not empty, but are {dtype}.")
        described = [_describe(t, device) for t in constants]
        for job, flow in zip(jobs, flows, strict=True):
            opposite, source, target, offset, image, valid, step = job.reads
            colours = [1 if i < 0 else _channels(constants[i]) for i in (source, image)]
            if job.pixelwise and job.pixelwise.window > 1:
                colours[0] = 1
            whole = (
                job.size if offset < 0 else checks.check_size("source", constants[source].shape[2:])
            )
            wanted = (
                (opposite, (rows, 2, *job.size), dtype),
                (source, (rows, colours[0], *whole), dtype),
                (target, (rows, colours[0], *job.size), dtype),
                (image, (rows, colours[1], *job.size), dtype),
                (valid, (rows, 1, *job.size), dtype),
                (offset, (rows, 2), torch.int64),
                (step, (1,), torch.int64),
            )
            fits = all(i < 0 or described[i] == (shape, kind) for i, shape, kind in wanted)
            if not fits or _describe(flow, device) != wanted[0][1:]:
                raise ValueError(f"The tensors do not have the shapes and dtypes for {job}.")

    def twin(self) -> list[Tensor]:
        return twin.compose(plans.read(self.plan), self.flows, self.constants)

    def forward(self, kernels: Kernels) -> list[Tensor]:
        return self._launches(kernels).forward()

    def anticipate(self, kernels: Kernels, needs: Needs) -> Anticipated | None:
        if self.staged or torch_state.manages_saved_tensors():
            return None
        return self._launches(kernels).anticipate(needs)

    def backward(self, kernels: Kernels, grad: Any, needs: Needs, *saved: Tensor) -> Gradients:
        return self._launches(kernels).backward(grad, needs, *saved)

    def _launches(self, kernels: Kernels) -> Any:
        if isinstance(kernels, Library) and kernels.is_cuda != self.staged:
            raise ValueError(f"staged must be {kernels.is_cuda} for the {kernels.variant} kernels.")
        return (Staged if self.staged else OnePass)(kernels, self.plan, self.flows, self.constants)


def _channels(image: Tensor) -> int:
    return max(image.shape[1], 1) if image.dim() == 4 else 1


def _describe(tensor: Tensor, device: torch.device) -> tuple[Any, torch.dtype]:
    """Its shape and dtype, once it is known to be on the device and within 32-bit offsets."""
    shape = tensor.shape
    if len(shape) == 4:
        _, channel, row, column = tensor.stride()
        span = (shape[1] - 1) * channel + (shape[2] - 1) * row + (shape[3] - 1) * column
        if max(span, shape[1] * shape[2] * shape[3]) >= checks.MAX_PIXELS:
            raise ValueError(f"A sample of shape {tuple(shape)} reaches too far in memory.")
    if tensor.device != device:
        raise ValueError(f"Each tensor must be on {device}, but one is on {tensor.device}.")
    return shape, tensor.dtype


STEP = Op("_step", FusedStep)
