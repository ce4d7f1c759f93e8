"""The flows among which `LKNet` chooses, and what the frames say about each. None of it learns."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.ops.blur import local_mean
from flowrecon.ops.pyramid import resize, scale_flow
from flowrecon.ops.warp import in_frame, resample2d

# Each window is the one before, blurred again by a box of this radius.
WINDOWS = 1, 2, 4, 8
# Brightness may change between the frames, if it does so evenly within this radius. No pixel counts
# for more than this change, or a hidden one would seem to change the light of all around it.
_LIGHT_RADIUS, _MOST_LIGHT = 12, 0.02
# About the square of the rounding to 8 bits. Smaller gradients and residuals count as none.
_FLOOR = 1e-6
# A pixel loses its say as its squared residual exceeds the first of these, plus the second as a
# share of its squared gradient. So neither a hidden pixel nor one strong edge decides a window.
_USUAL_RESIDUAL, _USUAL_MISS = 1e-4, 0.01
# In the flow's pixels. The linear model of the frames holds no further.
_LONGEST_STEP = 3.0


class Pair(NamedTuple):
    """The frames on which the flows start and end, in grey: ``(N, 1, h, w)`` each."""

    first: Tensor
    second: Tensor


def lucas_kanade(pair: Pair, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Newton steps for each of `WINDOWS`, from frames of about twice the flow's size.

    A window gives two steps. One takes the flow to be constant within it, which removes noise. The
    other takes only the flow's error to be constant, which keeps detail.

    Returns:
        The steps ``(N, 2*len(WINDOWS), 2, h, w)``, and ``len(WINDOWS) + 3`` cues: each window's
        texture, how much of the texture runs both ways, the residual, and the share of the pixels
        that stay in the frame.
    """
    sums, residual, inside = _normal_equations(pair, flow)
    scatter = local_mean(residual, 1) + _USUAL_MISS * (sums[:, :1] + sums[:, 2:3])
    sums = sums * (1 + scatter / _USUAL_RESIDUAL) ** -0.75
    windows = []
    for radius in WINDOWS:
        windows.append(sums := local_mean(sums, radius))
    xx, xy, yy, targets = torch.stack(windows, 1).tensor_split((1, 2, 3), 2)
    # Where a window has no texture in some direction, the damping keeps the flow as it is.
    texture = xx + yy
    damping = 1e-3 * texture + _FLOOR
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    u, v = flow[:, None].split(1, 2)
    along_x, along_y = targets.split(2, 2)
    # The first target of each direction is for the flow itself, and the second for its error.
    along_x = torch.cat((along_x[:, :, :1] + (damping - xx) * u - xy * v, along_x[:, :, 1:]), 2)
    along_y = torch.cat((along_y[:, :, :1] + (damping - yy) * v - xy * u, along_y[:, :, 1:]), 2)
    steps = torch.stack((yy * along_x - xy * along_y, xx * along_y - xy * along_x), 3)
    steps = (steps / determinant[:, :, None]).clamp(-_LONGEST_STEP, _LONGEST_STEP)
    both_ways = 4 * determinant[:, 1] / (xx[:, 1] + yy[:, 1]).square()
    energies = in_decades(torch.cat((texture[:, :, 0], residual), 1))
    return steps.flatten(1, 2), torch.cat((energies, both_ways, inside), 1)


def _normal_equations(pair: Pair, flow: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """At the flow's size: the seven sums of the equations, the squared residual, and `in_frame`."""
    (height, width), (rows, columns) = pair.first.shape[2:], flow.shape[2:]
    zoom_x, zoom_y = width / columns, height / rows
    spread = resize(flow, (height, width))
    pixels = scale_flow(spread, zoom_x, zoom_y)
    warped = resample2d(pair.second, pixels, mode="bicubic")
    inside = in_frame(pixels).to(flow.dtype)
    residual = (pair.first - warped) * inside
    residual = residual - local_mean(residual.clamp(-_MOST_LIGHT, _MOST_LIGHT), _LIGHT_RADIUS)
    # Central differences of the two frames' mean, for each of the flow's pixels.
    both = functional.pad(pair.first + warped, (1, 1, 1, 1), mode="replicate")
    x = (both[..., 1:-1, 2:] - both[..., 1:-1, :-2]) * (inside * (zoom_x / 4))
    y = (both[..., 2:, 1:-1] - both[..., :-2, 1:-1]) * (inside * (zoom_y / 4))
    target = residual + x * spread[:, :1] + y * spread[:, 1:]
    products = x * x, x * y, y * y, x * target, x * residual, y * target, y * residual
    means = resize(torch.cat((*products, residual * residual, inside), 1), (rows, columns))
    return means[:, :7], means[:, 7:8], means[:, 8:]


def around(maps: Tensor, distance: int) -> Tensor:
    """``(N, 4, C, h, w)``: the values at this distance above, below, to the left and the right."""
    height, width = maps.shape[2:]
    padded = functional.pad(maps, (distance,) * 4, mode="replicate")
    corners = (0, 1), (2, 1), (1, 0), (1, 2)
    views = [padded[..., y * distance :, x * distance :][..., :height, :width] for y, x in corners]
    return torch.stack(views, 1)


def mismatch(pair: Pair, flows: Tensor) -> Tensor:
    """How badly each of the flows ``(N, K, 2, h, w)`` reconstructs each pixel's surroundings."""
    batch, count = flows.shape[:2]
    seconds = pair.second.repeat_interleave(count, 0)
    warped = resample2d(seconds, flows.flatten(0, 1)).unflatten(0, (batch, count))[:, :, 0]
    return in_decades(local_mean((warped - pair.first).square(), 1))


def in_decades(energy: Tensor) -> Tensor:
    """Squares of grey levels on a logarithmic scale, on which they lie at about 0 ± 1."""
    return (energy + _FLOOR).log10() * 0.5 + 2
