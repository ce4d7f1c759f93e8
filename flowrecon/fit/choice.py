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

from flowrecon._kernels.smooth.sums import CELL, COUNT, SLOPE, mean_square, trace
from flowrecon._kernels.stages import totals
from flowrecon.fit.background import with_background
from flowrecon.fit.frames import Frames
from flowrecon.fit.smooth import strength
from flowrecon.fit.smooth.comparison import ROUNDING, Comparison
from flowrecon.fit.smooth.descent import Descent
from flowrecon.fit.smooth.plate import Linearised

# Fitting noise lowers a cell's squared residual by less than this factor.
_OVERFIT = 3
# Flows that are closer than this, in pixels, tell the same story.
_APART = 0.5
# A tear leaves an excess of this many mean squared residuals, and as much again as this squared
# error in px² would leave in a cell of mean texture. A fainter one is not worth the precision.
_TEAR, _FAINT = 15, 0.3
# Lost particles leave such residuals too, and the model of objects finds chance matches for a few.
# So unless the plate strains, a tear must also exceed what both models leave in this many cells.
_UNEXPLAINED = 3
# The motion is confined if this share of the frame holds these shares of the motion, of the motion
# without the scene's drift, or of the texture, without which no motion can be seen.
_LITTLE_AREA, _MOST = 0.05, (0.6, 0.6, 0.8)
# A thing mostly stands out from its ground, whereas an eddy looks like the rest of its fluid. So if
# the core of the motion, which is this share of the frame, has less than this multiple of the mean
# texture, and the plate does not strain, then these shares replace those above.
_CORE, _ORDINARY, _NEARLY_ALL = 0.02, 3.0, (0.9, 0.9, 0.8)
# Motion is evident if it explains this many mean squared residuals of hidden cells.
_EVIDENT = 20
# Frames that call for more blur than this are so noisy that a rough flow is wild where it is blank.
_NOISY = 0.5
# Noise that the trial plate fitted can feign a gain of up to this much for each cell, of which a
# small frame counts as having this many.
_FEIGNED, _FEWEST_CELLS = 0.1, 1000
# The usual gain at rest of a still scene, in which any plate fits some noise.
_STILL = -13.0
# Chance seldom lifts it this high for the best of several pairs, for a lone pair, and for a mean.
_CHANCE_BEST, _CHANCE_ALONE, _CHANCE_MEAN = 30, 9, -4
# That gain is noisy itself, so it cannot refute a mean gain of this much.
_BEYOND_DOUBT = 45
# A recording has objects if this share of its moving pairs has.
_SOME = 0.25
# The plate that is best for one pair flattens motion that explains fewer squared residuals than
# this. Along a recording that bias adds up while the noise cancels, so the plate is made shorter.
_FAINT_MOTION, _SHORTER = 500, 0.7
# Frames are related if they share this much of their squared gradient under that blur.
_RELATED, _WIDE_BLUR = 0.3, 2.5


class Model(NamedTuple):
    """A model of motion with its strength. Its fields are strings and numbers, for JSON.

    Attributes:
        motion: ``"objects"`` or ``"smooth"``.
        length: The smooth model's length in pixels, as `smooth.started` takes it.
        blur: Its blur in pixels.
        ground_rests: Whether blank ground gets zero flow, in place of the plate's continuation.
    """

    motion: str
    length: float = 0.0
    blur: float = 0.0
    ground_rests: bool = False

    def __str__(self) -> str:
        if self.motion != "smooth":
            return self.motion
        ground = " on still ground" if self.ground_rests else ""
        return f"smooth (length {self.length:g} px, blur {self.blur:g} px){ground}"


# For a recording of which no pair could be judged. It suits common tissue and speckle.
_UNINFORMED = Model("smooth", 8.0, 0.6)


