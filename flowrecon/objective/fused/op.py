"""The op of the fused step: its check, and its ways to the kernels and to the twin."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._native import Call, Gradients, Kernels, Needs, Op, torch_state
from flowrecon._native.library import Library
from flowrecon.objective.fused import plan as plans
from flowrecon.objective.fused import twin
from flowrecon.objective.fused.passes import Passes, passes
from flowrecon.objective.fused.script import Pool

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
    scales: Sequence[float]  # of each column
    staged: bool
    detached: Sequence[int]  # the terms that backward leaves out

    returns, learnable = "Tensor[]", 1

    @property
    def differentiable(self) -> int:  # type: ignore[override]
        return len(plans.read(self.plan).terms)

    @property
    def saved(self) -> slice:  # type: ignore[override]
        return slice(2 * self.differentiable + 2, None)

    def check(self) -> None:
        tensors = (*self.flows, *self.constants)
        for tensor in tensors:
            checks.check_tensor("each tensor", tensor)
        # Symbolic sizes cannot be keys.
        judge = objection if torch_state.are_ordinary(tensors) else objection.__wrapped__
        if problem := judge(self.plan, len(self.flows), facts_of(tensors)):
            raise ValueError(problem)
        if len(self.scales) != sum(map(len, plans.read(self.plan).terms)):
            raise ValueError("scales must hold a number for each column of the plan's terms.")

    def twin(self) -> list[Tensor]:
        results = twin.compose(plans.read(self.plan), self.flows, self.constants, self.scales)
        return [t.detach() if index in self.detached else t for index, t in enumerate(results)]

    def forward(self, kernels: Kernels) -> list[Tensor]:
        of, pool = self._start(kernels)
        return of.forward(kernels, pool)

    def backward(self, kernels: Kernels, grad: Any, needs: Needs, *saved: Tensor) -> Gradients:
        of, pool = self._start(kernels)
        pool |= zip(of.results[self.saved], saved, strict=True)
        pool |= {f"grad{term}": each for term, each in enumerate(grad)}
        flows = tuple(index for index, need in enumerate(needs) if need)
        terms = tuple(term for term in range(len(grad)) if term not in self.detached)
        found = iter(of.backward(kernels, pool, flows, terms, {}))
        return [next(found) if need else None for need in needs[: len(self.flows)]]

    def _start(self, kernels: Kernels) -> tuple[Passes, Pool]:
        if isinstance(kernels, Library) and kernels.is_cuda != self.staged:
            raise ValueError(f"staged must be {kernels.is_cuda} for the {kernels.variant} kernels.")
        of = passes(self.plan, self.staged)
        return of, new_pool(of.inputs, [*self.flows, *self.constants], self.scales)


def new_pool(names: Sequence[str], tensors: Sequence[Tensor], scales: Sequence[float]) -> Pool:
    return dict(zip(names, tensors, strict=True)) | {
        None: None,
        "scales": scales,
        "like": tensors[0],
    }


def facts_of(tensors: Sequence[Tensor]) -> Facts:
    return tuple([(t.shape, t.stride(), t.dtype, t.device) for t in tensors])


@functools.lru_cache(maxsize=256)
def objection(plan: str, count: int, facts: Facts) -> str | None:
    """What only the composed ops could take of these tensors, the first ``count`` being flows.

    Raises:
        ValueError: If the tensors are not those of the plan.
    """
    jobs, flows, constants = plans.read(plan).jobs, facts[:count], facts[count:]
    if count != len(jobs) or max(max(job.reads) for job in jobs) + 1 != len(constants):
        raise ValueError("The plan needs a flow for each job, and the constants that they read.")
    first, _, dtype, device = flows[0]
    if dtype not in (torch.float32, torch.float64) or not first or not first[0]:
        raise ValueError(f"flows must be float32 or float64, and not empty, but are {dtype}.")
    for shape, stride, _, place in facts:
        if place != device or 0 in shape:
            raise ValueError(f"Each tensor must be on {device}, and not empty, but one is not.")
        span = sum((size - 1) * step for size, step in zip(shape[1:], stride[1:], strict=True))
        if max(span, math.prod(shape[1:])) >= checks.MAX_PIXELS:
            return f"A tensor of {tuple(shape)} reaches too far in memory."

    for job, flow in zip(jobs, flows, strict=True):
        given = [flow, *(None if index == plans.NONE else constants[index] for index in job.reads)]
        _, source, _, offset, image, _, _ = (each and tuple(each[0]) for each in given)
        census = job.pixelwise and job.pixelwise.window > 1
        colours = source[1:2] if source and not census else (1,)
        whole = checks.check_size("source", source[2:]) if source and offset else job.size
        samples = (
            ((2, *job.size), dtype),  # the flow, and then each of Reads
            ((*colours, *whole), dtype),
            ((*colours, *job.size), dtype),
            ((2,), torch.int64),
            ((*(image[1:2] if image else ()), *job.size), dtype),
            ((1, *job.size), dtype),
        )
        wanted = (*(((first[0], *shape), kind) for shape, kind in samples), ((1,), torch.int64))
        for each, (shape, kind) in zip(given, wanted, strict=True):
            if each and each[0] != shape:
                raise ValueError(f"The tensors do not have the shapes for {job}.")
            if each and each[2] != kind:
                return f"A tensor of {shape} must be {kind}, but is {each[2]}."
    return None


STEP = Op("_step", FusedStep)
