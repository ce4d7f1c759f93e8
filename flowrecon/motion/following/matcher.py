"""The estimates that following needs, between single pairs of frames."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import torch

from flowrecon.fit.pairs import Fitted
from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.batch import Batch, Part
from flowrecon.motion.choice import Choice
from flowrecon.motion.events import eventful_pairs, is_event
from flowrecon.motion.following.warping import without_gaps
from flowrecon.motion.methods import Custom, Fitting, Method, Network
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.scaling import size_of
from flowrecon.motion.step import Step
from flowrecon.motion.windows import Window, spread_pairs

# Frames that lie far apart differ in their looks too, which a smooth model of a shorter length than
# this, in pixels, would take for motion.
_SHORTEST = 4.0


class Matcher(NamedTuple):
    """Estimates flows at the frames' own size, on the caller's thread."""

    method: Method
    choice: Choice

    def near(self, first: Frame, second: Frame) -> Step:
        """Between neighbours."""
        return _estimate(self.method, self.choice, first, second)

    def far(self, reference: Frame, frame: Frame) -> Step:
        """From the reference."""
        return _estimate(self.method, self._far_choice, reference, frame)

    def rest(self, reference: Frame, warped: Frame) -> Step:
        """From the reference to a frame that has been warped nearly onto it."""
        method = _Refining(self.method.options) if isinstance(self.method, Fitting) else self.method
        return _estimate(method, self._far_choice, reference, warped)

    def adapted(self, reference: Frame, last: Frame, frame: Frame) -> "Matcher":
        """The matcher for a frame and those after it, if it follows ``last``.

        After an event that the choice has not seen, a stiff model would wear its traces away.
        """
        if (far := self.choice.far_model) is None or not is_event([last, frame], self.choice):
            return self
        new = with_far_model(self.method, self.choice, [[reference, frame]], 1.0)
        is_softer = new.far_model is not None and new.far_model.length < far.length
        return self._replace(choice=new) if is_softer else self

    @property
    def is_smooth(self) -> bool:
        """Whether the flow between neighbours cannot tear."""
        return self.choice.model is not None and self.choice.model.motion == "smooth"

    @property
    def _far_choice(self) -> Choice:
        model = self.choice.far_model or self.choice.model
        return self.choice._replace(model=model, most_change=None)


class _Refining(Fitting):
    """Starts from no motion. That spares the search, and keeps motion that is too faint for it."""

    def __call__(self, batch: Batch) -> Fitted:
        first, second = batch.frames()
        return self.fit(batch, first, second, torch.zeros_like(first[:, :1]).repeat(1, 2, 1, 1))


def choose_for_reference(
    method: Method,
    recording: Recording,
    first: Frame,
    scale: float,
    picked: Callable[[Frame], Frame] = lambda frame: frame,
) -> tuple[Choice, list[Frame]]:
    """The choice for flows that lead from this frame, and the other frames that it rests on.

    Args:
        picked: Gives a frame with only the channels of the estimate.
    """
    first, others = picked(first), {}

    def noted(pair: Window) -> Window:
        pair = [picked(frame) for frame in pair]
        other = pair[0] if pair[1].index == first.index else pair[1]
        if size_of(other.image) == size_of(first.image):
            others[other.index] = other
        return pair

    samples, eventful = (map(noted, pairs(recording)) for pairs in (spread_pairs, eventful_pairs))
    choice = method.choose(samples, scale, eventful)
    far = ([first, other] for other in others.values())
    return with_far_model(method, choice, far, scale), list(others.values())


def with_far_model(method: Method, choice: Choice, pairs: Iterable[Window], scale: float) -> Choice:
    """Add the model for these pairs with the reference.

    A model that suits the faint motion between neighbours is too stiff for all that adds up.
    """
    fitting = method.refine if isinstance(method, Network) else method
    if not (choice.model and isinstance(fitting, Fitting)):
        return choice
    shortest = _SHORTEST
    if choice.model.motion == "smooth":  # whose large deformations would pass for objects
        fitting = Fitting(replace(fitting.options, motion="smooth"))
        shortest = min(shortest, choice.model.length)
    far = fitting.choose(pairs, scale).model
    if far and far.motion == "smooth":
        far = far._replace(length=max(far.length, shortest))
    return choice._replace(far_model=far)


def _estimate(method: Method, choice: Choice, first: Frame, second: Frame) -> Step:
    if isinstance(method, Custom):  # which need not expect the gaps that following makes
        first, second = (f._replace(image=without_gaps(f.image[None])[0]) for f in (first, second))
    ((_, step),) = Pipeline(method, pairs=1).steps([Part([[first, second]], choice)])
    return step
