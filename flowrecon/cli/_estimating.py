"""The arguments and options that ``fit`` and ``apply`` share, and what they print."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from flowrecon.cli import _common, _errors, _sources
from flowrecon.datasets.scenes import SPLIT_SPELLINGS, SPLITS, is_still
from flowrecon.io.destinations import check_apart
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.motion import Estimator
from flowrecon.motion.estimators import Fit
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output
from flowrecon.motion.outputs.colours import Colours
from flowrecon.motion.outputs.flow_files import FlowFile, FlowFolder
from flowrecon.motion.outputs.table import Table
from flowrecon.motion.run import run as run_job

# Each row becomes an option of that name, which takes a path.
OUTPUTS: dict[str, tuple[type[Output], str]] = {
    "table": (Table, "Write a CSV file with each pair's time, speed, direction and error."),
    "color": (Colours, "Write a colour picture, or video."),
}

_OPTIONS = [
    click.argument("source", type=_common.PATH),
    click.argument("second", type=_common.PATH, required=False),
    click.argument("more", type=_common.PATH, nargs=-1),
    _common.output_option(
        "A flow file for two pictures, or a folder for many frames. Without it, none is written."
    ),
    *(
        click.option(f"--{name.replace('_', '-')}", type=_common.PATH, help=help)
        for name, (_, help) in OUTPUTS.items()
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
    _sources.options,
    _common.format_option,
    click.option(
        "--split",
        type=_common.Names(SPLITS, **SPLIT_SPELLINGS),
        help="A data set's split.  [default: the first that is there]",
    ),
    click.option("--start", type=click.IntRange(0), help="The index of the first frame, from 0."),
    click.option("--stop", type=click.IntRange(0), help="The index after the last frame."),
    click.option("--resume", is_flag=True, help="Keep what is stored, and do the rest."),
    click.option(
        "--adopt", is_flag=True, help="Take flows whose origin is not recorded for this job's."
    ),
    _common.force_option,
]


def options(command: Callable) -> Callable:
    """Give a command what `run` takes by name."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run(
    estimator: Estimator,
    settings: Mapping[str, Any],
    *,
    implied: Mapping[str, Any] | None = None,
    fit: Fit | None = None,
    other_inputs: Sequence[Path] = (),
    source: Path,
    second: Path | None,
    more: tuple[Path, ...],
    output: Path | None,
    reading: Mapping[str, Any],
    extension: str | None,
    force: bool,
    **given: Any,
) -> None:
    """Check the options, do the job, and say what was written.

    ``settings`` and ``implied`` are those of a `Job`. ``fit`` is the part of the estimator that
    can show its progress within a pair.
    """
    sources = [source, *filter(None, [second]), *more]
    outputs = _outputs(given)
    if not outputs:
        _common.refuse("needs --color or --table", fps=given["fps"])
    if not output:
        _common.refuse("needs -o", format=extension, adopt=given["adopt"])
        if not outputs:
            raise click.UsageError("Missing option: give -o, --table or --color.")
    # Two videos, stacks or folders are two recordings.
    names_a_flow = output is not None and output.suffix.lower() in FLOW_SUFFIXES
    one_pair = len(sources) == 2 and (names_a_flow or all(map(is_still, sources)))
    if one_pair:
        reason = "is for a video or a folder, not for two pictures"
        _common.refuse(reason, format=extension, join=reading.get("join"), **given)
    start = given["start"] = given["start"] or 0
    if given["stop"] is not None and given["stop"] < start + 2:
        raise click.UsageError(f"--stop must be at least {start + 2}, to leave two frames.")
    if output:
        suffix = extension and f".{extension}"
        outputs.insert(0, FlowFile(output) if one_pair else FlowFolder(output, suffix))
    check_apart([each.path for each in outputs], [*sources, *other_inputs])

    # How the sources are read changes the flows too.
    settings = {**settings, **{f"--{name}": value for name, value in reading.items()}}
    job = Job(
        sources,
        estimator,
        settings,
        implied or {},
        one_pair=one_pair,
        keeps_flows=output is not None,
        reading=reading,
        force=force,
        **given,
    )
    with _errors.terminating():
        if one_pair and fit:
            with _common.fitting_bar() as fit.progress:
                run_job(job, outputs, lambda: None)
        else:
            with _common.progress_bar(total=job.count()) as bar:
                run_job(job, outputs, bar.update)
    for each in outputs:
        click.echo(click.format_filename(each.summary()))
    if job.breaks:
        raise ValueError(" ".join([*job.breaks, "The whole pairs have their results."]))


def _outputs(given: dict[str, Any]) -> list[Output]:
    """The outputs that were asked for. Their options are taken out of ``given``."""
    outputs = []
    for name, (kind, _) in OUTPUTS.items():
        own = {option: given.pop(option) for option in kind.options}
        if path := given.pop(name.replace("-", "_")):
            outputs.append(kind(path, **own))
        else:
            _common.refuse(f"needs --{name.replace('_', '-')}", **own)
    return outputs
