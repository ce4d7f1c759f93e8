"""Gradient descent on the census and smoothness losses, at one level."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.losses.census import census_loss
from flowrecon.losses.penalties import Charbonnier, Robust
from flowrecon.losses.smoothness import smoothness_loss
from flowrecon.reconstructor import Reconstructor


def descend(clip: Tensor, image: Tensor, flow: Tensor, mask: Tensor, steps: int) -> Tensor:
    """Lower the loss of ``flow``, at the pixels of ``mask``."""
    reconstructor = Reconstructor(mean=None, std=None)
    clip = clip * 0.3
    flow = flow.clone().requires_grad_()
    adams = [_Adam() for _ in range(3)]
    for step in range(steps):
        (target,), (reconstruction,), _ = reconstructor(clip, [flow])
        data = census_loss(
            target, reconstruction, mask, window=5, penalty=Robust(1.0, 0.5), reduction="sum"
        )
        smooth = smoothness_loss(
            flow, image, edge=15.0, penalty=Charbonnier(0.02, 0.5), reduction="sum"
        )
        (gradient,) = torch.autograd.grad(data + 4.0 * smooth, flow)
        flow.detach().sub_(_direction(gradient, adams), alpha=0.1 * (1 - step / steps))
    return flow.detach()


class _Adam:
    def __init__(self) -> None:
        self.count = 0

    def __call__(self, gradient: Tensor) -> Tensor:
        if not self.count:
            self.mean, self.square = torch.zeros_like(gradient), torch.zeros_like(gradient)
        self.count += 1
        self.mean.lerp_(gradient, 1 - 0.7)
        self.square.lerp_(gradient.square().add_(1e-6), (1 - 0.9) / (1 - 0.9**self.count))
        return self.square.rsqrt().mul_(self.mean)


def _direction(gradient: Tensor, adams: list[_Adam]) -> Tensor:
    direction = adams[0](gradient)
    if len(adams) > 1:
        coarse = _direction(functional.avg_pool2d(gradient, 2, ceil_mode=True), adams[1:])
        direction.add_(
            functional.interpolate(coarse, gradient.shape[2:], mode="bilinear"), alpha=1.0
        )
    return direction
