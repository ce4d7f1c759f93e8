"""The fused step: all the terms that its kernels cover, as one op. See docs/dev/fused-step.md."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._native import loader, torch_state
from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective.fused import nodes, op, planner, requests, tensors
from flowrecon.objective.masking import Masking, has_started
from flowrecon.objective.schedule import waits
from flowrecon.objective.term import Term
from flowrecon.objective.view import LossInputs

Shares = Sequence[tuple[bool, float]]


class Fused(NamedTuple):
    sums: dict[int, WeightedSum]  # of the covered terms by their index, before any ramp
    visible: WeightedSum
    idle: Sequence[tuple[bool, int]]  # the direction and level of each flow that they do not score


def evaluate(terms: Sequence[Term], scene: LossInputs, shares: Shares) -> Fused | None:
    """``None`` leaves the whole call to the composed path."""
    if torch.compiler.is_compiling() or not _may_fuse(terms, scene, shares):
        return None
    levels = range(len(scene.raw_flows[0]))
    weights = [() if waits(scene.step, t.ramp) else [*map(t.level_weight, levels)] for t in terms]
    if not {type(weight) for term in weights for weight in term}.issubset(requests.NUMBERS):
        return None
    asked, full_size = [], False
    for term, each in zip(terms, weights, strict=True):
        asked.append(requests.request(term, tuple(map(bool, each))) if any(each) else None)
        full_size = full_size or bool(each and each[0] and term.full_size)
    library: Any = loader.find(scene.raw_flows[0][0].device.type)
    order = planner.order(_setting(scene, shares, full_size, library.is_cuda), tuple(asked))
    if order is None:
        return None

    flows, constants = tensors.gather(scene, order)
    if not torch_state.are_ordinary(constants) or any(t.requires_grad for t in constants):
        return None
    facts = op.facts_of(flows + constants)
    if op.objection(order.text, len(flows), facts):
        return None
    scales = [w * share for t in order.taken for w in weights[t] if w for _, share in shares]
    call = op.FusedStep(flows, constants, order.text, scales, library.is_cuda, [])
    results, count = nodes.run(library, call, facts, order.groups), len(order.taken)
    sums = map(WeightedSum, results[:count], results[count : 2 * count])
    visible = WeightedSum(*results[2 * count : 2 * count + 2])
    return Fused(dict(zip(order.taken, sums, strict=True)), visible, order.idle)


def _may_fuse(terms: Sequence[Term], scene: LossInputs, shares: Shares) -> bool:
    flows = [flow for side in scene.raw_flows for flow in side]
    return (
        all(map(requests.is_ours, terms))
        and type(scene.masking) is Masking
        and "reflection" not in (scene.padding, scene.masking.padding)
        and all(type(share) in requests.NUMBERS for _, share in shares)
        and not torch_state.needs_standard_operators(flows)
        and torch_state.are_ordinary(flows)
        and not scene.frames.colour.requires_grad
        and flows[0].shape[0] > 0
        and backend.active_backend(flows[0].device) == "native"
    )


def _setting(scene: LossInputs, shares: Shares, full_size: bool, is_cuda: bool) -> planner.Setting:
    masking, step, both_ways = scene.masking, scene.step, len(scene.raw_flows) == 2
    occlusion = masking.occlusion if both_ways and has_started(masking, step) else None
    start = masking.start if occlusion and isinstance(step, Tensor) else 0
    if occlusion != masking.occlusion or start != masking.start:
        masking = _replaced(masking, occlusion=occlusion, start=start)
    return planner.Setting(
        size=scene.frames.size,
        channels=scene.frames.colour.shape[1],
        levels=tuple([tuple(flow.shape)[2:] for flow in scene.raw_flows[0]]),  # type: ignore[misc]
        both_ways=both_ways,
        directions=tuple([backward for backward, _ in shares]),
        masking=masking,
        has_valid=scene.valid is not None,
        uncropped=scene.full_frames is not None,
        padding=scene.padding,
        units=scene.units,
        visible_at_full_size=full_size,
        no_atomics=is_cuda and torch.are_deterministic_algorithms_enabled(),
    )


_replaced = functools.lru_cache(maxsize=256)(dataclasses.replace)
