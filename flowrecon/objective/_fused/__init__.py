"""The fused step: all the terms that give a request, in one op. See docs/dev/fused-step.md."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._native import loader, torch_state
from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective._fused import autograd, op, planner, twin
from flowrecon.objective._fused.plan import Constant, Flow, Setting
from flowrecon.objective._fused.planner import TermRequests
from flowrecon.objective.inputs import Shares
from flowrecon.objective.masking import Masking, has_started
from flowrecon.objective.request import NUMBERS
from flowrecon.objective.student import StudentTerm
from flowrecon.objective.term import Term, level_weights
from flowrecon.objective.view import LossInputs, View


class Fused(NamedTuple):
    sums: dict[int, WeightedSum]  # of the fused terms by their index, before any ramp
    visible: WeightedSum
    scored: Collection[tuple[int, bool]]  # the level and direction of each flow that they score


def evaluate(terms: Sequence[Term], call: LossInputs, shares: Shares) -> Fused | None:
    """Compute the terms that the kernels cover. ``None`` leaves all to the composed path.

    The resized frames, the enlarged flows and the masks stay in ``call`` for the other terms.
    """
    if torch.compiler.is_compiling() or not _may_fuse(call, shares):
        return None
    library: Any = loader.find(call.raw_flows[0][0].device.type)
    # A student's term reads none of this call's flows.
    weights = [{} if isinstance(term, StudentTerm) else level_weights(term, call) for term in terms]
    requests = [_requests(term, call, each) for term, each in zip(terms, weights, strict=True)]
    plan = planner.plan(_setting(call, shares, library.is_cuda), tuple(requests))
    if plan is None:
        return None

    call.frames.prepare(plan.frame_sizes)
    constants = [_constant(call, constant) for constant in plan.constants]
    if not torch_state.are_ordinary(constants) or any(t.requires_grad for t in constants):
        return None
    tensors = [_flow(call, job.flow) for job in plan.jobs] + constants
    if not op.fits(plan, plan.inputs, tensors):
        return None
    if not plan.twins:
        plan.twins = [twin.snapshot(terms[index]) for index in plan.terms]
    scales = [w * share for t in plan.terms for w in weights[t].values() for _, share in shares]
    sums, visible, masks = autograd.apply(library, plan, tensors, scales)
    for index, mask in zip(plan.shared_masks, masks, strict=True):
        level, backward, form = plan.jobs[index].flow
        call.made["mask", level, backward, form == "enlarged"] = mask
    return Fused(dict(zip(plan.terms, sums, strict=True)), visible, plan.scored)


def _may_fuse(call: LossInputs, shares: Shares) -> bool:
    flows = [flow for side in call.raw_flows for flow in side]
    return (
        type(call.masking) is Masking
        and {call.padding, call.masking.padding} <= {"border", "zeros"}
        and all(type(share) in NUMBERS for _, share in shares)
        and not torch_state.needs_standard_operators(flows)
        and not op.is_traced()
        and torch_state.are_ordinary(flows)
        and not call.frames.colour.requires_grad
        and flows[0].shape[0] > 0
        and backend.active_backend(flows[0].device) == "native"
    )


def _requests(term: Any, call: LossInputs, weights: dict[int, float]) -> TermRequests:
    """They are asked for in each call, since a term's options may be edited."""
    full_size, requests = bool(term.full_size), []
    # A request is not inherited, because a subclass may compute anything. So may a hook.
    if "_kernel_request" in vars(type(term)) and torch_state.runs_only_forward(term):
        for level, weight in weights.items():
            request = term._kernel_request(View(call, level, False, full_size))
            if request and request.is_plain() and type(weight) in NUMBERS:
                requests.append(request)
    is_whole = len(requests) == len(weights)
    return TermRequests(full_size, tuple(weights), tuple(requests) if is_whole else ())


def _setting(call: LossInputs, shares: Shares, is_cuda: bool) -> Setting:
    masking, step, both_ways = call.masking, call.step, len(call.raw_flows) == 2
    occlusion = masking.occlusion if both_ways and has_started(masking, step) else None
    start = masking.start if occlusion and isinstance(step, Tensor) else 0
    if occlusion != masking.occlusion or start != masking.start:
        masking = _replaced(masking, occlusion=occlusion, start=start)
    return Setting(
        size=call.frames.size,
        full_size=None if call.full_frames is None else call.full_frames.size,
        channels=call.frames.colour.shape[1],
        levels=tuple([tuple(flow.shape)[2:] for flow in call.raw_flows[0]]),  # type: ignore[misc]
        both_ways=both_ways,
        directions=tuple([backward for backward, _ in shares]),
        masking=masking,
        has_valid=call.valid is not None,
        padding=call.padding,
        units=call.units,
        is_cuda=is_cuda,
        no_atomics=is_cuda and torch.are_deterministic_algorithms_enabled(),
    )


_replaced = functools.lru_cache(maxsize=256)(dataclasses.replace)


def _flow(call: LossInputs, flow: Flow) -> Tensor:
    if flow.form == "raw":
        return call.raw_flows[flow.backward][flow.level]
    return View(call, flow.level, flow.backward, flow.form == "enlarged").flow


def _constant(call: LossInputs, constant: Constant) -> Tensor:
    name, size, grey, second = constant
    given = getattr(call, name)
    if name == "offset":  # One with fractions does not fit the plan.
        return given if given.is_floating_point() else given.long()
    tensor = given if name == "step" else given.pair(size, grey)[second]
    # These may be the caller's own memory, which is free to change before backward.
    is_callers = name == "step" or (name == "valid" and size == given.size)
    return tensor.clone() if is_callers else tensor
