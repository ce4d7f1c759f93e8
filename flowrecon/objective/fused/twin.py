"""A plan in the ops that the composed path uses. Second derivatives come from here."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.census import CENSUS
from flowrecon._kernels.photometric import PHOTOMETRIC
from flowrecon._kernels.smoothness import SMOOTHNESS
from flowrecon.losses.consistency import round_trip
from flowrecon.losses.reduction import WeightedSum
from flowrecon.losses.ssim import compare
from flowrecon.objective.flow_terms import diagonal_stencils
from flowrecon.objective.fused import plan as plans
from flowrecon.objective.fused.plan import MASK, NONE, Column, Job, Plan, Power
from flowrecon.objective.masking import inside_margin, make_mask, subsample
from flowrecon.ops.pyramid import scale_flow
from flowrecon.ops.warp import resample2d


def compose(
    plan: Plan, flows: Sequence[Tensor], constants: Sequence[Tensor], scales: Sequence[float]
) -> list[Tensor]:
    masks: list[Any] = []
    sums = []
    for job, flow in zip(plan.jobs, flows, strict=True):
        tensors = [None if index == NONE else constants[index] for index in job.reads]
        lent = None if job.lender == NONE else subsample(masks[job.lender], job.size)
        opposite = None if job.opposite == NONE else scale_flow(flows[job.opposite], *job.gain)
        mask, found = _score(job, plan.size, flow, opposite, lent, *tensors)
        masks.append(mask)
        sums.append(found)
    # A column without a job has a gradient too.
    zeros, rest = flows[0][:, :0].sum((1, 2, 3)), iter(scales)
    terms = [[_finish(column, next(rest), sums, zeros) for column in term] for term in plan.terms]
    stacked = [torch.stack([pair[side] for pair in term], 1) for side in (0, 1) for term in terms]
    return [*stacked, *_finish(plan.visible, 1.0, sums, zeros.detach())]


def _score(
    job: Job, frame_size: tuple[int, int], raw: Tensor, opposite: Any, mask: Any, *tensors: Any
) -> tuple[Any, dict[int, Any]]:
    """The job's mask, and a total and a weight for each of its parts."""
    source, target, offset, image, valid, step = tensors
    flow = scale_flow(raw, *job.gain)
    sums: dict[int, Any] = {}
    if job.masking:
        crop = None if offset is None else (source.shape[2:], offset)
        margin = inside_margin(job.masking.margin, frame_size, flow)
        mask = make_mask(job.masking, flow, opposite, step, crop, [margin, valid])
        mask = torch.ones_like(flow[:, :1]) if mask is None else mask
    if mask is not None:
        sums[MASK] = (mask.sum((1, 2, 3)), None)
    if job.pixelwise or job.structure:
        x, y, weights = resample2d(source, flow, padding=job.padding, offset=offset), target, mask
        if job.mask_images:
            x, y, weights = x * mask, y * mask, None
        if job.pixelwise:
            window, penalty = job.pixelwise
            a, b = (x, y) if window == 1 else (backend.run(CENSUS, x, y, window), None)
            sums[plans.PIXELWISE] = _penalize(a, b, weights, penalty, window // 2)
        if job.structure:
            sums[plans.STRUCTURE] = compare(x, y, weights, *job.structure, 1.0, "batch")
    if job.smooth:
        order, edge, penalty, *flags, diagonals = job.smooth
        total, weight = backend.run(SMOOTHNESS, raw, image, order, edge, *penalty, *flags, True)
        for stencil in diagonal_stencils(raw) if diagonals else ():
            total = total + _penalize(*stencil, None, penalty)[0] / 2
        sums[plans.SMOOTHNESS] = total, weight
    if job.trip:
        sums[plans.TRIP] = _penalize(round_trip(flow, opposite), None, mask, job.trip.penalty)
    if job.hidden:
        sums[plans.HIDDEN] = _penalize(1 - mask, None, None, job.hidden.penalty)
    return mask, sums


def _penalize(x: Tensor, y: Any, mask: Any, penalty: Power, rim: int = 0) -> Any:
    return backend.run(PHOTOMETRIC, x, y, mask, *penalty, rim, True)


def _finish(column: Column, scale: float, sums: list[dict[int, Any]], zeros: Tensor) -> WeightedSum:
    total, weight = zeros, zeros.detach()
    for found in [sums[index] for index in column.jobs]:
        total = total + found[column.part][0]
        if column.divisor.masked:
            weight = found[MASK][0] * column.by_mask if column.by_mask else found[column.part][1]
    total = (total + column.bias) * scale / column.length
    return column.divisor.apply(WeightedSum(total, weight), column.elements)
