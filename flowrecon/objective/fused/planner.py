"""Turns what the terms ask for into jobs and columns. It sees sizes and options, but no tensor."""

import dataclasses
import functools
from typing import Any, NamedTuple

from flowrecon.objective.flow_terms import missing_stencils
from flowrecon.objective.fused.plan import (
    MASK,
    NONE,
    PIXELWISE,
    SMOOTHNESS,
    STRUCTURE,
    Column,
    Job,
    Pixelwise,
    Plan,
    Structure,
)
from flowrecon.objective.fused.requests import Comparing, Request, Smoothing
from flowrecon.objective.masking import Masking
from flowrecon.ops.pyramid import pixel_gains


class Setting(NamedTuple):
    """All of a call that a plan depends on, besides its terms."""

    size: tuple[int, int]
    channels: int
    levels: tuple[tuple[int, int], ...]
    both_ways: bool
    shares: tuple[tuple[bool, float], ...]
    masking: Masking  # without an occlusion that does not apply; `start` is for a tensor step
    has_valid: bool
    uncropped: bool
    padding: str
    units: str
    visible_at_full_size: bool


class Flow(NamedTuple):
    """A flow of the call: ``"raw"``, in ``"pixels"`` of its level, or ``"enlarged"``."""

    level: int
    backward: bool
    form: str


class Order(NamedTuple):
    """A plan, and what to give the op: flows, each live or detached, and the names of constants."""

    text: str
    flows: tuple[tuple[Flow, bool], ...]
    constants: tuple[tuple[Any, ...], ...]
    frames: tuple[tuple[tuple[int, int], bool], ...]  # the sizes among those, and whether grey


@functools.lru_cache(maxsize=256)
def order(setting: Setting, requests: tuple[Request, ...]) -> Order:
    return _Planner(setting).order(requests)


