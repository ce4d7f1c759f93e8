"""Which flows may share an autograd node: those that the same terms read.

Backward runs and frees every node that it can reach. So a term must reach only its own flows, or
it would use up the graph of another term's, and give them gradients of zero in place of ``None``.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from flowrecon.objective.fused.plan import NONE, Plan


class Flow(NamedTuple):
    """A flow of the call: ``"raw"``, in ``"pixels"`` of its level, or ``"enlarged"``."""

    level: int
    backward: bool
    form: str


class Group(NamedTuple):
    """Indices of the plan's jobs and terms."""

    jobs: tuple[int, ...]
    terms: tuple[int, ...]
    # Flows that backward reads, though some of the terms do not. The caller may change those.
    copied: tuple[int, ...]


def group(
    plan: Plan, flows: Sequence[Flow], scaled: Sequence[bool], reads: Sequence[Sequence[int]]
) -> tuple[Group, ...]:
    """``reads`` has the jobs of each term; ``scaled`` says whose level is not emitted in pixels."""
    # A flow is enlarged by a node that can run any number of times, but scaled by one of torch's.
    origins = [(*f[:2], s and f.form != "raw") for f, s in zip(flows, scaled, strict=True)]
    readers: dict[Any, set[int]] = defaultdict(set)
    for term, jobs in enumerate(reads):
        for index in jobs:
            readers[origins[index]].add(term)
    members: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for index in sorted({index for jobs in reads for index in jobs}):
        members[tuple(sorted(readers[origins[index]]))].append(index)

    groups = []
    for terms, jobs in members.items():
        behind = plan.behind(jobs)
        read = sorted({*behind, *(plan.jobs[index].opposite for index in behind)} - {NONE})
        copied = [i for i in read if flows[i].form == "raw" and set(terms) - readers[origins[i]]]
        groups.append(Group(tuple(jobs), terms, tuple(copied)))
    return tuple(groups)
