"""The allocations and launches of one pass, written once for a plan and played at each step.

A script knows tensors by name. To play it takes a pool: a dict from those names to tensors.
"""

from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch

from flowrecon._native import Kernels
from flowrecon.objective.fused.plan import NONE
from flowrecon.objective.fused.tables import RETURNED, Numbers, Tables

Pool = dict[Any, Any]
Names = dict[str, str | None]  # for fields of FrViewTensors
View = tuple[int, Collection[int], Names]  # a job, the parts to work on, and its tensors

GRADIENTS = tuple(f"gradient{part}" for part in range(RETURNED + 1))
_FIELDS = (
    *("sums", "factors", "flow", "opposite", "source", "target", "offset", "image", "valid"),
    *("step", "lent", "mask", *GRADIENTS, "cover", "warped", "masked", "slope", "pull"),
)


def named(kind: str, index: int) -> str | None:
    return None if index == NONE else f"{kind}{index}"


class Script:
    """Writing one adds its steps in their order. All tensors are allocated before the first.

    Attributes:
        results: The names of the op's results, or of the gradient of each flow that was asked for.
    """

    def __init__(self, tables: Tables) -> None:
        self.tables, self.jobs = tables, tables.plan.jobs
        self.results: list[str] = []
        self.steps: list[Callable[[Kernels, Pool], None]] = []
        self._shaped: list[tuple[str, tuple[int, ...]]] = []
        self._alike: list[tuple[str, str, Callable]] = []

    def play(self, kernels: Kernels, pool: Pool) -> list[Any]:
        """The pool also holds ``"scales"``, ``None``, and a tensor to imitate as ``"like"``."""
        new, batch = pool["like"].new_empty, pool["like"].shape[0]
        for name, shape in self._shaped:
            pool[name] = new((batch, *shape))
        for name, other, make in self._alike:
            pool[name] = make(pool[other])
        for step in self.steps:
            step(kernels, pool)
        return [pool[name] for name in self.results]

    def new(self, name: str, *shape: int) -> str:
        """Allocate this shape for each sample."""
        self._shaped.append((name, shape))
        return name

    def like(self, name: str, other: Any, make: Callable = torch.empty_like) -> str:
        self._alike.append((name, other, make))
        return name

    def zeros(self, flow: int) -> str:
        return self.like(f"gradient{flow}", f"flow{flow}", torch.zeros_like)

    def inputs(self, index: int) -> Names:
        job = self.jobs[index]
        constants = {role: named("constant", i) for role, i in job.reads._asdict().items()}
        return {"flow": named("flow", index), "opposite": named("flow", job.opposite), **constants}

    def views(self, kernel: str, views: Sequence[View], **common: str) -> None:
        if views:
            given = [{"sums": "sums", **common, **names} for _, _, names in views]
            tensors = [[names.get(field) for field in _FIELDS] for names in given]
            numbers = [self.tables.view(index, parts) for index, parts, _ in views]
            self.steps.append(_Launch(kernel, tensors, numbers))

    def finish_columns(self) -> None:
        """Make the totals, the weights, the visible share and its weight, and then ``sums``."""
        terms = list(enumerate(self.tables.plan.terms))
        for kind in ("total", "weight"):
            self.results += [self.new(f"{kind}{index}", len(term)) for index, term in terms]
        self.results += [self.new(f"{kind}{len(terms)}") for kind in ("total", "weight")]
        self.results.append(self.new("sums", max(self.tables.slots, 1), 2))
        places = range(len(self.tables.columns))
        self._columns(places, lambda t: ("sums", None, f"total{t}", f"weight{t}", None))

    def find_factors(self, places: Iterable[int]) -> None:
        """Take the gradients of these columns' totals to ``factors``."""
        self.new("factors", len(self.tables.columns))
        self._columns(sorted(set(places)), lambda t: ("sums", f"grad{t}", None, None, "factors"))

    def _columns(self, places: Sequence[int], tensors: Callable[[int], Any]) -> None:
        records = [tensors(self.tables.columns[place][0]) for place in places]
        columns = _Launch("columns", records, list(map(self.tables.column, places)))

        def launch(kernels: Kernels, pool: Pool) -> None:
            scales, reals = (*pool["scales"], 1.0), columns.reals[:]
            reals[:: len(reals) // len(places)] = array("d", [scales[place] for place in places])
            columns(kernels, pool, reals)

        if places:
            self.steps.append(launch)


class _Launch:
    """One call of a kernel on several records. Their numbers are packed once, as ``FrNumbers``."""

    def __init__(self, kernel: str, tensors: Sequence[Any], numbers: Sequence[Numbers]) -> None:
        self.kernel, self.names = kernel, [name for names in tensors for name in names if name]
        self.integers, self.reals = array("q"), array("d")
        for names, each in zip(tensors, numbers, strict=True):
            present = sum(1 << place for place, name in enumerate(names) if name)
            self.integers.extend(map(int, (present, *each.integers)))
            self.reals.extend(each.reals)

    def __call__(self, kernels: Kernels, pool: Pool, reals: Any = None) -> None:
        numbers = self.integers.buffer_info() + (reals or self.reals).buffer_info()
        kernels.launch(self.kernel, [pool[name] for name in self.names], (), numbers)
