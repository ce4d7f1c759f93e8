"""``flowrecon stabilize``."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
from torch import Tensor

from flowrecon.cli import _common, _following, _sources
from flowrecon.io import movie
from flowrecon.motion.stabilizing import AVERAGE, PADDINGS, Stabilized, stabilize_planes

# The noise of the flows costs a movie that was still already up to this much.
_WORSE = 0.97


@click.command()
@_following.options
@_common.output_option("An .ome.tif, a .tif for ImageJ, or a video.", required=True)
@click.option(
    "--reference",
    type=click.IntRange(0),
    help="The index of the frame to warp onto.  [default: an average of aligned frames]",
)
@click.option(
    "--average",
    type=click.IntRange(2),
    help=f"How many frames from the start make that average.  [default: {AVERAGE}]",
)
@click.option(
    "--channel",
    type=click.IntRange(0),
    multiple=True,
    help="Estimate on this channel, from 0. All are moved. May be repeated.  [default: all]",
)
@click.option(
    "--padding",
    type=_common.Names(PADDINGS, zeros="blank", nan="blank"),
    default="border",
    show_default=True,
    help="What fills a pixel that has left the frame: the frame's border, or 0 (NaN in floats).",
)
@partial(_sources.options, without="channel")
@_common.pixel_size_option
def stabilize(
    output: Path,
    reference: int | None,
    average: int | None,
    channel: tuple[int, ...],
    padding: str,
    pixel_size: tuple[float, float] | None,
    **options: Any,
) -> None:
    """Remove the motion from a recording, by warping each frame onto a reference.

    The result keeps the depth, axes, pixel size and times of SOURCE. The command says how much
    stiller the movie became. If it got worse, the command fails and writes nothing.

    \b
      flowrecon stabilize cells.ome.tif -o still.ome.tif
      flowrecon stabilize cells.ome.tif -o still.ome.tif --channel 1 --reference 0
    """
    if reference is not None:
        _common.refuse("has no use with --reference", average=average)
    options["reading"]["pixel_size"] = pixel_size
    own = {"reference": reference, "average": average or AVERAGE, "channel": channel or None}
    with _following.task(output, movie.SUFFIXES, **options) as task, ExitStack() as stack:
        result = movie.Movie(task.planes, task.indices)
        result.check(output)
        keywords: Any = {**task.keywords, **own, "padding": padding}
        stills = stabilize_planes(task.planes, **keywords)
        for still in stills:
            stack.callback(still.close)
        result.write(output, _judged(stills, len(task.indices)))
    _common.report(output)
    for plane, still in enumerate(stills):
        click.echo(f"Plane {plane}: " * (len(stills) > 1) + _verdict(still))


def _judged(stills: Sequence[Stabilized], count: int) -> Iterator[Tensor]:
    """The frames of all planes in turn, and then an error if they are not worth keeping."""
    with _common.progress_bar(zip(*stills, strict=True), total=count) as bar:
        for planes in bar:
            yield from planes
    advice = "Nothing was written. Try another --reference, --channel, --motion or estimator."
    for plane, still in enumerate(stills):
        name = f"Plane {plane}" if len(stills) > 1 else "The movie"
        if still.stiller < _WORSE:
            raise ValueError(
                f"{name} got worse: its held-out pixels differ {1 / still.stiller:.2f} times as "
                f"much from the reference as before. {advice}"
            )
        if 2 * len(still.lost) >= count:
            raise ValueError(
                f"{name} was not made stiller: {len(still.lost)} of its {count} frames do not "
                f"match the reference. {advice}"
            )


def _verdict(still: Stabilized) -> str:
    text = f"The movie is {still.stiller:.2f} times stiller on held-out pixels."
    if math.isnan(still.stiller):
        text = "The frames have too few pixels to judge how much stiller the movie became."
    if still.lost:
        text += f" {_common.unmatched(len(still.lost), still.lost[0])}"
    return text
