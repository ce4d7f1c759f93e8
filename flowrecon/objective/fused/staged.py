"""The scripts of a GPU. It takes all views through one kernel after another, and keeps the maps."""

from collections import defaultdict
from collections.abc import Sequence

from torch import Tensor

from flowrecon._kernels.ssim import Ssim
from flowrecon._native import Kernels
from flowrecon.objective.fused.one_pass import Pieces
from flowrecon.objective.fused.plan import MASK, PARTS, PIXELWISE, SMOOTHNESS, STRUCTURE, TRIP, Job
from flowrecon.objective.fused.script import GRADIENTS, Names, Pool, Script, View, named
from flowrecon.objective.fused.tables import RETURNED, Tables


def maps(index: int, job: Job) -> Names:
    """What forward keeps of a job."""
    census = job.pixelwise is not None and job.pixelwise.window > 1
    windowed = census or job.structure is not None
    masked = windowed and job.mask_images
    kept = {"mask": MASK in job.parts, "warped": windowed, "masked": masked, "slope": census}
    return {role: f"{role}{index}" for role, has in kept.items() if has}


def forward(tables: Tables) -> Script:
    script, stages = Script(tables), defaultdict[str, list[View]](list)
    kept = []
    for index, job in enumerate(script.jobs):
        own = maps(index, job)
        has = script.inputs(index) | own | {"lent": named("mask", job.lender)}
        for role in own:
            if role in ("warped", "masked"):
                kept.append(script.like(f"{role}{index}", has["target"], _contiguous_like))
            else:
                kept.append(script.new(f"{role}{index}", 1, *job.size))
        wanted = {}
        occlusion = job.masking and job.masking.occlusion
        if occlusion == "range":
            has["cover"] = has["mask"]
            wanted["range_map"] = _some(has, "opposite", "cover")
        if own or has["target"]:
            warp = _some(has, "flow", "source", "offset", "valid", "step", "lent", "cover")
            warp |= _some(own, "mask", "warped", "masked")
            if job.mask_images or (job.pixelwise and "slope" not in own):
                warp["target"] = has["target"]
            wanted["warp"] = warp | (_some(has, "opposite") if occlusion == "consistency" else {})
        if "slope" in own:
            wanted["census"] = _pair(job, has) | _some(has, "slope")
        if job.smooth:
            wanted["smooth"] = _some(has, "flow", "image")
        if job.trip or job.hidden:
            wanted["consistency"] = _some(has, "flow", "mask", *["opposite"] * bool(job.trip))
        for stage, names in wanted.items():
            stages[stage].append((index, PARTS, names))
    for stage in ("range_map", "warp", "census", "smooth", "consistency"):
        script.views(f"{stage}_views", stages[stage])
    for index, job in enumerate(script.jobs):
        if job.structure:
            _ssim(script, index, None)
    script.finish_columns()
    script.results += kept
    return script


def backward(tables: Tables, flows: Sequence[int], pieces: Pieces) -> Script:
    """Each flow's gradient is written by its smoothness or its warp, and the rest is added."""
    script, stages = Script(tables), defaultdict[str, list[View]](list)
    script.find_factors(tables.places[piece] for piece in pieces)
    for index in flows:
        job, parts = script.jobs[index], {p for p in range(TRIP) if (index, p) in pieces}
        if not parts:
            script.results.append(script.zeros(index))
            continue
        has = script.inputs(index) | maps(index, job)
        has[GRADIENTS[0]] = gradient = script.like(f"gradient{index}", has["flow"])
        script.results.append(gradient)
        if SMOOTHNESS in parts:
            stages["smooth"].append((index, parts, _some(has, "flow", "image", GRADIENTS[0])))
            has[GRADIENTS[1]] = gradient
        census = PIXELWISE in parts and "slope" in has
        if census or STRUCTURE in parts:
            has["pull"] = script.like(f"pull{index}", has["warped"])
        if census:
            names = _pair(job, has) | _some(has, "slope", "pull") | {"mask": None}
            stages["census"].append((index, parts, names))
        if STRUCTURE in parts:
            _ssim(script, index, has["pull"])
        if parts - {SMOOTHNESS}:
            names = _some(has, "flow", "source", "offset", "pull", *GRADIENTS[:2])
            if PIXELWISE in parts and not census:
                names |= _some(has, "target", "mask")
            if job.mask_images:
                names |= _some(has, "mask")
            stages["warp_backward"].append((index, parts, names))
    for index, job in enumerate(script.jobs):
        ends = zip(GRADIENTS, [(index, TRIP), (job.opposite, RETURNED)], strict=False)
        names = {field: f"gradient{piece[0]}" for field, piece in ends if piece in pieces}
        if job.trip and names:
            has = script.inputs(index) | maps(index, job)
            stages["consistency"].append((index, [TRIP], names | _some(has, "flow", "opposite", "mask")))
    for stage in ("smooth", "census", "warp_backward", "consistency"):
        script.views(f"{stage}_views", stages[stage], factors="factors")
    return script


def _some(names: Names, *fields: str) -> Names:
    """A kernel is given only the tensors that it touches."""
    return {field: names.get(field) for field in fields}


def _contiguous_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


def _pair(job: Job, has: Names) -> Names:
    """The two images that a window compares, and the mask of its map."""
    if job.mask_images:
        return {"warped": has["warped"], "target": has["masked"], "mask": None}
    return _some(has, "warped", "target", "mask")


def _ssim(script: Script, index: int, pull: str | None) -> None:
    """The SSIM op's own kernel: forward, or with ``pull`` backward."""
    job, tables = script.jobs[index], script.tables
    x, y, mask = _pair(job, script.inputs(index) | maps(index, job)).values()
    first, place = tables.first[index, STRUCTURE], tables.places[index, STRUCTURE]
    taps, padding = job.structure  # type: ignore[misc]

    def launch(kernels: Kernels, pool: Pool) -> None:
        ssim = Ssim(pool[x], pool[y], pool[mask], taps, padding, 1.0, True, True, True).launch()
        if pull:
            factor = pool["factors"].select(1, place)
            return ssim.run(kernels, factor, (None, None, None, None, pool[pull], None))
        total, weight = pool["sums"].select(1, first).unbind(1)
        partials = pool["sums"].narrow(1, first + 1, tables.blocks[index])
        return ssim.run(kernels, None, (None, total, weight, partials, None, None))

    script.steps.append(launch)
