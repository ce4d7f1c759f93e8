"""Runs the model that was chosen, or chooses one for a pair."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from flowrecon.fit import choice, smooth
from flowrecon.fit.choice import Model
from flowrecon.fit.frames import Frames
from flowrecon.fit.ground import ground_follows, has_open_ground, with_ground_at_rest
from flowrecon.fit.objects import fit_objects
from flowrecon.fit.objects.effort import FAST
from flowrecon.fit.smooth.descent import Descent

# One Gauss-Newton step of the smooth model stands for this many of `fit_flow`'s steps.
_STEPS_EACH = 5
# The fast mode of the objects matches copies that are too small to show particles. This one goes on
# matching down to a quarter of the size.
_ROUGH = FAST._replace(
    coarse=FAST.coarse._replace(finest=2, pixels=40_000, levels=3, finer_edges=1, refined=True),
    fine={1: FAST.fine[1], 2: FAST.fine[2]._replace(both=True)},
)

Progress = Callable[[float], object]


class Options(NamedTuple):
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
    frames: Frames, model: Model, initial: Tensor | None, options: Options, progress: Progress
) -> Found:
    """Fit a batch, with no search and no wait for the device."""
    if model.motion == "objects":
        return Found(*fit_objects(frames, initial=initial, progress=progress, **options._asdict()))
    descent = _started(frames, _rough_flow(frames) if initial is None else initial, model, options)
    return Found(_finished(frames, descent, model, options, progress), settled=True)


def fit_own_model(
    frames: Frames, motion: str, initial: Tensor | None, options: Options, progress: Progress
) -> Found:
    """Fit one pair, which chooses its strength, and with ``"auto"`` its model too."""
    vote, descent, rival = polled(frames, motion, initial, options, part(progress, 0, 2))
    model, progress = choice.agreed([vote], motion), part(progress, 1, 2)
    if rival is not None and model.motion == "objects":
        progress(1.0)
        return rival
    del rival
    # The survey's own descent goes on, unless it lacks some channels or has another stiffness.
    if options.smoothness != 1 or (frames.images.shape[1] > 1 and not options.fast):
        start = descent.flow()
        del descent
        descent = _started(frames, start, model, options)
        del start
    flow = _finished(frames, descent, model, options, progress)
    return Found(flow, settled=bool(choice.moving([vote])))


def polled(
    frames: Frames, motion: str, initial: Tensor | None, options: Options, progress: Progress
) -> tuple[choice.Vote, Descent, Found | None]:
    """One pair's vote and its plate, and with ``"auto"`` also its fit of the objects."""
    rival = None
    if motion == "auto":
        rival = fit_model(frames, Model("objects"), initial, options, progress)
    if rival is not None and not options.fast:
        start = rival.flow
    else:
        start = _rough_flow(frames) if initial is None else initial
    theirs = None if rival is None else rival.flow
    vote, descent = choice.surveyed(frames.in_grey(), start, theirs, fall_back=initial is None)
    if motion == "auto" and not vote.objects:
        vote = vote._replace(open_ground=has_open_ground(frames.in_grey(), descent.flow()))
    if vote.only_confined or vote.open_ground:
        vote = vote._replace(ground_follows=ground_follows(frames.in_grey(), descent.flow()))
    return vote, descent, rival


def _rough_flow(frames: Frames) -> Tensor:
    """Flows that have the large motion, from which the smooth model can start."""
    return fit_objects(frames, effort=_ROUGH)[0]


def part(progress: Progress, index: int, count: int) -> Progress:
    """Reports on one of ``count`` equal parts of the work."""
    return lambda share: progress((index + share) / count)


def _started(frames: Frames, start: Tensor, model: Model, options: Options) -> Descent:
    length = model.length * options.smoothness**0.25
    return smooth.started(frames.in_grey() if options.fast else frames, start, length, model.blur)


def _finished(
    frames: Frames, descent: Descent, model: Model, options: Options, progress: Progress
) -> Tensor:
    steps = -(-options.steps // (_STEPS_EACH * (2 if options.fast else 1)))
    flow = smooth.finished(descent, steps, progress)
    return with_ground_at_rest(frames.in_grey(), flow) if model.ground_rests else flow
