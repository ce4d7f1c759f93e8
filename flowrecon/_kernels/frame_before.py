"""The two ops with which ``fit/frame_before.py`` fills what the next frame hides."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._kernels.uncertainty.residuals import coordinates, picked, ramp
from flowrecon._native import Call, Kernels, Op

# The miss of a round trip that cannot be made.
_FAR = 1e4
# Six rings of eight neighbours, as (dx, dy). Every second ring is turned by half a step.
_NEIGHBOURS = [
    (round(2 ** (ring + 1) * math.cos(angle)), round(2 ** (ring + 1) * math.sin(angle)))
    for ring in range(6)
    for angle in ((k + ring % 2 / 2) * math.pi / 4 for k in range(8))
]


class Scales(NamedTuple):
    """Where each weight has fallen to a half. Colours count in the pair's typical mismatch."""

    source_miss: float = 2.0  # of a neighbour's round trip, in pixels
    source_mismatch: float = 0.55
    past: float = 1.0  # the difference of two pixels' motions since the frame before
    color: float = 0.65
    speed: float = 0.5  # a neighbour's speed over the pixel's, as what is hidden is mostly slower
    miss: float = 8.0  # of the pixel's own round trip
    mismatch: float = 10.0
    past_miss: float = 10.0  # of its round trip to the frame before
    scatter: float = 1.0  # the squared change over the neighbours' variance


SCALES = Scales()


class RoundTrips(Call):
    """Gives each pixel's flow to the frame before, its round trip's miss, and its mismatch."""

    images: Tensor  # all first frames, and then all second ones
    flow: Tensor
    reverse: Tensor  # the backward flow of this pair, at any size
    past: Tensor  # the backward flow of the pair before, at any size

    learnable = 0

    def check(self) -> None:
        check_planes("flow", self.flow, (None, 2, None, None))
        count, _, height, width = self.flow.shape
        check_planes("images", self.images, (2 * count, None, height, width), self.flow)
        check_planes("reverse", self.reverse, (count, 2, None, None), self.flow)
        check_planes("past", self.past, (count, 2, None, None), self.flow)

    def twin(self) -> Tensor:
        flow, size, (first, second) = self.flow.nan_to_num(0), self.flow.shape, self.images.chunk(2)
        x, y = coordinates(flow, size)
        past = _flow_at(self.past, x, y, size)
        x, y = x + flow[:, :1], y + flow[:, 1:]
        miss = (flow + _flow_at(self.reverse, x, y, size)).norm(dim=1, keepdim=True)
        counts = _inside(x, y, size) & ~self.flow.isnan().any(1, keepdim=True)
        mismatch = (_read(second, x, y) - first).abs().mean(1, keepdim=True)
        return torch.cat((past, torch.where(counts, miss, _FAR), mismatch), 1)

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.flow.new_empty((len(self.flow), 4, *self.flow.shape[2:]))
        inputs = self.images, self.flow, self.reverse, self.past
        launch_stages(kernels, "round_trips", inputs, (out,))
        return out


