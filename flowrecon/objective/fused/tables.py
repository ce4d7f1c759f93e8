"""A plan in the numbers that the kernels take, in the order of ``csrc/flowrecon.h``."""

import functools
from typing import Any, NamedTuple

from flowrecon._kernels import ssim
from flowrecon.losses.penalties import L1_SETTINGS
from flowrecon.objective.fused import plan as plans
from flowrecon.objective.fused.plan import MASK, NONE, STRUCTURE, Column, Job, Plan
from flowrecon.objective.masking import Masking
from flowrecon.ops.occlusion import ABSOLUTE_MISS, METHODS, RELATIVE_MISS

# No tile of a CUDA kernel is smaller, and each leaves one partial sum.
_TILE = 32, 26
_NO_MASKING = Masking(occlusion=None, in_frame=False)


class Numbers(NamedTuple):
    integers: tuple[int, ...]
    reals: tuple[float, ...]


class Tables(NamedTuple):
    plan: Plan
    slots: int
    views: list[Numbers]
    columns: list[Numbers]  # of each term in turn, and last that of the visible share
    structures: dict[int, tuple[int, int, int]]  # of a job's SSIM: first slot, blocks and column


@functools.lru_cache(maxsize=256)
def tables(text: str, staged: bool) -> Tables:
    plan = plans.read(text)
    blocks = [
        -(-j.size[0] // _TILE[0]) * -(-j.size[1] // _TILE[1]) if staged else 1 for j in plan.jobs
    ]
    # The masks of the visible share lie side by side, so that one run of slots covers them.
    sums = [(index, MASK) for index in plan.visible.jobs]
    sums += [(i, part) for i, job in enumerate(plan.jobs) for part in range(4) if job.parts[part]]
    first, slots = {}, 0
    for index, part in dict.fromkeys(sums):
        first[index, part] = slots
        # SSIM's own kernels add up their blocks, in one more slot before them.
        slots += blocks[index] + (staged and part == STRUCTURE)

    def run(jobs: tuple[int, ...], part: int) -> tuple[int, int]:
        count = sum(1 if part == STRUCTURE else blocks[index] for index in jobs)
        return first[jobs[0], part] if jobs else 0, count

    listed = [pair for term in (*plan.terms, (plan.visible,)) for pair in enumerate(term)]
    places = {(i, c.part): place for place, (_, c) in enumerate(listed) for i in c.jobs}
    views = [
        _view(
            job,
            blocks[i],
            *(first.get((i, part), NONE) for part in range(4)),
            *(places.get((i, part), NONE) for part in range(MASK)),
        )
        for i, job in enumerate(plan.jobs)
    ]
    columns = [_column(c, index, place, run) for place, (index, c) in enumerate(listed)]
    structures = {i: (first[i, p], blocks[i], places[i, p]) for i, p in places if p == STRUCTURE}
    return Tables(plan, max(slots, 1), views, columns, structures)


def _view(job: Job, *places: int) -> Numbers:
    """``FrViewIntegers`` and ``FrViewReals``."""
    masking = job.masking or _NO_MASKING
    window, (squared, *power) = job.pixelwise or (1, L1_SETTINGS)
    taps, padding = job.structure or ((), "valid")
    order, edge, (smooth_squared, *smooth_power), *flags = job.smooth or (
        0,
        0,
        L1_SETTINGS,
        0,
        0,
        0,
    )
    integers = (
        *((None, *METHODS).index(masking.occlusion), masking.start, masking.in_frame),
        *(masking.padding == "zeros", job.padding == "zeros", job.mask_images),
        *(window // 2, squared, len(taps), ssim.PADDINGS.index(padding)),
        *(order, *flags, smooth_squared, *places),
    )
    reals = (
        *(*job.gain, masking.threshold or 0, RELATIVE_MISS, ABSOLUTE_MISS),
        *(*power, *smooth_power, edge, *taps, *(0,) * (ssim.MAX_WINDOW - len(taps))),
    )
    return Numbers(tuple(map(int, integers)), tuple(map(float, reals)))


def _column(column: Column, index: int, place: int, run: Any) -> Numbers:
    """``FrColumnIntegers`` and ``FrColumnReals``."""
    jobs, part, by_mask, per_sample, *reals = column
    weights = run(jobs if column.weight_scale else (), MASK if by_mask else part)
    integers = index, place, *run(jobs, part), *weights, not by_mask, bool(per_sample)
    return Numbers(integers, tuple(map(float, reals)))
