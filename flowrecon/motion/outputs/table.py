"""One row of numbers for each flow, to plot against time."""

import csv
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from flowrecon._core.levels import stretch_dim
from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import atomic_path
from flowrecon.io.destinations import with_folder
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.stream import Step
from flowrecon.ops import in_frame, resample2d

_COLUMNS = "source", "frame", "time", "speed", "top_speed", "direction", "u", "v", "error"
# ``top_speed`` is that of this share of the pixels: an animal fills little of its frame.
_FASTEST = 0.01
_NO_RATE = "pictures have no frame rate, so the table's time counts frames. Pass --fps for seconds."


class Table(Output):
    suffixes = (".csv",)

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        if not (job.one_pair or job.fps or all(scene.frames.fps for scene in job.scenes)):
            warnings.warn(_NO_RATE, stacklevel=1)
        with (
            atomic_path(with_folder(self.path)) as temporary,
            temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(_COLUMNS)

            def add(scene: Scene, step: Step) -> None:
                time = round(step.first / (job.fps or scene.frames.fps or 1), 6)
                numbers = (f"{number:.6g}" for number in _measure(step))
                writer.writerow((_as_text(scene.name), step.first, time, *numbers))

            yield add


def _measure(step: Step) -> tuple[float, ...]:
    flow = step.flow
    speeds = torch.hypot(*flow).flatten()
    fastest = speeds.topk(math.ceil(_FASTEST * len(speeds)), sorted=False).values
    u, v = flow.mean((1, 2), dtype=torch.float64).tolist()
    images = torch.broadcast_tensors(*(frame.image for frame in step.frames))
    first, second = stretch_dim(torch.stack(images)[None])[0].split(1)
    misses = (resample2d(second, flow[None]) - first).abs().mean(1, keepdim=True)
    error = misses[in_frame(flow[None])].mean().item()
    return speeds.mean().item(), fastest.mean().item(), math.degrees(math.atan2(v, u)), u, v, error


def _as_text(name: str) -> str:
    """A spreadsheet would take some names for a formula, a number or a date."""
    return name if name[:1].isalpha() or name[:1] in ("", "/") else f"./{name}"
