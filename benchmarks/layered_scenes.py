"""Rendered clips in which cut-outs of photographs move over each other, with their true flow."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Clip(NamedTuple):
    """Three frames ``(3, C, H, W)``, and the flow from the second to the third.

    ``hidden`` marks the second frame's pixels that the third covers, or that leave it.
    """

    frames: Tensor
    truth: Tensor
    hidden: Tensor


def layered_clip(
    photos: Sequence[Tensor],
    size: tuple[int, int] = (240, 320),
    *,
    speed: float = 8.0,
    change: float = 0.2,
    things: int = 5,
    noise: float = 0.005,
    seed: int = 0,
) -> Clip:
    """A background and some things before it, each of which shifts, turns and zooms.

    Args:
        photos: ``(C, h, w)`` images, from which the layers take their textures in turn.
        speed: The standard deviation of each component of a thing's shift. The background has half.
        change: How much each motion differs between the two steps, as a share of a typical one.
    """
    generator = torch.Generator().manual_seed(seed)
    extent = torch.tensor(size[::-1]).float()
    pixels = torch.stack(torch.meshgrid(*map(torch.arange, extent), indexing="xy"), -1)
    frames, truth = torch.zeros(3, len(photos[0]), *size), torch.zeros(*size, 2)
    hidden = torch.zeros(size, dtype=torch.bool)
    for layer in range(things + 1):
        photo = photos[(seed + layer) % len(photos)]
        centre = extent * torch.rand(2, generator=generator)
        anchor = torch.tensor(photo.shape[:0:-1]) * (0.3 + 0.4 * torch.rand(2, generator=generator))
        outline = torch.randn(2, 4, generator=generator)
        radius = min(size) / 6 if layer else torch.inf
        step, other = torch.randn(2, 4, generator=generator) * speed * (1 if layer else 0.5)
        for time, motion in enumerate((change * other - step, 0 * step, step)):
            places = (pixels - centre - motion[:2]) @ _matrix(motion).inverse().T
            cover = (0.5 + _depth(places, outline, radius)).clamp(0, 1)
            frames[time] = frames[time].lerp(_read(photo, places + anchor), cover)
        own = _depth(pixels - centre, outline, radius) > 0
        flow = (pixels - centre) @ (_matrix(step) - torch.eye(2)).T + step[:2]
        truth = torch.where(own[..., None], flow, truth)
        ends = (pixels + truth - centre - step[:2]) @ _matrix(step).inverse().T
        hidden = ~own & (hidden | (_depth(ends, outline, radius) > 0))
    hidden |= ((pixels + truth < 0) | (pixels + truth > extent - 1)).any(-1)
    frames += noise * torch.randn(frames.shape, generator=generator)
    return Clip(frames, truth.permute(2, 0, 1), hidden[None])


def _matrix(motion: Tensor) -> Tensor:
    """The zoom and the turn of a motion, whose last two numbers count pixels at 300 px away."""
    zoom, turn = (motion[2:] / 300).tolist()
    return torch.tensor([[1 + zoom, -turn], [turn, 1 + zoom]])


def _depth(places: Tensor, outline: Tensor, radius: float) -> Tensor:
    """About how many pixels each place lies inside a wavy outline."""
    angles = torch.atan2(places[..., 1:], places[..., :1]) * torch.arange(1, 5)
    waves = (outline[0] * angles.cos() + outline[1] * angles.sin()).sum(-1)
    return radius * (0.15 * waves).exp() - places.norm(dim=-1)


def _read(photo: Tensor, places: Tensor) -> Tensor:
    grid = (2 * places + 1) / torch.tensor(photo.shape[:0:-1]) - 1
    return functional.grid_sample(photo[None], grid[None], "bicubic", "reflection", False)[0]
