"""Finds the patches in which a frame differs from a background, both ``(C, H, W)``."""

import math

import numpy as np

Box = tuple[slice, slice]

_FEW_PIXELS = 4000  # enough to find a frame's light and noise
_SIGMA_PER_DEVIATION = 1.4826


def difference_of(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    """How far each pixel is from the background, after a slight blur against noise."""
    return length(blurred(np.nan_to_num(relit(image, background) - background, copy=False)))


def length(change: np.ndarray) -> np.ndarray:
    """The root mean square over the channels."""
    return np.abs(change[0]) if len(change) == 1 else np.sqrt(np.square(change).mean(0))


def sigma_of(difference: np.ndarray) -> float:
    """The noise in a map of differences, most of which are noise."""
    return _SIGMA_PER_DEVIATION * float(np.median(_sparse(difference)))


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort(kind="stable")
    sums = weights[order].cumsum(dtype=np.float64)
    return float(values[order[np.searchsorted(sums, sums[-1] / 2)]])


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


def _sparse(maps: np.ndarray) -> np.ndarray:
    """A few pixels from all over each map, in a row."""
    stride = max(math.isqrt(math.prod(maps.shape[-2:]) // _FEW_PIXELS), 1) | 1
    return maps[..., ::stride, ::stride].reshape(*maps.shape[:-2], -1)


def blurred(image: np.ndarray) -> np.ndarray:
    """The mean of each three by three pixels. The rim counts as 0, so it is no noisier."""
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def weighed(mask: np.ndarray, difference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels of a mask's connected parts, and for each label the sum of its differences."""
    from scipy import ndimage

    labels, count = ndimage.label(mask, np.ones((3, 3)))
    return labels, np.bincount(labels[mask], difference[mask], count + 1)


def heaviest(mask: np.ndarray, difference: np.ndarray) -> tuple[Box, np.ndarray] | None:
    """The box and the mask of the part with most area times contrast, which no reflection has."""
    if not mask.any():
        return None
    labels, weights = weighed(widened(mask), difference * mask)
    part = labels == weights.argmax()
    box = box_of(part)
    return box, part[box] & mask[box]


def widened(mask: np.ndarray) -> np.ndarray:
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
