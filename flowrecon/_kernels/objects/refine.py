"""Variational refinement, by Gauss-Newton steps that over-relaxation solves."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.pixels import near
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Call, Kernels, Op

# These are explained in refine.h.
_KEYS, _OWN_SLOPE, _OUTLIER, _FAINT, _DAMPING, _GAIN = -0.5, 0.4, 0.2, 0.005, 0.01, 1.3
_AROUND = (0, 1), (1, 0), (0, -1), (-1, 0)
MOST_SWEEPS = 64


class Refine(Call):
    """Lowers robust terms for the steps of grey between neighbours, for brightness, and for the
    flow's total variation, which counts less across the edges of ``images``.
    """

    images: Tensor
    grey: Tensor
    usable: Tensor | None
    flow: Tensor
    visible: Tensor | None
    warps: int
    sweeps: int  # of the solver, for each warp
    smoothness: float
    edge: float
    first_epsilon: float  # below this difference between neighbours, the variation is squared
    last_epsilon: float
    faint: float  # steps of grey below this count less
    brightness: float
    slowest: float  # the share of an error that one plain sweep is expected to leave at most
    longest: float  # the most that one warp moves a vector along a side

    learnable = 0

    def check(self) -> None:
        pixels.check_pairs("images", self.images)
        pixels.check_like(self.images, 1, grey=self.grey, usable=self.usable)
        pixels.check_flow(self.flow, self.images)
        pixels.check_like(self.flow, 1, visible=self.visible)
        checks.check_integer("warps", self.warps, 1)
        checks.check_integer("sweeps", self.sweeps, 1, MOST_SWEEPS)

    def twin(self) -> Tensor:
        flow = self.flow
        for warp in range(self.warps):
            late = warp / (self.warps - 1) if self.warps > 1 else 1
            links = self._links(flow, self.first_epsilon ** (1 - late) * self.last_epsilon**late)
            step = self._solve(flow, links, self._data(flow))
            flow = flow + (_GAIN * step).clamp(-self.longest, self.longest)
        return flow.contiguous()

    def _links(self, flow: Tensor, epsilon: float) -> list[Tensor]:
        """The weight of the smoothness term towards each of `_AROUND`."""
        links = []
        for at in _AROUND[:2]:
            alike = pixels.likeness(self.edge * pixels.contrast(self.images[: len(flow)], *at))
            change = (near(flow, *at) - flow).square().sum(1, keepdim=True) + epsilon**2
            links.append(self.smoothness * alike * change.rsqrt() * pixels.has_neighbour(flow, *at))
        return [*links, near(links[0], 0, -1), near(links[1], -1, 0)]

    def _data(self, flow: Tensor) -> Tensor:
        """The data terms' normal equations: xx, xy and yy, and the two right-hand sides."""
        grey, other = self.grey[: len(flow)], pixels.opposite(self.grey, len(flow))
        value, slope = _bicubic(other, pixels.Landing(flow))
        own = torch.cat([near(grey, dy, dx) - near(grey, -dy, -dx) for dy, dx in _AROUND[:2]], 1)
        error, slope = value - grey, slope.lerp(own / 2, _OWN_SLOPE)
        mask = (4 * pixels.comparable(flow, self.usable) - 3).clamp(0, 1)
        mask = mask if self.visible is None else mask * self.visible
        terms = [_normal(slope, error) * self.brightness * (error**2 + _FAINT**2).rsqrt()]
        for at in filter(any, pixels.SQUARE):
            step, gap = near(grey, *at) - grey, near(error, *at) - error
            height = self.faint**2 + (step * (step + gap)).relu()
            weight = _OUTLIER * (height + gap**2 / 2) / (_OUTLIER * height + gap**2) ** 2
            terms.append(_normal(near(slope, *at) - slope, gap) * weight * near(mask, *at))
        return pixels.total(terms) * mask

    def _solve(self, flow: Tensor, links: list[Tensor], data: Tensor) -> Tensor:
        def pull(field: Tensor, centre: Tensor | int) -> Tensor:
            pairs = zip(links, _AROUND, strict=True)
            return pixels.total([link * (near(field, *at) - centre) for link, at in pairs])

        xx, xy, yy, right = data.split([1, 1, 1, 2], 1)
        right, linked = right + pull(flow, flow), pixels.total(links) + _DAMPING
        determinant = (xx * yy - xy**2).relu() + linked * (xx + yy + linked)
        diagonal, across = (torch.cat((yy, xx), 1) + linked) / determinant, -xy / determinant
        older, newer, factor = (
            torch.zeros_like(flow),
            diagonal * right + across * right.flip(1),
            2.0,
        )
        for _ in range(self.sweeps):
            factor = 1 / (1 - self.slowest**2 * factor / 4)
            sums = right + pull(newer, 0)
            older, newer = newer, older + factor * (diagonal * sums + across * sums.flip(1) - older)
        return (older + newer) / 2

    def forward(self, kernels: Kernels) -> Tensor:
        flows = [pixels.new(self.flow, 2) for _ in range(min(self.warps, 2))]
        inputs = self.images, self.grey, self.usable, self.flow, self.visible
        prior = self.smoothness, self.edge, self.first_epsilon, self.last_epsilon
        reals = *prior, self.faint, self.brightness, self.slowest, self.longest
        launch_stages(kernels, "fit_refine", inputs, flows, (self.warps, self.sweeps), reals, 19)
        return flows[0]


def _normal(slope: Tensor, error: Tensor) -> Tensor:
    x, y = slope.split(1, 1)
    return torch.cat((x * x, x * y, y * y, -slope * error), 1)


def _bicubic(planes: Tensor, end: pixels.Landing) -> tuple[Tensor, Tensor]:
    """The samples, and their slopes to the right and down."""
    (across, across_slopes), (down, down_slopes) = _cubic(end.across), _cubic(end.down)
    taps = torch.stack(
        [torch.stack([end.tap(planes, j, i) for i in range(-1, 3)]) for j in range(-1, 3)]
    )
    rows, slopes = (taps * across).sum(1), (taps * across_slopes).sum(1)
    return (rows * down).sum(0), torch.cat(((slopes * down).sum(0), (rows * down_slopes).sum(0)), 1)


def _cubic(t: Tensor) -> tuple[Tensor, Tensor]:
    a, s = _KEYS, 1 - t
    inner = [1 + x * x * ((a + 2) * x - (a + 3)) for x in (t, s)]
    rise, fall = (x * (3 * (a + 2) * x - 2 * (a + 3)) for x in (t, s))
    slopes = a * s * (1 - 3 * t), rise, -fall, a * t * (2 - 3 * t)
    return torch.stack((a * t * s * s, *inner, a * t * s * t)), torch.stack(slopes)


REFINE = Op("_fit_refine", Refine)
