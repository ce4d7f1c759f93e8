"""Turns the terms' requests into a plan. It sees sizes and options, but no tensor."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from flowrecon.objective._fused import cuda
from flowrecon.objective._fused.plan import (
    Column,
    Constant,
    Flow,
    Group,
    KernelJob,
    Plan,
    Setting,
    Size,
)
from flowrecon.objective.request import CONSISTENCY, MASK, OCCLUDED, SMOOTHNESS, SSIM, Request
from flowrecon.ops.pyramid import pixel_gains


class TermRequests(NamedTuple):
    full_size: bool
    levels: tuple[int, ...]  # those that count
    requests: tuple[Request, ...]  # one for each of those, or none if the term is to be composed


@functools.lru_cache(maxsize=256)
def plan(setting: Setting, terms: tuple[TermRequests, ...]) -> Plan | None:
    """``None`` if the kernels cover none of the terms."""
    # A GPU adds up the range map and the consistency's gradient with atomics.
    if setting.no_atomics and setting.masking.occlusion == "range":
        return None
    planner = _Planner(setting, terms)
    return planner.finish() if planner.plan.terms else None


class _Planner:
    def __init__(self, setting: Setting, terms: tuple[TermRequests, ...]) -> None:
        self.setting, self.terms, masking = setting, terms, setting.masking
        self.masked = masking.occlusion or masking.in_frame or masking.margin or setting.has_valid
        self.mask_jobs: dict[Flow, int] = {}
        covered = [bool(term.requests) and all(map(self._covers, term.requests)) for term in terms]
        self.plan = Plan(setting, tuple(index for index, yes in enumerate(covered) if yes))
        self.jobs = self.plan.jobs

    def _covers(self, request: Request) -> bool:
        if request.kind == CONSISTENCY and (self.setting.no_atomics or not self.setting.both_ways):
            return False
        return request.fits_kernels() and (request.kind != OCCLUDED or bool(self.masked))

    def finish(self) -> Plan:
        plan = self.plan
        scored = [self._add_term(term, self.terms[index]) for term, index in enumerate(plan.terms)]
        plan.columns.append(self._visible_share())
        for flow, index in self.mask_jobs.items():
            if self._is_uncropped(flow) and "source" not in self.jobs[index].reads:
                self._read_source(index, grey=False)  # The mask needs its size.
        self._name_opposites()
        plan.lay_out()

        plan.inputs = (*(job.reads["flow"] for job in self.jobs), *plan.constants.values())
        plan.frame_sizes = tuple({c[1:3]: 0 for c in plan.constants if c.name == "frames"})
        composed = [term for index, term in enumerate(self.terms) if index not in plan.terms]
        wanted = {self._mask_flow(flow) for term in composed for flow in self._flows(term)}
        plan.shared_masks = [index for flow, index in self.mask_jobs.items() if flow in wanted]
        plan.scored = {self.jobs[index].flow[:2] for jobs in scored for index in jobs}
        for (index, _), place in plan.column_of.items():
            scored[plan.columns[place].term].add(index)  # A consistency reaches the opposite flow.
        plan.groups = self._groups(scored)
        return plan

    def _add_term(self, term: int, asked: TermRequests) -> set[int]:
        """Add a term's columns. Returns the jobs whose flows it scores."""
        requests, scored = dict(zip(asked.levels, asked.requests, strict=True)), set()
        for place, flow in enumerate(self._flows(asked)):
            request = requests[flow.level]
            if request.mask_images and not self.masked:
                if (divisor := request.divisor).masked:
                    divisor = divisor._replace(masked=False, extra=1 + divisor.extra)
                request = request._replace(mask_images=False, divisor=divisor)
            # A level that is smaller than SSIM's window has no sum, and a gradient of zeros.
            jobs = (self._add_request(flow, request),) if request.elements else ()
            self.plan.columns.append(Column(term, place, jobs, request))
            if request.kind != OCCLUDED:
                scored.add(jobs[0] if jobs else self._find(flow))
        return scored

    def _add_request(self, flow: Flow, request: Request) -> int:
        """Give a request to a job, and return that."""
        kind, size, grey = request.kind, self._size(flow), request.window > 1
        warps = kind <= SSIM

        def has_room(index: int) -> bool:
            job = self.jobs[index]
            if kind in job.requests or not (warps and "target" in job.reads):
                return kind not in job.requests
            # The photometric sum and SSIM can share a job's one warp.
            return not (grey or job.has_census) and job.mask_images == request.mask_images

        if kind == SMOOTHNESS and not request.raw and self._gain(flow) != (1, 1):
            flow = flow._replace(form="pixels")
        mask_job = None if kind == SMOOTHNESS else self._mask_job(flow)
        index = self._find(flow, has_room)
        self.jobs[index].requests[kind] = request
        if mask_job is not None:
            self.jobs[index].mask_job = mask_job
        if request.edge is not None:
            self._read(index, "image", Constant("frames", size, False, flow.backward))
        if warps:
            self._read(index, "target", Constant("frames", size, grey, flow.backward))
            self._read_source(index, grey)
        return index

    def _mask_flow(self, flow: Flow) -> Flow:
        """The flow from which this one's mask is made."""
        is_shared = self.setting.masking.shared and flow.form == "raw"
        return flow._replace(level=0) if is_shared else flow

    def _mask_job(self, flow: Flow) -> int | None:
        if not self.masked:
            return None
        flow = self._mask_flow(flow)
        if flow not in self.mask_jobs:
            index = self.mask_jobs[flow] = self._find(flow)
            self.jobs[index].mask_job = index
            if self.setting.masking.start:
                self._read(index, "step", Constant("step"))
            if self.setting.has_valid:
                valid = Constant("valid", self._size(flow), False, flow.backward)
                self._read(index, "valid", valid)
        return self.mask_jobs[flow]

    def _visible_share(self) -> Column:
        term = len(self.plan.terms)
        if not self.masked:
            return Column(term, 0, (), Request(MASK, 1, bias=1.0))
        full_size = any(each.full_size and 0 in each.levels for each in self.terms)
        flows = self._flows(TermRequests(full_size, (0,), ()))
        height, width = self._size(flows[0])
        jobs: Any = tuple(map(self._mask_job, flows))
        return Column(term, 0, jobs, Request(MASK, 1, length=len(flows) * height * width))

    def _name_opposites(self) -> None:
        """A job has room for the gradient of only one opposite job's consistency."""
        taken: set[int] = set()
        for index, job in enumerate(list(self.jobs)):
            opposite = job.flow._replace(backward=not job.flow.backward)
            if CONSISTENCY in job.requests:
                job.opposite = self._find(opposite, lambda other: other not in taken)
                taken.add(job.opposite)
            elif job.mask_job == index and self.setting.masking.occlusion:
                job.opposite = self._find(opposite)
            if job.opposite is not None:
                job.reads["opposite"] = f"flow{job.opposite}"

    def _groups(self, jobs_of_terms: list[set[int]]) -> list[Group]:
        """Group the flows by the terms that read them.

        Backward runs and frees every node that it can reach. So a term must reach only its own
        flows, or it would use up another term's graph, and give zeros in place of ``None``.
        """
        # A level's forms count as one flow, since the node that enlarges it can run many times.
        # But where one of torch's nodes scales it to pixels, the scaled forms count apart.
        origins = [
            (*flow[:2], flow.form != "raw" and self._gain(flow._replace(form="raw")) != (1, 1))
            for flow in (job.flow for job in self.jobs)
        ]
        readers: dict[Any, set[int]] = defaultdict(set)
        for term, jobs in enumerate(jobs_of_terms):
            for index in jobs:
                readers[origins[index]].add(term)
        members: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index in sorted(set().union(*jobs_of_terms)):
            members[tuple(sorted(readers[origins[index]]))].append(index)
        groups = []
        for terms, flows in members.items():
            raw = [index for index, job in enumerate(self.jobs) if job.flow.form == "raw"]
            copied = {f"flow{index}" for index in raw if set(terms) - readers[origins[index]]}
            groups.append(Group(tuple(flows), terms, self._saved(flows), copied))
        return groups

    def _saved(self, flows: list[int]) -> tuple[str, ...]:
        """The tensors of every job that runs to find the gradients of these jobs' flows."""
        names = ["sums"]
        for index, job in enumerate(self.jobs):
            if index in flows or (CONSISTENCY in job.requests and job.opposite in flows):
                names += job.reads.values()
                names += () if job.mask_job is None else self.jobs[job.mask_job].reads.values()
                names += cuda.kept_maps(index, job).values() if self.setting.is_cuda else ()
        return tuple(dict.fromkeys(names))

    def _flows(self, term: TermRequests) -> list[Flow]:
        """The flow of each of a term's columns."""
        setting, flows = self.setting, []
        for level in term.levels:
            form = "enlarged" if term.full_size and setting.levels[level] != setting.size else "raw"
            flows += [Flow(level, backward, form) for backward in setting.directions]
        return flows

    def _size(self, flow: Flow) -> Size:
        return self.setting.size if flow.form == "enlarged" else self.setting.levels[flow.level]

    def _gain(self, flow: Flow) -> tuple[float, float]:
        units = self.setting.units if flow.form == "raw" else "level"
        return pixel_gains(self._size(flow), self.setting.size, units)

    def _is_uncropped(self, flow: Flow) -> bool:
        return self.setting.full_size is not None and self._size(flow) == self.setting.size

    def _find(self, flow: Flow, has_room: Callable[[int], bool] = lambda index: True) -> int:
        """The first job of this flow that has room, which may be a new one."""
        for index, job in enumerate(self.jobs):
            if job.flow == flow and has_room(index):
                return index
        name = f"flow{len(self.jobs)}"
        self.plan.shapes[name] = 2, *self._size(flow)
        self.jobs.append(KernelJob(flow, self._size(flow), self._gain(flow), {"flow": name}))
        return len(self.jobs) - 1

    def _read_source(self, index: int, grey: bool) -> None:
        flow = self.jobs[index].flow
        source = Constant("frames", self._size(flow), grey, not flow.backward)
        if self._is_uncropped(flow):
            source = source._replace(name="full_frames", size=self.setting.full_size)
            self._read(index, "offset", Constant("offset"))
        self._read(index, "source", source)

    def _read(self, index: int, field: str, constant: Constant) -> None:
        known = self.plan.constants
        if constant not in known:
            known[constant] = f"{constant.name}{len(known)}" if constant.size else constant.name
        name = self.jobs[index].reads[field] = known[constant]
        if constant.size:
            channels = 1 if constant.grey or field == "valid" else self.setting.channels
            self.plan.shapes[name] = channels, *constant.size
