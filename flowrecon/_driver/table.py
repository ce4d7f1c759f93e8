"""One row of numbers for each flow of a job, to plot against time."""

import csv
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from flowrecon._core.levels import stretch_dim
from flowrecon._driver.job import Step, Watcher
from flowrecon.io.atomic import atomic_path
from flowrecon.ops import in_frame, resample2d

_COLUMNS = "source", "frame", "time", "speed", "top_speed", "direction", "u", "v", "error"
# ``top_speed`` is that of this share of the pixels: an animal fills little of its frame.
_FASTEST = 0.01
_NO_RATE = "pictures have no frame rate, so the table's time counts frames. Pass --fps for seconds."


@contextmanager
def table_writer(path: Path, fps: float | None) -> Iterator[Watcher]:
    """Yield a watcher. The file appears when the block ends. ``fps`` overrides the sources'."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        warned = False

        def watch(step: Step) -> None:
            nonlocal warned
            rate = fps or (step.scene.frames.fps if step.scene else 1)
            if not rate and not warned:
                warned = True
                warnings.warn(_NO_RATE, stacklevel=1)
            time = round(step.number / (rate or 1), 6)
            numbers = (f"{number:.6g}" for number in _measure(step))
            writer.writerow(
                (_as_text(step.scene.name if step.scene else ""), step.number, time, *numbers)
            )

        yield watch


def _measure(step: Step) -> tuple[float, ...]:
    flow = step.flow.float().cpu()
    speeds = torch.hypot(*flow).flatten()
    fastest = speeds.topk(math.ceil(_FASTEST * len(speeds)), sorted=False).values
    u, v = flow.mean((1, 2), dtype=torch.float64).tolist()
    first, second = stretch_dim(torch.stack((step.first, step.second))[None])[0].split(1)
    misses = (resample2d(second, flow[None]) - first).abs().mean(1, keepdim=True)
    error = misses[in_frame(flow[None])].mean().item()
    return speeds.mean().item(), fastest.mean().item(), math.degrees(math.atan2(v, u)), u, v, error


def _as_text(name: str) -> str:
    """A spreadsheet would take some names for a formula, a number or a date."""
    return name if name[:1].isalpha() or name[:1] in ("", "/") else f"./{name}"
