"""The scripts of a CPU. It finds each total's gradient with the total, and backward weighs them.

Those gradients are the *pieces*. Each is known by its flow, and by the part that it comes from.
"""

from collections.abc import Collection, Sequence

from flowrecon.objective.fused.plan import MASK, NONE, PARTS, TRIP
from flowrecon.objective.fused.script import GRADIENTS, Names, Script, View
from flowrecon.objective.fused.tables import RETURNED, Tables

Pieces = Collection[tuple[int, int]]


def piece_name(flow: int, part: int) -> str:
    return f"piece{flow}.{part}"


def forward(tables: Tables, pieces: Pieces) -> Script:
    """The results, and these pieces."""
    script = Script(tables)
    _score(script, {i: PARTS for i, job in enumerate(script.jobs) if job.parts}, pieces)
    script.finish_columns()
    return script


def again(tables: Tables, pieces: Pieces) -> Script:
    """Pieces that forward did not make, or that an earlier backward has used up."""
    script, wanted = Script(tables), dict[int, set[int]]()
    for index, job in enumerate(script.jobs):
        parts = {part for part in range(RETURNED) if (index, part) in pieces}
        if job.trip and (job.opposite, RETURNED) in pieces:
            parts.add(TRIP)
        if parts:
            wanted[index] = {*parts, MASK}
            if job.lender != NONE:
                wanted.setdefault(job.lender, {MASK})
    _score(script, wanted, pieces, sums=script.new("spare", max(tables.slots, 1), 2))
    return script


def backward(tables: Tables, flows: Sequence[int], pieces: Pieces) -> Script:
    """Adds up each flow's pieces in the first of them."""
    script, views = Script(tables), list[View]()
    for index in flows:
        parts = [part for part in range(RETURNED + 1) if (index, part) in pieces]
        names: Names = {GRADIENTS[part]: piece_name(index, part) for part in parts}
        if parts:
            views.append((index, (), {"flow": f"flow{index}", **names}))
        script.results.append(piece_name(index, parts[0]) if parts else script.zeros(index))
    script.find_factors(tables.places[piece] for piece in pieces)
    script.views("combine_views", views, factors="factors")
    return script


def _score(script: Script, wanted: dict, pieces: Pieces, sums: str = "sums") -> None:
    lenders = {script.jobs[index].lender for index in wanted} - {NONE}
    masks = {i: script.new(f"mask{i}", 1, *script.jobs[i].size) for i in sorted(lenders)}
    waves: tuple[list[View], ...] = [], []
    for index, parts in wanted.items():
        job = script.jobs[index]
        names = script.inputs(index) | {"lent": masks.get(job.lender), "mask": masks.get(index)}
        for part in range(RETURNED):
            if (index, part) in pieces:
                names[GRADIENTS[part]] = script.like(piece_name(index, part), f"flow{index}")
        if job.trip and (job.opposite, RETURNED) in pieces:  # The scatter needs it contiguous.
            names[GRADIENTS[RETURNED]] = script.new(
                piece_name(job.opposite, RETURNED), 2, *job.size
            )
        waves[job.lender != NONE].append((index, parts, names))
    for wave in waves:  # A mask is made before it is lent.
        script.views("score_views", wave, sums=sums)
