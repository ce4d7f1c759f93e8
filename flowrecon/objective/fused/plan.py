"""What a fused step computes, as data. An op takes it as text, which is checked and read once."""

import functools
import json
from typing import Any, NamedTuple

from flowrecon._core import checks
from flowrecon._kernels import ssim
from flowrecon._kernels.census import check_window
from flowrecon._kernels.loss import check_power
from flowrecon._kernels.smoothness import check_order
from flowrecon.objective.masking import Masking

# The sums of a job, as csrc/flowrecon.h numbers them.
PIXELWISE, STRUCTURE, SMOOTHNESS, MASK = range(4)
NONE = -1

Power = tuple[bool, float, float]


class Pixelwise(NamedTuple):
    window: int  # of a census; 1 is the photometric term
    penalty: Power


class Structure(NamedTuple):
    taps: tuple[float, ...]
    padding: str


class Smooth(NamedTuple):
    order: int
    edge: float
    penalty: Power
    gaussian: bool
    last_edge: bool
    per_stencil: bool


class Reads(NamedTuple):
    """Indices into the op's constants. The names are those of ``FrViewTensors``."""

    opposite: int = NONE
    source: int = NONE
    target: int = NONE
    offset: int = NONE
    image: int = NONE
    valid: int = NONE
    step: int = NONE


class Job(NamedTuple):
    """The terms of one of the op's flows, which share a mask and a warp.

    The mask is made as ``masking`` says, or subsampled from that of the earlier job ``lender``.
    """

    size: tuple[int, int]
    gain: tuple[float, float] = (1.0, 1.0)  # to pixels, for all but the smoothness
    reads: Reads = Reads()
    masking: Masking | None = None
    lender: int = NONE
    padding: str = "border"
    mask_images: bool = False
    pixelwise: Pixelwise | None = None
    structure: Structure | None = None
    smooth: Smooth | None = None

    @property
    def parts(self) -> tuple[bool, bool, bool, bool]:
        """Which sums it has."""
        masked = self.masking is not None or self.lender != NONE
        return bool(self.pixelwise), bool(self.structure), bool(self.smooth), masked


class Column(NamedTuple):
    """``total = (sum + bias) * scale / divisor``; ``weight = sum * weight_scale + weight_bias``.

    The total's sum is that of ``part`` over ``jobs``. The weight's is the weight that comes with
    it or, ``by_mask``, the sum of the job's mask. ``per_sample`` divides, and leaves a weight of 1.
    """

    jobs: tuple[int, ...]
    part: int
    by_mask: bool = False
    per_sample: bool = False
    bias: float = 0.0
    scale: float = 1.0
    divisor: float = 1.0
    weight_scale: float = 0.0
    weight_bias: float = 1.0


class Plan(NamedTuple):
    """A job for each flow, the columns of each term, and the one of the visible share."""

    jobs: tuple[Job, ...]
    terms: tuple[tuple[Column, ...], ...]
    visible: Column

    def text(self) -> str:
        return json.dumps(self, default=vars)


@functools.lru_cache(maxsize=256)
def read(text: str) -> Plan:
    """Raises ``ValueError`` or ``TypeError`` for a plan that the kernels could not survive."""
    listed_jobs, listed_terms, visible = _tuples(json.loads(text))
    jobs = tuple(_job(Job(*fields)) for fields in listed_jobs)
    plan = Plan(jobs, tuple(tuple(Column(*c) for c in t) for t in listed_terms), Column(*visible))
    _require(jobs and plan.terms and all(plan.terms), "a job, and a column in each term")
    for index, job in enumerate(jobs):
        checks.check_integer("lender", job.lender, NONE, index - 1)
        _require(job.lender == NONE or jobs[job.lender].masking, "lenders that make their masks")
    for column in (plan.visible, *(column for term in plan.terms for column in term)):
        checks.check_integer("part", column.part, 0, MASK)
        for index in column.jobs:
            parts = jobs[checks.check_integer("job", index, 0, len(jobs) - 1)].parts
            _require(parts[column.part] and (parts[MASK] or not column.by_mask), "sums to read")
    sums = sorted((i, column.part) for term in plan.terms for column in term for i in column.jobs)
    wanted = [(i, part) for i, job in enumerate(jobs) for part in range(MASK) if job.parts[part]]
    single = all(len(column.jobs) < 2 for term in plan.terms for column in term)
    _require(single and sums == wanted, "one column for each sum")
    seen = plan.visible
    alike = len({jobs[index].size for index in seen.jobs}) < 2
    _require(seen.part == MASK and alike and len(set(seen.jobs)) == len(seen.jobs), "masks to see")
    return plan


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"The plan of a fused step must have {what}.")


def _job(listed: Any) -> Job:
    job = Job(*listed)._replace(
        size=checks.check_size("size", listed.size),
        reads=Reads(*(checks.check_integer("an index", index, NONE) for index in listed.reads)),
        masking=listed.masking and Masking(**listed.masking),
        pixelwise=listed.pixelwise and Pixelwise(*listed.pixelwise),
        structure=listed.structure and Structure(*listed.structure),
        smooth=listed.smooth and Smooth(*listed.smooth),
    )
    reads, masking = job.reads, job.masking
    _require(len([checks.check_number("gain", gain) for gain in job.gain]) == 2, "two gains")
    for padding in (job.padding, (masking or job).padding):
        checks.check_choice("padding", padding, ("border", "zeros"))
    if job.pixelwise or job.structure:
        _require(NONE not in (reads.source, reads.target), "frames to compare")
    _require(reads.offset == NONE or reads.source != NONE, "a source for each offset")
    _require(not job.mask_images or job.parts[MASK], "a mask for the images")
    if masking:
        _require(job.lender == NONE and not masking.margin, "masks that the kernels can make")
        _require((masking.occlusion is None) == (reads.opposite == NONE), "opposite flows")
    else:
        _require(reads.opposite == reads.valid == reads.step == NONE, "a use for each tensor")
    if job.pixelwise:
        check_power(*job.pixelwise.penalty)
        if checks.check_integer("window", job.pixelwise.window, 1) > 1:
            check_window(job.pixelwise.window)
            _require(not job.structure, "a warp of its own for each census")
    if job.structure:
        taps, padding = job.structure
        ssim.check_taps(taps)
        checks.check_choice("padding", padding, ssim.PADDINGS)
        widest = min(ssim.MAX_WINDOW, *job.size) if padding == "valid" else ssim.MAX_WINDOW
        _require(len(taps) <= widest, "windows that fit")
    if job.smooth:
        check_order(job.smooth.order)
        check_power(*job.smooth.penalty)
        checks.check_number("edge", job.smooth.edge, allow_zero=True)
        checks.check_in_float32("edge", job.smooth.edge, checks.MAX_FACTOR)
    return job
