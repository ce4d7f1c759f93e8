"""The allocations and launches of one pass, written once for a plan and played at each step."""

import math
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon._kernels import ssim
from flowrecon._native import Kernels
from flowrecon.objective._fused.plan import FROM_OPPOSITE, Plan
from flowrecon.objective.masking import Masking, margin_width
from flowrecon.objective.request import KINDS, MASK, PIXELWISE, SMOOTHNESS, SSIM, Request
from flowrecon.ops.occlusion import ABSOLUTE_MISS, METHODS, RELATIVE_MISS

Pool = dict[str, Tensor]  # the tensors of a pass, by their names
Names = dict[str, Any]  # the name of a tensor, or None, for fields of FrViewTensors
Record = tuple[int, Collection[int], Names]  # a job, the kinds of sum to work on, and its tensors
Numbers = tuple[Sequence[float], Sequence[float]]  # the integers and the reals of a record

GRADIENTS = tuple(f"gradient{kind}" for kind in range(FROM_OPPOSITE + 1))
_FIELDS = (
    *("sums", "factors", "flow", "opposite", "source", "target", "offset", "image", "valid"),
    *("step", "shared_mask", "mask", *GRADIENTS),
    *("range_map", "warped", "masked", "slope", "grad_warped"),
)
_NO_MASKING = Masking(occlusion=None, in_frame=False)


class Script:
    """All of its tensors are allocated first, and then its launches run in the order written."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.results: list[str] = []
        self.launches: list[Callable[[Kernels, Pool, Sequence[float]], None]] = []
        self._shaped: list[tuple[str, tuple[int, ...]]] = []
        self._alike: list[tuple[str, str, Callable]] = []

    def play(self, kernels: Kernels, pool: Pool, scales: Sequence[float]) -> list[Tensor]:
        """Add this pass's tensors to the pool, whose first gives their dtype and batch."""
        first = next(iter(pool.values()))
        new, batch = first.new_empty, first.shape[0]
        for name, shape in self._shaped:
            pool[name] = new((batch, *shape))
        for name, other, make in self._alike:
            pool[name] = make(pool[other])
        for launch in self.launches:
            launch(kernels, pool, scales)
        return [pool[name] for name in self.results]

    def new(self, name: str, *shape: int) -> str:
        """Allocate this shape for each sample."""
        self._shaped.append((name, shape))
        self.plan.shapes[name] = shape
        return name

    def like(self, name: str, other: str, make: Callable = torch.empty_like) -> str:
        self._alike.append((name, other, make))
        return name

    def zeros(self, flow: int) -> str:
        return self.like(f"gradient{flow}", f"flow{flow}", torch.zeros_like)

    def launch_jobs(self, kernel: str, records: Sequence[Record], **common: str) -> None:
        if records:
            given = [{"sums": "sums", **common, **names} for _, _, names in records]
            tensors = [[names.get(field) for field in _FIELDS] for names in given]
            numbers = [_job_numbers(self.plan, index, kinds) for index, kinds, _ in records]
            self.launches.append(_Launch(kernel, tensors, numbers))

    def finish_columns(self) -> None:
        """The results begin with a total and a weight for each term and the visible share."""
        columns = self.plan.columns
        for term in range(len(self.plan.terms) + 1):
            count = sum(column.term == term for column in columns)
            shape = (count,) if term < len(self.plan.terms) else ()
            self.results += self.new(f"total{term}", *shape), self.new(f"weight{term}", *shape)
            self.plan.shapes[f"grad{term}"] = shape
        self.new("sums", *self.plan.shapes["sums"])
        tensors = [("sums", None, f"total{c.term}", f"weight{c.term}", None) for c in columns]
        self._launch_columns(range(len(columns)), tensors)

    def find_factors(self, places: Iterable[int]) -> None:
        """Take the gradients of these columns' totals to those of their sums, ``factors``."""
        self.new("factors", len(self.plan.columns))
        if places := sorted(set(places)):
            grads = [f"grad{self.plan.columns[place].term}" for place in places]
            self._launch_columns(places, [("sums", grad, None, None, "factors") for grad in grads])

    def _launch_columns(self, places: Sequence[int], tensors: Sequence[Any]) -> None:
        numbers = [_column_numbers(self.plan, place) for place in places]
        self.launches.append(_Launch("columns", tensors, numbers, places))


