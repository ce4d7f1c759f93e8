"""Takes a thing out of the median of some frames, if it has rested for half of the time or more."""

import numpy as np

from flowrecon.motion.patches import (
    blurred,
    difference_of,
    heaviest,
    length,
    relit,
    weighed,
    widened,
)

# A sample may show where the thing rested if it differs this many times as much as most do.
_REVEALING = 1.4
_SOFT_EDGE = 3  # pixels


def without_resting_thing(median: np.ndarray, samples: list[np.ndarray], bar: float) -> np.ndarray:
    """The background before which the samples look most like one thing that keeps its size.

    Args:
        bar: The least difference that the thing makes.
    """
    differences = [difference_of(sample, median) for sample in samples]
    if not any((difference > bar).any() for difference in differences):
        return median
    cleared = (clear(median, samples, differences, bar) for clear in (_by_outline, _by_colour))
    if not (others := [image for image in cleared if image is not median]):
        return median
    return min(median, *others, key=lambda image: _unsteadiness(image, samples, bar))


def _unsteadiness(background: np.ndarray, samples: list[np.ndarray], bar: float) -> float:
    """The share of the differences that one patch of a steady size leaves unexplained."""
    differences = (difference_of(sample, background) for sample in samples)
    masses = [weighed(widened(d > bar), d * (d > bar))[1] for d in differences]
    largest, total = np.array([mass.max() for mass in masses]), sum(map(np.sum, masses))
    unexplained = total - largest.sum() + np.abs(largest - np.median(largest)).sum()
    return float(unexplained / total) if total else np.inf


def _by_outline(
    median: np.ndarray, samples: list[np.ndarray], differences: list[np.ndarray], bar: float
) -> np.ndarray:
    """For a thing of any pattern that leaves its place at some time.

    Most samples then hardly differ from the median. The others differ in two places: where the
    thing is, and where it rested. Only at the second is the outline sharper in the median.
    """
    from scipy import ndimage

    masses, image = [difference[difference > bar].sum() for difference in differences], median
    for index in np.argsort(masses)[::-1]:
        if masses[index] <= _REVEALING * np.median(masses):
            break
        sample, difference = relit(samples[index], image), difference_of(samples[index], image)
        labels, weights = weighed(difference > bar, difference)
        for label in np.flatnonzero(weights > weights.max() / 20):
            place = ndimage.binary_fill_holes(labels == label)
            wider = ndimage.binary_dilation(place, iterations=2)
            outline = wider & ~ndimage.binary_erosion(place, iterations=2)
            if _sharpness(sample, outline) < _sharpness(image, outline):
                image = np.where(wider, sample, image)
    return image


def _sharpness(image: np.ndarray, where: np.ndarray) -> float:
    """The sum of the squared gradient over some pixels."""
    smooth = blurred(np.nan_to_num(image))
    down = np.diff(smooth, axis=1)[:, where[1:]]
    right = np.diff(smooth, axis=2)[:, where[:, 1:]]
    return float(np.square(down).sum() + np.square(right).sum())


def _by_colour(
    median: np.ndarray, samples: list[np.ndarray], differences: list[np.ndarray], bar: float
) -> np.ndarray:
    """For a thing of one colour, even if it never leaves all of its place.

    Each pixel that it has swept takes the value that is least like its colour. What it has always
    covered takes the floor's colour.
    """
    from scipy import ndimage

    most = np.max(differences, 0)
    if not (found := heaviest(most > bar, most)):
        return median
    swept = np.zeros(most.shape, bool)
    swept[found[0]] = found[1]
    known = np.nan_to_num(median)
    stack = np.stack([relit(sample, median) for sample in samples], 1)  # (C, T, H, W)
    stack = np.where(np.isnan(stack), known[:, None], stack)

    def pick(scores: np.ndarray) -> np.ndarray:
        return np.take_along_axis(stack, scores.argmax(0)[None, None], 1)[:, 0]

    # Of the two values that a swept pixel has had, the thing's is the one unlike the floor around.
    around = ndimage.binary_dilation(swept, iterations=4 * _SOFT_EDGE) & ~swept
    if not around.any():
        return median
    floor = np.median(known[:, around], 1)[:, None, None]
    strong = swept & (most >= most[swept].max() / 2)
    colour = np.median(pick(length(stack - floor[:, None]))[:, strong], 1)[:, None, None]
    bare = pick(length(stack - colour[:, None]))
    covered = swept & (length(blurred(known - floor)) - length(blurred(bare - floor)) > bar)
    # On tiles, either colour could be the floor's.
    is_unclear = (length(known - colour) < length(known - floor))[around].mean() > 1 / 3
    if is_unclear or not covered.any():
        return median
    covered = ndimage.binary_dilation(covered, iterations=_SOFT_EDGE)
    image = np.where(covered, bare, median)

    labels, _ = ndimage.label(length(bare - colour) < length(floor - colour) / 3)
    touched = np.bincount(labels[covered], minlength=2)
    if touched[1:].any():
        core = ndimage.binary_fill_holes(labels == 1 + touched[1:].argmax())
        wider = ndimage.binary_dilation(core, iterations=_SOFT_EDGE)
        # A wall of the thing's colour lies mostly beside pixels that never change.
        if covered[wider & ~core].mean() > 0.5:
            image = np.where(wider, floor, image)
    return image
