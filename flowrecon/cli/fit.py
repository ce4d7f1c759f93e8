"""``flowrecon fit``."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path

import click
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon.cli import _common, _files
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.io.frames import count_frames, frame_rate
from flowrecon.io.image import IMAGE_SUFFIXES
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer

Fit = Callable[..., Tensor]
Pair = tuple[int, tuple[Tensor, Tensor]]

# A video is coloured as it is fitted, before its longest vector is known.
_MAX_FLOW_PER_SIDE = 1 / 32


@click.command()
@click.argument("source", type=_common.PATH)
@click.argument("second", type=_common.PATH, required=False)
@_common.output_option("A flow file for two pictures, or a folder for many frames.", required=True)
@click.option("--color", type=_common.PATH, help="Also write a colour picture, or video.")
@click.option(
    "--max-flow",
    type=_common.POSITIVE,
    help="The length in pixels at full colour.  [default: the longest vector; "
    "in a video, 1/32 of the longer side]",
)
@_common.format_option
@click.option("--start", type=click.IntRange(0), help="The index of the first frame, from 0.")
@click.option("--stop", type=click.IntRange(0), help="The index after the last frame.")
@click.option("--resume", is_flag=True, help="Keep the flow files that exist, and fit the rest.")
@click.option(
    "--smoothness",
    type=_common.POSITIVE,
    default=1.0,
    show_default=True,
    help="Raise it for noisy frames.",
)
@_common.device_option
@_common.force_option
def fit(
    source: Path,
    second: Path | None,
    output: Path,
    color: Path | None,
    max_flow: float | None,
    extension: str | None,
    start: int | None,
    stop: int | None,
    resume: bool,
    smoothness: float,
    device: torch.device,
    force: bool,
) -> None:
    """Estimate the flow between two pictures, or along a video.

    SOURCE is the first of two pictures, a video, or a folder of frames. The flow from frame 7 to
    frame 8 is written to 000007.flo.

    \b
      flowrecon fit a.png b.png -o flow.flo --color flow.jpg
      flowrecon fit mouse.mp4 -o flows --stop 100 --color flow.mp4
    """
    _common.backend_on(device)
    method = partial(_fit, device=device, smoothness=smoothness)
    outputs = [output, color] if color else [output]
    _files.check_apart(outputs, [source, second] if second else [source])
    if color is None:
        _common.refuse("needs --color", max_flow=max_flow)
    if second is not None:
        options = {"format": extension, "start": start, "stop": stop, "resume": resume}
        _common.refuse("is for a video or a folder, not for two pictures", **options)
        _files.check_file(output, FLOW_SUFFIXES, force)
        if color:
            _files.check_file(color, IMAGE_SUFFIXES, force)
        _fit_pictures(method, source, second, output, color, max_flow)
        return

    start, suffix = start or 0, f".{extension or 'flo'}"
    pairs, total = _pairs(source, start, stop)
    _files.check_folder(output)
    if not (force or resume):
        _check_no_flows(output, suffix, start, stop)
    if color:
        _files.check_file(color, VIDEO_SUFFIXES, force)
    with ExitStack() as stack:
        if color:
            fps = frame_rate(source) or _common.FPS
            write = stack.enter_context(video_writer(_files.with_folder(color), fps))
        written = 0
        for index, frames in stack.enter_context(_common.progress_bar(pairs, total=total)):
            _common.check_same_size(
                f"{source}: frame {index + 1}", frames[1], f"frame {index}", frames[0]
            )
            path = output / f"{index:06}{suffix}"
            if resume and path.exists():
                flow = fr.read_flow(path)[0]
                _common.check_same_size(path, flow, f"frame {index}", frames[0])
            else:
                flow = method(*frames)
                fr.write_flow(_files.with_folder(path), flow)
                written += 1
            if color:
                scale = max_flow or max(flow.shape[1:]) * _MAX_FLOW_PER_SIDE
                write(fr.flow_to_rgb(flow, max_flow=scale))
    _common.report(output, written)
    if color:
        _common.report(color)


def _fit(
    first: Tensor,
    second: Tensor,
    progress: Callable[[float], object] | None = None,
    *,
    device: torch.device,
    smoothness: float,
) -> Tensor:
    # One picture may be grey and the other in colour.
    first, second = torch.broadcast_tensors(first.to(device), second.to(device))
    return fr.fit_flow(first, second, smoothness=smoothness, progress=progress)


def _fit_pictures(
    method: Fit, first: Path, second: Path, output: Path, color: Path | None, max_flow: float | None
) -> None:
    images = fr.read_image(first), fr.read_image(second)
    _common.check_same_size(second, images[1], first, images[0])
    with _common.fitting_bar() as progress:
        flow = method(*images, progress)
    fr.write_flow(_files.with_folder(output), flow)
    _common.report(output)
    if color:
        fr.write_image(_files.with_folder(color), fr.flow_to_rgb(flow, max_flow=max_flow))
        _common.report(color)


def _pairs(source: Path, start: int, stop: int | None) -> tuple[Iterator[Pair], int | None]:
    """Consecutive frames with the index of the first, and how many pairs to expect."""
    if stop is not None and stop < start + 2:
        raise click.UsageError(f"--stop must be at least {start + 2}, to leave two frames.")
    if source.is_file() and source.suffix.lower() in IMAGE_SUFFIXES:
        raise ValueError(f"{source} is one picture. Give a second, or a video or a folder.")
    frames = fr.read_frames(source, start=start, stop=stop)
    head = list(islice(frames, 2))
    if len(head) < 2:
        raise ValueError(f"{source} has fewer than two frames from frame {start} on.")
    ends = [end for end in (stop, count_frames(source)) if end is not None]
    return enumerate(pairwise(chain(head, frames)), start), min(ends) - start - 1 if ends else None


def _check_no_flows(folder: Path, suffix: str, start: int, stop: int | None) -> None:
    """A video may not say how long it is, so look at every name that it could need."""
    for path in sorted(folder.glob(f"*{suffix}")):
        if re.fullmatch("[0-9]{6,}", path.stem):
            index = int(path.stem)
            if index >= start and (stop is None or index < stop - 1):
                raise ValueError(
                    f"{path} exists. Pass --resume to keep it or --force to replace it."
                )
