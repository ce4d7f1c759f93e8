"""A plan in the numbers that the kernels take, in the order of ``csrc/flowrecon.h``."""

from collections.abc import Collection
from typing import NamedTuple

from flowrecon._kernels import ssim
from flowrecon.losses.penalties import L1_SETTINGS
from flowrecon.objective.fused.plan import (
    HIDDEN,
    MASK,
    NONE,
    PARTS,
    STRUCTURE,
    TRIP,
    Penalized,
    Pixelwise,
    Plan,
    Smooth,
    Structure,
)
from flowrecon.objective.masking import Masking, margin_width
from flowrecon.ops.occlusion import ABSOLUTE_MISS, METHODS, RELATIVE_MISS

SLOT_HEIGHT, SLOT_WIDTH = 32, 26  # FR_SLOT_HEIGHT and FR_SLOT_WIDTH
RETURNED = HIDDEN  # FR_RETURNED: among a flow's gradients, that of its opposite's round trip

_NO_MASKING = Masking(occlusion=None, in_frame=False)
_NO_SMOOTHNESS = Smooth(0, 0.0, L1_SETTINGS, False, False, False, False)


class Numbers(NamedTuple):
    integers: tuple[float, ...]
    reals: tuple[float, ...]


class Tables:
    """Where the sums of a plan lie, and the numbers of its views and columns.

    Attributes:
        columns: Those of each term in turn, and last that of the visible share: each with its
            term and its index there.
        first: The first slot of each job's sum of a part.
        places: The column that each job's part belongs to.
    """

    def __init__(self, plan: Plan, staged: bool) -> None:
        self.plan, jobs = plan, plan.jobs
        tiles = [-(-j.size[0] // SLOT_HEIGHT) * -(-j.size[1] // SLOT_WIDTH) for j in jobs]
        self.blocks = tiles if staged else [1] * len(jobs)
        # The masks of the visible share lie side by side, so that one run of slots covers them.
        sums = [(index, MASK) for index in plan.visible.jobs]
        sums += [(index, part) for index, job in enumerate(jobs) for part in job.parts]
        self.first, self.slots = {}, 0
        for index, part in dict.fromkeys(sums):
            self.first[index, part] = self.slots
            # SSIM's own kernels add up their blocks, in one more slot before them.
            self.slots += self.blocks[index] + (staged and part == STRUCTURE)
        terms = enumerate((*plan.terms, (plan.visible,)))
        self.columns = [(t, index, c) for t, term in terms for index, c in enumerate(term)]
        self.places = {}
        for place, (_, _, column) in enumerate(self.columns):
            if column.part < HIDDEN and column.jobs:
                self.places[column.jobs[0], column.part] = place
                if column.part == TRIP:
                    self.places[jobs[column.jobs[0]].opposite, RETURNED] = place

    def view(self, index: int, parts: Collection[int]) -> Numbers:
        """``FrViewIntegers`` and ``FrViewReals``, as if the job had only these parts."""
        job = self.plan.jobs[index]
        masking, smooth = job.masking or _NO_MASKING, job.smooth or _NO_SMOOTHNESS
        pixelwise = job.pixelwise or Pixelwise(1, L1_SETTINGS)
        taps, padding = job.structure or Structure((), "valid")
        plain = Penalized(L1_SETTINGS)
        squared, eps, exponents = zip(
            *(each.penalty for each in (pixelwise, plain, smooth)),
            *(each.penalty for each in (job.trip or plain, job.hidden or plain)),
            strict=True,
        )
        integers = (
            *((None, *METHODS).index(masking.occlusion), masking.start, masking.in_frame),
            *(masking.padding == "zeros", margin_width(masking.margin, self.plan.size)),
            *(*self.plan.size, job.padding == "zeros", job.mask_images),
            *(pixelwise.window // 2, len(taps), ssim.PADDINGS.index(padding)),
            *(smooth.order, smooth.gaussian, smooth.last_edge, smooth.per_stencil),
            *(smooth.diagonals, *squared, self.blocks[index]),
            *(self.first.get((index, part), NONE) if part in parts else NONE for part in PARTS),
            *(self.places.get((index, part), NONE) for part in range(RETURNED + 1)),
        )
        reals = (
            *(*job.gain, masking.threshold or 0, RELATIVE_MISS, ABSOLUTE_MISS),
            *(*eps, *exponents, smooth.edge, *taps, *(0,) * (ssim.MAX_WINDOW - len(taps))),
        )
        return Numbers(integers, reals)

    def column(self, place: int) -> Numbers:
        """``FrColumnIntegers`` and ``FrColumnReals``, whose first is the scale."""
        _, index, (jobs, part, elements, divisor, by_mask, bias, length) = self.columns[place]
        weights = self._run(jobs if divisor.masked else (), MASK if by_mask else part)
        integers = index, place, *self._run(jobs, part), *weights, not by_mask, divisor.per_sample
        return Numbers(integers, (1, bias, length, by_mask or 1, divisor.extra * elements))

    def _run(self, jobs: tuple[int, ...], part: int) -> tuple[int, int]:
        count = sum(1 if part == STRUCTURE else self.blocks[index] for index in jobs)
        return self.first[jobs[0], part] if jobs else 0, count
