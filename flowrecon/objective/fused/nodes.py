"""Runs the op once for all terms, and joins its totals to autograd with a node for each group."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.profiler import record_function

from flowrecon._native import torch_state
from flowrecon._native.library import Kernels
from flowrecon.objective.fused import heap
from flowrecon.objective.fused.groups import Group
from flowrecon.objective.fused.op import STEP, Facts, FusedStep, new_pool
from flowrecon.objective.fused.passes import belongings, passes

_UNRECORDED = contextlib.nullcontext()


def run(library: Kernels, call: FusedStep, facts: Facts, groups: Sequence[Group]) -> list[Tensor]:
    """The results of a checked call. ``facts`` are those of its tensors."""
    flows, of = call.flows, passes(call.plan, call.staged)
    tensors, learning = [*flows, *call.constants], []
    if torch.is_grad_enabled():
        learning = [g for g in groups if any(flows[i].requires_grad for i in g.jobs)]
    pool, direct = (
        new_pool(of.inputs, tensors, call.scales),
        torch_state.may_skip_dispatcher(tensors),
    )
    if not call.staged:
        heap.retain(of, flows[0].shape[0])
    if direct:
        early: tuple[int, ...] = ()
        if not call.staged and not torch_state.manages_saved_tensors():
            early = tuple([i for group in learning for i in group.jobs if flows[i].requires_grad])
        with record_function(STEP.label) if torch_state.is_profiling() else _UNRECORDED:
            results = of.forward(library, pool, early)
    else:
        with torch.no_grad():
            results = STEP.registered(*vars(call).values())
        pool |= zip(of.results, results, strict=True)

    count = len(of.plan.terms)
    shapes = [result.shape for result in results]
    options = call.plan, call.scales, call.staged
    shares: list[list[Tensor]] = [[] for _ in range(count)]
    for group in learning:
        names, pieces = belongings(of, group.jobs)
        copies = {f"flow{index}": flows[index].clone() for index in group.copied}
        kept = [copies[name] if name in copies else pool[name] for name in names]
        # Autograd cannot save what was made under inference_mode.
        kept = [tensor.clone() if tensor.is_inference() else tensor for tensor in kept]
        totals = [results[term].detach() if shares[term] else results[term] for term in group.terms]
        job = library if direct else None, of, group, names, options, facts, shapes
        own = {name: pool[name] for name in pieces if name in pool}
        totals = _apply((job, kept, own, totals), *[flows[index] for index in group.jobs])
        for term, total in zip(group.terms, totals, strict=True):
            shares[term].append(total)
    for term, totals in enumerate(shares):
        if totals:
            results[term] = totals[0] if len(totals) == 1 else _join(*totals)
    return results


class _Node(torch.autograd.Function):
    """Gives a group's flows their gradients, from those of its terms that backward reaches."""

    @staticmethod
    def forward(ctx: Any, given: Any, *flows: Tensor) -> Any:
        ctx.job, kept, ctx.early, totals = given
        ctx.save_for_backward(*kept)
        ctx.set_materialize_grads(False)
        ctx.keeper = None
        return tuple(totals)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        library, of, group, names, options, *_ = ctx.job
        kept = (ctx if ctx.keeper is None else ctx.keeper.grad_fn).saved_tensors
        needs = ctx.needs_input_grad[1:]
        flows = tuple([index for index, need in zip(group.jobs, needs, strict=True) if need])
        reached = {t: grad for t, grad in zip(group.terms, grads, strict=True) if grad is not None}
        if not reached:
            return (None,) * (1 + len(needs))
        given = list(reached.values())
        eager = not is_compiling()  # compiled autograd may follow an eager forward
        if eager and len(reached) < len(grads) and ctx.keeper is None:
            with torch.enable_grad():
                ctx.keeper = _Keeper.apply(kept, kept[0].new_empty(0).requires_grad_())
        plain = eager and not torch.is_grad_enabled() and not torch_state.is_transformed(given)
        if not of.atomic.isdisjoint(reached) and torch.are_deterministic_algorithms_enabled():
            plain = False  # The mode began after forward. The twin can repeat its sums.
        if plain and library is not None and torch_state.may_skip_dispatcher(given):
            pool = new_pool(names, kept, options[1])
            pool |= {f"grad{term}": grad for term, grad in reached.items()}
            found = of.backward(library, pool, flows, tuple(reached), ctx.early)
        else:
            ctx.early = {}
            native = not eager or (plain and not any(map(torch_state.is_batched, given)))
            found = _through_the_op(ctx.job, kept, flows, reached, native)
        rest = iter(found)
        return None, *[next(rest) if need else None for need in needs]


def _through_the_op(
    job: Any, kept: Sequence[Tensor], flows: Sequence[int], reached: dict[int, Tensor], native: bool
) -> list[Tensor]:
    """Backward by the registered op, or by its twin. Blanks stand for what it will not need."""
    _, of, _, names, options, facts, shapes = job
    known, count = dict(zip(names, kept, strict=True)), len(of.plan.jobs)

    def blank(shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        return kept[0].new_empty((), dtype=dtype).expand(shape)

    inputs = zip(of.inputs, facts, strict=True)
    tensors = [known[name] if name in known else blank(fact[0], fact[2]) for name, fact in inputs]
    terms, needs = range(len(of.plan.terms)), [index in flows for index in range(max(count, 2))]
    args = tensors[:count], tensors[count:], *options, [t for t in terms if t not in reached]
    if not native:
        return STEP.twin_backward([reached.get(term) for term in terms], needs, args)
    grads = [reached[term] if term in reached else blank(shapes[term]) for term in terms]
    results = list(zip(of.results, shapes, strict=True))[2 * len(terms) + 2 :]
    saved = [known[name] if name in known else blank(shape) for name, shape in results]
    return STEP.registered_backward(grads, needs, *args, saved)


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
_apply = torch_state.bare_apply(type(STEP.label, (_Node,), {}))
_join = torch_state.bare_apply(_Join)
