"""``flowrecon demo``."""

import time
from collections.abc import Sequence
from pathlib import Path

import click
import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr
from flowrecon.cli import _common
from flowrecon.cli._sheet import curve_of, sheet_of
from flowrecon.io import destinations
from flowrecon.io.image import IMAGE_SUFFIXES
from flowrecon.io.picture import Picture
from flowrecon.training.muon import Muon

_WHITE_ERROR = 10
_QUICK = 4
_STEPS, _QUICK_STEPS, _RATE = 30, 10, 0.03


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
    """Fit the flow of a built-in stereo pair, train a network on it, and draw both."""
    destinations.check_file(output, IMAGE_SUFFIXES, force)
    click.echo(f"Backend: {_common.backend_on(device)}, on {device}")
    first, second, truth, valid = (tensor[None].to(device) for tensor in motorcycle())
    small = _shrink(first, second, truth, valid)
    if quick:
        first, second, truth, valid = small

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
    panels |= _training_panels(small, _QUICK_STEPS if quick else _STEPS)
    fr.write_image(destinations.with_folder(output), sheet_of(panels, columns=3))
    _common.report(output)
    _common.report_scale(longest)


def _shrink(first: Tensor, second: Tensor, truth: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
    """The truth is known in a block only if it is known at all of the block's pixels."""
    first, second, truth, share = (
        functional.avg_pool2d(tensor.float(), _QUICK) for tensor in (first, second, truth, valid)
    )
    return first, second, truth / _QUICK, share == 1


def _train(first: Tensor, second: Tensor, steps: int) -> tuple[list[float], list[Tensor]]:
    """Teach a new network by the frames alone. Gives the loss and the flow at each step."""
    with torch.random.fork_rng(()):
        torch.default_generator.manual_seed(0)
        network = fr.models.LKNet().to(first.device)
    criterion = fr.UnsupervisedLoss.from_recipe("default", masking={"occlusion": None})
    clip, optimizer = torch.stack((first, second), 2), Muon(network.parameters())
    losses, flows = [], []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (steps - step) / steps)
        optimizer.zero_grad()
        loss = criterion(clip, levels := network(clip)).mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        flows.append(fr.resize_flow(levels[0].detach(), (first.shape[2], first.shape[3])))
    return losses, flows


def _training_panels(pair: Sequence[Tensor], steps: int) -> dict[str, Tensor]:
    """Train on the small pair, and report on it."""
    first, second, truth, valid = pair
    start = time.perf_counter()
    losses, flows = _train(first, second, steps)
    before, after = (fr.epe(flows[step], truth, valid).item() for step in (0, -1))
    size, seconds = f"{first.shape[3]}x{first.shape[2]}", time.perf_counter() - start
    click.echo(f"Trained a new network on {size} without labels: {steps} steps in {seconds:.1f} s")
    click.echo(f"Its loss: {losses[0]:.2f} before, {losses[-1]:.2f} after")
    click.echo(f"Its end-point error: {before:.1f} px before, {after:.2f} px after")
    early, last = (fr.flow_to_rgb(flows[i], max_flow=_common.longest(truth[0])) for i in (2, -1))
    return {
        "A new network trains without labels": curve_of(losses, first.shape[2] / first.shape[3]),
        "Its flow at step 3": early,
        f"Its flow at step {steps}": last,
    }
