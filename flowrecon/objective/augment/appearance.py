"""Changes to how a clip looks, which leave its flow as it is. Clips are ``(N, C, T, H, W)``."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.objective.augment.draws import Draws

_BLUR_RADIUS = 6


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """How far each change may go. All frames of a clip change alike, but for the erased boxes."""

    shuffle: bool = False
    """Put the colour channels in any order."""
    hue: float = 0.0
    """In turns of the colour circle."""
    saturation: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    gamma: tuple[float, float] | None = None
    blur: float = 0.0
    """The largest sigma, in pixels. Half of the clips stay sharp."""
    boxes: int = 0
    """Half of the clips get this many boxes of their mean colour in each later frame."""

    def __call__(self, clip: Tensor, draws: Draws) -> Tensor:
        if clip.shape[1] == 3 and (self.shuffle or self.hue or self.saturation):
            red, green, blue = map(draws.send, self._colour_matrix(draws).unbind(2))
            clip = red * clip[:, :1] + green * clip[:, 1:2] + blue * clip[:, 2:]
        if self.brightness:
            clip = clip * draws.send(draws.around_one(self.brightness))
        if self.contrast:
            mean = clip.mean((1, 2, 3, 4), keepdim=True)
            clip = torch.lerp(mean, clip, draws.send(draws.around_one(self.contrast)))
        clip = clip.clamp(0, 1)
        if self.gamma:
            clip = clip ** draws.send(draws.uniform(1, *self.gamma))
        if self.blur:
            clip = _blur(clip, draws.uniform(1, -self.blur, self.blur).clamp(min=0.01), draws)
        return _erase(clip, self.boxes, draws) if self.boxes else clip

    def _colour_matrix(self, draws: Draws) -> Tensor:
        """``(N, 3, 3)``: a turn about the grey axis, and a change of the distance from it."""
        identity = torch.eye(3, dtype=torch.float32, device="cpu")
        grey = torch.full_like(identity, 1 / 3)
        across = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
        angle = 2 * math.pi * draws.uniform(1, -self.hue, self.hue)[:, :, None]
        turn = angle.cos() * (identity - grey) + angle.sin() * across
        matrix = grey + draws.around_one(self.saturation)[:, :, None] * turn
        if self.shuffle:
            matrix = matrix.take_along_dim(draws.uniform(3).argsort(1)[:, :, None], 1)
        return matrix


def add_noise(clip: Tensor, most: float, draws: Draws) -> Tensor:
    """Gaussian noise whose sigma is uniform from 0 to ``most``."""
    return torch.addcmul(clip, draws.normal(), draws.send(draws.uniform(1, 0, most))).clamp(0, 1)


def _blur(clip: Tensor, sigma: Tensor, draws: Draws) -> Tensor:
    steps = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device="cpu")
    taps = draws.send((-0.5 * (steps / sigma) ** 2).softmax(1))
    planes = clip.flatten(0, 2)
    taps = taps.repeat_interleave(clip.shape[1] * clip.shape[2], 0).view(len(planes), 1, 1, -1)
    planes = functional.pad(planes[None], (_BLUR_RADIUS,) * 4, mode="replicate")
    for kernel in (taps, taps.mT):
        planes = functional.conv2d(planes, kernel, groups=len(taps))
    return planes.reshape(clip.shape).to(clip.dtype)


def _erase(clip: Tensor, boxes: int, draws: Draws) -> Tensor:
    """Each side of a box is an eighth to a quarter of the frame's."""
    length, height, width = clip.shape[2:]
    t, y, x = (torch.arange(side, device=clip.device) for side in (length, height, width))
    hidden = torch.zeros_like(clip[:, :1], dtype=torch.bool)
    for _ in range(boxes):
        centre_x, centre_y = draws.send(draws.uniform(2)).split(1, 1)
        half_x, half_y = draws.send(draws.uniform(2, 1 / 16, 1 / 8)).split(1, 1)
        rows = (y[:, None] / height - centre_y).abs() < half_y
        hidden |= rows & ((x / width - centre_x).abs() < half_x)
    hidden &= (t[:, None, None] > 0) & (draws.send(draws.uniform(1)) < 0.5)
    return torch.where(hidden, clip.mean((2, 3, 4), keepdim=True), clip)
