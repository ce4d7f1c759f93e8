"""The kernels of the fused step, in their order on a CPU and on a GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowrecon._kernels.loss import Launch
from flowrecon._kernels.ssim import Ssim
from flowrecon._native import Gradients, Kernels, Needs
from flowrecon._native.call import Anticipated
from flowrecon.objective.fused.plan import MASK, NONE, SMOOTHNESS, STRUCTURE, Job
from flowrecon.objective.fused.tables import Numbers, tables


class Given(NamedTuple):
    """``FrViewTensors`` after its sums and factors."""

    flow: Any = None
    opposite: Any = None
    source: Any = None
    target: Any = None
    offset: Any = None
    image: Any = None
    valid: Any = None
    step: Any = None
    lent: Any = None
    mask: Any = None
    gradient: Any = None
    second_gradient: Any = None
    third_gradient: Any = None
    cover: Any = None
    warped: Any = None
    masked: Any = None
    slope: Any = None
    pull: Any = None


class _Launches:
    staged: bool

    def __init__(
        self, kernels: Kernels, plan: str, flows: Sequence[Tensor], constants: Sequence[Tensor]
    ) -> None:
        self.kernels, self.flows = kernels, flows
        self.tables = tables(plan, self.staged)
        self.jobs = self.tables.plan.jobs
        self.constants: list[Any] = [*constants, None]  # so that the index NONE gives None

    def _inputs(self, index: int) -> list[Any]:
        return [self.flows[index], *map(self.constants.__getitem__, self.jobs[index].reads)]

    def _new(self, *shape: int) -> Tensor:
        return self.flows[0].new_empty((self.flows[0].shape[0], *shape))

    def _launch(self, name: str, tensors: list[Any], numbers: Sequence[Numbers]) -> None:
        if numbers:
            integers: list[int] = []
            reals: list[float] = []
            for each in numbers:
                integers += each.integers
                reals += each.reals
            self.kernels.launch(name, tensors, (), integers, reals)

    def _views(self, name: str, views: dict[int, Given], sums: Tensor, factors: Any = None) -> None:
        tensors: list[Any] = []
        for given in views.values():
            tensors += sums, factors, *given
        self._launch(name, tensors, [self.tables.views[index] for index in views])

    def _results(self, sums: Tensor) -> list[Tensor]:
        terms = self.tables.plan.terms
        totals, weights = ([self._new(len(term)) for term in terms] for _ in range(2))
        visible = self._new(), self._new()
        tensors: list[Any] = []
        for term, total, weight in zip(terms, totals, weights, strict=True):
            tensors += (sums, None, total, weight, None) * len(term)
        self._launch("columns", [*tensors, sums, None, *visible, None], self.tables.columns)
        return [*totals, *weights, *visible, sums]

    def _factors(self, sums: Tensor, grads: Sequence[Tensor]) -> Tensor:
        columns = self.tables.columns[:-1]
        factors = self._new(len(columns))
        tensors: list[Any] = []
        for term, grad in zip(self.tables.plan.terms, grads, strict=True):
            tensors += (sums, grad, None, None, factors) * len(term)
        self._launch("columns", tensors, columns)
        return factors

    def _gradients(self, found: dict[int, Tensor], needs: Needs) -> Gradients:
        return [
            found[i] if i in found else torch.zeros_like(flow) if needs[i] else None
            for i, flow in enumerate(self.flows)
        ]


class OnePass(_Launches):
    """A CPU finds each total's gradient with the total. Backward only weighs and adds them."""

    staged = False

    def forward(self) -> list[Tensor]:
        return self.anticipate([False] * len(self.jobs))[0]

    def backward(self, grads: Any, needs: Needs, _: Tensor) -> Gradients:
        return self.anticipate(needs)[1](grads)

    def anticipate(self, needs: Needs) -> Anticipated:
        sums, lenders = self._new(self.tables.slots, 2), {job.lender for job in self.jobs}
        masks = {i: self._new(1, *self.jobs[i].size) for i in lenders - {NONE}}
        waves: tuple[dict[int, Given], ...] = {}, {}
        parts: dict[int, list[Any]] = {}
        for i, (job, flow) in enumerate(zip(self.jobs, self.flows, strict=True)):
            has = job.parts
            if needs[i] and any(has[:MASK]):
                parts[i] = [torch.empty_like(flow) if part else None for part in has[:MASK]]
            if any(has):
                given = *self._inputs(i), masks.get(job.lender), masks.get(i), *parts.get(i, ())
                waves[job.lender != NONE][i] = Given(*given)
        for wave in waves:  # A mask is made before it is lent.
            self._views("score_views", wave, sums)

        def finish(grads: Any) -> Gradients:
            views = {i: Given(self.flows[i], *(None,) * 9, *each) for i, each in parts.items()}
            self._views("combine_views", views, sums, self._factors(sums, grads))
            found = {i: next(t for t in each if t is not None) for i, each in parts.items()}
            return self._gradients(found, needs)

        return self._results(sums), finish


