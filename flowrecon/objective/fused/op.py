"""The op of the fused step: its check, and its ways to the kernels and to the twin."""

import functools
import math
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

# The shape, strides, dtype and device of each tensor.
Facts = tuple[tuple[Any, Any, torch.dtype, torch.device], ...]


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

    @property
    def unread(self) -> list[int]:  # type: ignore[override]
        return [i for i, job in enumerate(plans.read(self.plan).jobs) if not any(job.parts)]

    def check(self) -> None:
        tensors = (*self.flows, *self.constants)
        for tensor in tensors:
            checks.check_tensor("each tensor", tensor)
        facts = tuple([(t.shape, t.stride(), t.dtype, t.device) for t in tensors])
        # Symbolic sizes cannot be keys.
        check = _check if torch_state.are_ordinary(tensors) else _check.__wrapped__
        check(self.plan, facts[: len(self.flows)], facts[len(self.flows) :])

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


@functools.lru_cache(maxsize=256)
def _check(plan: str, flows: Facts, constants: Facts) -> None:
    jobs = plans.read(plan).jobs
    if len(flows) != len(jobs) or max(max(job.reads) for job in jobs) >= len(constants):
        raise ValueError("The plan needs a flow for each job, and each constant that it reads.")
    first, _, dtype, device = flows[0]
    if dtype not in (torch.float32, torch.float64) or not first or not first[0]:
        raise ValueError(f"flows must be float32 or float64, and not empty, but are {dtype}.")
    for shape, stride, _, place in (*flows, *constants):
        if place != device:
            raise ValueError(f"Each tensor must be on {device}, but one is on {place}.")
        span = sum((size - 1) * step for size, step in zip(shape[1:], stride[1:], strict=True))
        if 0 in shape or max(span, math.prod(shape[1:])) >= checks.MAX_PIXELS:
            raise ValueError(f"A tensor of {tuple(shape)} is empty, or reaches too far in memory.")

    for job, flow in zip(jobs, flows, strict=True):
        given = [flow, *(None if index == plans.NONE else constants[index] for index in job.reads)]
        _, _, source, _, offset, image, _, _ = (facts and tuple(facts[0]) for facts in given)
        census = job.pixelwise and job.pixelwise.window > 1
        colours = source[1:2] if source and not census else (1,)
        whole = checks.check_size("source", source[2:]) if source and offset else job.size
        samples = (
            ((2, *job.size), dtype),  # the flow, and then each of Reads
            ((2, *job.size), dtype),
            ((*colours, *whole), dtype),
            ((*colours, *job.size), dtype),
            ((2,), torch.int64),
            ((*(image[1:2] if image else ()), *job.size), dtype),
            ((1, *job.size), dtype),
        )
        wanted = (*(((first[0], *shape), kind) for shape, kind in samples), ((1,), torch.int64))
        if any(facts and facts[::2] != want for facts, want in zip(given, wanted, strict=True)):
            raise ValueError(f"The tensors do not have the shapes and dtypes for {job}.")


STEP = Op("_step", FusedStep)
