"""Runs the kernels of a plan forward and backward, by scripts that are written once."""

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from flowrecon._native import Kernels
from flowrecon.objective.fused import one_pass
from flowrecon.objective.fused import plan as plans
from flowrecon.objective.fused import staged as stages
from flowrecon.objective.fused.script import Pool, Script, named
from flowrecon.objective.fused.tables import Tables

Indices = tuple[int, ...]
_cached = functools.lru_cache(maxsize=1024)


class Passes:
    """For one plan and one kind of library.

    Attributes:
        inputs: The names of the op's flows, and then of its constants.
        results: The names of its results.
        atomic: The terms whose gradients are added up with atomics.
    """

    def __init__(self, plan: plans.Plan, staged: bool) -> None:
        self.plan, self.staged, self.tables = plan, staged, Tables(plan, staged)
        constants = 1 + max(max(job.reads) for job in plan.jobs)
        self.inputs = [f"flow{index}" for index in range(len(plan.jobs))]
        self.inputs += [f"constant{index}" for index in range(constants)]
        self.results = _forward(self, ()).results
        self.atomic = {t for t, _, c in self.tables.columns if staged and c.part == plans.TRIP}

    def forward(self, kernels: Kernels, pool: Pool, early: Indices = ()) -> list[Tensor]:
        """The results. A CPU also leaves the pieces of the gradients of the ``early`` flows."""
        return _forward(self, early).play(kernels, pool)

    def backward(
        self, kernels: Kernels, pool: Pool, flows: Indices, terms: Indices, early: Pool
    ) -> list[Tensor]:
        """The gradients of these flows from these terms. It takes its pieces out of ``early``."""
        script, again, pieces = _backward(self, flows, terms)
        found = {name: early.pop(name) for name in pieces if name in early}
        if again and len(found) < len(pieces):
            again.play(kernels, pool)
        else:
            pool |= found
        return script.play(kernels, pool)

    def pieces(self, flows: Indices, terms: Sequence[int]) -> list[tuple[int, int]]:
        term_of = [term for term, _, _ in self.tables.columns]
        places = self.tables.places.items()
        return [piece for piece, place in places if piece[0] in flows and term_of[place] in terms]


@functools.lru_cache(maxsize=256)
def passes(text: str, staged: bool) -> Passes:
    return Passes(plans.read(text), staged)


@_cached
def belongings(of: Passes, flows: Indices) -> tuple[list[str], list[str]]:
    """The names of the tensors that backward may read for these flows, and of their pieces."""
    names: list[Any] = ["sums"]
    for index in of.plan.behind(flows):
        job = of.plan.jobs[index]
        names += [named("flow", index), named("flow", job.opposite)]
        names += [named("constant", place) for place in job.reads]
        names += stages.maps(index, job).values() if of.staged else ()
    pieces = [one_pass.piece_name(*piece) for piece in of.pieces(flows, range(len(of.plan.terms)))]
    return [name for name in dict.fromkeys(names) if name], pieces


@_cached
def _forward(of: Passes, early: Indices) -> Script:
    if of.staged:
        return stages.forward(of.tables)
    return one_pass.forward(of.tables, of.pieces(early, range(len(of.plan.terms))))


@_cached
def _backward(
    of: Passes, flows: Indices, terms: Indices
) -> tuple[Script, Script | None, list[str]]:
    tables, pieces = of.tables, of.pieces(flows, terms)
    if of.staged:
        return stages.backward(tables, flows, pieces), None, []
    names = [one_pass.piece_name(*piece) for piece in pieces]
    return one_pass.backward(tables, flows, pieces), one_pass.again(tables, pieces), names
