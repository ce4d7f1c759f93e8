"""Synthetic frames and flows, from torch's seeded generator.

Frames have structure at every scale, as photographs do. On white noise the edge weights would
underflow, and denormal numbers would slow the peers.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .case import Shape


def _waves(shape: Shape, length: int) -> Tensor:
    """Noise in [-1, 1] that changes over about ``length`` pixels."""
    batch, channels, height, width = shape
    knots = 2 * torch.rand(batch, channels, height // length + 2, width // length + 2) - 1
    return functional.interpolate(knots, (height, width), mode="bilinear")


def image(shape: Shape) -> Tensor:
    layers = ((64, 0.3), (16, 0.12), (4, 0.05), (1, 0.02))
    return 0.5 + torch.stack([size * _waves(shape, length) for length, size in layers]).sum(0)


def clip(shape: Shape, frames: int = 2) -> Tensor:
    """``(N, C, T, H, W)``: a scene that drifts by a pixel a frame, under fresh noise."""
    batch, channels, height, width = shape
    scene = image((batch, channels, height, width + frames))
    views = torch.stack([scene[..., time : time + width] for time in range(frames)], 2)
    return views + 0.005 * (2 * torch.rand_like(views) - 1)


def pair(shape: Shape, device: str) -> tuple[Tensor, Tensor]:
    first, second = clip(shape).to(device).unbind(2)
    return first.contiguous(), second.contiguous()


def smooth_flow(shape: Shape) -> Tensor:
    """Up to 8 pixels, changing over about 64."""
    return off_whole_pixels(8 * _waves((shape[0], 2, *shape[2:]), 64))


def random_flow(shape: Shape) -> Tensor:
    """Independent vectors with a deviation of 20 pixels."""
    return off_whole_pixels(20 * torch.randn(shape[0], 2, *shape[2:]))


def off_whole_pixels(flow: Tensor) -> Tensor:
    """The warp's derivative jumps at whole pixels, and ``grid_sample`` rounds to either side."""
    whole = flow.floor()
    return whole + (flow - whole).clamp(0.01, 0.99)
