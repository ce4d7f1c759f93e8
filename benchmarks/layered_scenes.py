"""Rendered clips of three frames, for the methods that also read the frame before a pair."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from flowrecon.datasets import Rendered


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
    """A scene of `Rendered` in steady light, with ``photos`` as textures and ``things`` objects."""
    frames, flows, hidden, out_of_frame = Rendered(
        size=size,
        length=3,
        speed=speed,
        change=change,
        objects=things,
        light=0,
        noise=noise,
        textures=photos,
        seed=seed,
    ).scene(0)
    return Clip(frames, flows[1], hidden[1] | out_of_frame[1])
