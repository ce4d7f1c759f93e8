"""The scripts of a GPU. It takes all jobs through one kernel after another, and keeps the maps."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from flowrecon._kernels.ssim import Ssim
from flowrecon._native import Kernels
from flowrecon.objective._fused.plan import FROM_OPPOSITE, Gradient, KernelJob, Plan
from flowrecon.objective._fused.script import GRADIENTS, Names, Pool, Record, Script
from flowrecon.objective.request import CONSISTENCY, KINDS, OCCLUDED, PIXELWISE, SMOOTHNESS, SSIM


def kept_maps(index: int, job: KernelJob) -> dict[str, str]:
    """The names of what forward keeps of a job."""
    has_window = job.has_census or SSIM in job.requests
    kept = {
        "mask": job.mask_job is not None,
        "warped": has_window,
        "masked": has_window and job.mask_images,
        "slope": job.has_census,
    }
    return {field: f"{field}{index}" for field, is_kept in kept.items() if is_kept}


def forward(plan: Plan) -> Script:
    script, stages, kept = Script(plan), defaultdict[str, list[Record]](list), []
    for index, job in enumerate(plan.jobs):
        maps = kept_maps(index, job)
        for field, name in maps.items():
            is_image = field in ("warped", "masked")
            shape = plan.shapes[job.reads["target"]] if is_image else (1, *job.size)
            kept.append(script.new(name, *shape))
        has: Names = job.reads | maps
        if job.mask_job not in (None, index):
            has["shared_mask"] = f"mask{job.mask_job}"
        wanted = {}
        occlusion = plan.setting.masking.occlusion if job.mask_job == index else None
        if occlusion == "range":
            has["range_map"] = has["mask"]
            wanted["range_map"] = _only(has, "opposite", "range_map")
        if maps or "target" in has:
            fields = ["flow", "source", "offset", "valid", "step", "shared_mask", "range_map"]
            if job.mask_images or (PIXELWISE in job.requests and not job.has_census):
                fields.append("target")
            if occlusion == "consistency":
                fields.append("opposite")
            wanted["warp"] = _only(has, *fields, "mask", "warped", "masked")
        if job.has_census:
            wanted["census"] = _compared(job, has) | _only(has, "slope")
        if SMOOTHNESS in job.requests:
            wanted["smooth"] = _only(has, "flow", "image")
        if CONSISTENCY in job.requests:
            wanted["consistency"] = _only(has, "flow", "mask", "opposite")
        elif OCCLUDED in job.requests:
            wanted["consistency"] = _only(has, "flow", "mask")
        for stage, names in wanted.items():
            stages[stage].append((index, KINDS, names))
    for stage in ("range_map", "warp", "census", "smooth", "consistency"):
        script.launch_jobs(f"{stage}_views", stages[stage])
    for index, job in enumerate(plan.jobs):
        if SSIM in job.requests:
            _launch_ssim(script, index, None)
    script.finish_columns()
    script.results += ["sums", *kept]
    return script


def backward(plan: Plan, flows: Sequence[int], gradients: Collection[Gradient]) -> Script:
    """Each flow's gradient is written by its smoothness or its warp, and the rest is added."""
    script, stages = Script(plan), defaultdict[str, list[Record]](list)
    script.find_factors(plan.column_of[gradient] for gradient in gradients)
    for index in flows:
        job, kinds = plan.jobs[index], {k for k in range(CONSISTENCY) if (index, k) in gradients}
        if not kinds:
            script.results.append(script.zeros(index))
            continue
        has: Names = job.reads | kept_maps(index, job)
        has[GRADIENTS[0]] = gradient = script.like(f"gradient{index}", has["flow"])
        script.results.append(gradient)
        if SMOOTHNESS in kinds:
            stages["smooth"].append((index, kinds, _only(has, "flow", "image", GRADIENTS[0])))
            has[GRADIENTS[1]] = gradient
        census = PIXELWISE in kinds and job.has_census
        if census or SSIM in kinds:
            has["grad_warped"] = script.like(f"grad_warped{index}", has["warped"])
        if census:
            names = _compared(job, has) | _only(has, "slope", "grad_warped") | {"mask": None}
            stages["census"].append((index, kinds, names))
        if SSIM in kinds:
            _launch_ssim(script, index, has["grad_warped"])
        if kinds - {SMOOTHNESS}:
            names = _only(has, "flow", "source", "offset", "grad_warped", *GRADIENTS[:2])
            if PIXELWISE in kinds and not census:
                names |= _only(has, "target", "mask")
            if job.mask_images:
                names |= _only(has, "mask")
            stages["warp_backward"].append((index, kinds, names))
    for index, job in enumerate(plan.jobs):
        ends = zip(GRADIENTS, [(index, CONSISTENCY), (job.opposite, FROM_OPPOSITE)], strict=False)
        names = {field: f"gradient{end[0]}" for field, end in ends if end in gradients}
        if CONSISTENCY in job.requests and names:
            names |= _only(job.reads | kept_maps(index, job), "flow", "opposite", "mask")
            stages["consistency"].append((index, [CONSISTENCY], names))
    for stage in ("smooth", "census", "warp_backward", "consistency"):
        script.launch_jobs(f"{stage}_views", stages[stage], factors="factors")
    return script


def _only(names: Names, *fields: str) -> Names:
    """A kernel is given only the tensors that it touches."""
    return {field: names.get(field) for field in fields}


def _compared(job: KernelJob, has: Names) -> Names:
    """The two images that a window compares, and the mask of its map."""
    if job.mask_images:
        return {"warped": has["warped"], "target": has["masked"], "mask": None}
    return _only(has, "warped", "target", "mask")


def _launch_ssim(script: Script, index: int, grad_warped: str | None) -> None:
    """The SSIM op's own kernel: forward, or backward if there is a gradient to write."""
    plan, job = script.plan, script.plan.jobs[index]
    x, y, mask = _compared(job, job.reads | kept_maps(index, job)).values()
    first, place = plan.first_slot[index, SSIM], plan.column_of[index, SSIM]
    options = job.requests[SSIM].taps, job.requests[SSIM].padding, 1.0, True, True, True

    def launch(kernels: Kernels, pool: Pool, scales: Sequence[float]) -> None:
        ssim = Ssim(pool[x], pool[y], mask and pool[mask], *options).launch()
        if grad_warped:
            factor = pool["factors"].select(1, place)
            return ssim.run(kernels, factor, (None, None, None, None, pool[grad_warped], None))
        total, weight = pool["sums"].select(1, first).unbind(1)
        partials = pool["sums"].narrow(1, first + 1, plan.blocks(index))
        return ssim.run(kernels, None, (None, total, weight, partials, None, None))

    script.launches.append(launch)
