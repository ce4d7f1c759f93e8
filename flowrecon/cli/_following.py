"""The arguments and options that ``stabilize`` and ``track`` share."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
import torch

from flowrecon.cli import _common, _errors, _networks
from flowrecon.datasets.scenes import find_scenes
from flowrecon.io.destinations import check_apart, check_file
from flowrecon.io.recording import Recording
from flowrecon.motion import Fit
from flowrecon.motion.methods import Fitting, Method, Network
from flowrecon.motion.outputs.base import locked_file
from flowrecon.training import devices

_OPTIONS = [
    click.argument("sources", metavar="SOURCE...", type=_common.PATH, nargs=-1, required=True),
    click.option(
        "--weights", type=_common.PATH, help="Estimate with this network, named as for apply."
    ),
    _networks.builder_option,
    click.option("--iterations", type=click.IntRange(1), help="As for apply."),
    click.option("--refine", is_flag=True, help="Refine the network's flows, as apply does."),
    _common.motion_option,
    click.option("--fast", is_flag=True, help="Fit faster, and less accurately."),
    click.option("--smoothness", type=_common.POSITIVE, help="As for fit.  [default: 1]"),
    _common.scale_option,
    click.option(
        "--start", type=click.IntRange(0), default=0, help="The index of the first frame, from 0."
    ),
    click.option("--stop", type=click.IntRange(0), help="The index after the last frame."),
    click.option("--fps", type=_common.POSITIVE, help="Frames a second.  [default: the source's]"),
    _common.fit_device_option,
    _common.force_option,
]


class Task(NamedTuple):
    """One recording with each of its planes, and the keywords for a function of `motion`."""

    planes: list[Recording]
    indices: range
    keywords: dict[str, Any]


def options(command: Callable) -> Callable:
    """Give a command what `task` takes by name."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def task(
    output: Path,
    suffixes: Collection[str],
    other_inputs: Sequence[Path] = (),
    *,
    sources: Sequence[Path],
    reading: Mapping[str, Any],
    fps: float | None,
    scale: float,
    start: int,
    stop: int | None,
    force: bool,
    **estimating: Any,
) -> Iterator[Task]:
    """Check the options, open the recording, and keep other runs away from the output."""
    command = click.get_current_context().command.name
    if devices.process_count() > 1:
        raise click.UsageError(
            f"{command} follows the frames one after another, so it cannot be shared among "
            "processes. Run it without torchrun."
        )
    if stop is not None and stop < start + 2:
        raise click.UsageError(f"--stop must be at least {start + 2}, to leave two frames.")
    planes = _planes(sources, {**reading, "fps": fps})
    weights = filter(None, [estimating["weights"]])
    check_apart([output], [*planes[0].source_paths, *other_inputs, *weights])
    check_file(output, suffixes, force)
    indices = range(min(map(len, planes)))[start:stop]
    if len(indices) < 2:
        raise ValueError(f"{sources[0]} has fewer than two frames from frame {start} on.")
    keywords: dict[str, Any] = {"start": start, "stop": indices.stop, "scale": scale}
    keywords["estimator"] = _method(**estimating)
    with _networks.explaining(), _errors.terminating(), locked_file(output):
        yield Task(planes, indices, keywords)


def _planes(sources: Sequence[Path], reading: Mapping[str, Any]) -> list[Recording]:
    scenes = find_scenes(sources, **reading)
    folders = [f"plane{index}/" for index in range(len(scenes))]
    if len(scenes) > 1 and [scene.folder for scene in scenes] != folders:
        raise ValueError(
            f"{scenes[0].name} and {scenes[-1].name} are different recordings. Give one at a time, "
            "or add --join if they are parts of one."
        )
    return [scene.frames for scene in scenes]


def _method(
    weights: Path | None,
    builder: str | None,
    iterations: int | None,
    refine: bool,
    motion: str | None,
    fast: bool,
    smoothness: float | None,
    device: torch.device,
) -> Method:
    _common.backend_on(device)
    fitting = Fitting(Fit(motion or "auto", fast=fast, smoothness=smoothness or 1, device=device))
    if weights is None:
        _common.refuse("needs --weights", network=builder, iterations=iterations, refine=refine)
        return fitting
    if not refine:
        _common.refuse("needs --refine", motion=motion, fast=fast, smoothness=smoothness)
    network, _ = _networks.opened(weights, builder)
    _networks.set_iterations(network, weights, iterations)
    return Network(network.float().to(device), fitting if refine else None)
