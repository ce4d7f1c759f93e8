"""Locally affine flow, as a slanted surface such as a road gives, that breaks at edges."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.fit.filters import add_linked

# Beyond this side, float32 loses a window's variance beside the squared coordinates.
MAX_SIDE = 512
# A vector's influence falls by a factor of e over this many pixels of one colour.
_REACH = 12.0
# A step from black to white counts as this many pixels.
_EDGE = 300.0
# Keeps products clear of denormal numbers, which are slow.
_LEAST = 1e-9
# A vector's weight halves when its squared distance from the plane is one over this.
_ROBUST = 3.0
# Along the rows, the columns and the rows again, which lets influence go round a corner.
_PASSES = (3, 2, 3)
# Added to the variances, it flattens a plane along a direction in which it has no support.
_FLAT = 1.0


class Planes:
    """Fits a plane around each pixel of ``image``, to the vectors that no edge parts from it."""

    def __init__(self, image: Tensor) -> None:
        self.links = {dim: _links(image, dim) for dim in (2, 3)}
        y, x = (
            torch.arange(n, device=image.device, dtype=image.dtype) - n / 2 for n in image.shape[2:]
        )
        self.x, self.y = x, y = torch.broadcast_tensors(x, y[:, None])
        self.powers = torch.stack((torch.ones_like(x), x, y, x * x, x * y, y * y))

    def __call__(self, flow: Tensor, trust: Tensor) -> Tensor:
        """The planes' flow. ``trust`` weighs each vector, and outliers then count less."""
        misfit = (self._least_squares(flow, trust) - flow).square().sum(1, keepdim=True)
        return self._least_squares(flow, trust / (1 + _ROBUST * misfit))

    def _least_squares(self, flow: Tensor, weight: Tensor) -> Tensor:
        x, y, weight = self.x, self.y, weight + _LEAST
        flow = flow * weight
        sums = self._spread(torch.cat((self.powers * weight, flow, flow * x, flow * y), 1))
        means = (sums[:, 1:] / sums[:, :1]).split((1, 1, 1, 1, 1, 2, 2, 2), 1)
        mean_x, mean_y, xx, xy, yy, mean_flow, flow_x, flow_y = means
        xx, yy, xy = xx - mean_x**2 + _FLAT, yy - mean_y**2 + _FLAT, xy - mean_x * mean_y
        flow_x, flow_y = flow_x - mean_flow * mean_x, flow_y - mean_flow * mean_y
        determinant = (xx * yy - xy**2).clamp_min(_FLAT**2)
        slope_x = (yy * flow_x - xy * flow_y) / determinant
        slope_y = (xx * flow_y - xy * flow_x) / determinant
        return mean_flow + slope_x * (x - mean_x) + slope_y * (y - mean_y)

    def _spread(self, sums: Tensor) -> Tensor:
        """Each round hands the sums on to both sides, twice as far as the round before."""
        for dim in _PASSES:
            for distance, links in self.links[dim].items():
                sums = add_linked(sums, links, (distance, 0) if dim == 2 else (0, distance))
        return sums


def _links(image: Tensor, dim: int) -> dict[int, Tensor]:
    """For powers of two, how much arrives from that far ahead along ``dim``, and from behind."""
    length = image.diff(dim=dim).abs_().mean(1, keepdim=True).mul_(_EDGE).add_(1)
    links, distance = {}, 1
    while distance <= 64 and length.shape[dim]:
        link, rows = (length / -_REACH).clamp_min_(-20).exp_(), (0, 0) * (3 - dim)
        ends = (0, distance), (distance, 0)
        links[distance] = torch.cat([functional.pad(link, rows + end) for end in ends], 1)
        count = max(length.shape[dim] - distance, 0)
        length = length.narrow(dim, 0, count) + length.narrow(dim, length.shape[dim] - count, count)
        distance *= 2
    return links
