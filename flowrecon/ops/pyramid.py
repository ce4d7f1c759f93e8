"""Flows and images at other sizes, and the units in which networks emit flow."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.precision import widen
from flowrecon._kernels.resize import RESIZE
from flowrecon._kernels.shrink import SHRINK

UNITS = ("level", "image", "pwcnet", "deepethogram", "normalized")


def resize(image: Tensor, size: tuple[int, int], *, antialias: bool = False) -> Tensor:
    """Resize ``(N, C, H, W)`` bilinearly, with half-pixel centres."""
    if tuple(image.shape[2:]) == tuple(size):
        return image
    if not antialias:
        return backend.run(RESIZE, image, size, False)
    return backend.run(SHRINK, image, size, True)


def resize_frames(frames: Tensor, size: tuple[int, int], *, antialias: bool = False) -> Tensor:
    """Resize each frame of ``(N, C, T, H, W)`` once."""
    if tuple(frames.shape[3:]) == tuple(size):
        return frames
    # Channels and frames merge without a copy only in the order in which they lie in memory.
    stacked = frames.stride(1) < frames.stride(2)
    planes = frames.transpose(1, 2) if stacked else frames
    resized = resize(planes.flatten(1, 2), size, antialias=antialias).unflatten(
        1, planes.shape[1:3]
    )
    return resized.transpose(1, 2) if stacked else resized


def scale_flow(flow: Tensor, x: float, y: float) -> Tensor:
    # Comparing symbolic ratios would tie a compiled graph to one aspect ratio.
    if not torch.compiler.is_compiling() and x == y:
        return flow if x == 1 else flow * x
    # Filled on the device, since a copy from the host would wait for a GPU.
    wide = widen(flow)
    factors = torch.cat((wide.new_full((1, 1, 1), x), wide.new_full((1, 1, 1), y)))
    return (wide * factors).to(flow.dtype)


def resize_flow(flow: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize a flow and rescale its vectors to pixels of the new size.

    Like torch's ``interpolate``, it rounds each position to float32, which moves it by up to about
    1e-7 times the side.

    Args:
        flow: ``(N, 2, h, w)`` in pixels; channel 0 points right, channel 1 down.
        size: The new ``(height, width)``.

    Example:
        >>> fr.resize_flow(torch.ones(1, 2, 2, 2), (4, 8))[0, :, 0, 0]
        tensor([4., 2.])
    """
    checks.check_flow("flow", flow)
    size = checks.check_size("size", size)
    if tuple(flow.shape[2:]) == size:
        return flow
    return backend.run(RESIZE, flow, size, True)


def check_units(units: str | float) -> str | float:
    """Require one of the names, or a number above 0."""
    if not isinstance(units, str):
        return checks.check_number("units", units)
    checks.check_choice("units", units, UNITS)
    return units


def to_pixels(flow: Tensor, image_size: tuple[int, int], units: str | float) -> Tensor:
    """Convert a network's raw output to pixels of its own level.

    Args:
        flow: ``(N, 2, h, w)``, as the network emits it.
        image_size: The ``(height, width)`` of the full-size frames.
        units: ``"level"`` (pixels of the level itself), ``"image"`` (pixels of the full-size
            frames), ``"pwcnet"`` (those divided by 20), a number (those divided by it),
            ``"normalized"`` (the frames' width and height are 2 each) or ``"deepethogram"`` (level
            pixels that move ``w / (w - 1)`` times too far; a side of one pixel is left as it is).

    Example:
        >>> fr.to_pixels(torch.ones(1, 2, 16, 16), (64, 64), "pwcnet")[0, :, 0, 0]
        tensor([5., 5.])
    """
    checks.check_flow("flow", flow)
    image_size = checks.check_size("image_size", image_size)
    gains = pixel_gains((flow.shape[2], flow.shape[3]), image_size, units)
    return flow if units == "level" else scale_flow(flow, *gains)


def pixel_gains(
    size: tuple[int, int], image_size: tuple[int, int], units: str | float
) -> tuple[float, float]:
    """What :func:`to_pixels` multiplies u and v by."""
    units = check_units(units)
    height, width = size
    if units == "level":
        return 1, 1
    if units == "deepethogram":
        return width / max(width - 1, 1), height / max(height - 1, 1)
    if units == "normalized":
        return width / 2, height / 2
    gain = {"pwcnet": 20, "image": 1}[units] if isinstance(units, str) else units
    return gain * width / image_size[1], gain * height / image_size[0]
