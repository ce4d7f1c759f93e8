"""The numbers in a row of the table. NumPy adds them up, so that no sum depends on the threads."""

import math

import numpy as np
import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core.levels import is_plainly_bright, stretch_dim
from flowrecon._kernels.measures import MEASURES
from flowrecon.io.recording import Recording
from flowrecon.motion.regions import WHOLE, Area, Regions
from flowrecon.motion.step import Step
from flowrecon.motion.velocity import velocity

NAMES = "speed", "top_speed", "direction", "u", "v", "error", "uncertainty"
# ``top_speed`` is that of this share of the pixels: an animal fills little of its frame.
_FASTEST = 0.01
_SAMPLED = 61  # a prime, so that the sample keeps to no columns


def measure_regions(recording: Recording, step: Step, regions: Regions) -> list[list[float]]:
    """For each region, or else for the whole frame, the columns of these `NAMES` and one more.

    That is the speed in widths of a pixel, which differs where pixels are not square. Only pixels
    whose flow is known count, and without any, all numbers are NaN.
    """
    first, second = torch.broadcast_tensors(*(frame.image[None] for frame in step.frames))
    if not is_plainly_bright(first):
        first, second = stretch_dim(torch.stack((first, second), 1)).unbind(1)
    parts = per_pixel(first, second, step.flow[None])[0], step.flow, step.uncertainty
    maps = [plane for part in parts for plane in part.flatten(1).numpy()]
    areas = regions.areas(recording, step) if regions else [Area(WHOLE, slice(None))]
    return [_measure(area, maps, step, aspect_of(recording)) for area in areas]


def aspect_of(recording: Recording) -> float:
    """A pixel's height over its width."""
    width, height = recording.pixel_size or (1, 1)
    return float(f"{height / width:.9g}")


def seconds_of(step: Step) -> float:
    """The time between a pair's two frames, or NaN if it is not known."""
    first, second = (frame.time for frame in step.frames)
    return math.nan if first is None or second is None else abs(second - first)


def metres_a_second(widths: float, recording: Recording, seconds: float) -> float:
    """The speed that covers this many widths of a pixel in these seconds, or NaN."""
    if not (recording.pixel_size and seconds > 0):
        return math.nan
    return widths * recording.pixel_size[0] / seconds


def _measure(area: Area, maps: list[np.ndarray], step: Step, aspect: float) -> list[float]:
    maps = [values[area.pixels] for values in maps]
    if math.isnan(maps[0].sum()):
        known = ~np.isnan(maps[0])
        maps = [values[known] for values in maps]
    speeds, misses, counts, right, down, uncertainties = maps
    if isinstance(area.pixels, np.ndarray) and area.later is not None:
        u, v = velocity(step, area.pixels, area.later)
        speed, widths = math.hypot(u, v), math.hypot(u, aspect * v)
    else:
        u, v, speed = _mean(right), _mean(down), _mean(speeds)
        widths = speed if aspect == 1 else _mean(np.hypot(right, aspect * down))
    error = float(misses.sum()) / count if (count := float(counts.sum())) else math.nan
    direction = math.degrees(math.atan2(v, u))
    return [speed, _mean_of_fastest(speeds), direction, u, v, error, _mean(uncertainties), widths]


def per_pixel(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """``(N, 3, H, W)``: the speed, the sum of the channels' misses, and how many of those count."""
    return backend.run(MEASURES, first, second, flow)


def _mean(values: np.ndarray) -> float:
    """NumPy sums in pairs, so float32 is enough."""
    return float(values.sum()) / values.size if values.size else math.nan


def _mean_of_fastest(speeds: np.ndarray) -> float:
    if not (count := math.ceil(_FASTEST * len(speeds))):
        return math.nan
    # A sample sets a bar that few speeds pass, since selecting from all is slow where many tie.
    sample = np.sort(speeds[::_SAMPLED])
    bar = sample[-math.ceil(3 * _FASTEST * len(sample))]
    if np.count_nonzero(speeds >= bar) >= count:
        speeds = np.concatenate((speeds[speeds > bar], np.full(count, bar)))
    return _mean(np.sort(speeds)[-count:])
