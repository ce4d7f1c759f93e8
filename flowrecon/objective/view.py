"""What a term sees: one level in one direction. Each part is made when first asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flowrecon._core.maps import Extras
from flowrecon.objective.extras import LazyMaps, select
from flowrecon.objective.frames import FramePyramid
from flowrecon.objective.masking import Masking, inside_margin, make_mask, subsample
from flowrecon.objective.schedule import TrainingStep
from flowrecon.ops.pyramid import resize_flow, to_pixels
from flowrecon.ops.warp import resample2d


@dataclass
class LossInputs:
    """The inputs of one call. Flows are indexed by direction, then by level, best first."""

    frames: FramePyramid
    raw_flows: list[list[Tensor]]
    extras: Extras
    units: str | float
    valid: FramePyramid | None
    full_frames: FramePyramid | None
    offset: Tensor | None
    step: TrainingStep
    masking: Masking
    padding: str
    enlarge: str
    # What the views have made, by name, level, direction and whether enlarged. It holds no View,
    # since that would be a reference cycle, which would keep the tensors alive after the call.
    made: dict[tuple[str, int, int, bool], Any]
    cache: dict[Any, Any]  # the terms' own
    student: Any  # the StudentPass of a SelfSupervised step, or None


class View:
    """One level of the flows in one direction, with the frames and the mask at its size.

    Every tensor has ``N*(T-1)`` rows, and all the terms of a call share them, so change none in
    place. Only :class:`UnsupervisedLoss` makes views.

    Attributes:
        level: 0 for the finest flow, or for the last of several iterations of one size.
        backward: Whether the flow runs from frame t+1 to frame t.
        size: ``(h, w)``: the level's own, or the frames' for a term with ``full_size=True``.
        channels: The number of the frames' channels.
    """

    def __init__(self, scene: Any, level: int, backward: bool, full_size: bool) -> None:
        flow = scene.raw_flows[backward][level]
        own_size = (flow.shape[2], flow.shape[3])
        self.level = level
        self.backward = backward
        self.size = scene.frames.size if full_size else own_size
        self.channels = scene.frames.colour.shape[1]
        self._call: LossInputs = scene
        self._made = scene.made
        # This is part of a dict's key, so it must be a real bool. Under torch.compile a comparison
        # of sizes is symbolic, and only a branch turns it into one.
        self._enlarged = False
        if self.size != own_size:
            self._enlarged = True

    @property
    def flow(self) -> Tensor:
        """``(rows, 2, h, w)``, in pixels of ``size``."""
        call = self._call
        if not self._enlarged:
            return self._once(
                "flow", lambda: to_pixels(self.raw_flow, call.frames.size, call.units)
            )
        own = View(call, self.level, self.backward, False)
        return self._once("flow", lambda: _enlarge(own.flow, self.size, call.enlarge))

    @property
    def raw_flow(self) -> Tensor:
        """The flow in the size and the units in which the network emitted it."""
        return self._call.raw_flows[self.backward][self.level]

    @property
    def opposite_flow(self) -> Tensor | None:
        """The flow of the other direction, if the call has one."""
        if len(self._call.raw_flows) == 1:
            return None
        return View(self._call, self.level, not self.backward, self._enlarged).flow

    @property
    def target(self) -> Tensor:
        """The frame on which the flow starts, ``(rows, C, h, w)`` in [0, 1]."""
        return self._call.frames.pair(self.size)[self.backward]

    @property
    def source(self) -> Tensor:
        """The frame on which it ends."""
        return self._call.frames.pair(self.size)[not self.backward]

    @property
    def warped(self) -> Tensor:
        """The source, warped onto the target."""
        return self._once("warped", lambda: self._warp(grey=False))

    @property
    def grey_target(self) -> Tensor:
        """The target in one channel."""
        return self._call.frames.pair(self.size, grey=True)[self.backward]

    @property
    def grey_warped(self) -> Tensor:
        """The warped source in one channel, for a third of the work."""
        return self._once("grey_warped", lambda: self._warp(grey=True))

    @property
    def uncropped(self) -> bool:
        """Whether the warp reads the uncropped frame."""
        return self._call.full_frames is not None and self.size == self._call.frames.size

    @property
    def mask(self) -> Tensor | None:
        """The constant float mask ``(rows, 1, h, w)``, or ``None`` if every pixel counts."""
        return self._once("mask", self._make_mask)

    @property
    def visible(self) -> Tensor:
        """``(rows,)``: the mean of the mask."""
        mask, flow = self.mask, self.flow
        if mask is None:
            return flow.new_ones(flow.shape[0])
        return self._once("visible", lambda: mask.mean((1, 2, 3)))

    @property
    def extras(self) -> Mapping[str, Tensor]:
        """The call's named maps of this level and direction, each ``(rows, K, h, w)``.

        Floats are averaged down or enlarged bilinearly, and their values are not rescaled.
        Integers and bools are sampled.
        """
        given = self._call.extras
        return LazyMaps([name for name in given if len(given[name]) > self.backward], self._extra)

    @property
    def previous(self) -> "View | None":
        """The view from the same target toward its other neighbour, in the same rows.

        Going forward that is the frame before, and going backward the frame after. A frame at the
        end of its clip has none: in its row the mask is 0, and the other tensors repeat this
        view's. It is ``None`` for clips of two frames, and without backward flows.
        """
        if len(self._call.raw_flows) == 1 or self._call.frames.colour.shape[2] == 2:
            return None
        return _Previous(self)

    @property
    def cache(self) -> dict[Any, Any]:
        """A dict that all terms, levels and directions share. It is empty when a call begins.

        Use it for what is costly and needed twice, such as features of the frames. Put ``level``,
        ``backward`` or ``size`` in a key if the value depends on them.
        """
        return self._call.cache

    def _extra(self, name: str) -> Tensor:
        given, level, backward = self._call.extras, self.level, self.backward
        return self._once(f"extra {name}", lambda: select(given, name, level, backward, self.size))

    def _once(self, name: str, make: Any) -> Any:
        key = (name, self.level, self.backward, self._enlarged)
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _warp(self, *, grey: bool) -> Tensor:
        call = self._call
        frames, size, offset = call.frames, self.size, None
        if call.full_frames is not None and self.uncropped:
            frames, size, offset = call.full_frames, call.full_frames.size, call.offset
        source = frames.pair(size, grey)[not self.backward]
        return resample2d(source, self.flow, padding=call.padding, offset=offset)

    def _make_mask(self) -> Tensor | None:
        call, masking, flow = self._call, self._call.masking, self.flow
        if masking.shared and self.level and not self._enlarged:
            best = View(call, 0, self.backward, False).mask
            return None if best is None else subsample(best, self.size)

        opposite = self.opposite_flow if masking.occlusion else None
        crop = None
        if call.full_frames is not None and self.uncropped:
            crop = call.full_frames.size, call.offset
        margin = inside_margin(masking.margin, call.frames.size, flow)
        valid = None if call.valid is None else call.valid.pair(self.size)[self.backward]
        return make_mask(masking, flow, opposite, call.step, crop, [margin, valid])


def _moved(name: str) -> Any:
    """A property of `_Previous` that gives the opposite view's tensor, moved by one pair."""

    def get(view: "_Previous") -> Tensor:
        sides = view._opposite, view._own
        return view._once(name, lambda: view._shift(*[getattr(side, name) for side in sides]))

    return property(get)


