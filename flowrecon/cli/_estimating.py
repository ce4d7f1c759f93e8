"""The arguments and options of every command that estimates flow, and their checks."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import flowrecon as fr
from flowrecon._driver import Estimator, Job, Painter, Watcher, estimate_pair
from flowrecon._driver.table import table_writer
from flowrecon.cli import _common, _files
from flowrecon.datasets.scenes import SPLIT_SPELLINGS, SPLITS, is_still
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.io.image import IMAGE_SUFFIXES
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer

_OPTIONS = [
    click.argument("source", type=_common.PATH),
    click.argument("second", type=_common.PATH, required=False),
    click.argument("more", type=_common.PATH, nargs=-1),
    _common.output_option(
        "A flow file for two pictures, or a folder for many frames.", required=True
    ),
    click.option("--color", type=_common.PATH, help="Also write a colour picture, or video."),
    click.option(
        "--table",
        type=_common.PATH,
        help="Also write a CSV file with each pair's time, speed, direction and error.",
    ),
    click.option(
        "--max-flow",
        type=_common.POSITIVE,
        help="The length in pixels at full colour.  [default: the longest vector; "
        "in a video, 1/32 of the longer side]",
    ),
    click.option(
        "--fps", type=_common.POSITIVE, help="Frames a second.  [default: the source's, or 25]"
    ),
    _common.format_option,
    click.option(
        "--split",
        type=_common.Names(SPLITS, **SPLIT_SPELLINGS),
        help="A data set's split.  [default: the first that is there]",
    ),
    click.option("--start", type=click.IntRange(0), help="The index of the first frame, from 0."),
    click.option("--stop", type=click.IntRange(0), help="The index after the last frame."),
    click.option("--resume", is_flag=True, help="Keep the flow files that exist, and do the rest."),
    _common.force_option,
]


def options(command: Callable) -> Callable:
    """Give a command what `run` takes by name."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run(
    estimator: Estimator,
    other_inputs: Sequence[Path] = (),
    *,
    source: Path,
    second: Path | None,
    more: tuple[Path, ...],
    output: Path,
    color: Path | None,
    table: Path | None,
    max_flow: float | None,
    fps: float | None,
    force: bool,
    **many: Any,
) -> None:
    """Check the options, and write the flows, their colours and their table."""
    sources = [source, *filter(None, [second]), *more]
    _files.check_apart(filter(None, [output, color, table]), [*sources, *other_inputs])
    if table:
        _files.check_file(table, (".csv",), force)
    if color is None:
        _common.refuse("needs --color", max_flow=max_flow, fps=None if table else fps)
    if len(sources) != 2 or not _means_one_pair(sources, output):
        _run_many(estimator, sources, output, color, table, max_flow, fps, force, **many)
        return

    many["format"] = many.pop("extension")
    _common.refuse("is for a video or a folder, not for two pictures", fps=fps, **many)
    if not output.suffix and not output.is_dir():
        raise ValueError(f"Two pictures give one flow, so {output} needs an extension, as .flo.")
    _files.check_file(output, FLOW_SUFFIXES, force)
    if color:
        _files.check_file(color, IMAGE_SUFFIXES, force)
    with _common.fitting_bar() as progress:
        step = estimate_pair(estimator, source, sources[1], output, progress)
    _common.report(output)
    if table:
        with table_writer(_files.with_folder(table), None) as watch:
            watch(step)
        _common.report(table)
    if color:
        max_flow = max_flow or _common.longest(step.flow)
        fr.write_image(_files.with_folder(color), fr.flow_to_rgb(step.flow, max_flow=max_flow))
        _common.report(color)
        _common.report_scale(max_flow)


def _means_one_pair(sources: list[Path], output: Path) -> bool:
    """Two videos, stacks or folders are two recordings."""
    return output.suffix.lower() in FLOW_SUFFIXES or all(map(is_still, sources))


def _run_many(
    estimator: Estimator,
    sources: list[Path],
    output: Path,
    color: Path | None,
    table: Path | None,
    max_flow: float | None,
    fps: float | None,
    force: bool,
    *,
    extension: str | None,
    split: str | None,
    start: int | None,
    stop: int | None,
    resume: bool,
) -> None:
    start = start or 0
    if stop is not None and stop < start + 2:
        raise click.UsageError(f"--stop must be at least {start + 2}, to leave two frames.")
    if len(sources) == 1 and is_still(sources[0]):
        raise ValueError(f"{sources[0]} is one picture. Give a second, or a video or a folder.")
    suffix = extension and f".{extension}"
    job = Job(sources, output, suffix=suffix, split=split, start=start, stop=stop)
    _files.check_folder(output, "a folder. For a video of the flows, add --color")
    if existing := job.existing():
        _files.check_apart(existing, job.inputs())
        if not (force or resume):
            raise ValueError(
                f"{existing[0]} exists. Pass --resume to keep it or --force to replace it."
            )
    if resume:
        job.check_resumable(estimator)
    watchers: list[Watcher] = []
    with ExitStack() as stack:
        if color:
            _files.check_file(color, VIDEO_SUFFIXES, force)
            _files.check_apart([color], job.inputs())
            rate = fps or job.scenes[0].frames.fps or _common.FPS
            write = stack.enter_context(video_writer(_files.with_folder(color), rate))
            painter = Painter(write, max_flow)
            watchers.append(painter)
        if table:
            watchers.append(stack.enter_context(table_writer(_files.with_folder(table), fps)))
        written, steps = 0, job.steps(estimator, resume)
        for step in stack.enter_context(_common.progress_bar(steps, total=job.count())):
            written += not step.kept
            for watch in watchers:
                watch(step)
    _common.report(output, written)
    if table:
        _common.report(table)
    if color:
        _common.report(color)
        _common.report_scale(painter.max_flow)
