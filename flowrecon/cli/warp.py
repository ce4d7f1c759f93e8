"""``flowrecon warp``."""

import warnings
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon._core.checks import check_same_size
from flowrecon.cli import _common
from flowrecon.io import destinations
from flowrecon.io.image import IMAGE_SUFFIXES, read_picture, to_samples, write_picture
from flowrecon.io.picture import Picture
from flowrecon.io.sources import Stack, is_animated, open_file

Warp = Callable[[Tensor], Tensor]


@click.command()
@click.argument("picture", type=_common.PATH)
@click.argument("flow", type=_common.PATH)
@_common.output_option("The picture to write.", required=True)
@click.option(
    "--mode",
    type=_common.Names(["bilinear", "nearest", "bicubic"], linear="bilinear", cubic="bicubic"),
    default="bilinear",
    show_default=True,
    help="How to read between pixels. A picture with a palette takes nearest by default.",
)
@click.option(
    "--padding",
    type=_common.Names(["border", "zeros", "reflection"], zero="zeros", reflect="reflection"),
    default="border",
    show_default=True,
    help="What lies outside the picture.",
)
@click.option(
    "--keep-depth",
    is_flag=True,
    help="Refuse a format that cannot hold the picture's own samples, instead of writing 8 bits.",
)
@_common.encoding_option
@_common.device_option
@_common.force_option
def warp(
    picture: Path,
    flow: Path,
    output: Path,
    mode: str,
    padding: str,
    keep_depth: bool,
    encoding: str | None,
    device: torch.device,
    force: bool,
) -> None:
    """Rebuild the first picture from the second and their flow.

    PICTURE is the second of the pair. Pixels whose flow is unknown come out black.

    The output keeps the picture's samples if its format can hold them: PNG, PGM, PPM or TIFF for
    16 bits, TIFF for signed integers and floats, and PNG, BMP or TIFF for a palette. Other depths
    are scaled up to 8 or 16 bits. Any other format gets 8 bits, with a warning if levels are lost.
    Labels without a palette look like any grey picture, so give them --mode nearest.

    \b
      flowrecon warp b.png flow.flo -o rebuilt_a.png
      flowrecon warp labels_b.png flow.flo -o labels_a.png --mode nearest
    """
    _common.backend_on(device)
    destinations.check_apart([output], [picture, flow])
    destinations.check_file(output, IMAGE_SUFFIXES, force)
    stored = _read_single(picture)
    source = click.get_current_context().get_parameter_source("mode")
    if stored.palette is not None and source is click.core.ParameterSource.DEFAULT:
        mode = "nearest"
    vectors, valid = (tensor.to(device) for tensor in fr.read_flow(flow, encoding=encoding))

    def move(image: Tensor) -> Tensor:
        check_same_size(flow, vectors, picture, image)
        batch = image[None].to(device), vectors[None].to(image.dtype)
        return fr.resample2d(*batch, mode=mode, padding=padding)[0].where(valid, 0).cpu()

    # A blend of two indices would be a third colour, so only nearest keeps a palette.
    labels = stored.palette is not None and stored.samples.dtype == np.uint8 and mode == "nearest"
    if (labels or stored.palette is None) and (keep_depth or _holds(output, stored)):
        result = _at_full_depth(stored, move)
    else:
        result = _in_bytes(stored, move, picture)
    write_picture(destinations.with_folder(output), result)
    if stored.palette is not None and result.palette is None:
        cure = "A .png output with --mode nearest keeps it."
        warnings.warn(f"The palette of {picture} became RGB. {cure}", stacklevel=1)
    _common.report(output)


def _read_single(path: Path) -> Picture:
    picture, file = read_picture(path), open_file(path, plain=True)
    if is_animated(path) or file.axes or (isinstance(file, Stack) and file.cut):
        raise ValueError(
            f"{path} has several pages or frames, but one flow moves one picture. Save the one "
            "that you want as a file of its own."
        )
    return picture


def _holds(path: Path, picture: Picture) -> bool:
    """Whether the format of this name holds the picture's samples, and its palette."""
    if (suffix := path.suffix.lower()) in (".tif", ".tiff"):
        return True
    if picture.palette is not None:
        return suffix in (".png", ".bmp")
    return picture.samples.dtype == np.uint16 and suffix in (".png", ".pgm", ".ppm", ".pnm")


def _at_full_depth(stored: Picture, move: Warp) -> Picture:
    dtype = stored.samples.dtype
    exact = np.promote_types(dtype, np.float32)
    moved = move(torch.from_numpy(stored.samples.transpose(2, 0, 1).astype(exact, order="C")))
    samples = moved.permute(1, 2, 0).numpy()
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        # A white of 1023 or 4095 moves to the type's own, so the brightness stays.
        gain = limits.max / (stored.white or limits.max)
        samples = np.rint(samples.astype(float) * gain).clip(limits.min, limits.max)
    return Picture(samples.astype(dtype), palette=stored.palette)


def _in_bytes(stored: Picture, move: Warp, path: Path) -> Picture:
    image, loss = stored.tensor(unknown=True), ""
    low, high = image.nan_to_num(torch.inf).min(), image.nan_to_num(-torch.inf).max()
    if low < 0 or high > 1:
        image = (image.double() - low).div((high.double() - low) or 1).float()
        least, most = np.nanmin(stored.samples), np.nanmax(stored.samples)
        loss = f"was stretched from {least:g} to {most:g} onto 8 bits"
    elif stored.samples.dtype != np.uint8:
        before, after = (len(x[~x.isnan()].unique()) for x in (image, (255 * image).round()))
        loss = f"has {before:,} levels, of which 8 bits keep {after}" if after < before else ""
    samples = to_samples("picture", move(image))
    if loss:
        warnings.warn(f"{path} {loss}. A .tif output keeps its values.", stacklevel=1)
    return Picture(samples)
