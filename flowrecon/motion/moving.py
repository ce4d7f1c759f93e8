"""Finds the body of the largest thing that moves before a fixed camera.

The thing is what differs from the background, which is a median of frames from all over the
recording. So it is found also while it rests, and no frame's result depends on the frames before.
SciPy is imported late, since most runs do not need it.
"""

import math
from contextlib import suppress

import numpy as np
from torch import Tensor

from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.patches import (
    depth_in,
    difference_of,
    heaviest,
    relit,
    sigma_of,
    weighed,
    weighted_median,
    widened,
)
from flowrecon.motion.resting import without_resting_thing
from flowrecon.motion.scaling import resized, size_of
from flowrecon.motion.windows import equal_parts

_SAMPLES = 25
_MOST_PIXELS = 2**19  # larger frames are shrunk, since all samples are held at once
_MOST_DECODED = 250  # the frames from a key frame to a sample
_REMEMBERED = 32  # bodies, since each frame is in two pairs
# A thing's pixels differ by this many sigmas of the noise, and by this share of its usual contrast.
_SIGMAS, _FAINTEST = 4.0, 0.25
# Its usual contrast is at least this many sigmas. Less is noise, or a camera that moves.
_LEAST_CONTRAST = 7.0
# What is narrower than this share of the body's width is a tail, a leg or a tether.
_THIN = 1 / 3


class Background:
    """What a recording shows without the thing that moves.

    Attributes:
        size: The height and width of the recording's frames.
    """

    def __init__(self, recording: Recording) -> None:
        first = next(recording.stream()).image
        self.size = size_of(first)
        self._small = size_of(first, 1 / math.ceil(math.sqrt(first[0].numel() / _MOST_PIXELS)))
        self._channels = len(first)
        self._recent: dict[int, np.ndarray] = {}
        samples = self._samples(recording) or [self._shrunk(first)]
        # Most videos of animals are grey, and one channel then does for three.
        if all((sample == sample[:1]).all() for sample in samples):
            self._channels, samples = 1, [sample[:1] for sample in samples]
        self._image = _median([relit(sample, samples[len(samples) // 2]) for sample in samples])
        self._bar = self._choose_bar(samples)
        if (cleared := without_resting_thing(self._image, samples, self._bar)) is not self._image:
            self._image = cleared
            self._bar = self._choose_bar(samples)

    def body(self, frame: Frame) -> np.ndarray:
        """The flat indices of the body's pixels in a frame, which are none if it is not there."""
        if (pixels := self._recent.get(frame.index)) is None:
            pixels = self._find_body(frame.image)
            # Threads share the dict, so it is replaced and never changed.
            self._recent = dict([*self._recent.items(), (frame.index, pixels)][-_REMEMBERED:])
        return pixels

    def _find_body(self, image: Tensor) -> np.ndarray:
        difference = difference_of(self._shrunk(image), self._image)
        mask = np.zeros(self._small, bool)
        if found := heaviest(
            difference > max(self._bar, _SIGMAS * sigma_of(difference)), difference
        ):
            box, thing = found
            mask[box] = _trunk(thing, difference[box])
        if self._small != self.size:
            rows, columns = (
                (2 * np.arange(full) + 1) * small // (2 * full)
                for full, small in zip(self.size, self._small, strict=True)
            )
            mask = mask[rows][:, columns]
        return np.flatnonzero(mask)

    def _shrunk(self, image: Tensor) -> np.ndarray:
        image = image.expand(max(len(image), self._channels), -1, -1)[: self._channels]
        return resized(image[None], self._small)[0].numpy()

    def _samples(self, recording: Recording) -> list[np.ndarray]:
        """Frames from all over the recording. Any that cannot be read are left out."""
        samples = []
        with suppress(ValueError, OSError):  # a damaged file that others follow allows no seeking
            for index in _spread(recording):
                with suppress(ValueError, OSError):
                    image = next(recording.seek(index)).image
                    if size_of(image) == self.size:
                        samples.append(self._shrunk(image))
        return samples

    def _choose_bar(self, samples: list[np.ndarray]) -> float:
        """The least difference that a thing makes, or infinity if nothing stands out."""
        sigmas, masses, contrasts = [], [], []
        # Without noise, only rounding is left over, and that is no thing.
        rounding = 1e-5 * float(np.abs(np.nan_to_num(self._image)).max())
        for difference in (difference_of(sample, self._image) for sample in samples):
            sigmas.append(max(sigma_of(difference), rounding))
            bar = max(_SIGMAS * sigmas[-1], difference.max() / 10)
            if found := heaviest(difference > bar, difference):
                values = difference[found[0]][found[1]]
                masses.append(values.sum())
                contrasts.append(_contrast(values))
        # Weighing by mass leaves out the samples in which the thing is absent, or at rest.
        contrast = weighted_median(np.array(contrasts), np.square(masses)) if masses else 0.0
        stands_out = contrast > _LEAST_CONTRAST * float(np.median(sigmas))
        return _FAINTEST * contrast if stands_out else math.inf


def _spread(recording: Recording) -> list[int]:
    """The middle frame of each equal part, or one before it that needs less decoding."""
    chosen = set()
    for part in equal_parts(recording.whole_length(), _SAMPLES):
        low, middle = part.start, (part.start + part.stop) // 2
        key = recording.key_frame(middle)
        chosen.add(key if key >= low else min(middle, max(low, key + _MOST_DECODED)))
    return sorted(chosen)


def _median(images: list[np.ndarray]) -> np.ndarray:
    """The middle one of each pixel's known values. A mean of two would be half of the thing."""
    ordered = np.stack(images, -1)
    ordered.sort(-1)  # which puts NaN last
    middle = np.count_nonzero(~np.isnan(ordered), -1, keepdims=True) // 2
    return np.take_along_axis(ordered, middle, -1)[..., 0]


def _contrast(differences: np.ndarray) -> float:
    """That of a thing's own pixels, even where a faint shadow has more of them."""
    return weighted_median(differences, np.square(differences))


def _trunk(thing: np.ndarray, difference: np.ndarray) -> np.ndarray:
    """A thing without its faint parts, such as a shadow, and without its thin ones."""
    from scipy import ndimage

    strong = thing & (difference >= _contrast(difference[thing]) / 2)
    closed = ~widened(~widened(np.pad(strong, 1)))[1:-1, 1:-1]
    solid = ndimage.binary_fill_holes(closed)
    depth = depth_in(solid)
    radius = _THIN * depth.max()
    thick = solid & (ndimage.distance_transform_edt(depth <= radius) <= radius)
    labels, weights = weighed(thick, difference)
    return labels == weights.argmax()
