"""Fits a batch of pairs, whose arguments have been checked. `fit_flow` and `motion` both use it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._kernels.stages import threads_for
from flowrecon.fit import choice
from flowrecon.fit.background import is_textured, with_background
from flowrecon.fit.choice import Model
from flowrecon.fit.dispatch import Found, Options, fit_model, fit_own_model, part, polled
from flowrecon.fit.frames import Frames, are_grey, prepared
from flowrecon.fit.uncertainty import are_unrelated, beside_rival, expected_error
from flowrecon.ops.unknown import filled, known_pixels

MOTIONS = "auto", "objects", "smooth"
# Squared vectors must not overflow.
_LONGEST = 1e6


class Fitted(NamedTuple):
    """What a fit finds for N pairs.

    Attributes:
        flow: ``(N, 2, H, W)``. It is NaN where the first frame is unknown.
        uncertainty: ``(N, 1, H, W)``, if it was asked for.
        backward: The backward flows at a smaller size, if the model has things that hide others.
    """

    flow: Tensor
    uncertainty: Tensor | None = None
    backward: Tensor | None = None


def choose_model(
    pairs: Iterable[tuple[Tensor, Tensor]], motion: str = "auto", fast: bool = False
) -> Model:
    """One model for all these pairs of ``(C, H, W)`` frames. Cuts and blank frames have no say."""
    if motion == "objects":
        return Model(motion)
    votes = []
    for first, second in pairs:
        with _working_on(first[None]):
            frames = prepared(first[None], second[None])
            vote, descent, _ = polled(frames, motion, None, Options(fast), lambda share: None)
            if choice.are_related(frames.in_grey(), descent.flow()):
                votes.append(vote)
    return choice.agreed(votes, motion)


def fit_pairs(
    first: Tensor,
    second: Tensor,
    model: Model | str,
    *,
    fast: bool = False,
    initial: Tensor | None = None,
    steps: int = 20,
    smoothness: float = 1.0,
    uncertainty: bool = False,
    refuses_infinity: bool = False,
    progress: Callable[[float], object] = lambda share: None,
) -> Fitted:
    """Fit ``(N, C, H, W)`` frames. With one of `MOTIONS` for a model, each pair chooses its own.

    Infinities in the frames are clipped, unless it ``refuses_infinity``.
    """
    count = len(first)
    if _are_mixed(first, second):
        return joined(
            fit_pairs(
                first[n, None],
                second[n, None],
                model,
                fast=fast,
                steps=steps,
                smoothness=smoothness,
                uncertainty=uncertainty,
                refuses_infinity=refuses_infinity,
                initial=None if initial is None else initial[n, None],
                progress=part(progress, n, count),
            )
            for n in range(count)
        )
    with _working_on(first):
        frames = prepared(first, second, refuses_infinity)
        if initial is not None:
            initial = initial.detach().float().clamp(-_LONGEST, _LONGEST).contiguous()
            if frames.known is not None:
                initial = filled(initial, _counted(frames))
        options = Options(fast, steps, smoothness)
        if not isinstance(model, str) or model == "objects":
            model = Model(model) if isinstance(model, str) else model
            found = fit_model(frames, model, initial, options, progress)
            return _finished(frames, found, initial is None, uncertainty)
        fits = []
        for n in range(count):
            pair = frames.pair(n)
            given = None if initial is None else initial[n : n + 1]
            found = fit_own_model(pair, model, given, options, part(progress, n, count))
            fits.append(_finished(pair, found, initial is None, uncertainty))
        return joined(fits)


def settled(
    first: Tensor,
    second: Tensor,
    flow: Tensor,
    *,
    fall_back: bool = True,
    only_blank: bool = False,
    uncertainty: bool = True,
) -> Fitted:
    """Another estimator's flows for ``(N, C, H, W)`` frames, by default with their uncertainty.

    With ``fall_back``, they take the background's motion where the frames say nothing. With
    ``only_blank``, pixels that have texture keep their flow, since smooth motion may be too faint
    to show in any one place. A vector that is not finite is unknown, so both results are NaN there.
    """
    if _are_mixed(first, second):
        pairs = zip(first.split(1), second.split(1), flow.split(1), strict=True)
        return joined(
            settled(*pair, fall_back=fall_back, only_blank=only_blank, uncertainty=uncertainty)
            for pair in pairs
        )
    with _working_on(first):
        frames, flow = prepared(first, second), flow.detach().float()
        flow = flow.nan_to_num(*[torch.nan] * 3).clamp_(-_LONGEST, _LONGEST)
        counted = None if frames.known is None else _counted(frames)
        if flow.sum().isnan():
            counted = known_pixels(flow) * (1 if counted is None else counted)
        if counted is not None:
            flow = filled(flow, counted)
        frames = frames.in_grey()
        if fall_back:
            calm = with_background(frames, flow)
            flow = flow.where(is_textured(frames), calm) if only_blank else calm
        if not uncertainty:
            return _masked(Fitted(flow), counted)
        error = expected_error(frames, flow)
        if (unmatched := are_unrelated(error)).any():
            # A flow that is wrong everywhere looks like a cut, unless another one fits the frames.
            rival, rival_error, _ = fit_pairs(first, second, "objects", fast=True, uncertainty=True)
            assert rival_error is not None
            wrong = (unmatched & ~are_unrelated(rival_error)).view(-1, 1, 1, 1)
            error = torch.where(wrong, beside_rival(flow, error, rival, rival_error), error)
        return _masked(Fitted(flow, error), counted)


def joined(fits: Iterable[Fitted]) -> Fitted:
    """Several fits as one batch, which has each result that all of them have."""
    first, *others = fits
    if not others:
        return first
    results = zip(first, *others, strict=True)
    return Fitted._make(
        None if any(x is None for x in each) else torch.cat(each) for each in results
    )


def _are_mixed(first: Tensor, second: Tensor) -> bool:
    """Whether grey pairs lie beside coloured ones, with which they would keep three channels."""
    return len(first) > 1 and len(set(are_grey(first, second))) > 1


@contextmanager
def _working_on(frames: Tensor) -> Iterator[None]:
    """Switch off the caller's modes, and leave out threads that would not pay."""
    with (
        torch.inference_mode(False),
        torch.autocast(frames.device.type, enabled=False),
        threads_for(frames),
    ):
        yield


def _finished(frames: Frames, found: Found, fall_back: bool, uncertainty: bool) -> Fitted:
    counted = None if frames.known is None else _counted(frames)
    flow, fall_back = found.flow, fall_back and not found.settled
    if fall_back or uncertainty:
        frames = frames.in_grey()
    if fall_back:
        flow = with_background(frames, flow)
    error = expected_error(frames, flow) if uncertainty else None
    return _masked(Fitted(flow, error, found.backward), counted)


def _masked(fitted: Fitted, counted: Tensor | None) -> Fitted:
    if counted is None:
        return fitted
    unknown, error = counted == 0, fitted.uncertainty
    error = None if error is None else error.masked_fill(unknown, torch.nan)
    return Fitted(fitted.flow.masked_fill(unknown, torch.nan), error, fitted.backward)


def _counted(frames: Frames) -> Tensor:
    """Where a pair has a flow: its first frame is known there, and its second one somewhere."""
    assert frames.known is not None
    first, second = frames.known.chunk(2)
    return first * second.amax((2, 3), keepdim=True)
