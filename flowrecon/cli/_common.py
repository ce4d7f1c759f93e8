"""Options, checks and progress bars that the commands share."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor
from tqdm import tqdm

import flowrecon as fr
from flowrecon.fit.pairs import MOTIONS
from flowrecon.io import destinations
from flowrecon.io.flow import ENCODINGS, FLOW_SUFFIXES
from flowrecon.io.paths import as_path
from flowrecon.io.units import PixelSize, as_pixel_size
from flowrecon.motion.outputs.drawing import FPS


class _Path(click.Path):
    """The readers report what is wrong with a file, so click need not look."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        # Path("") is the current folder, which an unset shell variable should not select.
        if value == "":
            self.fail("the path is empty.", param, ctx)
        path = as_path("path", value)
        return destinations.Folder(path) if str(value).endswith(("/", os.sep)) else path


class _Positive(click.ParamType):
    """A number or a fraction, such as 30000/1001, that is finite and above 0."""

    name = "number"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        above, slash, below = str(value).partition("/")
        try:
            number = float(above) / (float(below) if slash else 1)
        except (ValueError, ZeroDivisionError):
            self.fail(f"{value!r} is not a number such as 25, 12.5 or 30000/1001.", param, ctx)
        if not 0 < number < math.inf:
            self.fail(f"{value} is not a finite number above 0.", param, ctx)
        return number


class _PixelSize(click.ParamType):
    """A length with its unit, or a width and a height."""

    name = "size"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> PixelSize:
        try:
            return as_pixel_size(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Names(click.Choice):
    """A choice in any case, with or without a leading dot and marks such as hyphens."""

    def __init__(self, names: Iterable[str], **aliases: str) -> None:
        super().__init__(list(names), case_sensitive=False)
        self.spellings = {re.sub(r"[\W_]", "", name): name for name in self.choices} | aliases

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name = self.spellings.get(re.sub(r"[\W_]", "", value).lower(), value)
        return super().convert(name, param, ctx)


PATH = _Path()
POSITIVE = _Positive()
ENCODING = Names(ENCODINGS, virtualkitti="vkitti", vkitti2="vkitti", tartanair2="tartanair")


def _parse_device(context: click.Context, option: click.Parameter, name: str) -> torch.device:
    full = name.strip().lower()
    if full == "auto":
        full = "cuda" if torch.cuda.is_available() else "cpu"
    if gpu := re.fullmatch(r"(?:cuda|gpu)|(?:(?:cuda|gpu)[:\s]*)?(\d+)", full):
        full = f"cuda:{int(gpu[1])}" if gpu[1] else "cuda"
    try:
        device = torch.device(full)
        torch.ones(1, device=device).item()
    except Exception as error:  # each kind of device fails with an exception of its own
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise click.BadParameter(f"torch cannot use {name!r}: {cause}.") from None
    return device


def _parse_fit_device(context: click.Context, option: click.Parameter, name: str) -> torch.device:
    """A fit has many small steps, which plain torch on a GPU need not do faster than a CPU."""
    if name.strip().lower() == "auto" and torch.cuda.is_available():
        has_kernels = {kind: text.startswith("native") for kind, text in fr.info().items()}
        name = "cpu" if has_kernels["cpu"] and not has_kernels["cuda"] else name
    return _parse_device(context, option, name)


def output_option(help: str, **options: Any) -> Callable[[Callable], Callable]:
    return click.option("-o", "--output", type=PATH, help=help, **options)


def _device_option(default: str, parse: Callable = _parse_device) -> Callable[[Callable], Callable]:
    return click.option(
        "--device",
        metavar="NAME",
        default=default,
        show_default=True,
        callback=parse,
        help="Where to compute, such as cpu, cuda, cuda:1 or just 1. auto takes a GPU if it can.",
    )


device_option, gpu_option = _device_option("cpu"), _device_option("auto")
fit_device_option = _device_option("auto", _parse_fit_device)
force_option = click.option("-f", "--force", is_flag=True, help="Replace files that exist.")
format_option = click.option(
    "--format",
    "extension",
    type=Names([suffix[1:] for suffix in FLOW_SUFFIXES], kitti="png"),
    help="The format of the flow files in an output folder.  [default: flo]",
)
encoding_option = click.option(
    "--encoding",
    type=ENCODING,
    help="The data set whose encoding the PNG flows have.  [default: kitti, if they fit it]",
)
fps_option = click.option(
    "--fps", type=POSITIVE, help=f"A video's frames a second.  [default: {FPS:g}]"
)
motion_option = click.option(
    "--motion",
    type=Names(MOTIONS, object="objects"),
    help="What a fit expects: objects that move apart and hide each other, or the smooth "
    "motion of tissue, fluids and material.  [default: auto, which chooses for each recording]",
)
pixel_size_option = click.option(
    "--pixel-size",
    type=_PixelSize(),
    help="The size of a pixel, such as 0.5mm, 0.65x0.8um or 40cm/580px.  [default: the source's]",
)


def _parse_scale(context: click.Context, option: click.Parameter, scale: float) -> float:
    if scale > 1:
        raise click.UsageError("--scale must be at most 1. For half the size, give 0.5.")
    return scale


scale_option = click.option(
    "--scale",
    type=POSITIVE,
    default=1.0,
    callback=_parse_scale,
    help="Estimate on frames that are shrunk by this factor, such as 0.5. The results are in "
    "the recording's own size and pixels.  [default: 1]",
)


def refuse(reason: str, **options: object) -> None:
    """Stop if any of these options was given, where it would have no effect."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise click.UsageError(f"--{name.replace('_', '-')} {reason}.")


def backend_on(device: torch.device) -> str:
    """The backend's name. Asking early brings its warning or error out before any work."""
    try:
        return fr.active_backend(device)
    except RuntimeError as error:
        raise ValueError(f"FLOWRECON_BACKEND is native, but {error}") from None


def report(path: Path, count: int | None = None) -> None:
    """Say that a file was written, or ``count`` files in a folder."""
    files = "" if count is None else f"{count} file{'s' * (count != 1)} to "
    click.echo(f"Wrote {files}{click.format_filename(path)}")


def unmatched(count: int, first: int) -> str:
    """A sentence on the frames that do not match a reference."""
    frames = "1 frame does" if count == 1 else f"{count} frames do"
    return f"{frames} not match, as at a cut or a flash. The first is frame {first}."


def longest(flow: Tensor) -> float:
    """The length of the longest vector of a finite ``(2, H, W)`` flow: a drawing's usual scale."""
    return torch.hypot(*flow).max().item()


def report_scale(max_flow: float) -> None:
    """Say what length a drawing's full colour stands for, which the drawing cannot show."""
    click.echo(f"Full colour: {max_flow:.4g} px")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print a row of headings and the rows below it, each of which begins with a name."""
    width, cell = max(len(row[0]) for row in rows), max(9, *map(len, rows[0][1:]))
    for name, *cells in rows:
        click.echo(name.ljust(width) + "".join(f"  {text:>{cell}}" for text in cells))


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on standard error, if that is a terminal."""
    return tqdm(items, disable=None, leave=False, dynamic_ncols=True, **options)


@contextmanager
def fitting_bar() -> Iterator[Callable[[float], object]]:
    """Yield a ``progress`` for `fit_flow`."""
    layout = "Fitting {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with progress_bar(total=1000, bar_format=layout) as bar:
        yield lambda done: bar.update(round(1000 * done) - bar.n)
