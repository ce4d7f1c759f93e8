"""What a fused step computes, as data. An op takes it as text, which is checked and read once."""

import functools
import json
from collections.abc import Collection
from typing import Any, NamedTuple

from flowrecon._core import checks
from flowrecon._kernels import ssim
from flowrecon._kernels.census import check_window
from flowrecon._kernels.loss import check_power
from flowrecon._kernels.smoothness import check_order
from flowrecon.objective.divisor import Divisor
from flowrecon.objective.masking import Masking

# The sums of a job, as csrc/flowrecon.h numbers them. Those before HIDDEN have a gradient.
PIXELWISE, STRUCTURE, SMOOTHNESS, TRIP, HIDDEN, MASK = PARTS = range(6)
NONE = -1

Power = tuple[bool, float, float]


class Pixelwise(NamedTuple):
    window: int  # of a census; 1 is the photometric term
    penalty: Power

    def check(self) -> None:
        check_power(*self.penalty)
        if checks.check_integer("window", self.window, 1) > 1:
            check_window(self.window)


class Structure(NamedTuple):
    taps: tuple[float, ...]
    padding: str

    def check(self) -> None:
        ssim.check_taps(self.taps)
        checks.check_choice("padding", self.padding, ssim.PADDINGS)
        checks.check_integer("window", len(self.taps), 1, ssim.MAX_WINDOW)


class Smooth(NamedTuple):
    order: int
    edge: float
    penalty: Power
    gaussian: bool
    last_edge: bool
    per_stencil: bool
    diagonals: bool

    def check(self) -> None:
        check_order(self.order)
        check_power(*self.penalty)
        checks.check_number("edge", self.edge, allow_zero=True)
        checks.check_in_float32("edge", self.edge, checks.MAX_FACTOR)
        plain = self.order == 2 and not self.edge and not self.per_stencil
        _require(plain or not self.diagonals, "diagonals only beside plain second differences")


class Penalized(NamedTuple):
    """A sum whose only option is its penalty: of the round trip, or of the hidden pixels."""

    penalty: Power

    def check(self) -> None:
        check_power(*self.penalty)


Sum = Pixelwise | Structure | Smooth | Penalized
# The field of a job that holds each part, and its type.
FIELDS = "pixelwise", "structure", "smooth", "trip", "hidden"
_KINDS: Any = Pixelwise, Structure, Smooth, Penalized, Penalized


class Reads(NamedTuple):
    """Indices into the op's constants. The names are those of ``FrViewTensors``."""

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
    opposite: int = NONE  # the job whose flow the occlusion and the round trip read
    padding: str = "border"
    mask_images: bool = False
    pixelwise: Pixelwise | None = None
    structure: Structure | None = None
    smooth: Smooth | None = None
    trip: Penalized | None = None
    hidden: Penalized | None = None

    @property
    def parts(self) -> tuple[int, ...]:
        """The sums that it has."""
        has = *(getattr(self, name) for name in FIELDS), self.masking or self.lender != NONE
        return tuple(part for part in PARTS if has[part])


class Column(NamedTuple):
    """``total = (sum + bias) * scale / length``, with a scale that each call gives.

    The total's sum is that of ``part`` over ``jobs``. The mask's sum, for the ``divisor``, is the
    weight that comes with it, or else ``by_mask`` times the sum of the job's mask.
    """

    jobs: tuple[int, ...]
    part: int
    elements: int = 1
    divisor: Divisor = Divisor()
    by_mask: float = 0.0
    bias: float = 0.0
    length: float = 1.0


class Plan(NamedTuple):
    """A job for each flow, the columns of each term, and the one of the visible share."""

    size: tuple[int, int]  # of the frames
    jobs: tuple[Job, ...]
    terms: tuple[tuple[Column, ...], ...]
    visible: Column

    def text(self) -> str:
        return json.dumps(self, default=vars)

    def behind(self, flows: Collection[int]) -> list[int]:
        """The jobs that run to find the gradients of these flows."""
        jobs = self.jobs
        own = {
            i for i, job in enumerate(jobs) if i in flows or (job.trip and job.opposite in flows)
        }
        return sorted(own | {jobs[i].lender for i in own} - {NONE})


