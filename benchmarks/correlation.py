"""The cost volume of radius 4, with gradients to both feature maps."""

from functools import partial

import torch
from torch import Tensor

import flowrecon as fr

from . import counts, eager
from .case import Case, Contestant, Problem, Setting, compiled, ours


def _sampler(a: Tensor, b: Tensor) -> Tensor:
    from spatial_correlation_sampler import spatial_correlation_sample

    return spatial_correlation_sample(a, b, patch_size=9).flatten(1, 2) / a.shape[1]


def _build(setting: Setting, backward: bool) -> Problem:
    a, b = (torch.randn(setting.costs).to(setting.device).requires_grad_(backward) for _ in "ab")
    package = "spatial_correlation_sampler"
    contestants = [
        ours(fr.correlation),
        Contestant("shift loop", "eager", eager.correlation_by_shifts),
        Contestant("matmul of rows", "eager", eager.correlation_by_rows),
        Contestant("spatial-correlation-sampler", "eager", _sampler, needs=package),
        *compiled(eager.correlation_by_shifts, setting),
    ]
    return Problem((a, b), contestants, counts.correlation(a, 4))


CASES = [
    Case("correlation/forward", "Cost volume, forward", partial(_build, backward=False)),
    Case("correlation/gradients", "Cost volume", partial(_build, backward=True)),
]
