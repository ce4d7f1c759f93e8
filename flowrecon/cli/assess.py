"""``flowrecon assess``."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import torch

from flowrecon import motion
from flowrecon.cli import _common, _networks, _sources
from flowrecon.datasets.scenes import find_scenes
from flowrecon.io.paths import is_picture
from flowrecon.motion import Assessment, Fit
from flowrecon.motion.assessment import FITS
from flowrecon.training import devices

_MOST_SCENES = 5


@click.command()
@click.argument("source", type=_common.PATH)
@click.argument("methods", nargs=-1)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help='Print {NAME: {"error": px, "bias": px, "seconds": s}}, with null for no flow.',
)
@_networks.builder_option
@click.option(
    "--gap",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="Pair each frame with the one that comes this many frames later.",
)
@_common.scale_option
@_sources.options
@_common.gpu_option
def assess(
    source: Path,
    methods: tuple[str, ...],
    as_json: bool,
    builder: str | None,
    gap: int,
    scale: float,
    reading: Mapping[str, Any],
    device: torch.device,
) -> None:
    """Predict each method's error on a recording, without labels.

    It deforms a few of your frames by known motion like theirs, with noise like theirs, and runs
    the METHODS on those. A method is fit, one of its variants fast, objects and smooth, two of
    these such as smooth-fast, or any weights that apply takes. By default they are fit and its
    variants. Name a run's folder fast as ./fast. SOURCE is as for fit.

    \b
      flowrecon assess cells.ome.tif
      flowrecon assess mouse.mp4 fit fast raft-small run --json
      flowrecon assess a.png b.png objects smooth
    """
    if devices.process_count() > 1:
        raise click.UsageError("assess runs in one process, so start it without torchrun.")
    _common.backend_on(device)
    more = list(takewhile(lambda path: _is_like(path, source), map(_path, methods)))
    scenes = find_scenes([source, *more], benchmark=True, **reading)
    count = min(len(scenes), _MOST_SCENES)
    taken = [scenes[(2 * n + 1) * len(scenes) // (2 * count)] for n in range(count)]
    # What a network prints while it loads or runs must not get among the results.
    with redirect_stdout(sys.stderr):
        estimators = _estimators(methods[len(more) :] or list(FITS), builder, device)
    found: list[dict[str, Assessment]] = []
    with redirect_stdout(sys.stderr), _networks.explaining(), _common.fitting_bar() as show:

        def progress(done: float) -> None:
            show((len(found) + done) / count)

        for scene in taken:
            options: Any = {"gap": gap, "scale": scale, "progress": progress}
            found.append(motion.assess(scene.frames, estimators, **options))
    results = {name: _mean([each[name] for each in found]) for name in estimators}
    if as_json:
        click.echo(json.dumps({name: _fields(each) for name, each in results.items()}, indent=2))
        return
    _print(results)
    if count > 1:
        click.echo(f"The figures are means over {count} of the {len(scenes)} recordings.")


def _path(name: str) -> Path:
    return _common.PATH.convert(name, None, None)


def _is_like(path: Path, source: Path) -> bool:
    """Whether an argument is more of the source, as a second picture or a shell's pattern gives."""
    has_its_suffix = bool(path.suffix) and path.suffix.lower() == source.suffix.lower()
    return is_picture(path) or (has_its_suffix and path.is_file())


def _estimators(
    names: Sequence[str], builder: str | None, device: torch.device
) -> dict[str, Fit | torch.nn.Module]:
    fits = {name: _fit(name, device) for name in names}
    if all(fits.values()):
        _common.refuse("needs weights among the methods", network=builder)
    return {name: fit or _network(name, builder).float().to(device) for name, fit in fits.items()}


def _fit(name: str, device: torch.device) -> Fit | None:
    """The fit that words such as ``smooth-fast`` name. A folder of that name needs a slash."""
    words = {word.replace("auto", "fit") for word in re.split(r"[-_+:, ]+", name.strip().lower())}
    if not words <= set(FITS):
        return None
    if len(models := words - {"fit", "fast"}) > 1:
        raise click.UsageError(f"{name} names two models of motion. Give each as a method.")
    return Fit(models.pop() if models else "auto", fast="fast" in words, device=device)


def _network(name: str, builder: str | None) -> torch.nn.Module:
    """Weights that do not fit the user's own network are opened by themselves."""
    try:
        return _networks.opened(_path(name), builder)[0]
    except FileNotFoundError as error:
        others = f"Besides weights, a method may be {', '.join(FITS)}."
        raise ValueError(f"{error.filename}: {error.strerror}. {others}") from None
    except ValueError as error:
        if builder is None:
            raise
        try:
            return _networks.opened(_path(name), None)[0]
        except ValueError:
            raise error from None


def _mean(results: Sequence[Assessment]) -> Assessment:
    return Assessment._make(map(fmean, zip(*results, strict=True)))


def _fields(result: Assessment) -> dict[str, float | None]:
    """JSON has no NaN, which is the error of a network that gives no flow."""
    fields = {"error": result.error, "bias": result.bias, "seconds": result.seconds}
    return {name: None if math.isnan(value) else value for name, value in fields.items()}


def _print(results: Mapping[str, Assessment]) -> None:
    ranked = sorted(results, key=lambda name: (math.isnan(e := results[name].error), e))
    rows = [("Method", "Error, px", "Bias, px", "Seconds")]
    for name in ranked:
        error, bias, seconds, _ = results[name]
        figures = ("-", "-") if math.isnan(error) else (f"{error:.3f}", f"{bias:+z.3f}")
        rows.append((click.format_filename(name), *figures, f"{seconds:.3f}"))
    _common.print_table(rows)
    if not math.isnan(speed := results[ranked[0]].speed):
        click.echo(f"The known motion has a mean speed of {speed:.3f} px.")
