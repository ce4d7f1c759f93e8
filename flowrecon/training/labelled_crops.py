"""Training clips that carry their label, cut from fitted pairs at random."""

import math

import numpy as np
import torch
from torch import Tensor

from flowrecon.ops.pyramid import resize, scale_flow
from flowrecon.training.crops import TRIES, Choose, FramePair, as_floats, cut, liveliest

# These shares of the clips are shrunk, are shifted, and get an object pasted on them.
_SHRUNK, _SHIFTED, _PASTED = 0.5, 0.25, 0.5
_MOST_SHRINKING = 2.4
# As shares of the crop's shorter side: the most motion that all its pixels have in common, the most
# that a shift adds, and the range of an object's radius.
_COMMON, _SHIFT, _RADII = 0.2, 0.1, (0.05, 0.3)


class LabelledCrops(torch.utils.data.Dataset[Tensor]):
    """Float clips ``(3, 3, height, width)``: two RGB frames, and their label in a third's place.

    Item i depends on the seed and on i alone, as for `RandomCrops`. Most clips keep the recording's
    own scale and motion, which is what the network is to learn. The others add larger motion.

    Args:
        choose: Gives two frames and their label, as `Labeller.read` does.
        size: The ``(height, width)`` that the network sees.
        seed: Decides every item.
        varied: Shrink, mirror, paste and recolour. Without it, clips are only shifted.
    """

    def __init__(
        self, choose: Choose, size: tuple[int, int], seed: int, varied: bool = True
    ) -> None:
        self.choose, self.size, self.seed, self.varied = choose, np.array(size), seed, varied
        self.clip_bytes = 9 * 4 * math.prod(size)

    def __getitem__(self, index: int) -> Tensor:
        random = np.random.default_rng((self.seed, index))
        pair = self.choose(index, random)
        clip = self._crop(pair, random, random.random() < _SHIFTED)
        if not self.varied:
            return clip
        if random.random() < _PASTED:
            clip = pasted(clip, self._crop(pair, random, True), random)
        clip[:, :2] = clip[random.permutation(3), :2]
        return clip

    def _crop(self, pair: FramePair, random: np.random.Generator, is_shifted: bool) -> Tensor:
        """A part of the pair, mirrored and transposed at random."""
        is_transposed = self.varied and random.random() < 0.5
        size = self.size[::-1] if is_transposed else self.size
        frame = np.array(pair[0].shape[1:])
        zoom = (
            _MOST_SHRINKING ** random.random() if self.varied and random.random() < _SHRUNK else 1
        )
        reach = _SHIFT * size.min()
        # Shrinking leaves room for a shift. Frames that are smaller than the crop are enlarged.
        zoom = min(zoom, max(min(frame / (size + reach)), 1), *(frame / size))
        extent = np.clip(np.rint(size * zoom), 1, frame).astype(int)
        room = frame - extent
        corner = liveliest(pair, [random.integers(room + 1) for _ in range(TRIES)], extent)
        label = cut(pair[2], corner, extent)

        # The second crop follows as much of the common motion as would leave too little overlap.
        common = np.median(label[:2, ::4, ::4].flatten(1).numpy(), 1)[::-1]
        limit = _COMMON * extent.min()
        shift = common - np.clip(common, -limit, limit)
        if is_shifted:
            shift += zoom * reach * random.random() * random.uniform(-1, 1, 2)
        shift = np.clip(np.rint(shift), -corner, room - corner).astype(int)
        first, second = cut(pair[0], corner, extent), cut(pair[1], corner + shift, extent)

        label = label - label.new_tensor([shift[1], shift[0], 0]).view(3, 1, 1)
        clip = torch.stack((as_floats(first), as_floats(second), label))
        clip = resize(clip, tuple(size.tolist()), antialias=True).transpose(0, 1)
        clip[:2, 2] = scale_flow(clip[:2, 2], *(size / extent)[::-1].tolist())
        for component, dim in enumerate((3, 2)):
            if self.varied and random.random() < 0.5:
                clip = clip.flip(dim)
                clip[component, 2] *= -1
        if is_transposed:
            clip = clip.mT
            clip[:2, 2] = clip[:2, 2].flip(0)
        return clip.contiguous()


def pasted(clip: Tensor, other: Tensor, random: np.random.Generator) -> Tensor:
    """``clip`` behind a cut-out of ``other``, whose outline moves as its middle does.

    A fit blurs the edges of what moves, and guesses at what they hide. Here both are exact.
    """
    size = np.array(clip.shape[2:])
    middle = random.uniform(0, size - 1)
    row, column = np.rint(middle).astype(int)
    moved = middle + other[:2, 2, row, column].flip(0).numpy()
    centres = torch.tensor(np.stack((middle, moved)), dtype=torch.float32, device="cpu")
    y = torch.arange(size[0], device="cpu")[:, None] - centres[:, 0, None, None]
    x = torch.arange(size[1], device="cpu") - centres[:, 1, None, None]

    # A superellipse: anything from a rounded diamond to a rounded rectangle.
    radii = size.min() * np.exp(random.uniform(math.log(_RADII[0]), math.log(_RADII[1]), 2))
    angle, squareness = random.uniform(0, math.pi), 2 ** random.uniform(0.3, 2)
    along = (x * math.cos(angle) + y * math.sin(angle)).abs() / radii[0]
    across = (y * math.cos(angle) - x * math.sin(angle)).abs() / radii[1]
    distance = (along**squareness + across**squareness) ** (1 / squareness)
    cover = ((1 - distance) * radii.min() + 0.5).clamp(0, 1)

    # A blank cut-out must differ from a blank floor, or its label could not be seen.
    is_dark = clip[:, 0, row, column].mean() < 0.4
    frames = other[:, :2] * random.uniform(0.4, 0.8) + 0.2 * is_dark
    return clip.lerp(torch.cat((frames, other[:, 2:]), 1), torch.cat((cover, cover[:1].round())))