@functools.lru_cache(maxsize=256)
def read(text: str) -> Plan:
    """Raises ``ValueError`` or ``TypeError`` for a plan that the kernels could not survive."""
    size, listed_jobs, listed_terms, visible = _tuples(json.loads(text))
    jobs = tuple(_job(Job(*fields)) for fields in listed_jobs)
    terms = tuple(tuple(map(_column, term)) for term in listed_terms)
    plan = Plan(checks.check_size("size", size), jobs, terms, _column(visible))
    _require(jobs and terms and all(terms), "a job, and a column in each term")
    for index, job in enumerate(jobs):
        checks.check_integer("lender", job.lender, NONE, index - 1)
        _require(job.lender == NONE or jobs[job.lender].masking, "lenders that make their masks")
        checks.check_integer("opposite", job.opposite, NONE, len(jobs) - 1)
        alike = job.opposite == NONE or jobs[job.opposite].size == job.size
        _require(alike and job.opposite != index, "opposite flows of one size")
    partners = [job.opposite for job in jobs if job.trip]
    _require(len(set(partners)) == len(partners), "an opposite flow for each round trip")
    columns = [column for term in terms for column in term]
    for column in (plan.visible, *columns):
        checks.check_integer("part", column.part, 0, MASK)
        for index in column.jobs:
            parts = jobs[checks.check_integer("job", index, 0, len(jobs) - 1)].parts
            _require(column.part in parts and (MASK in parts or not column.by_mask), "sums to read")
    sums = sorted((i, column.part) for column in columns for i in column.jobs)
    wanted = [(i, part) for i, job in enumerate(jobs) for part in job.parts if part != MASK]
    _require(all(len(c.jobs) < 2 for c in columns) and sums == wanted, "one column for each sum")
    seen = plan.visible
    alike = len({jobs[index].size for index in seen.jobs}) < 2
    _require(seen.part == MASK and alike and len(set(seen.jobs)) == len(seen.jobs), "masks to see")
    return plan


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"The plan of a fused step must have {what}.")


def _column(listed: Any) -> Column:
    column = Column(*listed)
    return column._replace(divisor=Divisor(*column.divisor))


def _job(listed: Any) -> Job:
    given = zip(FIELDS, _KINDS, [getattr(listed, name) for name in FIELDS], strict=True)
    sums = {name: kind(*fields) for name, kind, fields in given if fields}
    for each in sums.values():
        each.check()
    job = Job(*listed)._replace(
        size=checks.check_size("size", listed.size),
        reads=Reads(*(checks.check_integer("an index", index, NONE) for index in listed.reads)),
        masking=listed.masking and Masking(**listed.masking),
        **sums,
    )
    reads, masking = job.reads, job.masking
    _require(len([checks.check_number("gain", gain) for gain in job.gain]) == 2, "two gains")
    for padding in (job.padding, (masking or job).padding):
        checks.check_choice("padding", padding, ("border", "zeros"))
    if job.pixelwise or job.structure:
        _require(NONE not in (reads.source, reads.target), "frames to compare")
    _require(reads.offset == NONE or reads.source != NONE, "a source for each offset")
    _require(MASK in job.parts or not (job.mask_images or job.hidden), "a mask for what needs one")
    _require(not masking or job.lender == NONE, "one way to each mask")
    _require(masking or reads.valid == reads.step == NONE, "a use for each tensor")
    looks_back = bool(job.trip or (masking and masking.occlusion))
    _require(looks_back == (job.opposite != NONE), "opposite flows")
    _require(not (job.smooth and job.smooth.diagonals) or reads.image == NONE, "no edges to cross")
    if job.structure:
        _require(not job.pixelwise or job.pixelwise.window == 1, "its own warp for each census")
        taps, padding = job.structure
        _require(padding != "valid" or len(taps) <= min(job.size), "windows that fit")
    return job
