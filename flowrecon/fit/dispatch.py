"""Runs the model that was chosen, or chooses one for each pair."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from flowrecon.fit import choice, smooth
from flowrecon.fit.choice import Model
from flowrecon.fit.frames import Frames
from flowrecon.fit.objects import fit_objects
from flowrecon.fit.smooth.descent import Descent

# One Gauss-Newton step of the smooth model stands for this many of `fit_flow`'s steps.
_STEPS_EACH = 5

Progress = Callable[[float], object]


class Effort(NamedTuple):
    """The arguments of `fit_flow` that both models take."""

    fast: bool = False
    steps: int = 20
    smoothness: float = 1.0


class Found(NamedTuple):
    """The flows of N pairs.

    Attributes:
        backward: The smaller backward flows of the model of objects.
        settled: Whether the flow needs no fall back on the background's motion. A plate fills blank
            regions by itself, and measures motion that is too faint to be seen in any one place.
    """

    flow: Tensor
    backward: Tensor | None = None
    settled: bool = False


def fit_model(
    frames: Frames, model: Model, initial: Tensor | None, effort: Effort, progress: Progress
) -> Found:
    """Fit a batch, with no search and no wait for the device."""
    if model.motion == "objects":
        return Found(*fit_objects(frames, initial=initial, progress=progress, **effort._asdict()))
    start = rough_flow(frames) if initial is None else initial
    descent = _started(frames, start, model, effort)
    del start
    return Found(smooth.finished(descent, _smooth_steps(effort), progress), settled=True)


def fit_own_model(
    frames: Frames, motion: str, initial: Tensor | None, effort: Effort, progress: Progress
) -> Found:
    """Fit one pair, which chooses its strength, and with ``"auto"`` its model too."""
    if motion == "auto":
        rival = fit_model(
            frames, Model("objects"), initial, effort, lambda done: progress(done / 2)
        )
    else:
        rival = Found(rough_flow(frames) if initial is None else initial)
    vote, descent = choice.surveyed(frames.in_grey(), rival.flow, motion == "auto")
    model, steps = choice.agreed([vote], motion), _smooth_steps(effort)
    if model.motion == "objects":
        progress(1.0)
        return rival
    del rival
    # The survey's own descent goes on, unless it lacks some channels or has another stiffness.
    if effort.smoothness != 1 or (frames.images.shape[1] > 1 and not effort.fast):
        start = descent.flow()
        del descent
        descent = _started(frames, start, model, effort)
        del start
    flow = smooth.finished(descent, steps, lambda done: progress((1 + done) / 2))
    return Found(flow, settled=bool(choice.moving([vote])))


def rough_flow(frames: Frames) -> Tensor:
    """Flows that have the large motion, from which the smooth model can start."""
    return fit_objects(frames, fast=True)[0]


def _started(frames: Frames, start: Tensor, model: Model, effort: Effort) -> Descent:
    length = model.length * effort.smoothness**0.25
    return smooth.started(frames.in_grey() if effort.fast else frames, start, length, model.blur)


def _smooth_steps(effort: Effort) -> int:
    return -(-effort.steps // (_STEPS_EACH * (2 if effort.fast else 1)))
