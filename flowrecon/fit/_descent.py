"""Gradient descent on the census and smoothness losses, at one level."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.fit._filters import halve
from flowrecon.losses.census import census_loss
from flowrecon.losses.penalties import L1, Charbonnier
from flowrecon.losses.smoothness import smoothness_loss
from flowrecon.ops.warp import in_frame
from flowrecon.reconstructor import Reconstructor

_SMOOTHNESS = 8.0
_EDGE = 25.0
_PENALTY = Charbonnier(eps=0.02)
_GRIDS = 4
_MOMENTUM, _MEMORY = 0.7, 0.9


@torch.enable_grad()
def descend(
    clip: Tensor,
    guide: Tensor,
    flow: Tensor,
    visible: Tensor,
    steps: int,
    rate: float,
    smoothness: float,
) -> Tensor:
    """Lower the loss of ``flow`` on a two-frame clip. It may break at the edges of ``guide``.

    A step moves each grid by about ``rate`` pixels at first, and by nothing in the end.
    """
    reconstructor = Reconstructor(mean=None, std=None)
    mask = (visible & in_frame(flow)).float()
    flow = flow.clone().requires_grad_()
    optimiser = _MultigridAdam(flow, _GRIDS)
    for step in range(steps):
        (target,), (reconstruction,), _ = reconstructor(clip, [flow])
        data = census_loss(target, reconstruction, mask, window=3, penalty=L1(), reduction="sum")
        prior = smoothness_loss(flow, guide, edge=_EDGE, penalty=_PENALTY, reduction="sum")
        (gradient,) = torch.autograd.grad(data + _SMOOTHNESS * smoothness * prior, flow)
        length = rate * (1 - step / steps) ** 2
        flow.detach().sub_(optimiser.direction(gradient, step), alpha=length)
    return flow.detach()


class _MultigridAdam:
    """Adam on a field and on coarser copies of it, so that whole regions can move together."""

    def __init__(self, like: Tensor, grids: int) -> None:
        self.mean, self.square = torch.zeros_like(like), torch.zeros_like(like)
        self.coarser = _MultigridAdam(halve(self.mean), grids - 1) if grids > 1 else None

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        """Uphill, about 1 long for each grid."""
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        share = (1 - _MEMORY) / (1 - _MEMORY ** (step + 1))
        self.square.lerp_(gradient.square().add_(1e-6), share)
        direction = self.square.rsqrt().mul_(self.mean)
        if self.coarser is not None:
            coarse = self.coarser.direction(halve(gradient), step)
            direction += functional.interpolate(coarse, gradient.shape[2:], mode="bilinear")
        return direction