class Staged(_Launches):
    """A GPU takes all views through one kernel after another, and keeps the maps between them."""

    staged = True

    def forward(self) -> list[Tensor]:
        sums = self._new(self.tables.slots, 2)
        maps = [self._new(channels, *size) for channels, size in self._maps()]
        views = self._with_maps(maps)
        covers = {
            i: Given(opposite=v.opposite, cover=v.cover)
            for i, v in views.items()
            if v.cover is not None
        }
        self._views("cover_views", covers, sums)
        warps = {i: self._for_warp(self.jobs[i], view) for i, view in views.items()}
        self._views("warp_views", {i: v for i, v in warps.items() if v is not None}, sums)
        censuses = {i: self._for_census(i, v) for i, v in views.items() if v.slope is not None}
        self._views("census_views", censuses, sums)
        for i, (first, blocks, _) in self.tables.structures.items():
            total, weight = sums[:, first].unbind(1)
            outputs = None, total, weight, sums[:, first + 1 : first + 1 + blocks], None, None
            self._ssim(i, views[i]).run(self.kernels, None, outputs)
        smooth = {i: Given(v.flow, image=v.image) for i, v in views.items() if self.jobs[i].smooth}
        self._views("smooth_views", smooth, sums)
        return [*self._results(sums), *maps]

    def backward(self, grads: Any, needs: Needs, sums: Tensor, *maps: Tensor) -> Gradients:
        factors = self._factors(sums, grads)
        found, smooth, censuses, pulls = {}, {}, {}, {}
        for i, view in self._with_maps(maps).items():
            job = self.jobs[i]
            if not needs[i] or not any(job.parts[:MASK]):
                continue
            gradient = found[i] = torch.empty_like(view.flow)
            pull = None if view.warped is None else torch.empty_like(view.warped)
            if job.parts[SMOOTHNESS]:
                smooth[i] = Given(view.flow, image=view.image, gradient=gradient)
            if view.slope is not None:
                censuses[i] = self._for_census(i, view)._replace(mask=None, pull=pull)
            if job.parts[STRUCTURE]:
                factor = factors[:, self.tables.structures[i][2]]
                self._ssim(i, view).run(self.kernels, factor, (None, None, None, None, pull, None))
            if job.pixelwise or job.structure:
                photometric = job.pixelwise and view.slope is None
                pulls[i] = Given(
                    view.flow,
                    source=view.source,
                    target=view.target if photometric else None,
                    offset=view.offset,
                    mask=view.mask if photometric or job.mask_images else None,
                    gradient=gradient,
                    second_gradient=gradient if job.smooth else None,
                    pull=pull,
                )
        for name, views in (("smooth", smooth), ("census", censuses), ("pull", pulls)):
            self._views(f"{name}_views", views, sums, factors)
        return self._gradients(found, needs)

    def _maps(self) -> list[tuple[int, tuple[int, int]]]:
        """The channels and the size of each map that is kept."""
        return [
            (
                self.constants[job.reads.target].shape[1] if name in ("warped", "masked") else 1,
                job.size,
            )
            for job in self.jobs
            for name in _kept(job)
        ]

    def _with_maps(self, maps: Sequence[Tensor]) -> dict[int, Given]:
        rest, views = iter(maps), dict[int, Given]()
        for i, job in enumerate(self.jobs):
            own = {name: next(rest) for name in _kept(job)}
            if job.masking and job.masking.occlusion == "range":
                own["cover"] = own["mask"]
            lent = None if job.lender == NONE else views[job.lender].mask
            views[i] = Given(*self._inputs(i), lent=lent, **own)  # type: ignore[misc]
        return views

    @staticmethod
    def _for_warp(job: Job, view: Given) -> Given | None:
        if view.mask is None and view.target is None:
            return None
        compares = job.mask_images or (job.pixelwise and view.slope is None)
        opposite = view.opposite if view.cover is None else None
        target = view.target if compares else None
        return view._replace(opposite=opposite, target=target, image=None, slope=None)

    def _pair(self, index: int, view: Given) -> tuple[Any, Any, Any]:
        """The two images that a window compares, and the mask of its map."""
        if self.jobs[index].mask_images:
            return view.warped, view.masked, None
        return view.warped, view.target, view.mask

    def _for_census(self, index: int, view: Given) -> Given:
        warped, target, mask = self._pair(index, view)
        return Given(warped=warped, target=target, mask=mask, slope=view.slope)

    def _ssim(self, index: int, view: Given) -> Launch:
        taps, padding = self.jobs[index].structure  # type: ignore[misc]
        return Ssim(*self._pair(index, view), taps, padding, 1.0, True, True, True).launch()


def _kept(job: Job) -> list[str]:
    census = job.pixelwise is not None and job.pixelwise.window > 1
    windowed = census or job.structure is not None
    masked = windowed and job.mask_images
    kept = {"mask": job.parts[MASK], "warped": windowed, "masked": masked, "slope": census}
    return [name for name, has in kept.items() if has]
