"""What changes in the course of training. The caller counts the steps."""

import torch
from torch import Tensor

from flowrecon._core import checks

TrainingStep = int | Tensor | None


def check_ramp(steps: tuple[int, int]) -> tuple[int, int]:
    first, last = checks.check_two("ramp", steps, "two steps, (first, last)")
    first = checks.check_integer("a ramp's first step", first, 0)
    return first, checks.check_integer("a ramp's last step", last, first)


def ramp(step: TrainingStep, first: int, last: int) -> float | Tensor:
    """0 up to step ``first``, 1 from step ``last`` on, and linear in between.

    ``step=None`` is the end of training. An integer tensor gives a tensor.

    Example:
        >>> [fr.objective.ramp(step, 100, 200) for step in (0, 150, 200, None)]
        [0.0, 0.5, 1.0, 1.0]
    """
    first, last = check_ramp((first, last))
    if step is None:
        return 1.0
    if first == last:
        first -= 1
    # A narrow integer type would wrap below the first step.
    if isinstance(step, Tensor) and not step.is_floating_point():
        step = step.long()
    share = (checks.plain(step) - first) / (last - first)
    return share.clamp(0, 1) if isinstance(share, Tensor) else min(max(share, 0.0), 1.0)


def progress(step: TrainingStep, steps: tuple[int, int] | None) -> float | Tensor:
    """How far a term's ramp has come, if it has one."""
    return 1.0 if steps is None else ramp(step, *steps)


def waits(step: TrainingStep, steps: tuple[int, int] | None) -> bool:
    """Whether a term's ramp is known not to have begun. A tensor step is never read."""
    return not isinstance(step, Tensor) and not progress(step, steps)


def as_step(step: TrainingStep, clip: Tensor) -> TrainingStep:
    """Check a step. One that is a tensor, or is being compiled, comes back with one element."""
    if step is None:
        return None
    if not isinstance(step, Tensor):
        if isinstance(step, bool) or not torch.compiler.is_compiling():
            return checks.check_integer("step", step, 0)
        # Branching on the number would compile a graph for each phase of each schedule.
        return clip.new_full((1,), step, dtype=torch.int64)
    if step.is_floating_point() or step.is_complex() or step.dtype == torch.bool:
        raise TypeError(f"step must be an integer or an integer tensor, but got {step.dtype}.")
    if step.shape not in ((), (1,), clip.shape[:1]):
        raise ValueError(
            f"step must be one number, or that number for each of the {len(clip)} clips, but has "
            f"shape {tuple(step.shape)}."
        )
    return step.reshape(-1)[:1].to(clip.device, torch.int64, non_blocking=step.is_cpu)
