"""Apply a checkpoint of train_pwcnet.py to two pictures, a video or a folder of frames."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import click
import torch
from torch import Tensor, nn
from tqdm import tqdm

import flowrecon as fr
from flowrecon.io import Recording
from flowrecon.io.video import video_writer

EXISTING = click.Path(exists=True, path_type=Path)
NEW = click.Path(path_type=Path)


def flows_of(model: nn.Module, frames: Iterable[Tensor]) -> Iterator[Tensor]:
    """The flow ``(2, H, W)`` from each frame to the next."""
    for index, (first, second) in enumerate(pairwise(frames), 1):
        if first.shape[1:] != second.shape[1:]:
            sizes = f"{tuple(first.shape[1:])} to {tuple(second.shape[1:])}"
            raise ValueError(f"The size changes from {sizes} at frame {index}.")
        yield fr.models.estimate_flow(model, first, second)


@click.command()
@click.argument("checkpoint", type=EXISTING)
@click.argument("source", type=EXISTING)
@click.argument("second", type=EXISTING, required=False)
@click.option("--flow", "flow_path", type=NEW, help="A flow file, or a folder for .flo files.")
@click.option("--colours", type=NEW, help="A picture of the flow, or a video.")
@click.option("--max-flow", type=float, help="Pixels at full saturation; for a video, 20.")
def main(
    checkpoint: Path,
    source: Path,
    second: Path | None,
    flow_path: Path | None,
    colours: Path | None,
    max_flow: float | None,
) -> None:
    """Estimate the flow from picture SOURCE to SECOND, or through the video or folder SOURCE."""
    if not flow_path and not colours:
        raise click.UsageError("Say what to write: --flow, --colours or both.")
    if {path.resolve() for path in (flow_path, colours) if path} & {
        path.resolve() for path in (checkpoint, source, second) if path and path.is_file()
    }:
        raise click.UsageError("An output would overwrite an input.")
    try:
        model, _ = fr.models.load_checkpoint(checkpoint)
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        if second is None:
            apply_to_video(model, source, flow_path, colours, max_flow or 20)
            return
        (flow,) = flows_of(model, map(fr.read_image, (source, second)))
        if flow_path:
            fr.write_flow(flow_path, flow)
        if colours:
            fr.write_image(colours, fr.flow_to_rgb(flow, max_flow=max_flow))
    except (ImportError, OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error


def apply_to_video(
    model: nn.Module, source: Path, folder: Path | None, video: Path | None, max_flow: float
) -> None:
    if len(list(fr.read_frames(source, stop=2))) < 2:
        raise ValueError("A flow needs two frames: give a second picture, a video or a folder.")
    pairs = fr.datasets.Recordings(source)  # none of which spans two scenes of a data set
    with ExitStack() as stack:
        write = video and stack.enter_context(video_writer(video, Recording(source).fps or 25))
        for index, pair in enumerate(tqdm(pairs, unit="pair")):
            (flow,) = flows_of(model, pair.clip.unbind(1))
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                fr.write_flow(folder / f"{index:06}.flo", flow)
            if write:
                write(fr.flow_to_rgb(flow, max_flow=max_flow))


if __name__ == "__main__":
    main()
