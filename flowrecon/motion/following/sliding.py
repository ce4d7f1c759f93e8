"""Finds the pixels that may have slid over a blank surface.

Such a pixel looks the same wherever it is, so no match shows that its flow is wrong. That happens
on a plain floor that an animal drags along, and on dark fur, where a flow takes a turn for a shear.
So each blank patch is taken for a rigid body that turns as its long axis does, and a pixel is lost
once it strays from that. A patch that really bends loses pixels too, since nothing shows where they
went. Places are complex numbers here, so that a product is a turn.
"""

import numpy as np
import torch
from torch import Tensor

from flowrecon.motion.following.likeness import Likeness
from flowrecon.motion.following.warping import without_gaps

# A pixel is lost once it lies this many pixels from where its patch would have taken it.
_STRAY = 3.0
# A blank spot of fewer pixels than this is part of a texture, as a rule.
_LEAST_AREA = 200
# An edge belongs to a blank patch up to this many pixels away, unless a corner is within the second
# distance, on its side.
_REACH, _HOLD = 16, 4
# Two shades are alike if they differ by less than this share of the step between patches.
_ALIKE = 0.25
# A patch that is longer than it is wide by less than about this share has no axis to go by.
_ROUND = 0.1


class Sliding:
    """Watches the blank patches of a reference ``(C, H, W)`` along the frames, in their order."""

    def __init__(self, reference: Tensor) -> None:
        patches = _patches(without_gaps(reference[None])).ravel()
        self._pixels = np.flatnonzero(patches)
        _, self._patch = np.unique(patches[self._pixels], return_inverse=True)
        rows, columns = np.divmod(self._pixels, reference.shape[2])
        self._starts = columns + 1j * rows
        self._places = _centred(self._starts, self._patch)
        self._lost = np.zeros(patches.shape, bool)

    def held(self, flow: Tensor, visible: Tensor) -> Tensor:
        """Those ``visible`` pixels ``(1, H, W)`` that have slid neither now nor before."""
        shown = visible.numpy().ravel()[self._pixels]
        if shown.any():
            u, v = without_gaps(flow[None])[0].flatten(1).numpy()[:, self._pixels]
            ends = _centred(self._starts + (u + 1j * v), self._patch)
            strays = np.abs(_turned(self._places, ends, self._patch) - ends)
            lost = self._lost[self._pixels] | (shown & (strays > _STRAY))
            # Once most of a patch has strayed, the rest agree with it only by chance.
            is_torn = 2 * np.bincount(self._patch, lost) > np.bincount(self._patch)
            self._lost[self._pixels] = lost | is_torn[self._patch]
        return visible & ~torch.from_numpy(self._lost).view(visible.shape)


def _turned(places: np.ndarray, ends: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """Centred places, turned as their patch's long axis has. A round one turns as its pixels do."""
    turns = np.exp(1j * np.angle(_sums(places.conj() * ends, patch)))
    # A sum of squares has twice the angle of the long axis, and is 0 for a disc.
    before, after = _sums(places**2, patch), _sums(ends**2, patch)
    sizes = np.bincount(patch, np.abs(places) ** 2)
    missed = np.angle(after * (before * turns**2).conj() + (_ROUND * sizes) ** 2) / 2
    return places * (turns * np.exp(1j * missed))[patch]


def _centred(places: np.ndarray, patch: np.ndarray) -> np.ndarray:
    return places - (_sums(places, patch) / np.bincount(patch))[patch]


def _sums(values: np.ndarray, patch: np.ndarray) -> np.ndarray:
    return np.bincount(patch, values.real) + 1j * np.bincount(patch, values.imag)


def _patches(reference: Tensor) -> np.ndarray:
    """A number from 1 on for each blank patch with its side of the edges around it, or else 0."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    levels, *maps = (x[0].numpy() for x in Likeness(reference).texture())
    steepness, is_blank, is_bold, is_corner = (x[0] for x in maps)
    spots, count = ndimage.label(is_blank)
    is_wide = is_blank & (np.bincount(spots.ravel())[spots] >= _LEAST_AREA)
    if not is_wide.any():
        return np.zeros_like(spots)
    near = ndimage.maximum_filter(is_wide, 2 * _REACH + 1)
    # A small spot counts too if a bold edge parts it from a wide one, as it does a small animal.
    is_body = is_blank & near & ndimage.maximum_filter(is_bold, 2 * _HOLD + 1)
    cores = spots * np.isin(spots, spots[is_wide | is_body])
    patches = watershed(steepness, cores, mask=near)
    is_pinned = is_bold & is_corner & ~_is_outline(levels, cores, patches)
    is_held = watershed(steepness, np.where(is_pinned, count + 1, cores), mask=near) > count
    return patches * ~(is_held & ndimage.maximum_filter(is_pinned, 2 * _HOLD + 1))


def _is_outline(levels: np.ndarray, cores: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """The pixels with their own patch's shade, near a patch of another.

    A corner there is no mark on a body. It shifts over the body as that turns or tucks in a leg.
    """
    from scipy import ndimage

    areas = np.bincount(cores.ravel()).clip(1)
    shades = np.stack([(np.bincount(cores.ravel(), x.ravel()) / areas)[patches] for x in levels])
    highest, negative_lowest = (
        ndimage.maximum_filter(np.where(patches > 0, x, -np.inf), 2 * _REACH + 1, axes=(1, 2))
        for x in (shades, -shades)
    )
    step = np.maximum(highest + negative_lowest, 0)
    return np.square(levels - shades).sum(0) < np.square(_ALIKE * step).sum(0)
