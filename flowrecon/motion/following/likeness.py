"""Judges where a warped frame shows the same things as a picture of the reference's pixels.

All tensors are ``(1, C, H, W)`` on the CPU, and finite. NumPy takes the sums over whole frames, so
that none depends on the threads.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.motion.patches import weighted_median
from flowrecon.ops.blur import local_mean

_WINDOW_RADIUS, _CLOSE_RADIUS = 5, 2
# The contrast of a window may change by this factor for free.
_LOCAL_GAIN = 2
# A window's mean may change by the reference's standard deviation for free. This share of any more
# counts, which tells a blank animal from a blank floor.
_LEVEL_SHARE = 0.1
# Two frames with white noise differ by 0.1 times its variance after the blur. Noise that
# neighbouring pixels share differs by more, and is believed up to this factor.
_MOST_NOISE = 0.4
# A window may differ by this many times the frame's usual difference, plus this share of the
# reference's mean contrast.
_NOISES, _FAINT = 2.5, 0.03
# A window is blank if its contrast is below what noise and faint shading explain, and below this
# share of the reference's mean contrast. So a picture that is noisy all over has no blank window.
_MOST_BLANK = 0.1
# Even shading may add this many times as much. A steeper slope is a soft edge.
_MOST_RAMP = 10
_SHADING_RADIUS = 12  # a slope that does not last this far is part of a texture
_BOLD = 3  # this many times the limit for blank windows is more than compression leaves
# A window holds a corner if it changes in every direction by this share of the most, or more.
_CORNER = 0.2
_CELL = 4  # the side of the blocks on which the light is measured
_TINY = 1e-6


class Match(NamedTuple):
    """How two pictures compare in the window around each pixel, after a slight blur.

    Attributes:
        difference: The variance of their difference.
        contrast: The sum of their variances.
        close_up: Their mean squared difference in a much smaller window.
    """

    difference: Tensor
    contrast: Tensor
    close_up: Tensor

    def mismatch(self, allowance: Tensor) -> Tensor:
        """The share of the contrast that differs: 0 if they are alike, and 1 if unrelated."""
        return (self.difference - allowance).clamp_min(0) / (self.contrast + _TINY)

    def unexplained(self) -> float:
        """The share of the whole picture's contrast that differs, noise included."""
        return _mean(self.difference) / (_mean(self.contrast) + _TINY)

    def is_telling(self, allowance: Tensor) -> Tensor:
        """Where unrelated pictures would show a mismatch."""
        return self.contrast > 2 * allowance


class Texture(NamedTuple):
    """A picture after a slight blur, in units of its standard deviation.

    Attributes:
        steepness: The square of its slope.
        is_blank: Where the window around a pixel looks the same a little further on, either way.
        is_bold: Where it is far from that.
        is_corner: Where it changes in every direction, and not only across an edge.
    """

    levels: Tensor
    steepness: Tensor
    is_blank: Tensor
    is_bold: Tensor
    is_corner: Tensor


