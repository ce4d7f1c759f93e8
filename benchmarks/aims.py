"""The speed and memory that flowrecon aims for, at the default sizes and on 2 CPU threads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .run import Result

_RECIPES = [f"recipes/{name}" for name in ("deepethogram", "arflow-sintel", "uflow-sintel")]
_NEVER_SLOWER = [
    f"warp/{inputs}-{passes}"
    for inputs in ("random", "small")
    for passes in ("forward", "both-gradients")
]


class Aim(NamedTuple):
    """Factors over a peer, by name or the fastest of a kind; or over ``"memory"`` or ``"copy"``."""

    cases: Sequence[str]
    over: str
    floor: float | None = None  # what a CPU must reach
    cpu: float | None = None
    gpu: float | None = None


AIMS = [
    Aim(["warp/frames-forward"], "grid_sample", floor=3),
    Aim(["warp/frames-forward"], "OpenCV", cpu=1),
    Aim(["warp/frames-forward"], "copy", gpu=0.6),
    Aim(["warp/frames-flow-gradient"], "grid_sample", floor=3, cpu=5, gpu=2),
    Aim(["warp/frames-both-gradients"], "grid_sample", floor=2),
    Aim(["warp/features-forward", "warp/features-both-gradients"], "grid_sample", floor=2),
    Aim(_NEVER_SLOWER, "grid_sample", floor=1),
    Aim(["losses/ssim11-forward"], "frame-analytics", floor=1),
    Aim(["losses/ssim11"], "eager", floor=10, cpu=15),
    Aim(["losses/ssim11"], "frame-analytics", gpu=1),
    Aim(["losses/ssim11", "losses/census"], "compiled", floor=5),
    Aim(["losses/ssim11", "losses/census"], "memory", floor=5),
    Aim(["losses/ssim3"], "eager", floor=15),
    Aim(["losses/ssim3"], "compiled", floor=4),
    Aim(["losses/ncc"], "eager", floor=8),
    Aim(["losses/census"], "eager", floor=15, cpu=25, gpu=20),
    Aim(["losses/charbonnier", "losses/smoothness"], "eager", floor=4),
    Aim(["losses/charbonnier", "losses/smoothness"], "compiled", floor=1),
    Aim(["correlation/gradients"], "shift loop", floor=8, cpu=15, gpu=10),
    Aim(["lookup/smooth-forward"], "stored volume", cpu=4),
    Aim(["lookup/smooth-gradients"], "stored volume", cpu=3),
    Aim(_RECIPES, "eager", floor=6, cpu=10, gpu=8),
    Aim(["recipes/default"], "eager", cpu=10, gpu=8),
    Aim([*_RECIPES, "recipes/default"], "compiled", cpu=3, gpu=2),
    Aim(_RECIPES, "memory", floor=3),
]


class Outcome(NamedTuple):
    title: str
    over: str
    factor: float
    floor: float | None
    aim: float | None


def outcomes(results: Sequence[Result], device: str) -> Iterator[Outcome]:
    """Each aim for this kind of device that the results can speak to."""
    for result in results:
        for aim in AIMS:
            floor, goal = (aim.floor, aim.cpu) if device == "cpu" else (None, aim.gpu)
            if result.name in aim.cases and (floor or goal):
                factor = _factor(result, aim.over)
                if factor is not None:
                    yield Outcome(result.title, aim.over, factor, floor, goal)


def _factor(result: Result, over: str) -> float | None:
    if over == "copy" and result.copy_seconds:
        return result.copy_seconds / result.entries[0].seconds
    return result.memory_saving() if over == "memory" else result.speedup(over)
