"""Moving shapes painted over a student's frames.

The flow of a shape is known exactly, and the teacher has seen what it hides. So the student gets
labels at the edges of motion and in occlusions, where comparing frames teaches nothing.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon.objective.augment.draws import Draws
from flowrecon.objective.transform import PairTransform
from flowrecon.ops.warp import resample2d

# Half of a shape's side, as a share of the frame's shorter side.
_SIZES = 0.05, 0.4
# Its speed against the scene, in pixels.
_SPEEDS = 0.5, 12.0


class Covered(NamedTuple):
    """A transform, and the shapes over each of its two frames.

    The shapes are ``(N, 3, H, W)``: u, v, and 1 where there is a shape.
    """

    below: PairTransform
    first: Tensor
    second: Tensor

    def flow(self, flow: Tensor) -> Tensor:
        return torch.where(self.first[:, 2:] > 0, self.first[:, :2], self.below.flow(flow))

    def mask(self, mask: Tensor) -> Tensor:
        return torch.maximum(self.first[:, 2:], self.below.mask(mask))

    def swapped(self) -> "Covered":
        first, second = (torch.cat((-x[:, :2], x[:, 2:]), 1) for x in (self.second, self.first))
        return Covered(self.below.swapped(), first, second)


def paint(clip: Tensor, drift: Tensor, count: int, draws: Draws) -> tuple[Tensor, Tensor]:
    """Paint ``count`` shapes, whose texture is the first frame's, turned by half a circle.

    Args:
        clip: ``(N, C, T, H, W)``.
        drift: ``(N, 2)``: the scene's mean flow, around which the shapes' flows are drawn.
        count: The number of shapes.
        draws: The clips' random numbers.

    Returns:
        The painted clip, and the shapes as ``(N, 3, T, H, W)``; see :class:`Covered`.
    """
    batch, _, length, height, width = clip.shape
    t, y, x = (torch.arange(n, dtype=clip.dtype, device=clip.device) for n in clip.shape[2:])
    sides = torch.tensor([[width, height]], device="cpu")
    shapes = clip.new_zeros(batch, 3, length, height, width)
    for _ in range(count):
        heading, tilt = draws.uniform(2, 0, 2 * math.pi).split(1, 1)
        against = _log_uniform(draws, 1, _SPEEDS) * torch.cat((heading.cos(), heading.sin()), 1)
        velocity = drift[:, :, None, None, None] + draws.send(against)
        moved = velocity * t[:, None, None]
        centre = draws.uniform(2) * sides
        centre_x, centre_y = (draws.send(centre) + moved).split(1, 1)
        radii = _log_uniform(draws, 2, _SIZES) * min(height, width)
        opacity = _outline(x - centre_x, y[:, None] - centre_y, tilt, radii, draws)

        # The shape's centre shows a point near the middle of the frame, so it rarely runs out.
        source = draws.send(draws.uniform(2, 0.25, 0.75) * sides - centre) - moved
        texture = clip[:, :, 0].flip(2, 3)
        frames = [resample2d(texture, at.expand(-1, -1, height, width)) for at in source.unbind(2)]
        clip = torch.lerp(clip, torch.stack(frames, 2), opacity)
        shape = torch.cat((velocity, torch.ones_like(velocity[:, :1])), 1)
        shapes = torch.where(opacity > 0.5, shape, shapes)
    return clip, shapes


def _log_uniform(draws: Draws, count: int, bounds: tuple[float, float]) -> Tensor:
    return draws.uniform(count, math.log(bounds[0]), math.log(bounds[1])).exp()


def _outline(x: Tensor, y: Tensor, tilt: Tensor, radii: Tensor, draws: Draws) -> Tensor:
    """How much of each pixel a shape covers. It lies between a rectangle and an ellipse."""
    cos, sin = draws.send(tilt.cos()), draws.send(tilt.sin())
    long, short = draws.send(radii).split(1, 1)
    along, across = (cos * x + sin * y).abs(), (cos * y - sin * x).abs()
    # Each is about the distance from the outline, in pixels, and negative inside.
    rectangle = torch.maximum(along - long, across - short)
    ellipse = (torch.hypot(along / long, across / short) - 1) * torch.minimum(long, short)
    return (0.5 - torch.lerp(rectangle, ellipse, draws.send(draws.uniform(1)))).clamp(0, 1)
