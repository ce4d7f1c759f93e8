"""Training pairs from videos and folders of frames, cropped and flipped at random."""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr

Pair = tuple[Tensor, Tensor]

# The loss reads this far beyond the network's crop, so that pixels which leave the crop teach too.
MARGIN = 16
# The second crop lies up to this many pixels from the first, which adds motion in all directions.
SHIFT = 12


def as_rgb(frame: Tensor) -> Tensor:
    """``(3, H, W)`` from a grey or colour frame, without its alpha channel."""
    return frame[:3] if len(frame) >= 3 else frame[:1].expand(3, -1, -1)


@functools.cache
def built_in_pair() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """scikit-image's stereo pair of a motorcycle at half size, its flow and where that is known."""
    from skimage.data import stereo_motorcycle

    left, right, disparity = (torch.tensor(array) for array in stereo_motorcycle())
    first, second = (functional.avg_pool2d(x.permute(2, 0, 1) / 255, 2) for x in (left, right))
    u = functional.avg_pool2d(-disparity[None] / 2, 2)
    valid = u.isfinite()
    return first, second, torch.cat((u.where(valid, 0), torch.zeros_like(u))), valid


def panning_clip(frames: int, size: tuple[int, int], motion: tuple[int, int] = (2, 1)) -> Tensor:
    """``(3, frames, height, width)`` of the built-in picture, moving by ``(u, v)`` a frame."""
    picture = built_in_pair()[0]
    corners = [(140 - t * motion[0], 90 - t * motion[1]) for t in range(frames)]
    return torch.stack([picture[:, y : y + size[0], x : x + size[1]] for x, y in corners], 1)


def to_bytes(frame: Tensor) -> Tensor:
    return (as_rgb(frame).clamp(0, 1) * 255).round().byte()


def read_pairs(source: str, limit: int) -> list[Pair]:
    """At most ``limit`` pairs, in bytes, spread evenly over one source of `Recordings`."""
    pairs = fr.datasets.Recordings(source)
    kept = []
    for index in range(0, len(pairs), math.ceil(len(pairs) / limit)):
        clip = pairs[index].clip
        if clip.min() < 0 or clip.max() > 1:
            raise ValueError(f"{source}: samples must be unsigned, or floats in [0, 1].")
        kept.append((to_bytes(clip[:, 0]), to_bytes(clip[:, 1])))
    return kept


class RandomCrops(torch.utils.data.Dataset[Tensor]):
    """Clips ``(3, 2, height + 2*MARGIN, width + 2*MARGIN)``, from each source equally often.

    Item i depends on the seed and on i alone. So a resumed run sees what the first would have
    seen, and neither workers nor the number of devices change a batch.
    """

    def __init__(self, sources: list[list[Pair]], size: tuple[int, int], seed: int) -> None:
        self.sources = sources
        self.size = np.array(size) + 2 * MARGIN
        self.seed = seed

    def __getitem__(self, index: int) -> Tensor:
        random = np.random.default_rng((self.seed, index))
        pairs = self.sources[random.integers(len(self.sources))]
        pair = pairs[random.integers(len(pairs))]
        if random.random() < 0.5:
            pair = pair[0].mT, pair[1].mT

        frame = np.array(pair[0].shape[1:])
        zoom = min(2 ** random.uniform(0, 1.25), *(frame / (self.size + SHIFT)))
        extent = np.maximum(self.size * zoom, 1).astype(int)
        reach = np.minimum(SHIFT * zoom * random.random(), frame - extent).astype(int)
        shift = random.integers(-reach, reach + 1)
        corner = random.integers(np.maximum(-shift, 0), frame - extent - np.maximum(shift, 0) + 1)
        crops = [
            image[:, y : y + extent[0], x : x + extent[1]]
            for image, (y, x) in zip(pair, (corner, corner + shift), strict=True)
        ]
        # Bytes in this layout resize fastest.
        clip = torch.stack(crops).contiguous(memory_format=torch.channels_last)
        clip = functional.interpolate(clip, self.size.tolist(), mode="bilinear", antialias=True)
        clip = clip.transpose(0, 1)[random.permutation(3).tolist()]
        return clip.flip([axis for axis in (2, 3) if random.random() < 0.5]).contiguous() / 255
