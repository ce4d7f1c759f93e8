"""The normal equations of a Gauss-Newton step on the flow, summed over cells of 4x4 pixels.

The residual r is the warped second frame less the first, without its local mean. With the gradient
g of the blurred guide, the channels of the result are the sums of ``g g`` (xx, xy and yy), of
``-g r`` (x and y), of the slope, of ``r r``, and of the pixels that count. The first six are
weighted. The slope is the dot product of g with the gradient of the warped frame, again without
its local mean. Unlike ``g g`` it holds no square of the noise, so it tells how fast the equations
really change with the flow.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.smooth.band_pass import BOX, filtered
from flowrecon._kernels.smooth.sums import CELL, SUMS, mean_square, trace
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

# A pixel has half its weight when its squared residual is this many times the frame's mean one,
# plus that which a squared error of this many px² in the flow would cause.
_NOISES, _SQUARED_ERROR = 2, 0.3


class NormalEquations(Call):
    first: Tensor
    coefficients: Tensor  # of the second frames' quintic B-splines
    guide: Tensor  # the first frames, from a `BAND_PASS` that centres
    flow: Tensor
    known: Tensor | None  # for the first frames and then the second ones
    before: Tensor | None  # the totals of the step before; without them, all weights are 1

    learnable = 0

    def check(self) -> None:
        check_planes("first", self.first, (None,) * 4)
        batch, channels, height, width = self.first.shape
        check_planes("coefficients", self.coefficients, self.first.shape, self.first)
        check_planes("guide", self.guide, (batch, 2 * channels, height, width), self.first)
        check_planes("flow", self.flow, (batch, 2, height, width), self.first)
        check_planes("known", self.known, (2 * batch, 1, height, width), self.first)
        check_planes("before", self.before, (batch, SUMS, 1, 1), self.first)

    def twin(self) -> Tensor:
        residual, counts = self._residual()
        (wx, wy), (gx, gy) = (
            _gradient(self.guide[:, 1::2] + residual),
            _gradient(self.guide[:, ::2]),
        )
        residual = residual - counts * filtered(residual, BOX) / filtered(counts, BOX).clamp_min(1)
        terms = gx * gx * counts, gx * gy * counts, gy * gy * counts, -gx * residual, -gy * residual
        equations = torch.stack([term.sum(1) for term in (*terms, (gx * wx + gy * wy) * counts)], 1)
        squares = residual.square().sum(1, keepdim=True)
        if self.before is not None:
            gradients = filtered(trace(equations), (0.5, 0.25))
            allowed = _NOISES * mean_square(self.before) + _SQUARED_ERROR * gradients + 1e-12
            equations = equations / (1 + (filtered(squares, (0.5, 0.25)) / allowed) ** 2)
        height, width = self.first.shape[2:]
        sums = torch.cat((equations, squares, counts), 1)
        sums = functional.pad(sums, (0, -width % CELL, 0, -height % CELL))
        return functional.avg_pool2d(sums, CELL) * CELL**2

    def forward(self, kernels: Kernels) -> Tensor:
        batch, channels, height, width = self.first.shape
        out = self.first.new_empty((batch, SUMS, -(-height // CELL), -(-width // CELL)))
        launch_stages(
            kernels,
            "normal_equations",
            (self.first, self.coefficients, self.guide, self.flow, self.known, self.before),
            (out,),
            reals=(_NOISES, _SQUARED_ERROR),
            scratch=2 * (channels + 1) + SUMS + 1,
            frame=self.first,
        )
        return out

    def _residual(self) -> tuple[Tensor, Tensor]:
        """The difference of the frames times the share by which a pixel counts, and that share."""
        shifts = self.flow.nan_to_num().clamp(-(2**25), 2**25)
        counts = torch.ones_like(shifts[:, :1])
        pixels, fractions = [], []
        for shift, dim in zip(shifts.split(1, 1), (3, 2), strict=True):
            size = shift.shape[dim]
            own = torch.arange(size, device=shift.device).view(-1, *[1] * (3 - dim))
            pixels.append(own + shift.floor().long())
            fractions.append(shift - shift.floor())
            for pixel in (own, pixels[-1] + (fractions[-1] >= 0.5)):
                counts = counts * ((pixel > 0) & (pixel < size - 1))
        if self.known is not None:
            first, second = self.known.chunk(2)
            known = _sampled(second, pixels, [[1 - t, t] for t in fractions])
            counts = counts * first * (8 * known - 7).clamp_min(0)
        warped = _sampled(self.coefficients, pixels, [_quintic(t) for t in fractions])
        return counts * (warped - self.first), counts


def _quintic(fraction: Tensor) -> list[Tensor]:
    """The weights of six neighbouring coefficients of a quintic B-spline."""
    sides = [
        [t**5, (t + 1) ** 5 - 6 * t**5, (t + 2) ** 5 - 6 * (t + 1) ** 5 + 15 * t**5]
        for t in (1 - fraction, fraction)
    ]
    return [weight / 120 for weight in (*sides[0], *sides[1][::-1])]


def _sampled(images: Tensor, pixels: list[Tensor], weights: list[list[Tensor]]) -> Tensor:
    """Weighted sums of the square whose middle follows these pixels. Both lists have x first."""
    height, width = images.shape[2:]
    back, total = len(weights[0]) // 2 - 1, torch.zeros_like(images)
    for j, down in enumerate(weights[1]):
        start = (pixels[1] + (j - back)).clamp(0, height - 1) * width
        for k, across in enumerate(weights[0]):
            index = (start + (pixels[0] + (k - back)).clamp(0, width - 1)).expand_as(images)
            taps = images.flatten(2).gather(2, index.flatten(2)).view_as(images)
            total = total + down * across * taps
    return total


def _gradient(images: Tensor) -> tuple[Tensor, Tensor]:
    return _derivative(images.mT).mT, _derivative(images)


def _derivative(images: Tensor) -> Tensor:
    """The derivative down the rows, to fourth order."""
    padded = functional.pad(images, (0, 0, 2, 2), "replicate")
    rows = [padded.narrow(2, k, images.shape[2]) for k in range(5)]
    return 2 / 3 * (rows[3] - rows[1]) - 1 / 12 * (rows[4] - rows[0])


NORMAL_EQUATIONS = Op("_normal_equations", NormalEquations)
