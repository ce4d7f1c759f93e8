"""How badly a vector matches. Each cost looks at the 3 by 3 pixels around both of its ends."""

from collections.abc import Sequence

from torch import Tensor

from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.describe import LEAST_LENGTH
from flowrecon._kernels.objects.pixels import DIRECTIONS, SQUARE, Landing, near, opposite, total
from flowrecon._native import Call


class Costed(Call):
    """The first arguments of an op that has a cost, which is one of texture plus one of colour.

    A grey texture gives the soft census distance, from 0 to 8. Features give one less the cosine
    between the descriptors. The op's three ``weights`` are a factor on the difference in colour,
    the limit of that cost, and the step of grey below which the census sees little.
    """

    images: Tensor
    texture: Tensor
    usable: Tensor | None
    flow: Tensor

    learnable = 0

    def check_cost(self, weights: Sequence[float], channels: int) -> None:
        pixels.check_pairs("images", self.images)
        pixels.check_like(self.images, channels, texture=self.texture)
        pixels.check_like(self.images, 1, usable=self.usable)
        pixels.check_flow(self.flow, self.images)
        if len(weights) != 3:
            raise ValueError(f"A cost has 3 weights, but got {len(weights)}.")

    def cost(self, flow: Tensor, weights: Sequence[float], outside: float) -> Tensor:
        """It is ``outside`` where the vector cannot be checked."""
        count, end, (weight, limit, faint) = len(flow), Landing(flow), weights
        difference = end.sample(opposite(self.images, count)) - self.images[:count]
        colour = (weight * difference.abs().mean(1, keepdim=True)).clamp_max(limit)
        own, other = self.texture[:count], opposite(self.texture, count)
        ours, theirs = (
            [near(own[:, :DIRECTIONS], *at) for at in SQUARE],
            end.patch(other[:, :DIRECTIONS]),
        )
        if own.shape[1] == 1:
            texture = total(
                [
                    _census(a - ours[4], b - theirs[4], faint)
                    for a, b in zip(ours, theirs, strict=True)
                ]
            )
        else:
            products = total([a * b for a, b in zip(ours, theirs, strict=True)]).sum(
                1, keepdim=True
            )
            length = total([b * b for b in theirs]).sum(1, keepdim=True) + LEAST_LENGTH
            texture = 1 - products * length.rsqrt() * own[:, DIRECTIONS:]
        return (texture + colour - outside) * pixels.comparable(flow, self.usable) + outside


def _census(ours: Tensor, theirs: Tensor, faint: float) -> Tensor:
    """Near 1 where two steps of grey differ in sign, or greatly in height."""
    gap = (ours - theirs) ** 2
    return gap / (gap + 4 * (ours * theirs).relu() + 0.1 * faint**2)
