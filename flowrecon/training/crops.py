"""Training clips, cut from pairs of frames at random."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon._core.channels import as_rgb
from flowrecon._core.grey import grey
from flowrecon._core.levels import may_be_dim, stretch_dim
from flowrecon.network import channels_of
from flowrecon.ops.unknown import common_box, known_pixels

# Two RGB frames ``(3, H, W)``, or more for a loss that needs longer clips. They are bytes, or
# float32 in [0, 1] with NaN for each unknown pixel.
FramePair = tuple[Tensor, ...]
Choose = Callable[[int, np.random.Generator], FramePair]
_Frame = TypeVar("_Frame", Tensor, np.ndarray)

# The loss reads this far beyond the network's crop, so that pixels which leave the crop teach too.
MARGIN = 16
# Each crop lies up to this many pixels from the one before, which adds motion in all directions.
SHIFT = 12
# Of this many places for a crop, the one with the most motion is taken.
TRIES = 2
# A resized pixel is known if this share of what it covers is.
_KNOWN_SHARE = 0.6


def prepared(*frames: Tensor) -> FramePair:
    """Take bytes or floats of any range and any channels. Bytes stay bytes.

    Dim frames are stretched, and borders that any frame does not know are cut off.
    """
    pair = torch.broadcast_tensors(*frames)
    are_bytes = not any(frame.is_floating_point() for frame in frames)
    is_usual = len(pair[0]) in (1, 3)
    if not (are_bytes and is_usual) or may_be_dim(pair):
        clip = torch.stack([as_floats(frame) for frame in pair], 1)[None]
        pair = stretch_dim(clip if is_usual else as_rgb(clip))[0].transpose(0, 1).clamp(0, 1)
        if are_bytes:
            pair = (pair * 255).round().byte()
        elif pair.isnan().any():
            known = known_pixels(pair)
            pair = pair.masked_fill(known == 0, torch.nan)[(..., *common_box(known))]
        pair = pair.contiguous()
    return tuple(frame.expand(3, -1, -1) for frame in pair)


def as_floats(frames: Tensor) -> Tensor:
    return frames if frames.is_floating_point() else frames / 255


def stacked(clips: Sequence[Tensor]) -> Tensor:
    """They stay bytes unless some of them are floats."""
    mixed = len({clip.dtype for clip in clips}) > 1
    return torch.stack([as_floats(clip) if mixed else clip for clip in clips])


def without_margin(clip: Tensor) -> Tensor:
    return clip[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def seen_by(network: nn.Module, clip: Tensor) -> Tensor:
    """An RGB clip, in grey for a network of one channel."""
    return grey(clip) if channels_of(network) == 1 else clip


class RandomCrops(torch.utils.data.Dataset[Tensor]):
    """Clips ``(3, T, height + 2*MARGIN, width + 2*MARGIN)``: zoomed, shifted, flipped, recoloured.

    Item i depends on the seed and on i alone. So a resumed run sees what the first would have
    seen, and neither workers nor the number of devices change a batch.

    Args:
        choose: Gives the pair for an item's index, and may draw from its generator.
        size: The ``(height, width)`` that the network sees.
        seed: Decides every item.
        tries: Of this many places for a crop, take the one where the frames differ most. Before a
            fixed camera most places show no motion.
        varied: Zoom, flip and recolour. Without it, clips look as the recordings do.
        pixel_bytes: Of one pixel in all frames of a clip. The loader limits its memory by it.
    """

    def __init__(
        self,
        choose: Choose,
        size: tuple[int, int],
        seed: int,
        tries: int = 1,
        varied: bool = True,
        pixel_bytes: int = 6,
    ) -> None:
        self.choose = choose
        self.size = np.array(size) + 2 * MARGIN
        self.seed = seed
        self.tries = tries
        self.varied = varied
        self.clip_bytes = int(self.size.prod()) * pixel_bytes

    def __getitem__(self, index: int) -> Tensor:
        random = np.random.default_rng((self.seed, index))
        pair = self.choose(index, random)
        if transposed := self.varied and random.random() < 0.5:
            pair = tuple(frame.mT for frame in pair)

        frame, moves = np.array(pair[0].shape[1:]), len(pair) - 1
        zoom = min(2 ** random.uniform(0, 1.25 * self.varied), *(frame / (self.size + SHIFT)))
        extent = np.maximum(self.size * zoom, 1).astype(int)
        reach = np.minimum(SHIFT * zoom * random.random(), (frame - extent) // moves).astype(int)
        shift = random.integers(-reach, reach + 1)
        low, high = np.maximum(-moves * shift, 0), frame - extent - np.maximum(moves * shift, 0) + 1
        corner = liveliest(pair, [random.integers(low, high) for _ in range(self.tries)], extent)
        crops = [cut(image, corner + t * shift, extent) for t, image in enumerate(pair)]
        if transposed:  # rows are read fastest in the direction in which they lie in memory
            clip = _resized([crop.mT for crop in crops], self.size[::-1]).swapaxes(2, 3)
        else:
            clip = _resized(crops, self.size)
        if self.varied:
            channels = random.permutation(3)
            mirrored = tuple(axis for axis in (2, 3) if random.random() < 0.5)
            clip = np.stack([np.flip(clip, mirrored)[channel] for channel in channels])
        return torch.from_numpy(np.ascontiguousarray(clip))


def _resized(crops: list[Tensor], size: np.ndarray) -> np.ndarray:
    """``(3, T, height, width)``."""
    resize = partial(functional.interpolate, size=size.tolist(), mode="bilinear", antialias=True)
    # Bytes in this layout resize fastest.
    both = torch.empty(
        (len(crops), *crops[0].shape), dtype=crops[0].dtype, memory_format=torch.channels_last
    )
    for index, crop in enumerate(crops):
        both[index] = crop
    if both.is_floating_point() and both.isnan().any():
        # A NaN would spread to every pixel that reads it, so each is a mean of the known ones.
        share = resize(known_pixels(both))
        both = (resize(both.nan_to_num(0)) / share).masked_fill(share < _KNOWN_SHARE, torch.nan)
    else:
        both = resize(both)
    return both.numpy().swapaxes(0, 1)


def cut(frame: _Frame, corner: np.ndarray, extent: np.ndarray) -> _Frame:
    return frame[:, corner[0] : corner[0] + extent[0], corner[1] : corner[1] + extent[1]]


def liveliest(pair: FramePair, corners: list[np.ndarray], extent: np.ndarray) -> np.ndarray:
    """The corner of the window in which the first two frames differ most."""
    frames = [frame.numpy() for frame in pair[:2]]

    def change(corner: np.ndarray) -> float:
        first, second = (cut(frame, corner, extent)[1, ::4, ::4] for frame in frames)
        return float(np.nansum(np.square(first.astype(np.float32) - second), dtype=np.float64))

    return max(corners, key=change) if len(corners) > 1 else corners[0]