class FillHidden(Call):
    """Moves each doubtful vector to the mean of the sound ones whose pixels had the same past."""

    images: Tensor
    flow: Tensor
    trips: Tensor  # of `RoundTrips`
    earlier: Tensor  # the forward flow of the pair before
    typical: Tensor  # the pair's typical mismatch, above 0

    learnable = 0

    def check(self) -> None:
        check_planes("flow", self.flow, (None, 2, None, None))
        count, _, height, width = self.flow.shape
        check_planes("images", self.images, (2 * count, None, height, width), self.flow)
        check_planes("trips", self.trips, (count, 4, height, width), self.flow)
        check_planes("earlier", self.earlier, self.flow.shape, self.flow)
        check_planes("typical", self.typical, (count, 1, 1, 1), self.flow)

    def twin(self) -> Tensor:
        flow, size = self.flow.nan_to_num(0), self.flow.shape
        colors = self.images[: len(flow)] / self.typical
        past, miss, mismatch = self.trips[:, :2], self.trips[:, 2:3], self.trips[:, 3:]
        mismatch, speed = mismatch / self.typical, _squared(flow).sqrt()
        x, y = coordinates(flow, size)
        # The earlier flow has the full size, so it gives the past with sharper edges.
        from_x, from_y = x + past[:, :1], y + past[:, 1:]
        sharp = -_read(self.earlier, from_x, from_y)
        seen = _inside(from_x, from_y, size) & ~sharp.isnan().any(1, keepdim=True)
        sharp = torch.where(seen, sharp, past)
        sound = _falling(miss**2, SCALES.source_miss) ** 2 * (miss < _FAR)
        sound = sound * _falling(mismatch**2, SCALES.source_mismatch)

        total = change = squares = torch.zeros_like(miss)
        planes = torch.cat((flow, past, sound, colors), 1)
        for dx, dy in _NEIGHBOURS:
            there = picked(planes, x + dx, y + dy)
            apart = torch.maximum(_squared(there[:, 2:4] - past), _squared(there[:, 2:4] - sharp))
            weight = there[:, 4:5] * _falling(apart, SCALES.past) ** 2
            weight = weight * _falling(
                _squared(there[:, 5:] - colors) / len(colors[0]), SCALES.color
            )
            weight = weight * _falling(_squared(there[:, :2]), SCALES.speed * (speed + 1))
            step = there[:, :2] - flow
            total, change = total + weight, change + weight * step
            squares = squares + weight * _squared(step)
        change, squares = change / (total + 1e-20), squares / (total + 1e-20)
        variance = (squares - _squared(change)).clamp_min(0)

        sure = _falling(miss**2, SCALES.miss) * _falling(mismatch**2, SCALES.mismatch)
        share = ramp(1 - sure, 0.03, 0.4) * seen * total / (total + 1e-8)
        share = share * _falling(_squared(sharp - past), SCALES.past_miss)
        share = share * _squared(change) / (_squared(change) + SCALES.scatter * variance + 1e-6)
        # A blank floor fails the round trip as well, but it rests and it matches.
        share = share * (1 - (1 - ramp(mismatch, 5, 8)) * (1 - ramp(speed, 0.3, 0.8)))
        # A change may lead neither far from the past motion, nor away from a good match.
        moved = flow + share * change
        away = _squared(moved + past).sqrt() - _squared(flow + past).sqrt()
        there = _read(self.images[len(flow) :], x + moved[:, :1], y + moved[:, 1:]) / self.typical
        worse = ramp((there - colors).abs().mean(1, keepdim=True) - mismatch, 1, 3)
        share = share * (1 - ramp(away, 1, 5)) * (1 - worse * (1 - ramp(mismatch, 2, 4)))
        return self.flow + share * change

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.flow.new_empty(self.flow.shape)
        inputs = self.images, self.flow, self.trips, self.earlier, self.typical
        launch_stages(kernels, "fill_hidden", inputs, (out,), (), SCALES, scratch=1)
        return out


def _squared(vectors: Tensor) -> Tensor:
    return vectors.square().sum(1, keepdim=True)


def _falling(squared: Tensor, scale: Tensor | float) -> Tensor:
    return 1 / (1 + squared / scale**2)


def _inside(x: Tensor, y: Tensor, size: torch.Size) -> Tensor:
    return (x >= -0.5) & (x <= size[3] - 0.5) & (y >= -0.5) & (y <= size[2] - 0.5)


def _read(planes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear samples, for which the border repeats."""
    left, top = x.floor(), y.floor()
    upper, lower = (
        picked(planes, left, row).lerp(picked(planes, left + 1, row), x - left)
        for row in (top, top + 1)
    )
    return upper.lerp(lower, y - top)


def _flow_at(flow: Tensor, x: Tensor, y: Tensor, size: torch.Size) -> Tensor:
    """A flow of any size, at the places and in the pixels of a frame of this size."""
    across, down = flow.shape[3] / size[3], flow.shape[2] / size[2]
    found = _read(flow, (x + 0.5) * across - 0.5, (y + 0.5) * down - 0.5)
    return torch.cat((found[:, :1] / across, found[:, 1:] / down), 1)


ROUND_TRIPS = Op("_round_trips", RoundTrips)
FILL_HIDDEN = Op("_fill_hidden", FillHidden)
