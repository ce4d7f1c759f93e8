"""The expected error of a flow's vectors, judged from the frames and from the flow's own shape."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.uncertainty import residuals as cells
from flowrecon.fit.frames import Frames

# At a cut, most vectors are expected to be off by more than this many pixels.
_LOST = 5.0


def expected_error(greys: Frames, flow: Tensor) -> Tensor:
    """``(N, 1, H, W)`` in pixels, for a finite flow."""
    sums = backend.run(cells.RESIDUALS, *greys, flow)
    near = cells.window(sums)
    wide = cells.Window(*cells.pooled(torch.cat(near, 1), 3).split(1, 1))
    mean = sums[:, cells.FLOW]
    smooth = cells.pooled(mean, 1, "replicate")
    rough = cells.pooled((mean - smooth).norm(dim=1, keepdim=True), 1, "replicate")
    spread = (smooth - cells.pooled(smooth, 3, "replicate")).norm(dim=1, keepdim=True)
    error = (2 * (_precision(near, 36) + _precision(wide, 324) / 3) * rough).sqrt()
    error += 3.7 * _clash(near) * _clash(wide) * cells.pooled(spread, 3, "replicate")
    error += 0.06 * (1 - near.share).square() * mean.norm(dim=1, keepdim=True)
    error += _clash(wide) ** 50
    return cells.at_pixels(error, flow.shape).contiguous()


def are_unrelated(uncertainty: Tensor) -> Tensor:
    """Which pairs have frames that share nothing, as at a cut. ``(N,)``, on the same device."""
    sparse = uncertainty[..., :: cells.CELL, :: cells.CELL]
    return (sparse > _LOST).sum((1, 2, 3)) > (sparse <= _LOST).sum((1, 2, 3))


def _precision(seen: cells.Window, count: int) -> Tensor:
    xx, xy, yy = cells.definite(seen.xx, seen.xy, seen.yy)
    damping = 1e-9 + 0.01 * (xx + yy + seen.clash)
    xx, yy = xx + damping, yy + damping
    return ((seen.square + 1e-8) * (xx + yy) / (xx * yy - xy * xy) / count).sqrt()


def _clash(seen: cells.Window) -> Tensor:
    return (seen.clash + 1e-9) / (seen.clash + (seen.xx + seen.yy).clamp_min(0) + 1e-9)
