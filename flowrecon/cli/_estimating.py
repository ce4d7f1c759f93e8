"""The arguments and options that ``fit`` and ``apply`` share, and what they print."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from flowrecon.cli import _common, _errors, _sources, _torchrun
from flowrecon.datasets.scenes import SPLIT_SPELLINGS, SPLITS, is_still
from flowrecon.io.destinations import check_apart
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.motion import Fit, Regions
from flowrecon.motion.job import Job
from flowrecon.motion.methods import Fitting, Method
from flowrecon.motion.outputs.base import Output
from flowrecon.motion.outputs.colours import Colours
from flowrecon.motion.outputs.fields import Fields
from flowrecon.motion.outputs.flow_files import FlowFile, FlowFolder
from flowrecon.motion.outputs.overlay import Overlay
from flowrecon.motion.outputs.plot import plot_table
from flowrecon.motion.outputs.table import Table
from flowrecon.motion.run import assist
from flowrecon.motion.run import run as run_job
from flowrecon.motion.team import Helper

# Each row becomes an option of that name, which takes a path.
OUTPUTS: dict[str, tuple[type[Output], str]] = {
    "table": (Table, "Write a CSV file with each pair's time, speed, direction and uncertainty."),
    "color": (Colours, "Write a colour picture, or video."),
    "overlay": (Overlay, "Draw arrows and regions on the frames, as a picture or a video."),
    "fields": (Fields, "Write displacement, divergence, vorticity and strain to a .tif or .h5."),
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
        help="The length in pixels at full colour, or of a long arrow.  [default: chosen from the "
        "flows and their uncertainty]",
    ),
    click.option(
        "--sigma",
        type=float,
        metavar="PX",
        help="The standard deviation of the Gaussian window in which --fields takes derivatives.  "
        "[default: 0, for differences of neighbours]",
    ),
    click.option(
        "--fps",
        type=_common.POSITIVE,
        help="The rate of the recording in frames a second, which sets all times and speeds.  "
        "[default: the source's]",
    ),
    _common.pixel_size_option,
    click.option(
        "--region",
        "regions",
        multiple=True,
        metavar="[NAME=]REGION",
        help="Measure within left,top,width,height, a mask, or each label of a picture. The word "
        "moving follows the largest thing that moves before a fixed camera. May be repeated.",
    ),
    _common.motion_option,
    click.option("--fast", is_flag=True, help="Fit several times as fast, and less accurately."),
    _common.scale_option,
    _sources.options,
    _common.format_option,
    click.option(
        "--split",
        type=_common.Names(SPLITS, **SPLIT_SPELLINGS),
        help="A data set's split.  [default: the first that is there]",
    ),
    click.option("--start", type=click.IntRange(0), help="The index of the first frame, from 0."),
    click.option("--stop", type=click.IntRange(0), help="The index after the last frame."),
    click.option(
        "--gap",
        type=click.IntRange(1),
        help="Pair each frame with the one that comes this many frames later.  [default: 1]",
    ),
    click.option(
        "--reference",
        type=click.IntRange(0),
        help="Find the displacement from the frame of this index to each other frame.",
    ),
    click.option("--resume", is_flag=True, help="Keep what is stored, and do the rest."),
    click.option(
        "--adopt", is_flag=True, help="Take flows whose origin is not recorded for this job's."
    ),
    _common.force_option,
]


def options(command: Callable) -> Callable:
    """Give a command what `run` takes by name, and ``motion`` and ``fast`` for a `Fit`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run(
    method: Method,
    settings: Mapping[str, Any],
    *,
    implied: Mapping[str, Any] | None = None,
    fitting: Fitting | None = None,
    other_inputs: Sequence[Path] = (),
    source: Path,
    second: Path | None,
    more: tuple[Path, ...],
    output: Path | None,
    reading: Mapping[str, Any],
    extension: str | None,
    scale: float,
    regions: tuple[str, ...],
    force: bool,
    **given: Any,
) -> None:
    """Check the options, do the job, and say what was written.

    ``settings`` and ``implied`` are those of a `Job`. ``fitting`` is the part of the method that
    fits, if any.
    """
    sources = [source, *filter(None, [second]), *more]
    outputs = _outputs(given)
    if not outputs:
        _common.refuse("needs --color, --table, --overlay or --fields", fps=given["fps"])
    if not any(isinstance(each, Table | Overlay) for each in outputs):
        _common.refuse("needs --table or --overlay", region=regions or None)
    if not output:
        _common.refuse("needs -o", format=extension, adopt=given["adopt"])
        if not outputs:
            raise click.UsageError(
                "Missing option: give -o, --table, --color, --overlay or --fields."
            )
    # Two videos, stacks or folders are two recordings.
    names_a_flow = output is not None and output.suffix.lower() in FLOW_SUFFIXES
    one_pair = len(sources) == 2 and (names_a_flow or all(map(is_still, sources)))
    if one_pair:
        reason = "is for a video or a folder, not for two pictures"
        has_times = any(not isinstance(each, Colours) for each in outputs)
        units = ("pixel_size", "fps") if has_times else ("pixel_size",)
        of_many = {name: value for name, value in given.items() if name not in units}
        _common.refuse(reason, format=extension, join=reading.get("join"), **of_many)
    start = given["start"] = given["start"] or 0
    gap = given["gap"] = given["gap"] or 1
    least = start + gap + 1
    if (reference := given["reference"]) is not None:
        _check_reference(gap)
        least -= start != reference
    if given["stop"] is not None and given["stop"] < least:
        raise click.UsageError(f"--stop must be at least {least}, to leave two frames.")
    if output:
        suffix = extension and f".{extension}"
        outputs.insert(0, FlowFile(output) if one_pair else FlowFolder(output, suffix))
    check_apart([each.path for each in outputs], [*sources, *other_inputs])

    # How the sources are read changes the flows too.
    settings = {**settings, **{f"--{name}": value for name, value in reading.items()}}
    if scale != 1:
        settings["--scale"] = scale
    if reference is not None:
        settings["--reference"] = reference
    if gap != 1:
        settings["--gap"] = gap
    if fitting:
        settings |= _settings_of(fitting.options)
        # Flows from before the option have the model of objects, which their run then keeps.
        former = "auto" if fitting.options.motion == "auto" else "objects"
        implied = {**(implied or {}), "--motion": former}
    job = Job(
        sources,
        method,
        settings,
        implied or {},
        one_pair=one_pair,
        keeps_flows=output is not None,
        reading=reading,
        regions=Regions(regions),
        scale=scale,
        force=force,
        **given,
    )
    if isinstance(team := _torchrun.team(), Helper):
        return assist(job, outputs, team)
    with _errors.terminating():
        if one_pair and fitting:
            with _common.fitting_bar() as fitting.progress:
                run_job(job, outputs, leader=team)
        else:
            with _common.progress_bar(total=job.count()) as bar:
                run_job(job, outputs, bar.update, _say, team)
    for each in outputs:
        click.echo(click.format_filename(each.summary()))
        if isinstance(each, Table) and (line := plot_table(each.path, job)):
            _say(line)
    for name, (first, count) in job.unrelated.items():
        if reference is not None:
            _say(f"{name}: {_common.unmatched(count, first)}")
            continue
        pairs = "1 pair has" if count == 1 else f"{count} pairs have"
        _say(
            f"{name}: {pairs} unrelated frames, as at a cut, and so no true flow. The first "
            f"begins at frame {first}."
        )
    if job.breaks:
        raise ValueError(" ".join([*job.breaks, "The whole pairs have their results."]))


