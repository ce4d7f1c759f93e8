"""Turns what the terms ask for into jobs and columns. It sees sizes and options, but no tensor."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from flowrecon.objective.divisor import named_divisor
from flowrecon.objective.flow_terms import missing_stencils, power_at_zero
from flowrecon.objective.fused import groups
from flowrecon.objective.fused.groups import Flow, Group
from flowrecon.objective.fused.plan import (
    FIELDS,
    HIDDEN,
    MASK,
    NONE,
    PIXELWISE,
    SMOOTHNESS,
    STRUCTURE,
    TRIP,
    Column,
    Job,
    Penalized,
    Pixelwise,
    Plan,
    Structure,
)
from flowrecon.objective.fused.requests import Averaging, Charging, Request, Smoothing
from flowrecon.objective.masking import Masking
from flowrecon.ops.pyramid import pixel_gains


class Setting(NamedTuple):
    """All of a call that a plan depends on, besides its terms. No weight is among it."""

    size: tuple[int, int]
    channels: int
    levels: tuple[tuple[int, int], ...]
    both_ways: bool
    directions: tuple[bool, ...]  # whether each that counts is the backward one
    masking: Masking  # without an occlusion that does not apply; `start` is for a tensor step
    has_valid: bool
    uncropped: bool
    padding: str
    units: str | float
    visible_at_full_size: bool
    no_atomics: bool  # a GPU in deterministic mode


class Order(NamedTuple):
    """A plan, what to give the op, and how to join its results to autograd."""

    text: str
    taken: tuple[int, ...]  # the requests that became the plan's terms
    flows: tuple[Flow, ...]
    constants: tuple[tuple[Any, ...], ...]  # their names
    frames: tuple[tuple[tuple[int, int], bool], ...]  # the sizes among those, and whether grey
    groups: tuple[Group, ...]
    idle: tuple[tuple[bool, int], ...]  # the direction and level of each flow that no term scores


@functools.lru_cache(maxsize=256)
def order(setting: Setting, requests: tuple[Request | None, ...]) -> Order | None:
    """``None`` if the kernels cover none of the requests."""
    # A GPU scatters with atomics: the range map, and a round trip's gradient.
    if setting.no_atomics and setting.masking.occlusion == "range":
        return None
    trips = setting.both_ways and not setting.no_atomics
    taken = {
        place: request
        for place, request in enumerate(requests)
        if request and request.is_covered() and (trips or not _is_trip(request.options))
    }
    return _Planner(setting).order(taken) if taken else None


def _is_trip(options: Any) -> bool:
    return isinstance(options, Averaging) and isinstance(options.sums[0], Penalized)


class _Planner:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.jobs: list[Job] = []
        self.flows: list[Flow] = []
        self.constants: dict[tuple[Any, ...], int] = {}
        self.owners: dict[Flow, int] = {}  # of the masks
        masking = setting.masking
        self.masked = masking.occlusion or masking.in_frame or masking.margin or setting.has_valid

    def order(self, requests: dict[int, Request]) -> Order:
        setting, found = self.setting, [self._columns(request) for request in requests.values()]
        visible = self._visible()
        for flow, index in self.owners.items():
            if self._uncropped(flow) and self.jobs[index].reads.source == NONE:
                self._read_source(index, flow, grey=False)  # for its size
        self._pair_up()
        terms = tuple(tuple(column for _, column in term) for term in found)
        plan = Plan(setting.size, tuple(self.jobs), terms, visible)

        scored = [[index for index, column in term if column.part != HIDDEN] for term in found]
        used = {self.flows[index][:2] for term in scored for index in term}
        sides, levels = (False, True)[: 1 + setting.both_ways], range(len(setting.levels))
        idle = [(side, level) for side in sides for level in levels if (level, side) not in used]
        for term, columns in zip(scored, terms, strict=True):
            term += [
                self.jobs[column.jobs[0]].opposite for column in columns if column.part == TRIP
            ]
        scaled = [self._gain(flow._replace(form="raw")) != (1, 1) for flow in self.flows]
        nodes = groups.group(plan, self.flows, scaled, scored)
        frames = tuple(dict.fromkeys(name[1:3] for name in self.constants if name[0] == "frame"))
        given = tuple(self.flows), tuple(self.constants), frames
        return Order(plan.text(), tuple(requests), *given, nodes, tuple(idle))

    def _columns(self, request: Request) -> list[tuple[int, Column]]:
        """Each column, after the job of the flow that it scores."""
        columns, options = [], request.options
        for level, counts in enumerate(request.levels):
            for backward in self.setting.directions if counts else ():
                flow = self._flow(level, backward, request.full_size)
                if isinstance(options, Smoothing):
                    column = self._smooth(flow, options)
                elif isinstance(options, Charging):
                    column = self._charge(flow, options)
                else:
                    column = self._average(flow, options)
                columns.append((column.jobs[0] if column.jobs else self._find(flow), column))
        return columns

    def _smooth(self, flow: Flow, options: Smoothing) -> Column:
        size, (smooth,) = self._size(flow), options.sums
        if not options.raw and self._gain(flow) != (1, 1):
            flow = flow._replace(form="pixels")
        index = self._find(flow, lambda i: not self.jobs[i].smooth)
        self._set(index, smooth=smooth)
        if options.edges:
            self._read(index, image=("frame", size, False, flow.backward))
        missing = missing_stencils(smooth.order, size)
        bias = missing * power_at_zero(*smooth.penalty) if options.flat else 0.0
        length = min(size) if options.relative else 1
        return Column((index,), SMOOTHNESS, 2 * size[0] * size[1], bias=bias, length=length)

    def _charge(self, flow: Flow, options: Charging) -> Column:
        (height, width), (term,) = self._size(flow), options.sums
        if self.masked:
            return Column((self._under_mask(flow, HIDDEN, term),), HIDDEN, height * width)
        return Column(
            (), HIDDEN, height * width, bias=height * width * power_at_zero(*term.penalty)
        )

    def _average(self, flow: Flow, options: Averaging) -> Column:
        (height, width), channels = self._size(flow), self.setting.channels
        term = options.sums[min(flow.level, len(options.sums) - 1)]
        divisor = named_divisor(options.divisor, options.mask_eps, self._uncropped(flow))
        if isinstance(term, Structure):
            lost = len(term.taps) - 1 if term.padding == "valid" else 0
            part, elements = STRUCTURE, channels * max(height - lost, 0) * max(width - lost, 0)
        elif isinstance(term, Pixelwise):
            part, elements = PIXELWISE, (1 if term.window > 1 else channels) * height * width
        else:
            return Column((self._under_mask(flow, TRIP, term),), TRIP, 2 * height * width, divisor)
        if options.mask_images and not self.masked and divisor.masked:
            divisor = divisor._replace(masked=False, extra=1 + divisor.extra)
        mask_images = bool(options.mask_images and self.masked)
        jobs = (self._warp(flow, part, term, mask_images),) if elements else ()
        return Column(jobs, part, elements, divisor, mask_images * elements / (height * width))

    def _warp(self, flow: Flow, part: int, term: Pixelwise | Structure, mask_images: bool) -> int:
        grey = isinstance(term, Pixelwise) and term.window > 1

        def shares_a_warp(job: Job) -> bool:
            if not job.pixelwise and not job.structure:
                return True
            colour = not grey and (not job.pixelwise or job.pixelwise.window == 1)
            return colour and job.mask_images == mask_images

        index = self._under_mask(flow, part, term, shares_a_warp)
        self._set(index, mask_images=mask_images, padding=self.setting.padding)
        self._read(index, target=("frame", self._size(flow), grey, flow.backward))
        self._read_source(index, flow, grey)
        return index

    def _under_mask(self, flow: Flow, part: int, term: Any, suits: Any = lambda job: True) -> int:
        """Give a sum to a job that has this flow's mask."""
        owner, jobs = self._mask(flow), self.jobs
        index = self._find(
            flow, lambda i: i >= owner and part not in jobs[i].parts and suits(jobs[i])
        )
        self._set(index, lender=NONE if owner == index else owner, **{FIELDS[part]: term})
        return index

    def _mask(self, flow: Flow) -> int:
        """The job that makes the mask which this flow takes, if there is one."""
        masking = self.setting.masking
        if not self.masked:
            return NONE
        if masking.shared and flow.level and flow.form == "raw":
            flow = flow._replace(level=0)
        if flow not in self.owners:
            index = self.owners[flow] = self._find(flow)
            self._set(index, masking=masking)
            if masking.start:
                self._read(index, step=("step",))
            if self.setting.has_valid:
                self._read(index, valid=("valid", self._size(flow), flow.backward))
        return self.owners[flow]

    def _pair_up(self) -> None:
        """Name the opposite flows. Each can take the gradient of one round trip."""
        taken: set[int] = set()
        for index, job in enumerate(list(self.jobs)):
            opposite = self.flows[index]._replace(backward=not self.flows[index].backward)
            if job.trip:
                self._set(index, opposite=self._find(opposite, lambda i: i not in taken))
                taken.add(self.jobs[index].opposite)
            elif job.masking and job.masking.occlusion:
                self._set(index, opposite=self._find(opposite))

    def _visible(self) -> Column:
        if not self.masked:
            return Column((), MASK, bias=1.0)
        full_size = self.setting.visible_at_full_size
        flows = [self._flow(0, backward, full_size) for backward in self.setting.directions]
        height, width = self._size(flows[0])
        return Column(tuple(map(self._mask, flows)), MASK, length=len(flows) * height * width)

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

    def _find(self, flow: Flow, has_room: Callable[[int], bool] = lambda index: True) -> int:
        for index, known in enumerate(self.flows):
            if known == flow and has_room(index):
                return index
        self.flows.append(flow)
        self.jobs.append(Job(self._size(flow), self._gain(flow)))
        return len(self.jobs) - 1

    def _set(self, index: int, **fields: Any) -> None:
        self.jobs[index] = self.jobs[index]._replace(**fields)

    def _read(self, index: int, **names: tuple[Any, ...]) -> None:
        known = self.constants
        places = {role: known.setdefault(name, len(known)) for role, name in names.items()}
        self._set(index, reads=self.jobs[index].reads._replace(**places))
