"""Arrows and regions on the frames, above a strip with the time, a key and a scale bar."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flowrecon._core.levels import stretch_dim
from flowrecon.datasets.scenes import Scene
from flowrecon.io.image import to_samples
from flowrecon.io.units import PixelSize
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.canvas import Canvas
from flowrecon.motion.outputs.drawing import Drawing
from flowrecon.motion.step import Step

_CELLS = 32  # along the longer side, each with one arrow
# A cell shows its centre's vector, unless a sure one is this many times as long: a small thing's.
_STANDS_OUT, _SURE = 4, 3
# An arrow at the drawing's scale spans this many cells. One of more than that many is cut short.
_FULL_ARROW, _LONGEST_ARROW = 1.5, 3
_LEAST_SIDE, _MOST_SIDE, _LEAST_WIDTH = 640, 1600, 480
_BRIGHTNESS = 0.8  # so that arrows show on a white floor
_ARROW, _CUT_ARROW = "#ffe600", "#ff4030"
_REGION_COLOURS = "#00e5ff", "#ff6ee6", "#6dff6d", "#ffffff", "#8c9eff"
_MOST_NAMED = 20
_UNITS = {"km": 1e3, "m": 1, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9}


class _Sketch(NamedTuple):
    """Places and vectors are in the frame's own pixels."""

    samples: np.ndarray
    arrows: np.ndarray  # rows of x, y, u and v
    outlines: list[tuple[str, list[np.ndarray]]]
    caption: str
    pixel_size: PixelSize | None


class Overlay(Drawing):
    """Each pair's first frame is shown, since vectors and regions are in its coordinates.

    Pixels that are not square are shown in their true shape.
    """

    def sketch(self, job: Job, scene: Scene, step: Step) -> _Sketch:
        size, pixel_size = step.flow.shape[1:], scene.frames.pixel_size
        areas = job.regions.areas(scene.frames, step)
        outlines = [(area.name, _outline(area.pixels, size)) for area in areas]
        caption = f"Frames {step.first} to {step.second}"
        first, second = (frame.time for frame in step.frames)
        if first is not None and second is not None:
            caption += f", t = {step.frame.time:.3f} s, Δt = {second - first:.3g} s"
        if len(job.scenes) > 1:
            caption += f", {Path(scene.name).name}"
        samples = _visible(step.frames[0].image)
        return _Sketch(samples, _arrows(step, _shape(pixel_size)), outlines, caption, pixel_size)

    def draw(self, job: Job, sketch: _Sketch, length: float) -> Tensor:
        width, height = _picture_size(job)
        canvas = Canvas(width, height)
        extent = np.multiply(sketch.samples.shape[1::-1], shape := _shape(sketch.pixel_size))
        zoom = min(width / extent[0], height / extent[1])
        corner, stretch = ((width, height) - zoom * extent) / 2, zoom * shape
        canvas.paste(sketch.samples, corner, zoom * extent)

        cell = zoom * extent.max() / _CELLS
        gain = _FULL_ARROW * cell / length  # pixels of the picture for one of flow
        places = corner + (sketch.arrows[:, :2] + 0.5) * stretch
        for place, vector in zip(places, sketch.arrows[:, 2:] * shape * gain, strict=True):
            excess = math.hypot(*vector) / (_LONGEST_ARROW * cell)
            canvas.arrow(place, vector / max(excess, 1), _CUT_ARROW if excess > 1 else _ARROW)
        for number, (name, lines) in enumerate(sketch.outlines):
            colour = _REGION_COLOURS[number % len(_REGION_COLOURS)]
            lines = [corner + (line + 0.5) * stretch for line in lines]
            for line in lines:
                canvas.line(line, colour)
            if lines and len(sketch.outlines) <= _MOST_NAMED:
                canvas.name(np.concatenate(lines).min(0), name, colour)

        side = math.sqrt(math.prod(sketch.pixel_size)) if sketch.pixel_size else None
        bar, bar_label = _round_length(width / 4 / zoom, side)
        key, key_label = _round_length(1.5 * length, side)
        canvas.legend(sketch.caption, (key * gain, key_label), _ARROW, (bar * zoom, bar_label))
        return canvas.tensor()


def _shape(pixel_size: PixelSize | None) -> np.ndarray:
    """The width and the height of a pixel, in sides of a square of its area."""
    sides = np.array(pixel_size or (1.0, 1.0))
    return sides / math.sqrt(sides.prod())


def _picture_size(job: Job) -> tuple[int, int]:
    """An even width and height for the frames, which more players can show than an odd one."""
    extent = _shape(job.ranges[0][0].frames.pixel_size) * job.size[::-1]
    longer = min(max(extent.max(), _LEAST_SIDE), _MOST_SIDE)
    width, height = (2 * max(round(side * longer / extent.max() / 2), 1) for side in extent)
    return max(width, _LEAST_WIDTH), height


def _visible(image: Tensor) -> np.ndarray:
    """Bytes ``(H, W, C)`` of a frame of any range. Channels that are no colours are averaged."""
    if len(image) in (1, 3):
        image = stretch_dim(image[None])[0]
    else:
        image = stretch_dim(image[:, None]).mean(0)
    return to_samples("frame", _BRIGHTNESS * image.clamp(0, 1))


def _arrows(step: Step, shape: np.ndarray) -> np.ndarray:
    """One known vector for each cell of a grid."""
    flow, size = step.flow.numpy(), np.array(step.flow.shape[:0:-1])
    lengths = np.hypot(*flow)
    sure = np.where(lengths > _SURE * step.uncertainty[0].numpy(), lengths, 0)
    counts = np.clip(np.rint(_CELLS * size * shape / max(size * shape)), 1, size).astype(int)
    columns, rows = (np.arange(n + 1) * side // n for n, side in zip(counts, size, strict=True))
    arrows = []
    for top, bottom in pairwise(rows.tolist()):
        for left, right in pairwise(columns.tolist()):
            x, y, cell = (left + right) // 2, (top + bottom) // 2, sure[top:bottom, left:right]
            down, across = divmod(int(cell.argmax()), right - left)
            if cell[down, across] > _STANDS_OUT * lengths[y, x]:
                x, y = left + across, top + down
            if math.isfinite(lengths[y, x]):
                arrows.append((x, y, *flow[:, y, x]))
    return np.array(arrows).reshape(-1, 4)


def _outline(pixels: np.ndarray | slice, size: Sequence[int]) -> list[np.ndarray]:
    """The closed lines of x and y around some pixels of a flattened map."""
    from skimage.measure import find_contours

    if isinstance(pixels, slice) or not len(pixels):  # the whole frame, or nothing
        return []
    y, x = np.divmod(pixels, size[1])
    left, top = x.min() - 1, y.min() - 1
    mask = np.zeros((y.max() - top + 2, x.max() - left + 2))
    mask[y - top, x - left] = 1
    return [np.add(line[:, ::-1], (left, top)) for line in find_contours(mask, 0.5)]


def _round_length(pixels: float, metres_each: float | None) -> tuple[float, str]:
    """The longest round length up to this one, in pixels and as a label with its unit."""
    amount = pixels * (metres_each or 1) * (1 + 1e-9)
    power = 10.0 ** math.floor(math.log10(amount))
    amount = power * max(digit for digit in (1, 2, 5) if digit == 1 or digit * power <= amount)
    if not metres_each:
        return amount, f"{amount:g} px"
    unit = next((name for name, size in _UNITS.items() if amount > 0.99 * size), "nm")
    return amount / metres_each, f"{amount / _UNITS[unit]:g} {unit}"
