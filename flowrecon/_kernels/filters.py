"""The filters of ``fit_flow``, as one op. ``fit/filters.py`` describes them."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._native import Call, Kernels, Op

_INPUTS, _OUTPUTS, _REALS = 4, 3, 3  # the places in FrFilter
_MOST_STEP = 256
_MEDIAN_REACH = 3


class Filter(Call):
    fields: Sequence[Tensor]
    kind: str
    step: Sequence[int]  # down and right
    reals: Sequence[float]

    returns, learnable = "Tensor[]", 0

    def check(self) -> None:
        checks.check_choice("kind", self.kind, KINDS)
        kind = KINDS[self.kind]
        if (len(self.fields), len(self.step), len(self.reals)) != (len(kind.inputs), 2, kind.reals):
            raise ValueError(
                f"{self.kind} takes {len(kind.inputs)} fields, 2 steps and {kind.reals} reals."
            )
        for step in self.step:
            checks.check_integer("each step", step, 0, _MOST_STEP)
        for field, channels in zip(self.fields, kind.inputs, strict=True):
            checks.check_image("each field", field, channels and self._count(channels))
            checks.check_same_frame("each field", field, "the first", self.fields[0])
            if field.dtype != torch.float32 or 0 in field.shape:
                raise ValueError("Each field must be float32, and not empty.")

    def twin(self) -> list[Tensor]:
        return KINDS[self.kind].twin(*self.fields, *self.step, *self.reals)

    def forward(self, kernels: Kernels) -> list[Tensor]:
        first = self.fields[0]
        batch, _, height, width = first.shape
        outputs = [
            first.new_empty((batch, self._count(channels), height, width))
            for channels in KINDS[self.kind].outputs
        ]
        kernels.launch(
            "filter",
            [field.contiguous() for field in self.fields] + [None] * (_INPUTS - len(self.fields)),
            outputs + [None] * (_OUTPUTS - len(outputs)),
            (list(KINDS).index(self.kind), *self.step),
            (*self.reals, *[0.0] * (_REALS - len(self.reals))),
        )
        return outputs

    def _count(self, channels: int) -> int:
        return self.fields[0].shape[1] if channels == _SAME else channels


def _line(field: Tensor, dy: int, dx: int, reach: int) -> list[Tensor]:
    """The field as it is from ``reach`` steps back to ``reach`` steps ahead."""
    padding = (reach * dx, reach * dx, reach * dy, reach * dy)
    padded, (height, width) = functional.pad(field, padding, "replicate"), field.shape[2:]
    return [padded.narrow(2, k * dy, height).narrow(3, k * dx, width) for k in range(2 * reach + 1)]


def _likeness(image: Tensor, other: Tensor, falloff: float) -> Tensor:
    return ((image - other).abs().sum(1, keepdim=True) * -falloff).exp()


def _box_mean(field: Tensor, dy: int, dx: int) -> list[Tensor]:
    for line in ((1, 0, dy), (0, 1, dx)):
        field = sum(_line(field, *line), field.new_zeros(()))
    return [field / ((2 * dy + 1) * (2 * dx + 1))]


def _weighted_median(
    field: Tensor, image: Tensor, trust: Tensor, dy: int, dx: int, falloff: float
) -> list[Tensor]:
    values, colours, trusts = (_line(t, dy, dx, _MEDIAN_REACH) for t in (field, image, trust))
    weights = [t * _likeness(image, c, falloff) for c, t in zip(colours, trusts, strict=True)]
    # The median is the value with the least weighted distance to all others.
    costs = [torch.zeros_like(field) for _ in values]
    for i, j in combinations(range(len(values)), 2):
        distance = (values[i] - values[j]).detach().abs_()
        costs[i].addcmul_(distance, weights[j].detach())
        costs[j].addcmul_(distance, weights[i].detach())
    best, least = field, torch.full_like(field, torch.inf)
    for value, cost in zip(values, costs, strict=True):
        best, least = torch.where(cost < least, value, best), least.fmin(cost)
    return [best]


def _add_alike(
    field: Tensor, image: Tensor, dy: int, dx: int, falloff: float, gain: float
) -> list[Tensor]:
    total = field
    for step in ((0, dx), (dy, 0)):
        for other, colour in zip(*(_line(t, *step, 1)[::2] for t in (field, image)), strict=True):
            total = total.addcmul(other, _likeness(image, colour, falloff), value=gain)
    return [total]


def _add_linked(field: Tensor, links: Tensor, dy: int, dx: int) -> list[Tensor]:
    behind, _, ahead = _line(field, dy, dx, 1)
    return [field.addcmul(ahead, links[:, :1]).addcmul(behind, links[:, 1:])]


def _keep_cheaper(
    field: Tensor, cost: Tensor, other: Tensor, offer: Tensor, dy: int, dx: int, margin: float
) -> list[Tensor]:
    offer = offer + margin
    return [torch.where(offer < cost, other, field), torch.where(offer < cost, offer, cost)]


def _mismatch(
    target: Tensor, warped: Tensor, flow: Tensor, cost: Tensor, dy: int, dx: int, *reals: float
) -> list[Tensor]:
    weight, limit, outside = reals
    colour = ((target - warped).abs().sum(1, keepdim=True) * weight).clamp_max(limit)
    excess = cost + colour - outside
    for shift, dim in zip(flow.split(1, 1), (3, 2), strict=True):
        size = flow.shape[dim]
        pixel = torch.arange(size, device=flow.device).view(-1, *[1] * (3 - dim))
        excess = excess * torch.minimum(pixel + 1 + shift, size - pixel - shift).clamp(0, 1)
    return [excess + outside]


def _adam_moments(
    gradient: Tensor, mean: Tensor, square: Tensor, dy: int, dx: int, *reals: float
) -> list[Tensor]:
    mean_share, square_share, eps = reals
    mean, square = mean.lerp(gradient, mean_share), square.lerp(gradient**2 + eps, square_share)
    return [mean * square.rsqrt(), mean, square]


class _Kind(NamedTuple):
    twin: Callable[..., list[Tensor]]
    inputs: tuple[int, ...]  # the channels of each
    outputs: tuple[int, ...]
    reals: int


_ANY, _SAME = 0, -1  # as many channels as the first input has
# In the order of the header's enum.
KINDS = {
    "box_mean": _Kind(_box_mean, (_ANY,), (_SAME,), 0),
    "weighted_median": _Kind(_weighted_median, (_ANY, _ANY, 1), (_SAME,), 1),
    "add_alike": _Kind(_add_alike, (_ANY, _ANY), (_SAME,), 2),
    "add_linked": _Kind(_add_linked, (_ANY, 2), (_SAME,), 0),
    "keep_cheaper": _Kind(_keep_cheaper, (_ANY, 1, _SAME, 1), (_SAME, 1), 1),
    "mismatch": _Kind(_mismatch, (_ANY, _SAME, 2, 1), (1,), 3),
    "adam_moments": _Kind(_adam_moments, (_ANY, _SAME, _SAME), (_SAME, _SAME, _SAME), 3),
}
FILTER = Op("_filter", Filter)
