"""What a fused step computes, as data that hold no tensor. Tensors are known by their names."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowrecon.objective.masking import Masking
from flowrecon.objective.request import CONSISTENCY, MASK, OCCLUDED, SSIM, Request

SLOT_HEIGHT, SLOT_WIDTH = 32, 26  # FR_SLOT_HEIGHT and FR_SLOT_WIDTH
# A flow has a gradient from each kind of sum before OCCLUDED. This further one comes from the
# consistency of the opposite flow.
FROM_OPPOSITE = OCCLUDED

Size = tuple[int, int]
Indices = tuple[int, ...]
Gradient = tuple[int, int]  # the job whose flow gets it, and the kind of sum that it comes from


class Setting(NamedTuple):
    """All of a call that a plan depends on, besides its terms. No weight is among it."""

    size: Size
    full_size: Size | None  # of the uncropped frames
    channels: int
    levels: tuple[Size, ...]
    both_ways: bool
    directions: tuple[bool, ...]  # whether each that counts is the backward one
    masking: Masking  # without an occlusion that does not apply; `start` is for a tensor step
    has_valid: bool
    padding: str
    units: str | float
    is_cuda: bool
    no_atomics: bool  # a GPU in deterministic mode


class Flow(NamedTuple):
    """A flow of the call: ``"raw"``, in ``"pixels"`` of its level, or ``"enlarged"``."""

    level: int
    backward: bool
    form: str


class Constant(NamedTuple):
    """An attribute of ``LossInputs``, and for frames which of them."""

    name: str
    size: Size | None = None
    grey: bool = False
    second: bool = False


@dataclass
class KernelJob:
    """The sums of one flow that share a mask and a warp. It has at most one of each kind."""

    flow: Flow
    size: Size
    gain: tuple[float, float]  # takes the flow to pixels, for all but the smoothness
    reads: dict[str, str]  # the name of each input, by its field in FrViewTensors
    requests: dict[int, Request] = field(default_factory=dict)  # by their kind
    mask_job: int | None = None  # this job if it makes its mask, or the one that it subsamples
    opposite: int | None = None  # the job whose flow the occlusion and the consistency read

    @property
    def kinds(self) -> list[int]:
        return sorted(self.requests) + [MASK] * (self.mask_job is not None)

    @property
    def has_census(self) -> bool:
        return any(request.window > 1 for request in self.requests.values())

    @property
    def mask_images(self) -> bool:
        return any(request.mask_images for request in self.requests.values())


class Column(NamedTuple):
    """A column of the report: its request's total, times a scale that each call gives."""

    term: int  # among the fused terms; the visible share follows them
    place: int  # among that term's columns
    jobs: Indices  # whose sums it adds up
    request: Request


class Group(NamedTuple):
    """The flows that the same terms read, which share an autograd node."""

    jobs: Indices
    terms: Indices
    saved: tuple[str, ...]  # the tensors that backward may read
    copied: Collection[str]  # those that the caller may change, since not every term reads them


class Plan:
    """The jobs and the columns of a step, and where their sums lie. The planner fills it in.

    Attributes:
        key: Names the plan to torch's dispatcher, in this process.
        terms: The indices of the fused terms among all terms.
        twins: A copy of each of those terms, as it was when the plan was made.
        constants: The name of each input that is no flow.
        inputs: The names of the jobs' flows, and then of the constants.
        shapes: The shape of one sample of each named tensor.
        frame_sizes: The sizes at which the frames are read, and whether in grey.
        shared_masks: The jobs whose masks the composed terms may read.
        scored: The level and the direction of each flow that a fused term scores.
        first_slot: Where each job's sum of each kind begins in the tensor ``sums``.
        column_of: The column that each gradient comes from.
    """

    def __init__(self, setting: Setting, terms: Indices) -> None:
        self.key, self.setting, self.terms = uuid.uuid4().hex, setting, terms
        self.twins: list[Any] = []
        self.jobs: list[KernelJob] = []
        self.columns: list[Column] = []
        self.groups: list[Group] = []
        self.constants: dict[Constant, str] = {}
        self.inputs: tuple[str, ...] = ()
        self.shapes: dict[str, tuple[int, ...]] = {"offset": (2,)}
        self.frame_sizes: tuple[Any, ...] = ()
        self.shared_masks: list[int] = []
        self.scored: set[tuple[int, bool]] = set()
        self.first_slot: dict[tuple[int, int], int] = {}
        self.column_of: dict[Gradient, int] = {}

    def lay_out(self) -> None:
        """Give each sum its slots, and each gradient its column."""
        # The masks of the visible share lie side by side, so that one run of slots covers them.
        sums = [(index, MASK) for index in self.columns[-1].jobs]
        sums += [(index, kind) for index, job in enumerate(self.jobs) for kind in job.kinds]
        slots = 0
        for index, kind in dict.fromkeys(sums):
            self.first_slot[index, kind] = slots
            # SSIM's own CUDA kernel adds up its blocks, in one more slot before them.
            slots += self.blocks(index) + (self.setting.is_cuda and kind == SSIM)
        self.shapes["sums"] = max(slots, 1), 2
        for place, column in enumerate(self.columns):
            if column.request.kind < OCCLUDED and column.jobs:
                self.column_of[column.jobs[0], column.request.kind] = place
            if column.request.kind == CONSISTENCY:
                opposite: Any = self.jobs[column.jobs[0]].opposite
                self.column_of[opposite, FROM_OPPOSITE] = place

    def blocks(self, index: int) -> int:
        """How many partial sums each sum of a job has."""
        height, width = self.jobs[index].size
        return -(-height // SLOT_HEIGHT) * -(-width // SLOT_WIDTH) if self.setting.is_cuda else 1

    def gradients(self, flows: Collection[int], terms: Collection[int]) -> list[Gradient]:
        """Those that these terms give the flows of these jobs."""
        places = self.column_of.items()
        return [g for g, place in places if g[0] in flows and self.columns[place].term in terms]