class Vote(NamedTuple):
    """What one pair says: whether it has objects, and how strong a smooth model should be.

    Attributes:
        only_confined: Whether it is for objects only because little of the frame seems to move.
        open_ground: Whether blank ground lies around what moves.
        ground_follows: Whether such ground faintly shows the same motion.
    """

    objects: bool
    blur: float
    scores: strength.Scores
    gain_at_rest: float
    only_confined: bool = False
    open_ground: bool = False
    ground_follows: bool = False


def surveyed(
    greys: Frames, start: Tensor, rival: Tensor | None, fall_back: bool
) -> tuple[Vote, Descent]:
    """Try the smooth model on one pair, from a flow that has the large motion.

    The vote can be for objects only if there is a ``rival``, which is that model's flow. It comes
    with a descent at the best length. With ``fall_back``, a noisy pair starts from the background's
    motion where the frames say nothing, since equations vouch for any flow that they are set up at.
    """
    comparison = Comparison(greys, strength.PROBING_BLUR)
    probe = comparison.linearised(start)
    blur = strength.suitable_blur(probe)
    calms = fall_back and blur > _NOISY
    calm = comparison.linearised(with_background(greys, start)) if calms else probe
    comparison.let_go_of_frames()
    del greys  # since a fit needs the most memory from here on
    comparison.set_blur(blur)
    descent = Descent(comparison, strength.trial_length(blur), calm)
    descent.step()
    ours = descent.linearised()
    del descent, calm
    scores, grid = strength.held_out_scores(comparison.size, ours)
    descent = Descent(comparison, strength.best_length(scores.errors), ours, grid)
    del ours, grid
    # The plate that is judged has not adapted, since that would let it hide a tear.
    descent.step()
    descent.step(ours := descent.linearised(), adapts=True)
    strains = strength.strains(scores.errors)
    tears = confined = False
    if rival is not None:
        tears = _tear(ours, probe if rival is start else comparison.linearised(rival), strains) > 1
        confined = not tears and scores.gain > _EVIDENT and _is_confined(ours, strains)
    objects = tears or confined
    at_rest = scores.gain if objects else _gain_at_rest(scores.gain, comparison, ours)
    return Vote(objects, blur, scores, at_rest, confined), descent


def moving(votes: Sequence[Vote]) -> Sequence[Vote]:
    """The votes of the pairs that move. Faint motion may show only in all of them together."""
    evident = [v for v in votes if v.objects or min(v.scores.gain, v.gain_at_rest) > _CHANCE_BEST]
    together = sum(vote.scores.gain for vote in votes)
    if evident or together <= _EVIDENT:
        return evident
    chance = _CHANCE_ALONE if len(votes) == 1 else _CHANCE_MEAN
    is_confirmed = statistics.fmean(vote.gain_at_rest for vote in votes) > chance
    return votes if is_confirmed or together > _BEYOND_DOUBT * len(votes) else []


def agreed(votes: Sequence[Vote], motion: str) -> Model:
    """One model for these pairs, of which only those that move have a say."""
    voters = moving(votes)
    # Dim tissue around bright cells passes for blank ground, but for pairs that show its motion.
    if sum(vote.ground_follows for vote in voters) >= _SOME * len(voters):
        voters = [
            vote._replace(objects=vote.objects and not vote.only_confined, open_ground=False)
            for vote in voters
        ]
    # If nothing moves, the model of objects is the one that can miss nothing later.
    if motion == "auto" and sum(vote.objects for vote in voters) >= _SOME * len(voters):
        return Model("objects")
    scored = [vote for vote in voters or votes if not vote.objects]
    if not scored:
        return _UNINFORMED
    errors = [vote.scores.errors for vote in scored]
    summed = {length: sum(each[length] for each in errors) for length in min(errors, key=len)}
    length = strength.best_length(summed)
    if len(voters) > 1 and max(vote.scores.gain for vote in scored) < _FAINT_MOTION:
        length = round(_SHORTER * length, 1)
    blur = statistics.median_low(vote.blur for vote in scored)
    return Model("smooth", length, blur, 2 * sum(v.open_ground for v in scored) >= len(scored))


