"""Matches descriptors across the whole frame, for things that move further than their own size."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.describe import LEAST_LENGTH
from flowrecon._kernels.objects.pixels import DIRECTIONS, SQUARE
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Call, Kernels, Op

_APART, _AT_ONCE = 2, 8  # as in match.h
_BANDS_ON_CUDA = 16
_NO_MATCH = -1e30


class Match(Call):
    """Both flows to the usable pixel whose descriptor and colour are most alike.

    Only every ``stride``-th pixel is matched, and those after it take its vector. The colour is
    that of the first three channels.
    """

    images: Tensor
    features: Tensor
    usable: Tensor | None
    stride: int
    colour_weight: float

    learnable = 0

    def check(self) -> None:
        pixels.check_pairs("images", self.images)
        pixels.check_like(self.images, DIRECTIONS + 1, features=self.features)
        pixels.check_like(self.images, 1, usable=self.usable)
        checks.check_integer("stride", self.stride, 1, pixels.LONGEST_STEP)

    def twin(self) -> Tensor:
        count, channels, height, width = self.images.shape
        features, stride = self.features[:, :DIRECTIONS], self.stride
        vectors = torch.cat([pixels.near(features, _APART * j, _APART * i) for j, i in SQUARE], 1)
        vectors = vectors * (vectors.square().sum(1, keepdim=True) + LEAST_LENGTH).rsqrt()
        colours = self.images[:, [c % channels for c in range(3)]]
        usable = torch.ones_like(colours[:, :1]) if self.usable is None else self.usable
        others, theirs, usable = (
            pixels.opposite(x, count).flatten(2) for x in (vectors, colours, usable)
        )
        x, y = pixels.coordinates(features)
        rows = []
        for row in range(0, height, stride):
            scores = vectors[:, :, row, ::stride].mT @ others
            differences = colours[:, :, row, ::stride, None] - theirs[:, :, None]
            scores = scores - self.colour_weight * differences.abs().mean(1)
            best, place = scores.where(usable > 0, _NO_MATCH).max(2)
            vector = torch.stack((place % width - x[::stride], place // width - row), 1)
            rows.append(vector.where(best[:, None] > _NO_MATCH, 0))
        return pixels.taken(torch.stack(rows, 2).float(), x // stride, y // stride)

    def forward(self, kernels: Kernels) -> Tensor:
        images, (count, _, height, width) = self.images, self.images.shape
        wider = -(-width // _AT_ONCE) * _AT_ONCE + 2 * _APART
        bands = min(_BANDS_ON_CUDA, height) if kernels.is_cuda else 1
        outputs = (
            images.new_empty((count, DIRECTIONS + 1, height, wider)),
            images.new_empty(
                (count * bands, 3, -(-height // self.stride), -(-width // self.stride))
            ),
            pixels.new(images, 2),
        )
        inputs, numbers = (
            (images, self.features, self.usable),
            ((self.stride,), (self.colour_weight,)),
        )
        launch_stages(kernels, "fit_match", inputs, outputs, *numbers, DIRECTIONS + 1)
        return outputs[2]


MATCH = Op("_fit_match", Match)
