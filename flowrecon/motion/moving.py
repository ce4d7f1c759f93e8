"""Finds the body of the largest thing that moves before a fixed camera.

The thing is what differs from the background, which is a median of frames from all over the
recording. So it is found also while it rests, and no frame's result depends on the frames before.
SciPy is imported late, since most runs do not need it.
"""

import math
from contextlib import suppress
from itertools import pairwise

import numpy as np
from torch import Tensor

from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.scaling import resized, size_of

Box = tuple[slice, slice]

_SAMPLES = 25
_MOST_PIXELS = 2**19  # larger frames are shrunk, since all samples are held at once
_MOST_DECODED = 250  # the frames from a key frame to a sample
_REMEMBERED = 32  # bodies, since each frame is in two pairs
_FEW_PIXELS = 4000  # enough to find a frame's light and noise
_SIGMA_PER_DEVIATION = 1.4826
# A thing's pixels differ by this many sigmas of the noise, and by this share of its usual contrast.
_SIGMAS, _FAINTEST = 4.0, 0.25
# Its usual contrast is at least this many sigmas. Less is noise, or a camera that moves.
_LEAST_CONTRAST = 7.0
# What is narrower than this share of the body's width is a tail, a leg or a tether.
_THIN = 1 / 3
# A sample may show where the thing rested if it differs this many times as much as most do.
_REVEALING = 1.4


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
        self._clear_resting_place(samples)
        self._bar = self._choose_bar(samples)

    def body(self, frame: Frame) -> np.ndarray:
        """The flat indices of the body's pixels in a frame, which are none if it is not there."""
        if (pixels := self._recent.get(frame.index)) is None:
            pixels = self._find_body(frame.image)
            # Threads share the dict, so it is replaced and never changed.
            self._recent = dict([*self._recent.items(), (frame.index, pixels)][-_REMEMBERED:])
        return pixels

    def _find_body(self, image: Tensor) -> np.ndarray:
        difference = self._difference(self._shrunk(image))
        mask = np.zeros(self._small, bool)
        if found := _heaviest(
            difference > max(self._bar, _SIGMAS * _sigma(difference)), difference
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

    def _difference(self, image: np.ndarray) -> np.ndarray:
        """How far each pixel is from the background, after a slight blur against noise."""
        change = _blurred(np.nan_to_num(relit(image, self._image) - self._image, copy=False))
        return np.abs(change[0]) if len(change) == 1 else np.sqrt(np.square(change).mean(0))

    def _choose_bar(self, samples: list[np.ndarray]) -> float:
        """The least difference that a thing makes, or infinity if nothing stands out."""
        sigmas, masses, contrasts = [], [], []
        # Without noise, only rounding is left over, and that is no thing.
        rounding = 1e-5 * float(np.abs(np.nan_to_num(self._image)).max())
        for difference in map(self._difference, samples):
            sigmas.append(max(_sigma(difference), rounding))
            bar = max(_SIGMAS * sigmas[-1], difference.max() / 10)
            if found := _heaviest(difference > bar, difference):
                values = difference[found[0]][found[1]]
                masses.append(values.sum())
                contrasts.append(_contrast(values))
        # Weighing by mass leaves out the samples in which the thing is absent, or at rest.
        contrast = _weighted_median(np.array(contrasts), np.square(masses)) if masses else 0.0
        stands_out = contrast > _LEAST_CONTRAST * float(np.median(sigmas))
        return _FAINTEST * contrast if stands_out else math.inf

    def _clear_resting_place(self, samples: list[np.ndarray]) -> None:
        """Take the thing out of the median, if it has rested for half of the time or more.

        Most samples then hardly differ from the median. The others differ in two places: where the
        thing is, and where it rested. Only at the second is the outline sharper in the median.
        """
        from scipy import ndimage

        masses = [float(d[d > self._bar].sum()) for d in map(self._difference, samples)]
        for index in np.argsort(masses)[::-1]:
            if masses[index] <= _REVEALING * np.median(masses):
                break
            sample = relit(samples[index], self._image)
            difference = self._difference(samples[index])
            labels, weights = _weighed(difference > self._bar, difference)
            for label in np.flatnonzero(weights > weights.max() / 20):
                place = ndimage.binary_fill_holes(labels == label)
                wider = ndimage.binary_dilation(place, iterations=2)
                outline = wider & ~ndimage.binary_erosion(place, iterations=2)
                if _sharpness(sample, outline) < _sharpness(self._image, outline):
                    self._image = np.where(wider, sample, self._image)


def _spread(recording: Recording) -> list[int]:
    """The middle frame of each equal part, or one before it that needs less decoding."""
    length = recording.whole_length()
    edges = sorted({length * part // _SAMPLES for part in range(_SAMPLES + 1)})
    chosen = set()
    for low, high in pairwise(edges):
        key = recording.key_frame(middle := (low + high) // 2)
        chosen.add(key if key >= low else min(middle, max(low, key + _MOST_DECODED)))
    return sorted(chosen)


def _median(images: list[np.ndarray]) -> np.ndarray:
    """The middle one of each pixel's known values. A mean of two would be half of the thing."""
    ordered = np.stack(images, -1)
    ordered.sort(-1)  # which puts NaN last
    middle = np.count_nonzero(~np.isnan(ordered), -1, keepdims=True) // 2
    return np.take_along_axis(ordered, middle, -1)[..., 0]


def _sparse(maps: np.ndarray) -> np.ndarray:
    """A few pixels from all over each map, in a row."""
    stride = max(math.isqrt(math.prod(maps.shape[-2:]) // _FEW_PIXELS), 1) | 1
    return maps[..., ::stride, ::stride].reshape(*maps.shape[:-2], -1)


def _sigma(difference: np.ndarray) -> float:
    return _SIGMA_PER_DEVIATION * float(np.median(_sparse(difference)))


def relit(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """An image with the gain and the offset of a reference, as found on the pixels that agree."""
    result = image.copy()
    for plane, own, other in zip(result, _sparse(image), _sparse(reference), strict=True):
        known = ~np.isnan(own + other)
        if not known.any():
            continue
        own, other = own[known].astype(np.float64), other[known].astype(np.float64)
        gain, offset = 1.0, np.median(other - own)
        for _ in range(3):
            misses = np.abs(gain * own + offset - other)
            agree = misses <= 4 * np.median(misses)
            x, y = own[agree], other[agree]
            # Noise alone, as on a blank floor, says nothing about the gain.
            has_pattern = ((x - x.mean()) * (y - y.mean())).mean() > 0.8 * x.std() * y.std() > 0
            gain = y.std() / x.std() if has_pattern else 1.0
            offset = y.mean() - gain * x.mean()
        plane *= np.float32(gain)
        plane += np.float32(offset)
    return result


def _blurred(image: np.ndarray) -> np.ndarray:
    """The mean of each three by three pixels. The rim counts as 0, so it is no noisier."""
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _sharpness(image: np.ndarray, where: np.ndarray) -> float:
    """The sum of the squared gradient over some pixels."""
    blurred = _blurred(np.nan_to_num(image))
    down = np.diff(blurred, axis=1)[:, where[1:]]
    right = np.diff(blurred, axis=2)[:, where[:, 1:]]
    return float(np.square(down).sum() + np.square(right).sum())


def _weighed(mask: np.ndarray, difference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels of a mask's connected parts, and for each label the sum of its differences."""
    from scipy import ndimage

    labels, count = ndimage.label(mask, np.ones((3, 3)))
    return labels, np.bincount(labels[mask], difference[mask], count + 1)


def _heaviest(mask: np.ndarray, difference: np.ndarray) -> tuple[Box, np.ndarray] | None:
    """The box and the mask of the part with most area times contrast, which no reflection has."""
    if not mask.any():
        return None
    labels, weights = _weighed(_widened(mask), difference * mask)
    part = labels == weights.argmax()
    box = box_of(part)
    return box, part[box] & mask[box]


def _widened(mask: np.ndarray) -> np.ndarray:
    """A mask with a pixel more all round, which joins a thing's dark part to its bright one."""
    padded = np.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]


def box_of(mask: np.ndarray) -> Box:
    """The rows and the columns that a mask spans."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def depth_in(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the nearest one outside the mask."""
    from scipy import ndimage

    return ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]


def _contrast(differences: np.ndarray) -> float:
    """That of a thing's own pixels, even where a faint shadow has more of them."""
    return _weighted_median(differences, np.square(differences))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort(kind="stable")
    sums = weights[order].cumsum(dtype=np.float64)
    return float(values[order[np.searchsorted(sums, sums[-1] / 2)]])


def _trunk(thing: np.ndarray, difference: np.ndarray) -> np.ndarray:
    """A thing without its faint parts, such as a shadow, and without its thin ones."""
    from scipy import ndimage

    strong = thing & (difference >= _contrast(difference[thing]) / 2)
    closed = ~_widened(~_widened(np.pad(strong, 1)))[1:-1, 1:-1]
    solid = ndimage.binary_fill_holes(closed)
    depth = depth_in(solid)
    radius = _THIN * depth.max()
    thick = solid & (ndimage.distance_transform_edt(depth <= radius) <= radius)
    labels, weights = _weighed(thick, difference)
    return labels == weights.argmax()
