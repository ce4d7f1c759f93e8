"""``flowrecon show``."""

from collections.abc import Iterable
from pathlib import Path

import click
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon._core.checks import check_same_size
from flowrecon.cli import _common, _files
from flowrecon.io import destinations
from flowrecon.io.image import IMAGE_SUFFIXES
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer
from flowrecon.motion.outputs.full_length import LEAST


@click.command()
@click.argument("source", type=_common.PATH)
@_common.output_option("A picture for one flow; a video or a folder for many.", required=True)
@click.option(
    "--max-flow",
    type=_common.POSITIVE,
    help="The length in pixels at full colour.  [default: the longest vector of all files, or at "
    f"least {LEAST}]",
)
@_common.fps_option
@_common.encoding_option
@_common.device_option
@_common.force_option
def show(
    source: Path,
    output: Path,
    max_flow: float | None,
    fps: float | None,
    encoding: str | None,
    device: torch.device,
    force: bool,
) -> None:
    """Colour a flow file, or a folder of them.

    Hue is direction and saturation is length. Unknown pixels are black.

    \b
      flowrecon show flow.flo -o flow.jpg
      flowrecon show flows -o flow.mp4
    """

    def read(path: Path) -> tuple[Tensor, Tensor]:
        return fr.read_flow(path, encoding=encoding)

    def longest(paths: Iterable[Path]) -> float:
        flows = map(read, _common.progress_bar(paths, desc="Measuring"))
        return max(LEAST, *(_common.longest(flow * valid) for flow, valid in flows))

    def colours(path: Path) -> Tensor:
        flow, valid = read(path)
        return fr.flow_to_rgb(flow.to(device), max_flow=max_flow, valid=valid.to(device))

    if source.is_dir() and output.suffix.lower() in VIDEO_SUFFIXES:
        destinations.check_file(output, VIDEO_SUFFIXES, force)
        paths = list(_files.flow_files(source).values())
        max_flow = max_flow or longest(paths)
        first = read(paths[0])[0]
        rate = fps or _common.FPS
        with video_writer(destinations.with_folder(output), rate, whole=True) as write:
            for path in _common.progress_bar(paths):
                frame = colours(path)
                check_same_size(path, frame, paths[0], first)
                write(frame)
        _common.report(output)
    else:
        if source.is_dir():
            destinations.check_folder(output, f"a folder, or a video ({', '.join(VIDEO_SUFFIXES)})")
        _common.refuse("is for a video, made from a folder", fps=fps)
        targets = _files.targets(source, output, IMAGE_SUFFIXES, ".png", force)
        max_flow = max_flow or longest(targets)
        for path, target in _common.progress_bar(targets.items()):
            frame = colours(path)
            fr.write_image(destinations.with_folder(target), frame)
        _common.report(output, len(targets) if source.is_dir() else None)
    _common.report_scale(max_flow)
