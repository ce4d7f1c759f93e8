"""Chooses the model of motion and its strength from the frames.

A thin plate is the more precise model wherever it holds, so it is tried at the length that the
held-out score prefers. Two findings speak against it. A plate cannot tear, so it fails along the
edges of things that move apart. And it spreads motion, so it smears a few small things that move
in a scene that is otherwise at rest.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.fit.frames import Frames
from flowrecon.fit.smooth import strength
from flowrecon.fit.smooth.comparison import ROUNDING, Comparison, totals
from flowrecon.fit.smooth.descent import Descent
from flowrecon.fit.smooth.plate import Plate, shrunk

# Fitting noise lowers a cell's squared residual by less than this factor.
_OVERFIT = 3
# Flows that are closer than this, in pixels, tell the same story.
_APART = 0.5
# A tear leaves an excess of this many mean squared residuals, and as much again as this squared
# error in px² would leave in a cell of mean texture. A fainter one is not worth the precision.
_TEAR, _FAINT = 5, 0.1
# The motion is confined if this share of the frame holds that share of it.
_LITTLE_AREA, _MOST_MOTION = 0.05, 0.6
# Motion is evident if it explains this many mean squared residuals of hidden cells.
_EVIDENT = 20
# A recording has objects if this share of its moving pairs has.
_SOME = 0.25
# Frames are related if they share this much of their squared gradient under that blur.
_RELATED, _WIDE_BLUR = 0.3, 2.5

SURVEYED_STEPS = 2


class Model(NamedTuple):
    """A model of motion with its strength. Its fields are strings and numbers, for JSON.

    Attributes:
        motion: ``"objects"`` or ``"smooth"``.
        length: The smooth model's length in pixels, as `smooth.started` takes it.
        blur: Its blur in pixels.
    """

    motion: str
    length: float = 0.0
    blur: float = 0.0

    def __str__(self) -> str:
        if self.motion != "smooth":
            return self.motion
        return f"smooth (length {self.length:g} px, blur {self.blur:g} px)"


# For a recording of which no pair could be judged. It suits common tissue and speckle.
_UNINFORMED = Model("smooth", 8.0, 0.6)


class Vote(NamedTuple):
    """What one pair says: whether it has objects, and how strong a smooth model should be."""

    objects: bool
    blur: float
    scores: strength.Scores


def surveyed(greys: Frames, rival: Tensor, may_reject: bool) -> tuple[Vote, Descent]:
    """Try the smooth model on one pair, from the flow that the model of objects has found.

    The descent that comes with the vote has taken `SURVEYED_STEPS` at the best length. The vote
    is never for objects unless ``may_reject``.
    """
    comparison = Comparison(greys, strength.PROBING_BLUR)
    rivals = comparison.equations(rival)
    comparison.set_blur(blur := round(strength.suitable_blur(rivals), 2))
    rival = shrunk(rival, rivals.shape[2:])
    plate = Plate(comparison.size, strength.trial_length(blur))
    descent = Descent(comparison, plate, rival, rivals)
    descent.step()
    equations, flow = descent.equations(), descent.at_cells()
    scores = strength.held_out_scores(comparison.size, equations, flow)
    plate = Plate(comparison.size, _smooth(scores.errors, blur).length)
    descent = Descent(comparison, plate, flow, equations)
    descent.step()
    flow = descent.at_cells()
    equations = descent.step()
    objects = may_reject and (
        _tear(equations, flow, rivals, rival) > 1
        or (scores.gain > _EVIDENT and _is_confined(equations, flow))
    )
    return Vote(objects, blur, scores), descent


def moving(votes: Sequence[Vote]) -> Sequence[Vote]:
    """The votes of the pairs that move. Faint motion may show only in all of them together."""
    evident = [v for v in votes if v.objects or v.scores.gain > _EVIDENT]
    together = sum(vote.scores.gain for vote in votes)
    return evident or (votes if together > _EVIDENT else [])


def agreed(votes: Sequence[Vote], motion: str) -> Model:
    """One model for these pairs, of which only those that move have a say."""
    voters = moving(votes)
    # If nothing moves, the model of objects is the one that can miss nothing later.
    if motion == "auto" and sum(vote.objects for vote in voters) >= _SOME * len(voters):
        return Model("objects")
    scored = [(v.blur, v.scores.errors) for v in voters or votes if not v.objects]
    if not scored:
        return _UNINFORMED
    blurs, errors = zip(*scored, strict=True)
    summed = {length: sum(each[length] for each in errors) for length in min(errors, key=len)}
    return _smooth(summed, statistics.median_low(blurs))


def are_related(greys: Frames, flow: Tensor) -> bool:
    """Whether one pair shows the same picture twice, unlike a cut or a blank frame."""
    alike = greys.select(lambda planes: planes[:1].repeat(2, 1, 1, 1))
    found, most = (
        totals(Comparison(frames, _WIDE_BLUR).equations(shift)).flatten().tolist()
        for frames, shift in ((greys, flow), (alike, torch.zeros_like(flow)))
    )
    # These are the slopes, each for as many pixels as the other has.
    return most[5] > ROUNDING * most[7] and found[5] * most[7] > _RELATED * most[5] * found[7]


def _smooth(errors: dict[float, float], blur: float) -> Model:
    return Model("smooth", round(strength.best_length(errors), 1), blur)


def _tear(equations: Tensor, flow: Tensor, rivals: Tensor, rival: Tensor) -> float:
    """The size of the worst tear, from each model's equations and the flow that they belong to."""
    xx, _, yy, _, _, _, squares, count = totals(equations).flatten().tolist()
    ours, theirs = (each[0, 6] / each[0, 7].clamp_min(1) for each in (equations, rivals))
    apart = (flow - rival).square_().sum((0, 1)) > _APART**2
    # A cell that has left the frame by the rival's flow has no residual, but proves nothing.
    excess = ours.sub_(theirs, alpha=_OVERFIT).mul_(apart & (rivals[0, 7] > 8)).amax().item()
    return excess / ((_TEAR * squares + _FAINT * (xx + yy)) / max(count, 1) + ROUNDING)


def _is_confined(equations: Tensor, flow: Tensor) -> bool:
    """Whether little of the frame holds most of the motion, with or without the scene's drift."""
    drift = flow.flatten(2).median(2).values[..., None, None]
    squares = torch.cat((flow, flow - drift)).square_().sum(1, keepdim=True)
    # Cells are ranked by their texture, but weighed by their slope, to which noise adds nothing.
    weights = torch.cat((equations[:, :1] + equations[:, 2:3], equations[:, 5:6]), 1)
    blocks = functional.avg_pool2d(weights * squares, 2, ceil_mode=True, divisor_override=2)
    ranks, motions = blocks.flatten(2).unbind(1)
    most = ranks.topk(max(round(_LITTLE_AREA * ranks.shape[1]), 1)).indices
    parts, wholes = motions.gather(1, most).sum(1).tolist(), motions.sum(1).tolist()
    *_, residual, count = totals(equations).flatten().tolist()
    least = _EVIDENT * (residual / max(count, 1) + ROUNDING)
    return any(w > least and p > _MOST_MOTION * w for p, w in zip(parts, wholes, strict=True))
