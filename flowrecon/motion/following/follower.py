"""Carries the flow from a reference along a recording, one frame at a time.

Adding up the flows between neighbours survives any deformation, but drifts. Matching each frame
with the reference does not drift, but fails once they look too different. So the chain warps the
frame onto the reference, and the estimator finds what little motion is left between those two.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon.io.recording import Frame
from flowrecon.motion.following.likeness import Likeness, Match
from flowrecon.motion.following.matcher import Matcher
from flowrecon.motion.following.warping import continued, smoothed, spline_warp, without_gaps
from flowrecon.motion.step import Step
from flowrecon.ops import compose_flows, resample2d, splat
from flowrecon.ops.blur import local_mean
from flowrecon.ops.unknown import filled, known_pixels

# Limits on `Match.mismatch`. A correction counts in full up to the first, and not at all from the
# second. A hidden pixel is found again below the second, and a visible one stays below the third.
_SAME, _FOUND, _STILL_VISIBLE = 0.04, 0.1, 0.25
# From this mismatch on, a window shows another thing, and not the same one a little further on.
_OTHER = 0.45
# A window spills over the edge of what hides its neighbours, so masks shrink by this many pixels.
_SPILL = 2
_AROUND = 12  # the radius within which windows vouch for each other
# The direct match replaces the chain where it leaves less than this share of the difference.
_CLEARLY = 0.7
# Further than this many pixels from a chain that still holds, it has only found a look-alike.
_LEAP = 5.0
# So many pixels of the reference on one of the frame have been swept up by something that hides
# them. The first number holds if they no longer look like the reference, and the second always.
_FEW_CROWD, _CROWD = 1.5, 4
# Where the texture is as fine as noise, a failed chain passes for noise, but leaves this share.
_NEARLY_ALL = 0.7
# Fewer pixels than this are not worth a direct match.
_FEW = 25
# A frame is lost if it shows less than this share of the contrast that should be within it.
_LEAST_SHOWN = 0.2


class _View(NamedTuple):
    """A frame in the reference's light, as one flow brings it onto the reference's pixels.

    Attributes:
        image: The frame where it lies, without NaN.
        warped: The same after the warp. Where it is not ``known``, it is as it was last seen.
        known: Where the flow ends on a known pixel of the frame.
        recent: Its match with how each pixel was last seen.
        allowance: The difference that its noise explains.
        crowd: How many visible pixels end where each one does.
    """

    image: Tensor
    warped: Tensor
    known: Tensor
    recent: Match
    allowance: Tensor
    crowd: Tensor


class Follower:
    """Where the pixels of a reference have got to. Its flows are ``(2, H, W)``.

    Its state follows from the frames and the flows that it accepts, so stored flows restore it.

    Args:
        start: The frame whose pixels lie where the reference's do.

    Attributes:
        reference: The picture that the flows lead from.
        last: The latest frame that was not lost.
    """

    def __init__(self, reference: Frame, start: Frame, matcher: Matcher) -> None:
        self.last, self._matcher = start, matcher
        self.refer_to(reference)
        self._flow = self._seen_first.new_zeros((1, 2, *start.image.shape[1:]))
        self._visible, self._seen = self._is_known, self._seen_first
        self._likeness = Likeness(self._seen_first)
        self._proposed: tuple[Frame, Matcher] | None = None

    def refer_to(self, reference: Frame) -> None:
        """From now on, correct the drift with another picture of the same pixels and light."""
        self.reference, image = reference, reference.image[None]
        self._seen_first, self._is_known = without_gaps(image), known_pixels(image).bool()

    def propose(self, frame: Frame, step: Step | None = None) -> Tensor:
        """The flow to the next frame. ``step`` may spare the estimate from the `last` one to it."""
        if frame.image.isnan().any(0).all():
            return torch.full_like(self._flow[0], torch.nan)
        if step is None or step.first != self.last.index:
            step = self._matcher.near(self.last, frame)
        view = self._view(frame, flow := self._chained(step))
        if self._matcher.is_smooth and (clear := self._clear_of_hidden(frame, view)) is not None:
            view = self._view(frame, flow := self._chained(self._step_around(clear, frame)))
        matcher = self._matcher_for(frame)
        flow = self._with_direct_match(matcher, frame, flow, view)
        flow = self._corrected(matcher, frame, flow, view)
        view = self._view(frame, flow)
        visible = self._shows(view)
        flow = self._flow if self._is_lost(view, visible) else self._with_hidden(flow, visible)
        return flow.masked_fill(~self._is_known, torch.nan)[0]

    def accept(self, frame: Frame, flow: Tensor) -> Tensor:
        """Move on to a frame, and give the bool ``(1, H, W)`` of the pixels that it shows.

        A frame that shows too few is lost, as at a cut or a flash. None of its pixels count,
        and the next frame is compared with the one before it.
        """
        flow = without_gaps(flow[None])
        view = self._view(frame, flow)
        if self._is_lost(view, visible := self._shows(view)):
            return torch.zeros_like(visible[0])
        self._matcher = self._matcher_for(frame)
        self.last, self._flow, self._visible = frame, flow, visible
        # The strip that a slow object covers in each frame is too thin to count as hidden. It keeps
        # its old looks, so that it does once it has grown.
        is_gradual = view.recent.close_up < 2 * view.allowance + _FOUND * view.recent.contrast
        self._seen = view.warped.where(visible & is_gradual, self._seen)
        return visible[0].clone()

    def relit(self, frame: Frame) -> Frame:
        """The next frame in the reference's light."""
        image = self._view(frame, self._flow).image[0]
        return frame._replace(image=image.masked_fill(frame.image.isnan().any(0), torch.nan))

    def _matcher_for(self, frame: Frame) -> Matcher:
        """After an event this chooses a model, so `accept` takes over what `propose` has found."""
        if self._proposed is None or self._proposed[0] is not frame:
            self._proposed = frame, self._matcher.adapted(self.reference, self.last, frame)
        return self._proposed[1]

    def _chained(self, step: Step) -> Tensor:
        if step.unrelated:
            return self._flow
        return self._with_hidden(compose_flows(self._flow, without_gaps(step.flow[None])))

    def _clear_of_hidden(self, frame: Frame, view: _View) -> Tensor | None:
        """The pixels that are far from any hidden one, if some are hidden but enough are not."""
        hidden = view.known & ~(self._visible & self._shows(view))
        if _shrunk(hidden).sum() < _FEW:
            return None
        # Pixels that match where they were have only been dragged off.
        hidden &= ~(self._visible & self._shows(self._view(frame, self._flow)))
        clear = local_mean(hidden.float(), _AROUND // 2) < 0.1
        return clear if 4 * clear.sum() > clear.numel() else None

    def _step_around(self, clear: Tensor, frame: Frame) -> Step:
        """The step from these pixels alone. A smooth flow is dragged by what hides the others."""
        covered = splat((~clear).float(), self._flow)[0] > 0.25
        last = self.last._replace(image=self.last.image.masked_fill(covered, torch.nan))
        return self._matcher.near(last, frame)

    def _view(self, frame: Frame, flow: Tensor) -> _View:
        image, known = without_gaps(frame.image[None]), self._ends_within(frame, flow)
        if image.shape[1] != self._seen.shape[1]:  # as where grey and colour are mixed
            image = image.mean(1, keepdim=True).expand_as(self._seen)
        image = self._likeness.relit(image, resample2d(image, flow), known)
        warped = resample2d(image, flow, mode="bicubic").where(known, self._seen)
        recent = self._likeness.match(self._seen, warped)
        allowance = self._likeness.allowance(recent, known, image)
        arrivals = splat((known & self._visible).float(), flow)
        crowd = resample2d(local_mean(arrivals, 1), flow)
        return _View(image, warped, known, recent, allowance, crowd)

    def _ends_within(self, frame: Frame, flow: Tensor) -> Tensor:
        """A pixel reaches half its width beyond its centre."""
        known = known_pixels(frame.image[None])
        return self._is_known & (resample2d(known, flow, mode="nearest", padding="zeros") > 0)

    def _first_match(self, frame: Frame, view: _View, flow: Tensor) -> Match:
        """How a frame compares with the reference itself under some flow."""
        warped = resample2d(view.image, flow, mode="bicubic")
        warped = warped.where(self._ends_within(frame, flow), self._seen_first)
        return self._likeness.match(self._seen_first, warped)

    def _shows(self, view: _View) -> Tensor:
        """The pixels that look as they last did, or as they do in the reference."""
        mismatch = view.recent.mismatch(view.allowance)
        hidden = _shrunk((mismatch > _STILL_VISIBLE) | _is_surrounded(mismatch))
        crowded = view.crowd > _FEW_CROWD
        if not (hidden | crowded | (view.known & ~self._visible)).any():
            return view.known
        warped = view.warped.where(view.known, self._seen_first)
        first = self._likeness.match(self._seen_first, warped).mismatch(view.allowance)
        swept = (view.crowd > _CROWD) | (crowded & (first > _STILL_VISIBLE))
        best = mismatch.minimum(first)
        found = (best < _FOUND) & ~_is_surrounded(best) & (~swept | (first < _FOUND))
        return view.known & ((self._visible & ~hidden & ~swept) | found)

    def _is_lost(self, view: _View, visible: Tensor) -> bool:
        contrast = self._likeness.contrast
        shown, within = (contrast[mask].numpy().sum() for mask in (visible, view.known))
        return bool(shown < _LEAST_SHOWN * within or not visible.any())

    def _with_hidden(self, flow: Tensor, visible: Tensor | None = None) -> Tensor:
        """Hidden pixels move with the visible ones around them, not with what hides them."""
        visible = self._visible if visible is None else visible
        return flow.where(visible, self._flow + continued(flow - self._flow, visible))

    def _with_direct_match(
        self, matcher: Matcher, frame: Frame, flow: Tensor, view: _View
    ) -> Tensor:
        """The direct flow from the reference, wherever that is clearly better than the chain."""
        chained = self._first_match(frame, view, flow)
        is_off = chained.mismatch(view.allowance) > _SAME
        is_sound = is_off.sum() < _FEW and chained.unexplained() < _NEARLY_ALL
        if is_sound and 2 * view.known.sum() > self._is_known.sum():
            return flow
        step = matcher.far(self.reference, frame._replace(image=view.image[0]))
        direct = without_gaps(step.flow[None])
        match = self._first_match(frame, view, direct)
        if chained.unexplained() >= _NEARLY_ALL and match.unexplained() < _STILL_VISIBLE:
            return direct
        is_leap = torch.hypot(*(direct - flow).split(1, 1)) > _LEAP
        holds = chained.mismatch(view.allowance) < _STILL_VISIBLE
        is_better = (match.difference < _CLEARLY * chained.difference) & ~(is_leap & holds)
        found = (_doubt(match, view) < _FOUND) & match.is_telling(view.allowance)
        found = _shrunk(found & self._ends_within(frame, direct) & (is_better | ~view.known))
        if step.unrelated or not found.any():
            return flow
        # Blank pixels match under any flow, so they side with the nearest that do not.
        followed = self._visible & self._shows(view) & ~is_better
        voters = found | (followed & view.recent.is_telling(view.allowance))
        return direct.where(local_mean(filled(found.float(), voters.float()), _SPILL) > 0.5, flow)

    def _corrected(self, matcher: Matcher, frame: Frame, flow: Tensor, view: _View) -> Tensor:
        """The flow without its drift, as far as the frame still looks like the reference."""
        # An estimator cannot see the chain's fine noise, which would pile up if it stayed in.
        guess = smoothed(flow)
        shown = self._ends_within(frame, guess)
        if (view.known & ~self._shows(view)).any():  # what hides pixels must not pull on the rest
            mismatch = self._first_match(frame, view, guess).mismatch(view.allowance)
            shown &= ~_shrunk(mismatch > _OTHER)
        warped = spline_warp(view.image, guess).where(shown, self._seen_first)
        rest = matcher.rest(self.reference, frame._replace(image=warped[0])).flow
        corrected = compose_flows(without_gaps(rest[None]), guess)
        doubt = _doubt(self._first_match(frame, view, corrected), view)
        trust = ((_FOUND - doubt) / (_FOUND - _SAME)).clamp(0, 1)
        trust = trust.minimum(local_mean(trust, 2 * _SPILL))
        return flow + trust * (corrected - flow)


def _doubt(match: Match, view: _View) -> Tensor:
    """The mismatch. A single window may match by chance, so those around it must agree."""
    mismatch = match.mismatch(view.allowance)
    return mismatch.maximum(local_mean(mismatch.clamp_max(_STILL_VISIBLE), _AROUND))


def _is_surrounded(mismatch: Tensor) -> Tensor:
    """Where most windows nearby show something else, so that a match would be by chance."""
    return local_mean(mismatch.clamp_max(1), _AROUND * 2 // 3) > _OTHER


def _shrunk(mask: Tensor) -> Tensor:
    return local_mean(mask.float(), _SPILL) > 0.99
