"""The geometry of a rendered scene: flat layers, their outlines, and where each is at any time.

A place or a vector is a complex number, x + iy, in pixels. So one product turns and scales it.
"""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowrecon.datasets._textures import BLUR

Size = tuple[int, int]
Box = tuple[slice, slice]

# Turning and scaling each move a layer's rim by this share of the speed.
_TWIST = 0.2
# A layer's scale stays within exp(±this), so that its texture never becomes too fine for a frame.
_MOST_ZOOM = 0.2
# The waves of an outline, and the largest share of its radius that they add or take together.
_OUTLINE_WAVES, _BULGE = 5, 0.6
# Each component of a velocity is the sum of this many waves in time, so it does not repeat.
_MOTION_WAVES = 3


class Pose(NamedTuple):
    """A layer's own place p lies at ``centre + factor * p`` in the frame."""

    centre: complex
    factor: complex


class Layer:
    """The endless background, or an object with a wavy outline.

    An object that has left the view on one side comes back on the other. So a scene stays as
    crowded as it began, however long it lasts.
    """

    def __init__(
        self,
        random: np.random.RandomState,
        size: Size,
        speed: float,
        change: float,
        is_object: bool,
    ) -> None:
        self.size, self.is_object = size, is_object
        radius = _largest_radius(size) * random.uniform(0.5, 1)
        self.radius = radius if is_object else math.hypot(*size) / 2
        waves = complex_normal(random, _OUTLINE_WAVES) / np.arange(2, _OUTLINE_WAVES + 2)
        self.outline = _BULGE * waves / np.abs(waves).sum()
        x, y, self.angle, self.zoom_phase = random.uniform(size=4) * (1, 1, math.tau, math.tau)
        height, width = _stage(size)
        start = complex(x * width, y * height) - _margin(size) * (1 + 1j)
        self.start = start if is_object else complex(size[1], size[0]) / 2
        twist = _TWIST / self.radius
        spreads = speed * np.array([0.5**0.5, 0.5**0.5, twist, twist]) / _MOTION_WAVES**0.5
        self.amplitudes = spreads[:, None] * random.standard_normal((2, 4, _MOTION_WAVES))
        self.rates = change * random.uniform(0.5, 1.5, (4, _MOTION_WAVES))

    def step(self, time: int) -> tuple[Pose, Pose]:
        """Its pose in a frame, and that of the same material in the next."""
        (shift, factor), (next_shift, next_factor) = self._travel(time), self._travel(time + 1)
        centre = self.start + shift
        if self.is_object:
            margin, (height, width) = _margin(self.size), _stage(self.size)
            x, y = (centre.real + margin) % width, (centre.imag + margin) % height
            centre = complex(x - margin, y - margin)
            return Pose(centre, factor), Pose(centre + next_shift - shift, next_factor)
        # The background turns about the frame's centre, however far it has moved under it.
        return (
            Pose(self.start + shift * factor, factor),
            Pose(self.start + next_shift * next_factor, next_factor),
        )

    def box(self, pose: Pose) -> Box | None:
        """The rows and columns of the frame that it may touch, if there are any."""
        reach = self._reach(pose) if self.is_object else math.inf
        spans = [
            (max(middle - reach, 0), min(middle + reach, side - 1))
            for middle, side in zip((pose.centre.imag, pose.centre.real), self.size, strict=True)
        ]
        rows, columns = (slice(math.ceil(low), math.floor(high) + 1) for low, high in spans)
        return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None

    def depth(self, pose: Pose, places: np.ndarray) -> np.ndarray:
        """How many pixels these places of the frame lie inside an object's outline.

        The sign is exact, and the distance is right to first order near the outline.
        """
        own = (places - pose.centre) * (1 / pose.factor)
        distance = np.abs(own)
        direction = own * (1 / np.maximum(distance, 1e-12))
        power, bulge, slope = direction, 1.0, 0.0
        for order, wave in enumerate(self.outline, 2):
            power = power * direction
            term = wave * power
            bulge, slope = bulge + term.real, slope + order * term.imag
        # Without the limit, a steep outline would stretch the blur of its edge out of `box`.
        steepness = np.minimum(np.sqrt(1 + (slope / bulge) ** 2), 2)
        return abs(pose.factor) * (self.radius * bulge - distance) / steepness

    def covers(self, pose: Pose, places: np.ndarray) -> np.ndarray:
        """Which of these places of the frame an object covers."""
        away = places - pose.centre
        near = away.real**2 + away.imag**2 < self._reach(pose) ** 2
        near[near] = self.depth(pose, places[near]) > 0
        return near

    def _reach(self, pose: Pose) -> float:
        return _reach(self.radius * abs(pose.factor))

    def _travel(self, time: int) -> tuple[complex, complex]:
        """The shift since the first frame, and the factor. Each wave is integrated exactly."""
        angles = self.rates * time
        of_cosines = np.sinc(angles / math.pi)
        of_sines = np.sin(angles / 2) * np.sinc(angles / math.tau)
        x, y, turn, zoom = time * (self.amplitudes * (of_cosines, of_sines)).sum((0, 2))
        scale = _MOST_ZOOM * math.sin(self.zoom_phase + zoom / _MOST_ZOOM)
        return complex(x, y), cmath.exp(complex(scale, self.angle + turn))


def complex_normal(random: np.random.RandomState, count: int) -> np.ndarray:
    return random.standard_normal(2 * count).view(np.complex128)


def count_objects(size: Size, in_view: int) -> int:
    """How many objects a scene needs so that, on average, this many have their centre in view."""
    return round(in_view * math.prod(_stage(size)) / math.prod(size))


def pixel_places(size: Size) -> np.ndarray:
    return np.arange(size[1]) + 1j * np.arange(size[0])[:, None]


def true_motion(layers: Sequence[Layer], time: int) -> tuple[np.ndarray, np.ndarray]:
    """The complex flow from a frame to the next, and the pixels that a nearer layer covers there.

    The layers run from the background to the nearest. A pixel belongs to the nearest layer that
    covers its centre.
    """
    pixels = pixel_places(layers[0].size)
    ends, owners = np.empty_like(pixels), np.zeros(pixels.shape, int)
    for index, layer in enumerate(layers):
        now, then = layer.step(time)
        if box := layer.box(now):
            own = layer.covers(now, pixels[box]) if layer.is_object else ...
            moved = then.centre + (pixels[box][own] - now.centre) * (then.factor / now.factor)
            ends[box][own], owners[box][own] = moved, index
    hidden = np.zeros(pixels.shape, bool)
    for index, layer in enumerate(layers[1:], 1):
        if layer.box(pose := layer.step(time + 1)[0]):
            hidden |= (owners < index) & layer.covers(pose, ends)
    return ends - pixels, hidden


def _largest_radius(size: Size) -> float:
    return min(size) / 5


def _reach(radius: float) -> float:
    """How far from its centre an object may show, with the blur of its edge."""
    return radius * (1 + _BULGE) + 8 * BLUR


def _margin(size: Size) -> float:
    return _reach(_largest_radius(size) * math.exp(_MOST_ZOOM))


def _stage(size: Size) -> tuple[float, float]:
    """The height and the width over which the objects move: the frame, and a margin around it."""
    return size[0] + 2 * _margin(size), size[1] + 2 * _margin(size)
