"""Each cell's expected end-point error. docs/dev/fit-method.md gives the model in words."""

from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._kernels.uncertainty.residuals import (
    CELL,
    CHANNELS,
    FLOW,
    ROUNDING,
    Window,
    coordinates,
    definite,
    pooled,
    ramp,
    window,
)
from flowrecon._native import Call, Kernels, Op

# The near, the middle and the wide window have 12, 36 and 108 pixels a side.
_SAMPLES = 36, 324, 2916
_SCRATCH = 29


class Weights(NamedTuple):
    """The constants that were fitted to true errors, on natural and on lab frames alike."""

    gain: float = 2.6  # of the geometric mean of precision and roughness
    near: float = 0.9  # the near window's part in the precision
    mismatch: float = 1.5  # of the flow's length and spread, where the frames differ
    leaving: float = 0.06  # of the length of a vector that leaves the frame
    unseen: float = 0.6  # of the variance of a common offset that noise would hide


WEIGHTS = Weights()


class CellErrors(Call):
    """Gives the error, a vote that the frames are unrelated, and the weight of that vote."""

    sums: Tensor

    learnable = 0

    def check(self) -> None:
        check_planes("sums", self.sums, (None, CHANNELS, None, None))

    def twin(self) -> Tensor:
        near, flow = window(self.sums), self.sums[:, FLOW]
        # The larger windows weigh each near one by the inverse of its noise.
        weighed = pooled(torch.cat(near, 1) * near.share / (near.square + ROUNDING), 3)
        middle, wide = (Window(*sums.split(1, 1)) for sums in (weighed, pooled(weighed, 9)))
        close, between, far = map(_Solved, (near, middle, wide), _SAMPLES)

        # Noise and unresolved detail leave the flow rough, as far as the frames allow them to.
        once = _smoothed(flow, 1)
        rough = _length(flow - 2 * once + _smoothed(once, 1)) + 0.08 * _length(flow - once)
        roughness = _smoothed(rough.sqrt(), 1) ** 2 + 0.02 * far.precision
        precision = far.precision + WEIGHTS.near * close.precision
        error = WEIGHTS.gain * (precision * roughness).sqrt()

        # Where the frames differ by more than noise at all three sizes, the match is lost.
        differs = (near.square - 0.35 * near.clash).clamp_min(0) / (near.square + 1e-6)
        differs = differs * (near.clash + 1e-9) / (near.clash + close.texture + 1e-9)
        around, smooth = _smoothed(differs, 3), _smoothed(once, 3)
        speed, spread = _length(flow), _length(smooth - _smoothed(smooth, 9))
        lost = differs * around * _smoothed(around, 9)
        error = error + WEIGHTS.mismatch * lost * (speed + spread)
        error = error + WEIGHTS.leaving * (1 - near.share) ** 2 * speed

        # Nothing vouches for the flow of a blank region, and little for a hole in a texture.
        blank = 1 / (1 + (far.texture / (0.01 * wide.clash + 0.003)) ** 2)
        hole = 1 - ramp(between.texture / (middle.clash + 0.3), 0.02, 0.08)
        hole = hole * ramp(far.texture / (wide.clash + 0.3), 0.1, 0.3)
        error = error + blank * (1 + speed / 2) + hole / 2

        # A common offset shows as a step, beyond its own scatter and the spline's bias.
        offset = (far.squared_step - 7 * far.scatter - 0.015**2).clamp_min(0)
        local = (between.squared_step - far.squared_step - 9 * between.scatter - 0.03**2).clamp_min(
            0
        )
        error = (error**2 + offset + local + WEIGHTS.unseen * far.scatter).sqrt()

        # A cell whose vector leaves the frame has half a vote, since a pan does that too.
        x, y = coordinates(flow, flow.shape)
        x, y = x + 0.5 + flow[:, :1] / CELL, y + 0.5 + flow[:, 1:] / CELL
        beyond = torch.maximum(torch.maximum(-x, x - x.shape[3]), torch.maximum(-y, y - y.shape[2]))
        left = beyond.clamp(0, 1) / 2
        return torch.cat((error, left + near.share * _unrelated(near), left + near.share), 1)

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.sums.new_empty((len(self.sums), 3, *self.sums.shape[2:]))
        launch_stages(kernels, "cell_errors", (self.sums,), (out,), (), WEIGHTS, _SCRATCH)
        return out


def _smoothed(planes: Tensor, step: int) -> Tensor:
    return pooled(planes, step, "replicate")


def _length(flow: Tensor) -> Tensor:
    return flow.norm(dim=1, keepdim=True)


class _Solved:
    """Lucas and Kanade's step in a window.

    Attributes:
        texture: The trace of the structure tensor.
        precision: The step's standard error if the gradients had no noise.
        scatter: Its variance with that noise.
    """

    def __init__(self, seen: Window, samples: int) -> None:
        self.texture = (seen.xx + seen.yy).clamp_min(0)
        xx, xy, yy = definite(seen.xx, seen.xy, seen.yy)
        damping = 0.01 * (xx + yy + seen.clash) + 1e-9
        xx, yy = xx + damping, yy + damping
        inverse = 1 / (xx * yy - xy * xy)
        u, v = yy * seen.pull_x - xy * seen.pull_y, xx * seen.pull_y - xy * seen.pull_x
        self.squared_step = (u * inverse) ** 2 + (v * inverse) ** 2
        variance = (seen.square + 1e-8) * (xx + yy) * inverse / samples
        self.precision = variance.sqrt()
        self.scatter = variance * (1 + seen.clash / (4 * self.texture + 0.1 * seen.clash + 1e-9))


def _unrelated(near: Window) -> Tensor:
    """Whether the wide window's residual is a strong picture, and its gradients share nothing."""
    terms = near.share, near.square, near.xx + near.yy, near.clash
    share, square, texture, clash = pooled(pooled(torch.cat(terms, 1), 3), 9).split(1, 1)
    clash = clash + ROUNDING
    strong = ramp(square / (share + 1e-6), 0.02**2, 0.03**2)
    return strong * ramp(square / clash, 0.4, 0.55) * (1 - ramp(texture / clash, 0.1, 0.25))


CELL_ERRORS = Op("_cell_errors", CellErrors)
