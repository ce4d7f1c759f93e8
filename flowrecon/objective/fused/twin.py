"""A plan in the ops that the composed path uses. Second derivatives come from here."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.census import CENSUS
from flowrecon._kernels.photometric import PHOTOMETRIC
from flowrecon._kernels.smoothness import SMOOTHNESS
from flowrecon.losses.ssim import compare
from flowrecon.objective.fused.plan import MASK, NONE, Column, Job, Plan
from flowrecon.objective.masking import make_mask, subsample
from flowrecon.ops.pyramid import scale_flow
from flowrecon.ops.warp import resample2d


def compose(plan: Plan, flows: Sequence[Tensor], constants: Sequence[Tensor]) -> list[Tensor]:
    masks: list[Any] = []
    sums = []
    for job, flow in zip(plan.jobs, flows, strict=True):
        tensors = [None if index == NONE else constants[index] for index in job.reads]
        lent = None if job.lender == NONE else subsample(masks[job.lender], job.size)
        mask, found = _score(job, flow, lent, *tensors)
        masks.append(mask)
        sums.append(found)
    # A column without a job has a gradient too.
    zeros = flows[0][:, :0].sum((1, 2, 3))
    terms = [[_finish(column, sums, zeros) for column in term] for term in plan.terms]
    stacked = [torch.stack([pair[side] for pair in term], 1) for side in (0, 1) for term in terms]
    return [*stacked, *_finish(plan.visible, sums, zeros.detach())]


def _score(job: Job, raw: Tensor, mask: Any, *tensors: Any) -> tuple[Any, list[Any]]:
    """The job's mask, and a total and a weight for each of its parts."""
    opposite, source, target, offset, image, valid, step = tensors
    flow = scale_flow(raw, *job.gain)
    sums: list[Any] = [None] * 4
    if job.masking:
        opposite = None if opposite is None else scale_flow(opposite, *job.gain)
        crop = None if offset is None else (source.shape[2:], offset)
        mask = make_mask(job.masking, flow, opposite, step, crop, [valid])
        mask = torch.ones_like(flow[:, :1]) if mask is None else mask
    if mask is not None:
        sums[MASK] = (mask.sum((1, 2, 3)), None)
    if job.pixelwise or job.structure:
        x, y, weights = resample2d(source, flow, padding=job.padding, offset=offset), target, mask
        if job.mask_images:
            x, y, weights = x * mask, y * mask, None
        if job.pixelwise:
            window, penalty = job.pixelwise
            pair = (x, y) if window == 1 else (backend.run(CENSUS, x, y, window), None)
            sums[0] = backend.run(PHOTOMETRIC, *pair, weights, *penalty, window // 2, True)
        if job.structure:
            sums[1] = compare(x, y, weights, *job.structure, 1.0, "batch")
    if job.smooth:
        order, edge, penalty, *flags = job.smooth
        sums[2] = backend.run(SMOOTHNESS, raw, image, order, edge, *penalty, *flags, True)
    return mask, sums


def _finish(column: Column, sums: list[list[Any]], zeros: Tensor) -> tuple[Tensor, Tensor]:
    total = sum((sums[index][column.part][0] for index in column.jobs), zeros)
    weight = zeros.detach() + column.weight_bias
    for index in column.jobs if column.weight_scale else ():
        counted = sums[index][MASK][0] if column.by_mask else sums[index][column.part][1]
        weight = weight + counted * column.weight_scale
    total = (total + column.bias) * column.scale / column.divisor
    if column.per_sample:
        return total / weight.masked_fill(weight == 0, 1), torch.ones_like(weight)
    return total, weight