class Likeness:
    """Compares pictures that have the size and the light of one reference.

    Attributes:
        contrast: The reference's variance in the window around each pixel.
    """

    def __init__(self, reference: Tensor) -> None:
        self._reference, values = reference, reference[0].flatten(1).double().numpy()
        self._mean = _per_channel(values.mean(1))
        self._spread = _per_channel(np.where(np.ptp(values, axis=1), values.std(1), 1))
        self.contrast = _moments(self._blurred(reference), _WINDOW_RADIUS)[1].sum(1, keepdim=True)
        self._faint = _FAINT * _mean(self.contrast) + _TINY
        # Shot noise is stronger where the picture is brighter.
        noise = local_mean(self._noise(reference), 2 * _WINDOW_RADIUS)
        self._noise_shape = 0.25 + 0.75 * noise / (_mean(noise) + _TINY**2)

    def relit(self, image: Tensor, warped: Tensor, known: Tensor) -> Tensor:
        """An image in the reference's light, as judged from the known pixels of its warped copy."""
        cells = [_cells(x) for x in (self._reference, warped)]
        counted = (_cells(known.float()) > 0.5)[0, 0].numpy()
        if not counted.any():
            return image
        gains, offsets = [], []
        for pair in torch.cat(cells).unbind(1):
            levels = pair[:, None].double()
            ours, theirs = _moments(levels, 3)[1].sqrt()[:, 0].numpy()[:, counted]
            textured = (ours > _TINY * ours.max()) & (theirs > _TINY * float(levels[1].abs().max()))
            ratios = ours[textured] / theirs[textured]
            gains.append(weighted_median(ratios, ours[textured]) if len(ratios) else 1.0)
            offsets.append(np.median((levels[0] - gains[-1] * levels[1])[0].numpy()[counted]))
        return image * _per_channel(np.array(gains)) + _per_channel(np.array(offsets))

    def match(self, first: Tensor, second: Tensor) -> Match:
        first, second = self._blurred(first), self._blurred(second)
        (mean, variance), (other_mean, other_variance) = (
            _moments(picture, _WINDOW_RADIUS) for picture in (first, second)
        )
        covariance = local_mean(first * second, _WINDOW_RADIUS) - mean * other_mean
        weaker = torch.minimum(variance, other_variance).sqrt()
        stronger = torch.maximum(variance, other_variance).sqrt()
        pattern = 2 * (weaker * stronger - covariance)
        gain = (stronger - _LOCAL_GAIN * weaker).clamp_min(0)
        level = _LEVEL_SHARE * ((mean - other_mean).abs() - 1).clamp_min(0)
        difference = pattern + gain * gain + level * level
        contrast = variance + other_variance
        close_up = local_mean((first - mean - second + other_mean).square(), _CLOSE_RADIUS)
        return Match(*(x.sum(1, keepdim=True) for x in (difference, contrast, close_up)))

    def allowance(self, match: Match, known: Tensor, image: Tensor) -> Tensor:
        """The difference that noise explains, from a match of ``image`` that is mostly right."""
        shares = (match.difference / self._noise_shape)[known].numpy()
        usual = float(np.median(shares)) if len(shares) else 0.0
        noise = min(max(usual, 0.0), _MOST_NOISE * _mean(self._noise(image)))
        return _NOISES * noise * self._noise_shape + self._faint

    def texture(self) -> Texture:
        """What the reference offers to hold on to."""
        levels = self._blurred(self._reference)
        padded = functional.pad(levels, (1,) * 4, "replicate")
        across = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
        down = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
        # Even shading looks the same all along, since a window's mean may change for free.
        near = local_mean(torch.cat((across, down), 1), _WINDOW_RADIUS)
        far = local_mean(local_mean(near, _SHADING_RADIUS), _SHADING_RADIUS)
        shading = torch.minimum(*(slope.square().sum(1, keepdim=True) for slope in (near, far)))
        ramp = shading * _WINDOW_RADIUS * (_WINDOW_RADIUS + 1) / 3  # its variance in a window
        noise = _MOST_NOISE * _mean(self._noise(self._reference)) * self._noise_shape
        limit = (noise + self._faint).clamp_max(_MOST_BLANK * _mean(self.contrast) + _TINY)
        detail = self.contrast - ramp.clamp_max(_MOST_RAMP * limit)
        is_blank, is_bold = detail < limit, detail > _BOLD * limit
        products = [x.sum(1, keepdim=True) for x in (across * across, down * down, across * down)]
        xx, yy, xy = (local_mean(product, _WINDOW_RADIUS) for product in products)
        # The sum and the difference of the two eigenvalues of the structure tensor.
        total, gap = xx + yy, torch.hypot(xx - yy, 2 * xy)
        is_corner = total - gap > _CORNER * (total + gap)
        return Texture(levels, products[0] + products[1], is_blank, is_bold, is_corner)

    def _blurred(self, image: Tensor) -> Tensor:
        return local_mean(local_mean((image - self._mean) / self._spread, 1), 1)

    def _noise(self, image: Tensor) -> Tensor:
        """The square of the finest detail, whose mean is the variance of white noise."""
        padded = functional.pad(image / self._spread, (1,) * 4, "replicate")
        return (padded.diff(2, 2).diff(2, 3) / 6).square().sum(1, keepdim=True)


def _moments(image: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each window."""
    mean = local_mean(image, radius)
    return mean, (local_mean(image * image, radius) - mean * mean).clamp_min(0)


def _cells(image: Tensor) -> Tensor:
    return functional.avg_pool2d(image, _CELL, ceil_mode=True)


def _mean(values: Tensor) -> float:
    return float(values.numpy().mean())


def _per_channel(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float().view(1, -1, 1, 1)
