"""``flowrecon track``."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from torch import Tensor

from flowrecon.cli import _common, _following, _sources
from flowrecon.io.atomic import atomic_path
from flowrecon.io.points import read_points
from flowrecon.io.recording import Frame
from flowrecon.motion.outputs.table import NO_RATE, as_name, time_of
from flowrecon.motion.tracking import sightings


@click.command()
@_following.options
@click.option(
    "--points",
    type=_common.PATH,
    required=True,
    help="A table with the columns x and y, in pixels from the top left.",
)
@_common.output_option("A CSV file: point, frame, time, x, y, visible.", required=True)
@click.option(
    "--reference",
    type=click.IntRange(0),
    help="The index of the frame in which the points were marked.  [default: as Fiji or napari has "
    "saved it, or the first]",
)
@_sources.options
def track(points: Path, output: Path, reference: int | None, **options: Any) -> None:
    """Follow points through a recording, and mark where they are hidden or lost.

    \b
      flowrecon track cells.ome.tif --points points.csv -o tracks.csv
    """
    names, positions, marked, may_be_scaled = read_points(points)
    if reference is None and marked:
        if len(marked) > 1:
            raise ValueError(
                f"{points} has points of frame {marked[1]}. Pass --reference {marked[1]} if it "
                f"counts from 0, or --reference {marked[0]} if it counts from 1."
            )
        (reference,) = marked
    with _following.task(output, (".csv",), [points], **options) as task:
        recording, *others = task.planes
        if others:
            raise ValueError(
                f"{recording.paths[0]} has {len(task.planes)} planes. Choose one with --plane."
            )
        if may_be_scaled and recording.pixel_size:
            raise ValueError(
                f"{points} has Fiji's results, which for a calibrated recording are in its unit "
                "and not in pixels. If need be, measure again without the scale. Then head the "
                "columns X (px) and Y (px)."
            )
        found = sightings(recording, positions, reference=reference, **task.keywords)
        with closing(found), _common.progress_bar(found, total=len(task.indices)) as bar:
            missed = _write(output, names, bar)
    _common.report(output)
    click.echo(f"{missed} of {len(names)} points are hidden, lost or outside in some frame.")
    if not recording.fps:
        warnings.warn(NO_RATE, stacklevel=1)


def _write(path: Path, names: Sequence[str], found: Iterable[tuple[Frame, Tensor, Tensor]]) -> int:
    """Write a row for each point in each frame, and count the points that are ever not visible."""
    cells, missed = [as_name(name) for name in names], set()
    with atomic_path(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        file.write("point,frame,time,x,y,visible\r\n")
        for frame, positions, visible in found:
            time = time_of(frame)
            for name, (x, y), shown in zip(
                cells, positions.tolist(), visible.tolist(), strict=True
            ):
                file.write(f"{name},{frame.index},{time},{x:.3f},{y:.3f},{shown:d}\r\n")
                if not shown:
                    missed.add(name)
    return len(missed)