class _Planner:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.jobs: list[Job] = []
        self.flows: list[Flow] = []
        self.constants: dict[tuple[Any, ...], int] = {}
        self.owners: dict[Flow, int] = {}  # of the masks
        masking = setting.masking
        self.masked = masking.occlusion or masking.in_frame or masking.margin or setting.has_valid

    def order(self, requests: tuple[Request, ...]) -> Order:
        terms = tuple(tuple(self._columns(request)) for request in requests)
        visible = self._visible()
        for flow, index in self.owners.items():
            if self._uncropped(flow) and self.jobs[index].reads.source == NONE:
                self._read_source(index, flow, grey=False)  # for its size
        live = [any(job.parts[:MASK]) for job in self.jobs]
        used = {flow[:2] for flow, scored in zip(self.flows, live, strict=True) if scored}
        # DDP fails on an output without a gradient, and a job without terms gives one of zeros.
        for backward in (False, True)[: 1 + self.setting.both_ways]:
            for level in range(len(self.setting.levels)):
                if (level, backward) not in used:
                    self._new(Flow(level, backward, "raw"))
                    live.append(True)
        text = Plan(tuple(self.jobs), terms, visible).text()
        frames = dict.fromkeys(name[1:3] for name in self.constants if name[0] == "frame")
        flows = zip(self.flows, live, strict=True)
        return Order(text, tuple(flows), tuple(self.constants), tuple(frames))

    def _columns(self, request: Request) -> list[Column]:
        columns, options = [], request.options
        for level, weight in enumerate(request.weights):
            for backward, share in self.setting.shares if weight else ():
                flow = self._flow(level, backward, request.full_size)
                if isinstance(options, Smoothing):
                    column = self._smooth(flow, options)
                else:
                    column = self._compare(flow, options)
                columns.append(column._replace(scale=weight * share))
        return columns

    def _smooth(self, flow: Flow, options: Smoothing) -> Column:
        size, smooth = self._size(flow), options.smooth
        if not options.raw and self._gain(flow) != (1, 1):
            flow = flow._replace(form="pixels")
        index = self._find(flow, lambda job: not job.smooth)
        self._set(index, smooth=smooth)
        if options.edges:
            self._read(index, image=("frame", size, False, flow.backward))
        return Column(
            (index,),
            SMOOTHNESS,
            bias=missing_stencils(smooth.order, size) * options.flat,
            divisor=min(size) if options.relative else 1,
            weight_bias=2 * size[0] * size[1],
        )

    def _compare(self, flow: Flow, options: Comparing) -> Column:
        """What ``ImageTerm.forward`` and ``MaskedTerm._divide`` do."""
        (height, width), channels = self._size(flow), self.setting.channels
        mask_images = bool(options.mask_images and self.masked)
        term: Pixelwise | Structure
        if isinstance(options.how, Structure):
            term, part = options.how, STRUCTURE
            lost = len(term.taps) - 1 if term.padding == "valid" else 0
            elements = channels * max(height - lost, 0) * max(width - lost, 0)
        else:
            windows, penalty = options.how
            term, part = Pixelwise(windows[min(flow.level, len(windows) - 1)], penalty), PIXELWISE
            elements = (1 if term.window > 1 else channels) * height * width
        jobs = (self._warp(flow, term, mask_images),) if elements else ()

        if options.divisor == "pixels":
            return Column(jobs, part, weight_bias=elements)
        scale, bias = 1.0, options.mask_eps * elements
        if mask_images:
            scale = elements / (height * width)
        elif options.mask_images:
            scale, bias = 0.0, bias + elements
        each = options.divisor == "sample" or (options.divisor != "mask" and self._uncropped(flow))
        return Column(jobs, part, mask_images, each, weight_scale=scale, weight_bias=bias)

    def _warp(self, flow: Flow, term: Pixelwise | Structure, mask_images: bool) -> int:
        grey = isinstance(term, Pixelwise) and term.window > 1
        name = "pixelwise" if isinstance(term, Pixelwise) else "structure"

        def has_room(job: Job) -> bool:
            if not job.pixelwise and not job.structure:
                return True
            colour = not grey and (not job.pixelwise or job.pixelwise.window == 1)
            return colour and job.mask_images == mask_images and not getattr(job, name)

        owner = self._mask(flow)
        index = self._find(flow, has_room, first=owner)
        self._set(index, mask_images=mask_images, padding=self.setting.padding, **{name: term})
        self._set(index, lender=NONE if owner == index else owner)
        self._read(index, target=("frame", self._size(flow), grey, flow.backward))
        self._read_source(index, flow, grey)
        return index

    def _mask(self, flow: Flow) -> int:
        """The job that makes the mask which this flow takes, if there is one."""
        masking = self.setting.masking
        if not self.masked:
            return NONE
        if masking.shared and flow.level and flow.form == "raw":
            flow = flow._replace(level=0)
        if flow not in self.owners:
            index = self.owners[flow] = self._find(flow, lambda job: True)
            self._set(index, masking=dataclasses.replace(masking, margin=0.0))
            if masking.occlusion:
                self._read(index, opposite=("flow", flow._replace(backward=not flow.backward)))
            if masking.start:
                self._read(index, step=("step",))
            if masking.margin or self.setting.has_valid:
                self._read(index, valid=("valid", self._size(flow), flow.backward))
        return self.owners[flow]

    def _visible(self) -> Column:
        if not self.masked:
            return Column((), MASK, bias=1.0)
        full_size = self.setting.visible_at_full_size
        flows = [self._flow(0, backward, full_size) for backward, _ in self.setting.shares]
        height, width = self._size(flows[0])
        return Column(tuple(map(self._mask, flows)), MASK, divisor=len(flows) * height * width)

    def _read_source(self, index: int, flow: Flow, grey: bool) -> None:
        if self._uncropped(flow):
            self._read(index, source=("whole", grey, not flow.backward), offset=("offset",))
        else:
            self._read(index, source=("frame", self._size(flow), grey, not flow.backward))

    def _flow(self, level: int, backward: bool, full_size: bool) -> Flow:
        enlarged = full_size and self.setting.levels[level] != self.setting.size
        return Flow(level, backward, "enlarged" if enlarged else "raw")

    def _size(self, flow: Flow) -> tuple[int, int]:
        return self.setting.size if flow.form == "enlarged" else self.setting.levels[flow.level]

    def _gain(self, flow: Flow) -> tuple[float, float]:
        units = self.setting.units if flow.form == "raw" else "level"
        return pixel_gains(self._size(flow), self.setting.size, units)

    def _uncropped(self, flow: Flow) -> bool:
        return self.setting.uncropped and self._size(flow) == self.setting.size

    def _find(self, flow: Flow, has_room: Any, first: int = 0) -> int:
        for index in range(max(first, 0), len(self.jobs)):
            if self.flows[index] == flow and has_room(self.jobs[index]):
                return index
        return self._new(flow)

    def _new(self, flow: Flow) -> int:
        self.flows.append(flow)
        self.jobs.append(Job(self._size(flow), self._gain(flow)))
        return len(self.jobs) - 1

    def _set(self, index: int, **fields: Any) -> None:
        self.jobs[index] = self.jobs[index]._replace(**fields)

    def _read(self, index: int, **names: tuple[Any, ...]) -> None:
        known = self.constants
        places = {role: known.setdefault(name, len(known)) for role, name in names.items()}
        self._set(index, reads=self.jobs[index].reads._replace(**places))