class _Previous(View):
    """The opposite view of the neighbouring pair, whose rows are moved by one pair."""

    flow, raw_flow, opposite_flow = map(_moved, ("flow", "raw_flow", "opposite_flow"))
    source, warped, grey_warped = map(_moved, ("source", "warped", "grey_warped"))

    def __init__(self, own: View) -> None:
        super().__init__(own._call, own.level, not own.backward, own._enlarged)
        self._own = own
        self._opposite = View(own._call, own.level, not own.backward, own._enlarged)

    @property
    def target(self) -> Tensor:
        return self._own.target

    @property
    def grey_target(self) -> Tensor:
        return self._own.grey_target

    @property
    def previous(self) -> View:
        return self._own

    def _extra(self, name: str) -> Tensor:
        views = self._opposite, self._own
        return self._once(f"extra {name}", lambda: self._shift(*[v.extras[name] for v in views]))

    def _make_mask(self) -> Tensor:
        mask = self._opposite.mask
        if mask is None:
            mask = torch.ones_like(self._own.flow[:, :1])
        return self._shift(mask, torch.zeros_like(mask))

    def _once(self, name: str, make: Any) -> Any:
        return super()._once(f"previous {name}", make)

    def _shift(self, rows: Tensor, filling: Tensor) -> Tensor:
        """Give each pair its neighbour's row, and the pair that has no neighbour its filling."""
        batch, _, length = self._call.frames.colour.shape[:3]
        rows, filling = (x.unflatten(0, (batch, length - 1)) for x in (rows, filling))
        if self.backward:
            return torch.cat((filling[:, :1], rows[:, :-1]), 1).flatten(0, 1)
        return torch.cat((rows[:, 1:], filling[:, -1:]), 1).flatten(0, 1)


def _enlarge(flow: Tensor, size: tuple[int, int], how: str) -> Tensor:
    while how == "doubling" and 2 * flow.shape[2] < size[0] and 2 * flow.shape[3] < size[1]:
        flow = resize_flow(flow, (2 * flow.shape[2], 2 * flow.shape[3]))
    return resize_flow(flow, size)
