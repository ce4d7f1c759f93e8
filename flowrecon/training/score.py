"""The held-out score of a run: an estimate of a flow's error in pixels, which needs no true flow.

A residual makes a poor score. Noise is nearly all of it, it stops growing once a vector is a few
pixels off, and it says nothing where a pixel is hidden or blank. So a flow is compared with that of
`fit_flow`, and the frames say which of the two is nearer to the truth. If the flow is d away from
the fit, and the truth is c away, the two squared errors differ by d·(d - 2c). The frames give a
noisy but unbiased c, which is 0 where they say nothing.

A flow that fits the frames' noise agrees with the noise in c, and would be rewarded for it. Hiding
pixels prevents that, but it disturbs a network, and leaves few pixels to score. So the reward is
measured instead, and taken back: noise like the frames' own is added, and the score notes how far
the flow follows it. This is Stein's correction, which on average does what hiding each pixel in
turn would do.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.fit.choice import Model
from flowrecon.fit.correction import blur_for, correction, refuted
from flowrecon.fit.frames import Frames, prepared
from flowrecon.fit.pairs import fit_pairs, settled
from flowrecon.objective.known import MARGIN
from flowrecon.ops import in_frame, resample2d
from flowrecon.ops.unknown import clear_of_gaps, ends_on, filled, known_pixels

# Gives the flow ``(1, 2, H, W)`` of two frames ``(1, C, H, W)``.
Estimate = Callable[[Tensor, Tensor], Tensor]

# The added noise is this share of the fit's residual, moved by this many pixels down and right.
_PROBE, _MOVED = 0.5, (5, 7)
# The residual loses its mean over a square of this side, and is cut off at this many deviations.
_LIGHT, _OUTLIER = 17, 3
# The scene is at rest if half of the fit's vectors are shorter than this, in pixels. Each is then
# taken to be right to within that, plus this share of its length.
_AT_REST, _OF_THE_LENGTH = 0.02, 0.1
# A pixel has changed if the squared difference around it is this many times the usual one. If it
# has not, a vector of this length is only a guess.
_CHANGED, _GUESSED = 5, 0.5
# What moves gets this much weight on top of 1 for the whole frame, or half of it if the motion is
# only this many pixels on the frame's average. A band of this width at its outline gets little.
_MOVING, _LITTLE_MOTION, _OUTLINE = 0.25, 5e-4, 7
# Two fits that are further apart than this, in pixels, have matched different things.
_APART = 1.0
_LEAST_ERROR, _LONGEST = 1e-3, 1e6


class Scorer:
    """Scores any estimator on one pair. It works on the CPU.

    Args:
        first: ``(1, C, H, W)``, with NaN for unknown pixels. Some are known in both frames.
        second: The same shape.
        model: The model of motion that `fit_flow` chooses for the recording.
        trained: A network that may find motion which the fit misses. Its flow is refined to a
            second fit, which counts wherever the frames do not refute it.

    Attributes:
        noisier: The first frame with the added noise.
        of_the_fit: The score of `fit_flow`.
    """

    def __init__(
        self, first: Tensor, second: Tensor, model: Model, trained: Estimate | None = None
    ) -> None:
        self.first, self.second = first, second
        self._known, greys = known_pixels(first), _greys(first, second)
        flow, uncertainty, _ = fit_pairs(first, second, model, uncertainty=True)
        assert uncertainty is not None
        self._fit = filled(flow, self._known)
        self.noisier = first + _PROBE * _noise(first, second, self._fit)
        self._noisier_fit = filled(fit_pairs(self.noisier, second, model).flow, self._known)
        blur = blur_for(greys, self._fit)
        self._step, texture = correction(greys, self._fit, blur)
        noisier_step = correction(_greys(self.noisier, second), self._fit, blur).step
        self._added = (noisier_step - self._step) / _PROBE**2
        self._error = filled(uncertainty, self._known) + _LEAST_ERROR
        both = self._known * known_pixels(second)
        counted = clear if (clear := clear_of_gaps(both, MARGIN)).any() else both
        speed = _length(self._fit)
        if speed[counted > 0].median() < _AT_REST:
            # A blank floor has a large uncertainty, which would excuse any motion there. And the
            # fit spreads an animal's motion a little over it, which a network need not copy.
            self._error = torch.minimum(self._error, _AT_REST + _OF_THE_LENGTH * speed)
            changed = _changed(greys)
            counted = counted * torch.maximum(changed, speed < _GUESSED)
            texture = texture * _mean(changed, _OUTLINE) ** 4
        self._weight = _weights(self._fit, texture, counted)
        self._rival = None if trained is None else self._second_fit(trained, greys)
        self.of_the_fit = self(self._fit, self._noisier_fit)

    def __call__(self, flow: Tensor, noisier_flow: Tensor) -> float:
        """Score an estimator by its flows from ``first`` and from ``noisier`` to ``second``.

        The score is NaN if a vector at a known pixel is.
        """
        flow, noisier_flow = map(self._bounded, (flow, noisier_flow))
        away = flow - self._fit
        towards = self._scaled(away)
        followed = self._scaled(noisier_flow - self._noisier_fit) - towards
        excess = towards * (away - 2 * self._step) + 2 * followed * self._added
        excess = excess.sum(1, keepdim=True)
        if self._rival is not None:
            rival, may_be_right, is_right = self._rival
            other = (self._scaled(flow - rival) * (flow - rival)).sum(1, keepdim=True)
            excess = other.where(is_right | (may_be_right & (other < excess)), excess)
        base, more = ((self._weight * x).sum().item() for x in (self._error, excess))
        # The fit's own error is only estimated, so a gain on it must not take the score below 0.
        return base * math.exp(more / base) if more < 0 else base + more

    def _bounded(self, flow: Tensor) -> Tensor:
        return flow.float().clamp(-_LONGEST, _LONGEST).masked_fill(self._known == 0, 0)

    def _scaled(self, away: Tensor) -> Tensor:
        """Two errors differ by the difference of their squares over their sum, which this has."""
        return away / (self._error + torch.hypot(self._error, _length(away)))

    def _second_fit(self, trained: Estimate, greys: Frames) -> tuple[Tensor, Tensor, Tensor]:
        """The flow, where it may be right in place of the first fit, and where it surely is."""
        pair = self.first, self.second
        flow = fit_pairs(*pair, "objects", initial=self._bounded(trained(*pair)).nan_to_num()).flow
        flow = filled(settled(*pair, flow, uncertainty=False).flow, self._known)
        apart = _length(flow - self._fit) > _APART
        first_is_wrong, second_is_wrong = refuted(greys, self._fit, flow)
        return flow, apart & ~second_is_wrong, apart & first_is_wrong


def _greys(first: Tensor, second: Tensor) -> Frames:
    return prepared(first, second).in_grey()


def _length(flow: Tensor) -> Tensor:
    return torch.hypot(*flow.split(1, 1))


def _noise(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """Noise with the strength and the grain of the pair's own, but independent of it."""
    known = known_pixels(second)
    counts = in_frame(flow) * known_pixels(first) * ends_on(flow, known)
    residual = resample2d(filled(second, known), flow, mode="bicubic") - first
    residual = residual.masked_fill(counts == 0, 0)
    residual -= counts * _mean(residual, _LIGHT) / _mean(counts, _LIGHT).clamp_min(1e-3)
    limit = _OUTLIER * (residual.square().mean() / counts.mean().clamp_min(1e-6)).sqrt()
    return residual.clamp(-limit, limit).roll(_MOVED, (2, 3))


def _weights(flow: Tensor, texture: Tensor, counted: Tensor) -> Tensor:
    """They add up to 1. By its area alone, a small animal would count less than a quiet floor."""
    drift = flow.flatten(2).median(2).values[..., None, None]
    moving = _length(flow - drift) * texture * counted
    weight = counted + _MOVING * moving / (moving.sum() / counted.sum() + _LITTLE_MOTION)
    return weight / weight.sum()


def _changed(greys: Frames) -> Tensor:
    squares = _mean(torch.sub(*greys.images.chunk(2)).square(), 3)
    return (squares > _CHANGED * squares.median()).float()


def _mean(maps: Tensor, side: int) -> Tensor:
    """Over the square around each pixel."""
    for window, padding in (((side, 1), (side // 2, 0)), ((1, side), (0, side // 2))):
        maps = functional.avg_pool2d(maps, window, 1, padding, count_include_pad=False)
    return maps
