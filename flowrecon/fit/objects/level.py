"""The frames at one size."""

from typing import NamedTuple

from torch import Tensor

from flowrecon.fit.frames import Frames
from flowrecon.ops.pyramid import resize
from flowrecon.ops.unknown import clear_of_gaps, shrunk

# How far the blur, the warp and the windows reach, at full size and at the other levels.
_MARGIN, _COARSE_MARGIN = 2, 1


class Level(NamedTuple):
    """``usable`` marks the pixels whose comparison reads no filling, unless all are such."""

    images: Tensor
    usable: Tensor | None

    @property
    def size(self) -> tuple[int, int]:
        return self.images.shape[2], self.images.shape[3]


def halved(planes: Tensor) -> Tensor:
    return resize(planes, ((planes.shape[2] + 1) // 2, (planes.shape[3] + 1) // 2), antialias=True)


def pyramid(frames: Frames, count: int) -> list[Level]:
    images, known = frames.images, frames.known
    levels = [Level(images, None if known is None else clear_of_gaps(known, _MARGIN))]
    known = frames.without_thin_gaps().known
    while len(levels) < count:
        level = Level(halved(levels[-1].images), None)
        if known is not None:
            level = level._replace(usable=clear_of_gaps(shrunk(known, level.size), _COARSE_MARGIN))
        levels.append(level)
    return levels
