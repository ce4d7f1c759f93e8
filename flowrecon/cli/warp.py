"""``flowrecon warp``."""

from pathlib import Path

import click
import torch

import flowrecon as fr
from flowrecon.cli import _common, _files
from flowrecon.io.image import IMAGE_SUFFIXES


@click.command()
@click.argument("picture", type=_common.PATH)
@click.argument("flow", type=_common.PATH)
@_common.output_option("The picture to write.", required=True)
@click.option(
    "--mode",
    type=click.Choice(["bilinear", "nearest"], case_sensitive=False),
    default="bilinear",
    show_default=True,
    help="How to read between pixels.",
)
@click.option(
    "--padding",
    type=click.Choice(["border", "zeros"], case_sensitive=False),
    default="border",
    show_default=True,
    help="What lies outside the picture.",
)
@_common.device_option
@_common.force_option
def warp(
    picture: Path,
    flow: Path,
    output: Path,
    mode: str,
    padding: str,
    device: torch.device,
    force: bool,
) -> None:
    """Rebuild the first picture from the second and their flow.

    PICTURE is the second of the pair. Pixels whose flow is unknown come out black.

    \b
      flowrecon warp b.png flow.flo -o rebuilt_a.png
    """
    _common.backend_on(device)
    _files.check_apart([output], [picture, flow])
    _files.check_file(output, IMAGE_SUFFIXES, force)
    image = fr.read_image(picture).to(device)
    vectors, valid = (tensor.to(device) for tensor in fr.read_flow(flow))
    _common.check_same_size(flow, vectors, picture, image)
    warped = fr.resample2d(image[None], vectors[None], mode=mode, padding=padding)[0]
    fr.write_image(_files.with_folder(output), warped * valid)
    _common.report(output)
