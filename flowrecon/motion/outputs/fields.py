"""The displacement, divergence, vorticity and strain of every pair, in one file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from flowrecon._core.checks import check_number
from flowrecon.datasets.scenes import Scene
from flowrecon.io import fields
from flowrecon.io.destinations import free_bytes
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.step import Step
from flowrecon.ops.derivatives import jacobian

_RATIOS = "divergence", "vorticity", "strain_xx", "strain_yy", "strain_xy"
_CHANNELS = "u", "v", *_RATIOS, "uncertainty"


class Fields(Output):
    """Each scene is one series. Its displacements are in micrometres if its pixels have a size."""

    suffixes = fields.SUFFIXES
    options = ("sigma",)
    prepared_bytes = 4 * len(_CHANNELS)

    def __init__(self, path: Path, sigma: float | None = None) -> None:
        self.path, self.sigma = path, check_number("--sigma", sigma or 0.0, allow_zero=True)

    def check(self, job: Job) -> None:
        super().check(job)
        fields.check_writable(self.path)
        needed, free = self.prepared_bytes * job.pixels(), free_bytes(self.path)
        if needed > free:
            raise ValueError(
                f"{self.path} needs about {needed / 1e9:.3g} GB, but {free / 1e9:.3g} GB are free. "
                "Choose fewer frames with --start and --stop."
            )

    def prepare(self, job: Job, scene: Scene, step: Step) -> fields.Sample:
        flow, pixel_size = step.flow, scene.frames.pixel_size
        slopes = jacobian(flow[None], self.sigma, pixel_size)
        if pixel_size:
            flow = flow * torch.tensor(pixel_size).view(2, 1, 1) / fields.MICROMETRE
        derived = slopes.divergence()[0], slopes.vorticity()[0], slopes.strain()[0]
        maps = torch.cat((flow, *derived, step.uncertainty)).numpy()
        time, start, end = (
            math.nan if frame.time is None else frame.time for frame in (step.frame, *step.frames)
        )
        return fields.Sample(maps, fields.Moment(step.first, step.second, time, end - start))

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        current = None
        with fields.fields_writer(self.path) as file:

            def write(scene: Scene, sample: fields.Sample) -> None:
                nonlocal current
                if scene is not current:
                    file.begin(self._series(current := scene))
                file.add(sample)

            yield write

    def _series(self, scene: Scene) -> fields.Series:
        pixel_size = scene.frames.pixel_size
        length = "um" if pixel_size else "px"
        units = dict(zip(_CHANNELS, (length, length, *["1"] * len(_RATIOS), "px"), strict=True))
        # The scenes of a data set share a folder.
        key = scene.flow_name(0) if scene.entries else scene.folder.rstrip("/")
        return fields.Series(key, scene.name, units, pixel_size, self.sigma)
