"""The numbers in a row of the table. NumPy adds them up, so that no sum depends on the threads."""

import math

import numpy as np
import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core.levels import is_plainly_bright, stretch_dim
from flowrecon._kernels.measures import MEASURES
from flowrecon.motion.step import Step

NAMES = "speed", "top_speed", "direction", "u", "v", "error", "uncertainty"
# ``top_speed`` is that of this share of the pixels: an animal fills little of its frame.
_FASTEST = 0.01
_SAMPLED = 61  # a prime, so that the sample keeps to no columns


def measure(step: Step) -> list[float]:
    """The columns of these `NAMES`, over the pixels whose flow is known, or NaN without any."""
    first, second = torch.broadcast_tensors(*(frame.image[None] for frame in step.frames))
    if not is_plainly_bright(first):
        first, second = stretch_dim(torch.stack((first, second), 1)).unbind(1)
    speeds, misses, counts = per_pixel(first, second, step.flow[None])[0].flatten(1).numpy()
    maps = [speeds, *step.flow.flatten(1).numpy(), step.uncertainty.flatten().numpy()]
    if math.isnan(speed := _mean(speeds)):
        known = ~np.isnan(speeds)
        maps = [values[known] for values in maps]
        speed = _mean(maps[0])
    u, v, uncertainty = map(_mean, maps[1:])
    error = float(misses.sum()) / count if (count := float(counts.sum())) else math.nan
    direction = math.degrees(math.atan2(v, u))
    return [speed, _mean_of_fastest(maps[0]), direction, u, v, error, uncertainty]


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
