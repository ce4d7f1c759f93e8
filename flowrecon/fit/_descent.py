"""Gradient descent on the census, photometric and smoothness losses, at one level."""

import torch
from torch import Tensor
from torch.autograd import grad

from flowrecon.fit.filters import adam_moments, box_mean, halve
from flowrecon.losses.census import census_loss
from flowrecon.losses.penalties import L1, Charbonnier
from flowrecon.losses.photometric import photometric_loss
from flowrecon.losses.smoothness import smoothness_loss
from flowrecon.ops.pyramid import resize
from flowrecon.ops.warp import in_frame, resample2d

_SMOOTHNESS = 10.0
_EDGE = 18.0
_PENALTY = Charbonnier(eps=0.005)
_GRIDS = 6
# The census transform sees little of a smooth shape's motion, such as a fluorescent cell's.
_BRIGHTNESS = 30.0
_MOMENTUM, _MEMORY = 0.5, 0.9


@torch.enable_grad()
def descend(
    target: Tensor,
    source: Tensor,
    guide: Tensor,
    flow: Tensor,
    visible: Tensor,
    steps: int,
    rate: float,
    smoothness: float,
) -> Tensor:
    """Lower the loss of ``flow`` between two frames. It may break at the edges of ``guide``.

    A step moves each grid by about ``rate`` pixels at first, and by nothing in the end.
    """
    mask = (visible & in_frame(flow)).float()
    target = target + _lighting(target, resample2d(source, flow), mask)
    flow = flow.clone().requires_grad_()
    optimiser = _MultigridAdam(flow, _GRIDS)

    def loss() -> Tensor:
        reconstruction = resample2d(source, flow, mode="bicubic")
        census = census_loss(target, reconstruction, mask, window=3, penalty=L1(), reduction="sum")
        brightness = photometric_loss(target, reconstruction, mask, penalty=L1(), reduction="sum")
        prior = smoothness_loss(flow, guide, edge=_EDGE, penalty=_PENALTY, reduction="sum")
        return census + _BRIGHTNESS * brightness + _SMOOTHNESS * smoothness * prior

    for step in range(steps):
        length = rate * (1 - step / steps) ** 2
        flow.detach().sub_(optimiser.direction(grad(loss(), flow)[0], step), alpha=length)
    return flow.detach()


def _lighting(target: Tensor, reconstruction: Tensor, mask: Tensor) -> Tensor:
    """How much brighter the second frame is, over some 40 pixels."""
    sums = torch.cat(((reconstruction - target).mul_(mask), mask), 1)
    sums = box_mean(halve(halve(halve(sums))), 2)
    change = sums[:, :1] / (sums[:, 1:] + 1e-3)
    return resize(change, (target.shape[2], target.shape[3]))


class _MultigridAdam:
    """Adam on a field and on coarser copies of it, so that whole regions can move together."""

    def __init__(self, like: Tensor, grids: int) -> None:
        self.mean, self.square = torch.zeros_like(like), torch.zeros_like(like)
        self.coarser = _MultigridAdam(halve(self.mean), grids - 1) if grids > 1 else None

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        """Uphill, about 1 long for each grid."""
        shares = 1 - _MOMENTUM, (1 - _MEMORY) / (1 - _MEMORY ** (step + 1))
        direction, self.mean, self.square = adam_moments(gradient, self.mean, self.square, *shares)
        if self.coarser is not None:
            coarse = self.coarser.direction(halve(gradient), step)
            direction += resize(coarse, (gradient.shape[2], gradient.shape[3]))
        return direction
