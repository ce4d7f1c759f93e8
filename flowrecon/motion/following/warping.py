"""Warps that are precise enough to measure with, and the upkeep of a flow that is carried along.

All tensors are ``(1, C, H, W)`` on the CPU.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.ops import resample2d, splat
from flowrecon.ops.blur import local_mean
from flowrecon.ops.unknown import filled, known_pixels

# The pole of the filter that turns samples into the coefficients of their cubic B-spline, and the
# distance at which its taps fall below the rounding of float32.
_POLE, _REACH = math.sqrt(3) - 2, 12
_MARGIN = 2  # the coefficients that a pixel at the rim needs beyond it
_SMOOTHING_RADIUS = 6
# Detail of a flow is noise up to the first length, and an object's edge from the second on.
_NOISE, _EDGE = 1.0, 2.0
_SAMPLES_EACH_WAY = 64


def without_gaps(maps: Tensor) -> Tensor:
    """The maps with their NaN pixels filled from those around them."""
    return filled(maps, known_pixels(maps)) if maps.isnan().any() else maps


def spline_warp(image: Tensor, flow: Tensor) -> Tensor:
    """`resample2d` of a finite image as a cubic spline, which goes on as its border does.

    The modes of `resample2d` would not do: bilinear blurs, and bicubic shifts a smooth picture by
    up to 0.05 px.
    """
    padded = functional.pad(image, (_REACH + _MARGIN,) * 4, "replicate")
    coefficients = _prefiltered(_prefiltered(padded, 3), 2)
    # Two bilinear reads along each axis weigh four coefficients as the spline does.
    whole = flow.floor()
    t = flow - whole
    s = 1 - t
    far_before, far_after = s * s * s / 6, t * t * t / 6
    before = 2 / 3 + t * t * (t / 2 - 1) + far_before
    reads = (
        (whole - far_before / before, before),
        (whole + 1 + far_after / (1 - before), 1 - before),
    )
    offset, result = torch.full((1, 2), _MARGIN, device=flow.device), torch.zeros_like(image)
    for across, width in reads:
        for down, height in reads:
            shift = torch.cat((across[:, :1], down[:, 1:]), 1)
            result += width[:, :1] * height[:, 1:] * resample2d(coefficients, shift, offset=offset)
    return result


def inverse(flow: Tensor) -> Tensor:
    """The flow that leads back. It is NaN where no vector ends."""
    reached = splat(torch.ones_like(flow[:, :1]), flow) > 0
    back = splat(-flow, flow, mode="average")
    return back.masked_fill(~reached, torch.nan)


def smoothed(flow: Tensor) -> Tensor:
    """A flow without its fine noise. Its affine part and the edges of objects stay."""
    rest = flow - _affine_part(flow, torch.ones_like(flow[:, :1], dtype=torch.bool))
    detail = rest - local_mean(local_mean(rest, _SMOOTHING_RADIUS), _SMOOTHING_RADIUS)
    length = detail.square().sum(1, keepdim=True).sqrt()
    return flow - detail * ((_EDGE - length) / (_EDGE - _NOISE)).clamp(0, 1)


def continued(flow: Tensor, known: Tensor) -> Tensor:
    """A flow whose other pixels move with the ``known`` ones, also in a turn or a stretch."""
    if known.all():
        return flow
    affine = _affine_part(flow, known)
    return flow.where(known, affine + filled(flow - affine, known.float()))


def _prefiltered(image: Tensor, dim: int) -> Tensor:
    """The spline's coefficients along one axis, which loses `_REACH` pixels at each end."""
    length = image.shape[dim] - 2 * _REACH
    result = image.narrow(dim, _REACH, length).clone()
    for k in range(1, _REACH + 1):
        both = image.narrow(dim, _REACH - k, length) + image.narrow(dim, _REACH + k, length)
        result += both.mul_(_POLE**k)
    return result.mul_(math.sqrt(3))


def _affine_part(flow: Tensor, known: Tensor) -> Tensor:
    """The affine flow that is nearest to a sample of the known vectors."""
    height, width = flow.shape[2:]
    down, across = (max(side // _SAMPLES_EACH_WAY, 1) for side in (height, width))
    rows, columns = np.nonzero(known[0, 0, ::down, ::across].numpy())
    if not len(rows):
        return torch.zeros_like(flow)
    places = np.stack((columns * across, rows * down)).astype(float)
    vectors = flow[0, :, ::down, ::across].numpy()[:, rows, columns].astype(float)
    centre, mean = places.mean(1, keepdims=True), vectors.mean(1, keepdims=True)
    places -= centre
    # The small addend keeps the slope finite where the known pixels lie in a line.
    spread = (places[:, None] * places).mean(2) + 1e-3 * np.eye(2)
    slopes = np.linalg.solve(spread, (places[:, None] * (vectors - mean)).mean(2))
    x, y = np.arange(width) - centre[0], np.arange(height) - centre[1]
    along_rows = torch.from_numpy(mean + slopes[0, :, None] * x).float()
    along_columns = torch.from_numpy(slopes[1, :, None] * y).float()
    return (along_rows[:, None] + along_columns[:, :, None])[None]
