"""Locally affine flow, as a slanted surface such as a road gives, that breaks at edges."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.pixels import near
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

# Beyond this side, float32 loses a window's variance beside the squared coordinates.
MAX_SIDE = 512
# A vector's weight halves when its squared distance from the earlier fit is one over this.
_ROBUST = 3.0
# Added to the variances, it levels a plane along a direction in which it has no support.
_FLAT = 1.0
_LEAST_WEIGHT, _LEAST_LINK = 1e-9, 2e-9
_MOMENTS = 12


class Planes(Call):
    """Fits a plane around each pixel, by weighted least squares.

    The sums are handed on along the rows, the columns and the rows again, in steps that double up
    to ``longest``. They fall by a factor of e over ``reach`` pixels of one colour, and a step from
    black to white counts as ``edge`` pixels.
    """

    images: Tensor
    flow: Tensor
    weight: Tensor
    fitted: Tensor | None  # an earlier fit, far from which a vector weighs less
    longest: int
    reach: float
    edge: float

    learnable = 0

    def check(self) -> None:
        check_planes("images", self.images, (None,) * 4)
        pixels.check_like(self.images, 2, flow=self.flow, fitted=self.fitted)
        pixels.check_like(self.images, 1, weight=self.weight)
        checks.check_integer("longest", self.longest, 1, pixels.LONGEST_STEP)

    def twin(self) -> Tensor:
        flow, weight = self.flow, self.weight
        if self.fitted is not None:
            weight = weight / (1 + _ROBUST * (flow - self.fitted).square().sum(1, keepdim=True))
        x, y = pixels.coordinates(flow)
        x, y = x.float() - flow.shape[3] / 2, y.float() - flow.shape[2] / 2
        one = torch.ones_like(weight)
        terms = [one * term for term in (1, x, y, x * x, x * y, y * y)] + [flow, flow * x, flow * y]
        sums = self._spread(torch.cat(terms, 1) * (weight + _LEAST_WEIGHT))
        means = (sums[:, 1:] / sums[:, :1]).split([1] * 5 + [2] * 3, 1)
        mean_x, mean_y, xx, xy, yy, level, by_x, by_y = means
        xx, yy, xy = xx - mean_x**2 + _FLAT, yy - mean_y**2 + _FLAT, xy - mean_x * mean_y
        by_x, by_y = by_x - level * mean_x, by_y - level * mean_y
        rise = (yy * by_x - xy * by_y) * (x - mean_x) + (xx * by_y - xy * by_x) * (y - mean_y)
        return level + rise / (xx * yy - xy**2).clamp_min(_FLAT**2)

    def _spread(self, sums: Tensor) -> Tensor:
        for dy, dx in ((0, 1), (1, 0), (0, 1)):
            length = 1 + self.edge * pixels.contrast(self.images, dy, dx)
            link = (-length / self.reach).exp() * pixels.has_neighbour(sums, dy, dx)
            while dy + dx <= min(self.longest, sums.shape[2 if dy else 3] - 1):
                link = link.where(link > _LEAST_LINK, 0)
                behind = near(link, -dy, -dx) * pixels.has_neighbour(sums, -dy, -dx)
                sums = sums + link * near(sums, dy, dx) + behind * near(sums, -dy, -dx)
                link, dy, dx = link * near(link, dy, dx), 2 * dy, 2 * dx
        return sums

    def forward(self, kernels: Kernels) -> Tensor:
        inputs, out = (self.images, self.flow, self.weight, self.fitted), pixels.new(self.flow, 2)
        reals, scratch = (self.edge, self.reach, _ROBUST, _FLAT), 2 * (_MOMENTS + 1)
        launch_stages(kernels, "fit_planes", inputs, (out,), (self.longest,), reals, scratch)
        return out


PLANES = Op("_fit_planes", Planes)
