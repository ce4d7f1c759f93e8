"""``flowrecon demo``."""

import time
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr
from flowrecon.cli import _common
from flowrecon.io import destinations
from flowrecon.io.image import IMAGE_SUFFIXES, to_samples
from flowrecon.io.picture import Picture

_PANEL_WIDTH = 400
_LABEL_HEIGHT = 24
_GAP = 4
_WHITE_ERROR = 10
_QUICK = 4


def motorcycle() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """scikit-image's stereo pair: the left and right view, the true flow and where it is known."""
    from skimage import data

    left, right, samples = data.stereo_motorcycle()
    disparity = torch.from_numpy(samples)[None]
    valid = disparity.isfinite()
    flow = torch.where(valid, fr.disparity_to_flow(disparity[None])[0], 0)
    return Picture(left).tensor(), Picture(right).tensor(), flow, valid


@click.command()
@_common.output_option("The picture to write.", default="demo.png", show_default=True)
@click.option("--quick", is_flag=True, help="Fit the pair at a quarter of its width and height.")
@_common.device_option
@_common.force_option
def demo(output: Path, quick: bool, device: torch.device, force: bool) -> None:
    """Fit the flow of a built-in stereo pair, score it and draw it."""
    destinations.check_file(output, IMAGE_SUFFIXES, force)
    click.echo(f"Backend: {_common.backend_on(device)}, on {device}")
    first, second, truth, valid = (tensor[None].to(device) for tensor in motorcycle())
    if quick:
        first, second, truth, valid = _shrink(first, second, truth, valid)

    start = time.perf_counter()
    with _common.fitting_bar() as progress:
        flow = fr.fit_flow(first, second, progress=progress)
    reconstruction = fr.resample2d(second, flow)
    similarities = [fr.ssim(first, image).mean().item() for image in (second, reconstruction)]
    errors = [fr.epe(guess, truth, valid).item() for guess in (torch.zeros_like(flow), flow)]
    click.echo(f"Fitted {flow.shape[3]}x{flow.shape[2]} in {time.perf_counter() - start:.1f} s")
    click.echo(f"SSIM: {similarities[0]:.3f} before, {similarities[1]:.3f} after")
    click.echo(f"End-point error: {errors[0]:.1f} px before, {errors[1]:.2f} px after")

    longest = _common.longest(truth[0])
    error = (flow - truth).norm(dim=1, keepdim=True) * valid / _WHITE_ERROR
    panels = {
        "First frame": first,
        "Second frame": second,
        f"First frame, rebuilt from the second (SSIM {similarities[1]:.2f})": reconstruction,
        "Fitted flow": fr.flow_to_rgb(flow, max_flow=longest),
        "True flow (black: unknown)": fr.flow_to_rgb(truth, max_flow=longest, valid=valid),
        f"End-point error (mean {errors[1]:.2f} px; white: {_WHITE_ERROR} px)": error,
    }
    fr.write_image(destinations.with_folder(output), _sheet(panels, columns=3))
    _common.report(output)
    _common.report_scale(longest)


def _shrink(first: Tensor, second: Tensor, truth: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
    """The truth is known in a block only if it is known at all of the block's pixels."""
    first, second, truth, share = (
        functional.avg_pool2d(tensor.float(), _QUICK) for tensor in (first, second, truth, valid)
    )
    return first, second, truth / _QUICK, share == 1


def _sheet(panels: dict[str, Tensor], columns: int) -> Tensor:
    """Lay pictures ``(1, C, H, W)`` of one size out in a grid, each under its label."""
    from PIL import Image, ImageDraw, ImageFont

    height, width = next(iter(panels.values())).shape[2:]
    size = (_PANEL_WIDTH, round(_PANEL_WIDTH * height / width))
    across, down = size[0] + _GAP, size[1] + _LABEL_HEIGHT
    rows = -(-len(panels) // columns)
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for index, (label, panel) in enumerate(panels.items()):
        left, top = index % columns * across + _GAP, index // columns * down
        picture = Image.fromarray(to_samples(label, panel[0].expand(3, -1, -1)))
        sheet.paste(picture.resize(size), (left, top + _LABEL_HEIGHT))
        draw.text((left, top + _GAP), label, "black", font)
    return Picture(np.asarray(sheet)).tensor()
