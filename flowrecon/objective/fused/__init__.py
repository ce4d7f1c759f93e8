"""The fused step: all the terms that its kernels cover, as one op. See docs/fused-step.md."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._native import loader, torch_state
from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective.fused import planner, requests, tensors
from flowrecon.objective.fused.op import STEP, FusedStep
from flowrecon.objective.masking import has_started
from flowrecon.objective.schedule import waits
from flowrecon.objective.term import Term
from flowrecon.objective.view import Scene

Fused = tuple[dict[int, WeightedSum], WeightedSum]


def evaluate(
    terms: Sequence[Term], scene: Scene, shares: Sequence[tuple[bool, float]]
) -> Fused | None:
    """The sums of the covered terms by their index, before any ramp; and the visible share.

    Every flow gets a gradient from them. ``None`` leaves the whole call to the composed path.
    """
    flows = [flow for side in scene.raw_flows for flow in side]
    if torch.compiler.is_compiling() or not all(map(requests.is_ours, terms)):
        return None
    if torch_state.needs_standard_operators(flows) or not torch_state.are_ordinary(flows):
        return None
    if scene.frames.colour.requires_grad or "reflection" in (scene.padding, scene.masking.padding):
        return None
    if not flows[0].shape[0] or backend.active_backend(flows[0].device) != "native":
        return None
    try:
        prepared = _prepare(terms, scene, shares)
    except (TypeError, ValueError):  # The composed path takes more, and names what it does not.
        return None
    if prepared is None:
        return None
    places, call = prepared
    args = call.flows, call.constants, call.plan, call.staged
    results, count = STEP.native(flows[0].device.type, call, args, STEP.tensors(args)), len(places)
    sums = map(WeightedSum, results[:count], results[count : 2 * count])
    return dict(zip(places, sums, strict=True)), WeightedSum(*results[2 * count : 2 * count + 2])


def _prepare(
    terms: Sequence[Term], scene: Scene, shares: Sequence[tuple[bool, float]]
) -> tuple[list[int], FusedStep] | None:
    levels, asked, full_size = range(len(scene.raw_flows[0])), {}, False
    for place, term in enumerate(terms):
        if not waits(scene.step, term.ramp):
            weights = tuple(map(term.level_weight, levels))
            if any(type(weight) not in (int, float) for weight in weights):
                return None
            full_size = full_size or bool(term.full_size and weights[0])
            if any(weights) and (request := requests.request(term, weights)):
                asked[place] = request
    if not asked or any(type(share) not in (int, float) for _, share in shares):
        return None
    setting = _setting(scene, shares, full_size)
    library: Any = loader.find(scene.raw_flows[0][0].device.type)
    # The CUDA kernel adds up a range map with atomics, in any order.
    unordered = library.is_cuda and setting.masking.occlusion == "range"
    if unordered and torch.are_deterministic_algorithms_enabled():
        return None

    order = planner.order(setting, tuple(asked.values()))
    flows, constants = tensors.gather(scene, order, len(shares) == 2)
    if not torch_state.are_ordinary(constants) or any(t.requires_grad for t in constants):
        return None
    call = FusedStep(flows, constants, order.text, library.is_cuda)
    call.check()
    return list(asked), call


def _setting(
    scene: Scene, shares: Sequence[tuple[bool, float]], visible_at_full_size: bool
) -> planner.Setting:
    masking, step, both_ways = scene.masking, scene.step, len(scene.raw_flows) == 2
    occlusion = masking.occlusion if both_ways and has_started(masking, step) else None
    start = masking.start if occlusion and isinstance(step, Tensor) else 0
    if occlusion != masking.occlusion or start != masking.start:
        masking = _replaced(masking, occlusion=occlusion, start=start)
    return planner.Setting(
        size=scene.frames.size,
        channels=scene.frames.colour.shape[1],
        levels=tuple([(flow.shape[2], flow.shape[3]) for flow in scene.raw_flows[0]]),
        both_ways=both_ways,
        shares=tuple(shares),
        masking=masking,
        has_valid=scene.valid is not None,
        uncropped=scene.full_frames is not None,
        padding=scene.padding,
        units=scene.units,
        visible_at_full_size=visible_at_full_size,
    )


_replaced = functools.lru_cache(maxsize=256)(dataclasses.replace)
