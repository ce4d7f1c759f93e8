"""Terms on the flows themselves."""

import math
from typing import Any

from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.penalties import Penalty
from flowrecon._kernels.smoothness import check_order
from flowrecon.losses.consistency import consistency_loss
from flowrecon.losses.penalties import L1, Charbonnier, Setting, keep_setting, kernel_settings
from flowrecon.losses.photometric import penalize
from flowrecon.losses.reduction import WeightedSum
from flowrecon.losses.smoothness import smoothness
from flowrecon.objective.request import CONSISTENCY, OCCLUDED, SMOOTHNESS, Request
from flowrecon.objective.term import MaskedTerm, PenaltyTerm
from flowrecon.objective.view import View

_BOUNDARIES = ("skip", "count", "flat")


class FieldTerm(PenaltyTerm):
    """A penalty on one flow, at every pixel whatever the mask."""

    def __init__(self, weight: float, *, raw: bool = False, **options: Any) -> None:
        super().__init__(weight, **options)
        if raw and self.full_size:
            raise ValueError("raw=True takes the flow as it was emitted, so not at full_size.")
        self.raw = bool(raw)

    def _field(self, view: View) -> Tensor:
        return view.raw_flow if self.raw else view.flow


class Magnitude(FieldTerm):
    """A penalty on u and v, which favours no motion. ``raw`` is as for :class:`Smoothness`."""

    def __init__(self, weight: float = 1.0, *, penalty: Penalty = L1(), **options: Any) -> None:
        super().__init__(weight, penalty=penalty, **options)

    def forward(self, view: View) -> WeightedSum:
        return penalize(self._field(view), None, None, self.penalty, "batch")


class Smoothness(FieldTerm):
    """:func:`smoothness_loss` as a term, under the edges of the target frame. It ignores the mask.

    Args:
        edge: How sharply the weight falls at an edge. ``None``: no edge weights.
        gaussian: Weigh by ``exp(-mean((edge * step)²))``.
        last_edge: Take the image's step between a stencil's last two pixels, as ARFlow does.
        relative: Divide the term by the level's shorter side, as ARFlow does.
        boundary: The pixels at which no difference fits: ``"skip"`` them, ``"count"`` them in the
            divisor as UnFlow does, or charge them as ``"flat"`` as DeepEthogram does.
        diagonals: Add the two diagonal differences, each weighing as much as an axis, as UnFlow
            does. It takes ``order=2``, ``edge=None`` and ``boundary="count"``.
        raw: Take the flow in the network's own units, and not in pixels, as DeepEthogram does.
    """

    edge: Setting | None

    def __init__(
        self,
        weight: float = 1.0,
        *,
        order: int = 1,
        edge: Setting | None = 150.0,
        penalty: Penalty = Charbonnier(),
        gaussian: bool = False,
        last_edge: bool = False,
        relative: bool = False,
        boundary: str = "skip",
        diagonals: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(weight, penalty=penalty, **options)
        order = check_order(order)
        checks.check_choice("boundary", boundary, _BOUNDARIES)
        if diagonals and (order != 2 or edge is not None or boundary != "count"):
            raise ValueError(
                'diagonals=True takes order=2, edge=None and boundary="count", but got '
                f"{order=}, {edge=} and {boundary=}."
            )
        self.order = order
        if edge is None:
            self.edge = None
        else:
            keep_setting(self, "edge", edge, allow_zero=True)
        self.gaussian = bool(gaussian)
        self.last_edge = bool(last_edge)
        self.relative = bool(relative)
        self.boundary = boundary
        self.diagonals = bool(diagonals)

    def forward(self, view: View) -> WeightedSum:
        flow, (height, width) = self._field(view), view.size
        total, weight = smoothness(
            flow,
            None if self.edge is None else view.target,
            self.order,
            0.0 if self.edge is None else self.edge,
            self.penalty,
            "batch",
            gaussian=self.gaussian,
            last_edge=self.last_edge,
            per_stencil=self.boundary == "skip",
        )
        if self.boundary == "flat":
            total = total + self._flat_charge(view.size, total)
        for ends, centre in _diagonal_stencils(flow) if self.diagonals else ():
            total = total + penalize(ends, centre, None, self.penalty, "batch").total / 2
        return WeightedSum(total / min(height, width) if self.relative else total, weight)

    def _flat_charge(self, size: tuple[int, int], like: Tensor) -> Any:
        """The penalty of 0 for each stencil that u and v lack. Each direction counts half."""
        (height, width), settings = size, kernel_settings(self.penalty)
        missing = min(self.order, width) * height + min(self.order, height) * width
        if settings is None:
            return missing * self.penalty(like.new_zeros(1))
        squared, eps, exponent = settings
        return missing * eps ** (2 * exponent if squared else exponent)

    def _kernel_request(self, view: View) -> Request | None:
        penalty = kernel_settings(self.penalty)
        if penalty is None or (self.raw and self.full_size):
            return None
        return Request(
            SMOOTHNESS,
            2 * math.prod(view.size),
            penalty=penalty,
            bias=self._flat_charge(view.size, view.raw_flow) if self.boundary == "flat" else 0.0,
            length=min(view.size) if self.relative else 1,
            raw=bool(self.raw),
            order=self.order,
            edge=self.edge,  # type: ignore[arg-type]
            gaussian=bool(self.gaussian),
            last_edge=bool(self.last_edge),
            per_stencil=self.boundary == "skip",
            diagonals=bool(self.diagonals),
        )


def _diagonal_stencils(flow: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The two sides of the second difference along each diagonal, if one fits."""
    if flow.shape[2] <= 2 or flow.shape[3] <= 2:
        return []
    centre = 2 * flow[:, :, 1:-1, 1:-1]
    above, below = flow[:, :, :-2], flow[:, :, 2:]
    return [(above[..., :-2] + below[..., 2:], centre), (above[..., 2:] + below[..., :-2], centre)]


class Consistency(PenaltyTerm, MaskedTerm):
    """:func:`consistency_loss` as a term. It needs backward flows.

    It takes ``penalty``, ``divisor`` and ``mask_eps`` as :class:`Photometric` does.
    """

    def forward(self, view: View) -> WeightedSum:
        flow, opposite = view.flow, view.opposite_flow
        if opposite is None:
            raise ValueError("A Consistency term needs backward_flows, but got None.")
        sums = consistency_loss(flow, opposite, view.mask, penalty=self.penalty, reduction="batch")
        return self._divisor(view).apply(sums, 2 * view.size[0] * view.size[1])

    def _kernel_request(self, view: View) -> Request:
        penalty = kernel_settings(self.penalty)
        return Request(CONSISTENCY, 2 * math.prod(view.size), self._divisor(view), penalty)


class Occluded(PenaltyTerm):
    """UnFlow's charge for masked pixels, ``penalty(1 - mask)``. It gives the flow no gradient."""

    def forward(self, view: View) -> WeightedSum:
        flow, mask = view.flow, view.mask
        hidden = flow.new_zeros(flow.shape[0], 1, *view.size) if mask is None else 1 - mask
        return penalize(hidden, None, None, self.penalty, "batch")

    def _kernel_request(self, view: View) -> Request:
        return Request(OCCLUDED, math.prod(view.size), penalty=kernel_settings(self.penalty))
