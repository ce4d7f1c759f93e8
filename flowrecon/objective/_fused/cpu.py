"""The scripts of a CPU. It finds each sum's gradient with the sum, and backward weighs them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from flowrecon.objective._fused.plan import FROM_OPPOSITE, Gradient, Plan
from flowrecon.objective._fused.script import GRADIENTS, Names, Record, Script
from flowrecon.objective.request import CONSISTENCY, KINDS, MASK


def gradient_name(flow: int, kind: int) -> str:
    return f"gradient{flow}.{kind}"


def forward(plan: Plan, gradients: Collection[Gradient]) -> Script:
    """Also leaves these gradients in the pool."""
    script = Script(plan)
    kinds = {index: KINDS for index, job in enumerate(plan.jobs) if job.kinds}
    _score(script, kinds, gradients, plan.shared_masks, "sums")
    script.finish_columns()
    script.results += ["sums", *(f"mask{index}" for index in plan.shared_masks)]
    return script


def backward(
    plan: Plan, flows: Sequence[int], gradients: Collection[Gradient], recompute: bool
) -> Script:
    """Adds up each flow's gradients in the first of them, after making them if ``recompute``."""
    script, records = Script(plan), list[Record]()
    if recompute:
        kinds = defaultdict[int, set[int]](lambda: {MASK})
        for column in (plan.columns[plan.column_of[gradient]] for gradient in gradients):
            kinds[column.jobs[0]].add(column.request.kind)
            if (mask_job := plan.jobs[column.jobs[0]].mask_job) is not None:
                kinds[mask_job].add(MASK)
        _score(script, kinds, gradients, (), script.new("unused_sums", *plan.shapes["sums"]))
    for index in flows:
        own = sorted(kind for flow, kind in gradients if flow == index)
        names: Names = {GRADIENTS[kind]: gradient_name(index, kind) for kind in own}
        if own:
            records.append((index, (), {"flow": f"flow{index}", **names}))
        script.results.append(gradient_name(index, own[0]) if own else script.zeros(index))
    script.find_factors(plan.column_of[gradient] for gradient in gradients)
    script.launch_jobs("combine_views", records, factors="factors")
    return script


def _score(
    script: Script,
    kinds: Mapping[int, Collection[int]],
    gradients: Collection[Gradient],
    kept_masks: Collection[int],
    sums: str,
) -> None:
    """Compute these kinds of sum of each job. A mask is kept only if something else reads it."""
    jobs = script.plan.jobs
    sources = {i: source for i in kinds if (source := jobs[i].mask_job) not in (None, i)}
    kept = [index for index in kinds if index in kept_masks or index in sources.values()]
    masks = {index: script.new(f"mask{index}", 1, *jobs[index].size) for index in kept}
    launches: tuple[list[Record], ...] = [], []
    for index, job in ((index, jobs[index]) for index in sorted(kinds)):
        names: Names = {**job.reads, "mask": masks.get(index)}
        if index in sources:
            names["shared_mask"] = f"mask{sources[index]}"
        for kind in range(FROM_OPPOSITE):
            if (index, kind) in gradients:
                names[GRADIENTS[kind]] = script.like(gradient_name(index, kind), f"flow{index}")
        if CONSISTENCY in job.requests and (job.opposite, FROM_OPPOSITE) in gradients:
            name = gradient_name(job.opposite, FROM_OPPOSITE)  # type: ignore[arg-type]
            names[GRADIENTS[FROM_OPPOSITE]] = script.new(name, 2, *job.size)  # contiguous
        launches[index in sources].append((index, kinds[index], names))
    for records in launches:  # A mask must be made before other jobs subsample it.
        script.launch_jobs("score_views", records, sums=sums)
