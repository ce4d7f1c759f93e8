"""Discrete moves, which reach the motions that a gradient cannot."""

from collections.abc import Iterable

import torch
from torch import Tensor

from flowrecon.fit._filters import box_sum, neighbours
from flowrecon.losses.census import census_distance
from flowrecon.resample import in_frame, resample2d


def _cost(clip: Tensor, flow: Tensor) -> Tensor:
    first, second = clip.unbind(2)
    w = 5
    distance = census_distance(first, resample2d(second, flow), window=w)
    return box_sum(distance.masked_fill_(~in_frame(flow), 0.3 * (w * w - 1)), 2)


def _choose(
    clip: Tensor, flow: Tensor, cost: Tensor, candidates: Iterable[Tensor]
) -> tuple[Tensor, Tensor]:
    for candidate in candidates:
        new = _cost(clip, candidate)
        flow = torch.where(new < cost, candidate, flow)
        cost = torch.minimum(new, cost)
    return flow, cost


def propagate(clip: Tensor, flow: Tensor) -> Tensor:
    """Let each pixel take the flow of a near or distant neighbour, if that matches better."""
    clip = clip * 0.3
    cost = _cost(clip, flow) * (1 - 0.02)
    for distance in (16, 4, 8, 2):
        flow, cost = _choose(clip, flow, cost, neighbours(flow, distance))
    return flow


def fill(flow: Tensor, visible: Tensor, image: Tensor) -> Tensor:
    """Give hidden pixels the flow of visible ones that are near and of like colour."""
    weight = visible.to(flow.dtype) + 1e-12
    sums = torch.cat((flow * weight, weight), 1)
    for distance in (1, 2, 4, 8, 16):
        total = sums.clone()
        for colour, other in zip(
            neighbours(image, distance), neighbours(sums, distance), strict=True
        ):
            likeness = (colour - image).abs_().mean(1, keepdim=True).mul_(-30.0).exp_()
            total.addcmul_(other, likeness, value=0.5 / distance)
        sums = total
    return torch.where(visible, flow, sums[:, :2] / sums[:, 2:])
