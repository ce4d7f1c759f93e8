"""Large motion, made from a run's own frames: cut-outs that fly over a moving background."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.objective.augment.draws import Draws
from flowrecon.ops import resample2d

# Each cut-out is the second frame, mirrored along these dimensions.
_CUTOUTS = (2,), (3,), (2, 3)
# A layer travels up to this share of the shorter side, and mostly far less.
_REACH = 0.45
# The most zoom, rotation and shear of a layer, for each pixel that it may travel.
_DEFORMATION = 0.008
# A cut-out's motion against the background, as a share of the background's own.
_PARALLAX = 0.6
_NOISE = 0.015


def collage(clip: Tensor, draws: Draws) -> Tensor:
    """A new clip ``(N, C, 2, H, W)``. Each comes from its own clip and its own seed alone."""
    count, _, _, height, width = clip.shape
    y, x = (torch.arange(n, device=clip.device) - (n - 1) / 2 for n in (height, width))
    speed = draws.send(_REACH * min(height, width) * draws.uniform(1) ** 2 + 1)[..., 0]

    def motion() -> Tensor:
        terms = draws.send(draws.uniform(6, -1, 1)).view(count, 2, 3, 1, 1)
        by_x, by_y = (terms * terms.abs() * _DEFORMATION)[:, :, 1:].unbind(2)
        return (terms[:, :, 0] + by_x * x + by_y * y[:, None]) * speed

    camera = motion()
    frames = _moving(clip[:, :, 0], camera)
    for index, dims in enumerate(_CUTOUTS):
        texture = clip[:, :, 1].flip(dims).roll(index, 1)
        layer = torch.cat((texture, _outline(draws, height, width)), 1)
        layer = _moving(layer, camera + _PARALLAX * motion())
        frames = frames.lerp(layer[:, :-1], (layer[:, -1:] + 0.5).clamp(0, 1))
    return (frames + draws.normal() * draws.send(_NOISE * draws.uniform(1) ** 2)).clamp(0, 1)


def _moving(image: Tensor, flow: Tensor) -> Tensor:
    return torch.stack((resample2d(image, flow, padding="reflection"), image), 2)


def _outline(draws: Draws, height: int, width: int) -> Tensor:
    """Roughly the distance in pixels to the edge of a random shape, positive inside."""
    coarse, fine = (
        functional.interpolate(
            draws.send(draws.uniform(side * side, -1, 1)).view(-1, 1, side, side),
            (height, width),
            mode="bicubic",
        )
        for side in (5, 16)
    )
    ragged = draws.send(0.8 * draws.uniform(1) ** 2)[..., 0]
    return (coarse + ragged * fine - 0.55) * (min(height, width) / 6)