class _Launch:
    """One call of a kernel on several records. Their numbers are packed once, as ``FrNumbers``."""

    def __init__(
        self, kernel: str, tensors: Any, numbers: Sequence[Numbers], columns: Sequence[int] = ()
    ) -> None:
        self.kernel, self.columns = kernel, columns
        self.names = [name for names in tensors for name in names if name]
        self.integers, self.reals = array("q"), array("d")
        for names, (integers, reals) in zip(tensors, numbers, strict=True):
            present = sum(1 << place for place, name in enumerate(names) if name)
            self.integers.extend(map(int, (present, *integers)))
            self.reals.extend(reals)

    def __call__(self, kernels: Kernels, pool: Pool, scales: Sequence[float]) -> None:
        reals = self.reals
        if self.columns:  # The first real of each is its scale. That of the visible share is 1.
            scales, reals = (*scales, 1.0), reals[:]
            each = len(reals) // len(self.columns)
            reals[::each] = array("d", [scales[column] for column in self.columns])
        numbers = self.integers.buffer_info() + reals.buffer_info()
        kernels.launch(self.kernel, [pool[name] for name in self.names], (), numbers)


def _job_numbers(plan: Plan, index: int, kinds: Collection[int]) -> Numbers:
    """``FrViewIntegers`` and ``FrViewReals``, as if the job had only these kinds of sum."""
    job, setting = plan.jobs[index], plan.setting
    masking = setting.masking if job.mask_job == index else _NO_MASKING
    requests: Any = [job.requests.get(kind, Request(kind, 0)) for kind in range(MASK)]
    squared, eps, exponents = zip(*(request.penalty for request in requests), strict=True)
    smooth, taps = requests[SMOOTHNESS], requests[SSIM].taps
    integers = (
        *((None, *METHODS).index(masking.occlusion), masking.start, bool(masking.in_frame)),
        *(masking.padding == "zeros", margin_width(masking.margin, setting.size), *setting.size),
        *(setting.padding == "zeros", job.mask_images, requests[PIXELWISE].window // 2),
        *(len(taps), ssim.PADDINGS.index(requests[SSIM].padding)),
        *(smooth.order, smooth.gaussian, smooth.last_edge, smooth.per_stencil, smooth.diagonals),
        *(*squared, plan.blocks(index)),
        *(plan.first_slot.get((index, kind), -1) if kind in kinds else -1 for kind in KINDS),
        *(plan.column_of.get((index, kind), -1) for kind in range(len(GRADIENTS))),
    )
    reals = (
        *(*job.gain, masking.threshold or 0, RELATIVE_MISS, ABSOLUTE_MISS),
        *(*eps, *exponents, smooth.edge or 0, *taps, *(0,) * (ssim.MAX_WINDOW - len(taps))),
    )
    return integers, reals


def _column_numbers(plan: Plan, index: int) -> Numbers:
    """``FrColumnIntegers`` and ``FrColumnReals``."""
    _, place, jobs, request = plan.columns[index]
    kind, elements, divisor = request.kind, request.elements, request.divisor

    def slots(jobs: Sequence[int], kind: int) -> tuple[int, int]:
        count = sum(1 if kind == SSIM else plan.blocks(job) for job in jobs)
        return plan.first_slot[jobs[0], kind] if jobs else 0, count

    # Where the images are masked the map is not, so its weight comes from the mask's own sum.
    by_mask = bool(jobs) and kind <= SSIM and plan.jobs[jobs[0]].mask_images
    per_pixel = elements / math.prod(plan.jobs[jobs[0]].size) if by_mask else 1
    weights = slots(jobs if divisor.masked else (), MASK if by_mask else kind)
    integers = place, index, *slots(jobs, kind), *weights, not by_mask, divisor.per_sample
    return integers, (1, request.bias, request.length, per_pixel, divisor.extra * elements)