def are_related(greys: Frames, flow: Tensor) -> bool:
    """Whether one pair shows the same picture twice, unlike a cut or a blank frame."""
    alike = greys.select(lambda planes: planes[:1].repeat(2, 1, 1, 1))
    found, most = (
        totals(Comparison(frames, _WIDE_BLUR).equations(shift)).flatten().tolist()
        for frames, shift in ((greys, flow), (alike, torch.zeros_like(flow)))
    )
    shared, whole = (sums[SLOPE] / max(sums[COUNT], 1) for sums in (found, most))
    return whole > ROUNDING and shared > _RELATED * whole


def _gain_at_rest(gain: float, comparison: Comparison, ours: Linearised) -> float:
    """A faint motion's gain by equations at zero flow, which no fitted noise can sway."""
    feigned = _FEIGNED * max(ours.flow[0, 0].numel(), _FEWEST_CELLS)
    # Those equations see a motion only if it is less than about a pixel.
    if gain > feigned or ours.flow.square().sum(1).median() > 1:
        return gain
    at_rest = comparison.linearised(ours.flow.new_zeros((1, 2, *comparison.size)))
    # Frames that share too little to be scored have a gain of 0, which confirms nothing.
    return strength.held_out_scores(comparison.size, at_rest, folds=1)[0].gain or _STILL


def _tear(ours: Linearised, theirs: Linearised, strains: bool) -> float:
    """How much better the rival explains the plate's worst cell. From 1 on, that is a tear."""
    xx, _, yy, _, _, _, squares, count = ours.totals.flatten().tolist()
    left, rival_left = mean_square(ours.equations), mean_square(theirs.equations)
    apart = (ours.flow - theirs.flow).square_().sum(1, keepdim=True) > _APART**2
    # A cell that leaves the frame by the rival's flow has no residual, but proves nothing.
    compared = apart & (theirs.equations[:, COUNT:] > CELL**2 / 2)
    least = (_TEAR * squares + _FAINT * (xx + yy)) / max(count, 1) + ROUNDING
    if not strains:
        both = torch.minimum(left, rival_left).mul_(~apart).flatten()
        least = max(least, both.topk(min(_UNEXPLAINED, len(both))).values[-1].item())
    return left.sub_(rival_left, alpha=_OVERFIT).mul_(compared).amax().item() / least


def _is_confined(ours: Linearised, strains: bool) -> bool:
    """Whether little of the frame holds most of what moves."""
    equations, sums, flow = ours
    # On CUDA, torch's deterministic mode refuses a median along a dimension.
    drift = torch.stack([plane.median() for plane in flow[0]])[:, None, None]
    squares = torch.cat((flow, flow - drift)).square_().sum(1, keepdim=True)
    squares = torch.cat((squares, torch.ones_like(squares[:1])))
    # Cells are ranked by their texture, but weighed by their slope, to which noise adds nothing.
    weights = torch.cat((trace(equations), equations[:, SLOPE, None]), 1)
    blocks = functional.avg_pool2d(weights * squares, 2, ceil_mode=True, divisor_override=2)
    ranks, motions = blocks.flatten(2).unbind(1)
    most = ranks.topk(max(round(_LITTLE_AREA * ranks.shape[1]), 1)).indices
    parts, wholes = motions.gather(1, most).sum(1).tolist(), motions.sum(1).tolist()
    least = _EVIDENT * (mean_square(sums).item() + ROUNDING)
    core = ranks[1].topk(max(round(_CORE * ranks.shape[1]), 1)).indices
    is_ordinary = motions[2, core].mean() < _ORDINARY * motions[2].mean()
    shares = _NEARLY_ALL if is_ordinary and not strains else _MOST
    return any(
        w > least and p > share * w for p, w, share in zip(parts, wholes, shares, strict=True)
    )