def _check_reference(gap: int) -> None:
    if gap != 1:
        raise click.UsageError(
            "Give --gap or --reference, since each says which frames are paired."
        )
    if _torchrun.team():
        raise click.UsageError(
            "--reference follows the frames one after another, so it cannot be shared among "
            "processes. Run it without torchrun."
        )


def _settings_of(fit: Fit) -> dict[str, Any]:
    return {"--motion": fit.motion} | ({"--fast": "on"} if fit.fast else {})


def _say(line: str) -> None:
    with tqdm.external_write_mode():
        click.echo(click.format_filename(line))


def _outputs(given: dict[str, Any]) -> list[Output]:
    """The outputs that were asked for. Their options are taken out of ``given``."""
    outputs = []
    for name, (kind, _) in OUTPUTS.items():
        if path := given.pop(name.replace("-", "_")):
            outputs.append(kind(path, **{option: given[option] for option in kind.options}))
    for option in dict.fromkeys(option for kind, _ in OUTPUTS.values() for option in kind.options):
        value = given.pop(option)
        if not any(option in output.options for output in outputs):
            takers = (name for name, (kind, _) in OUTPUTS.items() if option in kind.options)
            needed = " or ".join(f"--{name.replace('_', '-')}" for name in takers)
            _common.refuse(f"needs {needed}", **{option: value})
    return outputs
