"""Runs the forward pass once for all terms, and joins it to autograd with a node for each group."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.profiler import record_function

from flowrecon._native import Kernels, torch_state
from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective._fused import cpu, op, twin
from flowrecon.objective._fused.plan import Indices, Plan
from flowrecon.objective._fused.script import Pool
from flowrecon.objective.request import CONSISTENCY

_UNRECORDED = contextlib.nullcontext()


def apply(
    library: Kernels, plan: Plan, tensors: list[Tensor], scales: Sequence[float]
) -> tuple[list[WeightedSum], WeightedSum, list[Tensor]]:
    """The sums of each term, those of the visible share, and the plan's shared masks."""
    pool = dict(zip(plan.inputs, tensors, strict=True))
    groups = plan.groups if torch.is_grad_enabled() else []
    groups = [group for group in groups if any(tensors[i].requires_grad for i in group.jobs)]
    early: Indices = ()
    if torch_state.may_skip_dispatcher(tensors):
        # Checkpointing and offloading could not free gradients that are found in advance.
        if not plan.setting.is_cuda and not torch_state.manages_saved_tensors():
            early = tuple([i for group in groups for i in group.jobs if tensors[i].requires_grad])
        with record_function(op.LABEL) if torch_state.is_profiling() else _UNRECORDED:
            results = op.forward(plan, early).play(library, pool, scales)
    else:
        names = op.forward(plan).results
        with torch.no_grad():
            results = op.STEP(tensors, " ".join(plan.inputs), scales, plan.key, [], [])
        pool |= zip(names, results, strict=True)

    count = len(plan.terms)
    totals, weights = results[0 : 2 * count + 2 : 2], results[1 : 2 * count + 2 : 2]
    copies: list[list[Tensor]] = [[] for _ in range(count)]  # of each total, one for each node
    for group in groups:
        saved = [pool[name].clone() if name in group.copied else pool[name] for name in group.saved]
        # Autograd cannot save what was made under inference_mode.
        saved = [tensor.clone() if tensor.is_inference() else tensor for tensor in saved]
        names = _gradient_names(plan, group.jobs, group.terms) if early else []
        gradients = {name: pool[name] for name in names if name in pool}
        own = [totals[term].detach() if copies[term] else totals[term] for term in group.terms]
        given = (library, plan, group, scales), saved, gradients, own
        own = _apply_node(given, *[tensors[index] for index in group.jobs])
        for term, total in zip(group.terms, own, strict=True):
            copies[term].append(total)
    for term, each in enumerate(copies):
        if each:
            totals[term] = each[0] if len(each) == 1 else _apply_join(*each)
    *sums, visible = map(WeightedSum, totals, weights)
    return sums, visible, [pool[f"mask{index}"] for index in plan.shared_masks]


@functools.lru_cache(maxsize=1024)
def _gradient_names(plan: Plan, flows: Indices, terms: Indices) -> list[str]:
    return [cpu.gradient_name(*gradient) for gradient in plan.gradients(flows, terms)]


class _Node(torch.autograd.Function):
    """Gives a group's flows their gradients, from those of its terms that backward reaches."""

    @staticmethod
    def forward(ctx: Any, given: Any, *flows: Tensor) -> Any:
        ctx.call, saved, ctx.early, totals = given
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.keeper = None
        return tuple(totals)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        library, plan, group, scales = ctx.call
        saved = (ctx if ctx.keeper is None else ctx.keeper.grad_fn).saved_tensors
        needs = ctx.needs_input_grad[1:]
        flows = tuple([index for index, need in zip(group.jobs, needs, strict=True) if need])
        terms = tuple([t for t, grad in zip(group.terms, grads, strict=True) if grad is not None])
        if not terms:
            return (None,) * (1 + len(needs))
        given = [grad for grad in grads if grad is not None]
        names, tensors = (*group.saved, *[f"grad{term}" for term in terms]), [*saved, *given]
        eager = not is_compiling()  # Compiled autograd may follow an eager forward.
        if eager and len(terms) < len(grads) and ctx.keeper is None:
            with torch.enable_grad():
                ctx.keeper = _Keeper.apply(saved, saved[0].new_empty(0).requires_grad_())
        pool = dict(zip(names, tensors, strict=True))
        # A hook on the saved tensors may have handed back anything.
        if eager and (_needs_twin(plan, terms, given) or not op.fits(plan, names, tensors)):
            found, ctx.early = twin.gradients(plan, pool, scales, flows, terms), {}
        elif eager and torch_state.may_skip_dispatcher(tensors):
            recompute = not _take_early(_gradient_names(plan, flows, terms), ctx.early, pool)
            found = op.backward(plan, flows, terms, recompute).play(library, pool, scales)
        else:
            found, ctx.early = op.STEP(tensors, " ".join(names), scales, plan.key, flows, terms), {}
        rest = iter(found)
        return None, *[next(rest) if need else None for need in needs]


def _needs_twin(plan: Plan, terms: Indices, grads: list[Tensor]) -> bool:
    """The kernels give no second derivatives, and take no batches of gradients."""
    if torch.is_grad_enabled() or torch_state.is_transformed(grads):
        return True
    # A GPU adds up a consistency's gradient with atomics, and the mode may begin after forward.
    forbids_atomics = plan.setting.is_cuda and torch.are_deterministic_algorithms_enabled()
    kinds = (column.request.kind for column in plan.columns if column.term in terms)
    return (forbids_atomics and CONSISTENCY in kinds) or any(map(torch_state.is_batched, grads))


def _take_early(names: list[str], early: Pool, pool: Pool) -> bool:
    """Move forward's gradients to the pool, where backward overwrites them. Were all there?"""
    found = {name: early.pop(name) for name in names if name in early}
    pool |= found
    return len(found) == len(names)


class _Keeper(torch.autograd.Function):
    """Never runs. It keeps a node's tensors for the terms that a backward has not yet reached.

    Unlike a list, it still notices if one is changed in place.
    """

    @staticmethod
    def forward(ctx: Any, tensors: Sequence[Tensor], anchor: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.detach()


class _Join(torch.autograd.Function):
    """One total, from the copies of it that several groups return."""

    @staticmethod
    def forward(ctx: Any, *totals: Tensor) -> Tensor:
        return totals[0].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return (grad,) * len(ctx.needs_input_grad)


# The profiler and grad_fn show the name of the class.
_apply_node = torch_state.bare_apply(type(op.LABEL, (_Node,), {}))
_apply_join = torch_state.bare_apply(_Join)
