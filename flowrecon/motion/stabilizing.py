"""Warps the frames of a recording onto one reference, and says how much stiller that made it."""

import math
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowrecon._core.checks import check_choice, check_integer
from flowrecon.fit.held_out import held_out_score
from flowrecon.io.paths import StrPath
from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.following.average import Average, typicality
from flowrecon.motion.following.follower import Follower
from flowrecon.motion.following.matcher import Matcher, choose_for_reference, with_far_model
from flowrecon.motion.following.walk import Walk, as_estimated, read_reference
from flowrecon.motion.following.warping import inverse, spline_warp, without_gaps
from flowrecon.motion.methods import AnyEstimator, as_method
from flowrecon.motion.step import Step
from flowrecon.motion.stream import checked, checked_range
from flowrecon.ops import resample2d

PADDINGS = "border", "blank"
AVERAGE = 32

_JUDGED = 8  # frames
_ROUNDING = 1e-7  # of a squared difference of levels in [0, 1]


@dataclass(eq=False)
class _JudgedWalk(Walk):
    """A walk whose reference may be an average, and which scores some of its frames.

    Attributes:
        gains: For each frame that was scored, the log of its score before over its score after.
    """

    average: Average | None = None
    judged: Sequence[int] = ()
    gains: list[float] = field(default_factory=list)

    def follower(self) -> Follower:
        first = self.as_estimated(self.first)
        return Follower(self.average.without(None) if self.average else first, first, self.matcher)

    def propose(self, follower: Follower, frame: Frame, step: Step | None) -> Tensor:
        if self.average:
            follower.refer_to(self.average.without(frame.index))
        if frame.index in self.judged:
            self._judge(follower, frame)
        return follower.propose(frame, step)

    def at_reference(self) -> tuple[Tensor, Tensor]:
        if not self.average:
            return super().at_reference()
        follower, first = self.follower(), self.as_estimated(self.first)
        flow = self.propose(follower, first, None)
        return flow, follower.accept(first, flow)

    def _judge(self, follower: Follower, frame: Frame) -> None:
        """Neither the follower nor the reference has seen this frame, so nothing hidden leaks."""

        def aligned(hidden: Tensor, _: Tensor) -> Tensor:
            return inverse(follower.propose(frame._replace(image=hidden[0]))[None])

        def unmoved(hidden: Tensor, _: Tensor) -> Tensor:
            return torch.zeros(1, 2, *hidden.shape[2:])

        pair = follower.relit(frame).image[None], follower.reference.image[None]
        before, after = (held_out_score(f, *pair).item() + _ROUNDING for f in (unmoved, aligned))
        if math.isfinite(before / after):
            self.gains.append(math.log(before / after))


class Stabilized:
    """The iterator that `stabilize` returns. Its attributes are complete once it is exhausted.

    Attributes:
        reference: The index of the frame whose pixels the result has.
        lost: The indices of the frames that did not match, as at a cut or a flash. Each was moved
            as the last one that did.
    """

    def __init__(
        self,
        frames: Generator[Tensor, None, None],
        reference: int,
        gains: list[float],
        lost: list[int],
    ) -> None:
        self._frames, self.reference, self._gains, self.lost = frames, reference, gains, lost

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tensor:
        return next(self._frames)

    def close(self) -> None:
        """End its threads early."""
        self._frames.close()

    @property
    def stiller(self) -> float:
        """How many times less the frames differ from the reference than they did.

        It compares root mean squares on pixels that were hidden from the estimate, in up to eight
        frames. Noise stays, so it limits the factor. Below 1 the movie got worse. It is NaN if the
        frames are too small or too few to judge.
        """
        return math.exp(sum(self._gains) / len(self._gains) / 2) if self._gains else math.nan


def stabilize(
    recording: Recording | StrPath | Iterable[StrPath],
    estimator: AnyEstimator = None,
    *,
    reference: int | None = None,
    average: int = AVERAGE,
    channel: int | Sequence[int] | None = None,
    padding: str = "border",
    start: int = 0,
    stop: int | None = None,
    scale: float = 1.0,
) -> Stabilized:
    """Yield each frame, warped onto a reference, as float32 ``(C, H, W)``.

    Memory does not grow with their number. The warp is a cubic spline, which keeps a frame sharp
    and may overshoot its range a little. A pixel that is NaN stays so.

    Args:
        recording: A `Recording`, or a source to make one from.
        estimator: As for `flows`.
        reference: The index of a frame. By default the reference is an average of aligned frames.
        average: How many frames that average takes from the start. They are held in memory.
        channel: The channel or channels to estimate on, by default all. All of them are moved.
        padding: What stands where the reference's pixel has left the frame: the frame's
            ``"border"``, or with ``"blank"`` NaN.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.
        scale: As for `flows`.

    Example:
        >>> import tempfile
        >>> scene = torch.nn.functional.avg_pool2d(torch.rand(3, 42, 66), 3, 1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for index, left in enumerate((4, 3, 0)):
        ...         fr.write_image(f"{folder}/{index}.png", scene[..., left : left + 60])
        ...     first, _, last = fr.motion.stabilize(folder, reference=0)
        >>> (last - first)[..., :50].abs().mean().item() < 0.02
        True
    """
    recording, _, scale = checked(recording, 1, scale)
    options = reference, average, channel, padding, start, stop, scale
    return stabilize_planes([recording], estimator, *options)[0]


def stabilize_planes(
    planes: Sequence[Recording],
    estimator: AnyEstimator,
    reference: int | None,
    average: int,
    channel: int | Sequence[int] | None,
    padding: str,
    start: int,
    stop: int | None,
    scale: float,
) -> list[Stabilized]:
    """`stabilize` for each plane. All get the pixels of one time, or they would slide apart."""
    method, average = as_method(estimator), check_integer("average", average, 2)
    check_choice("padding", padding, PADDINGS)
    start, stop = checked_range(start, stop)
    if len(indices := range(min(map(len, planes)))[start:stop]) < 2:
        raise ValueError(f"{planes[0].paths[0]} has fewer than two frames from frame {start} on.")
    channels, end = _channels(channel, planes[0], start), indices[:average].stop
    picked = partial(as_estimated, scale=1.0, channels=channels)
    if reference is None:
        scores = [typicality(map(picked, plane.seek(start, end))) for plane in planes]
        index = start + int(np.sum(scores, 0).argmax())
    else:
        index = check_integer("reference", reference, 0)
    others = [k for k in indices[:: max(len(indices) // (_JUDGED + 1), 1)] if k != index]

    def stabilized(plane: Recording) -> Stabilized:
        first = read_reference(plane, index)
        choice, samples = choose_for_reference(method, plane, first, scale, picked)
        matcher = Matcher(method, choice)
        walk = _JudgedWalk(matcher, plane, first, start, indices.stop, scale, channels)
        if reference is None:
            walk.average = Average(replace(walk, stop=end, gains=[]))
            frames = (as_estimated(frame, scale) for frame in samples)
            pairs = ([walk.average.without(frame.index), frame] for frame in frames)
            walk.matcher = Matcher(method, with_far_model(method, choice, pairs, 1.0))
        walk.judged = others[-_JUDGED:]
        lost: list[int] = []
        return Stabilized(_warped_frames(walk, padding, lost), index, walk.gains, lost)

    return list(map(stabilized, planes))


def _channels(
    channel: int | Sequence[int] | None, recording: Recording, start: int
) -> list[int] | None:
    if channel is None:
        return None
    count = len(recording[start])
    given = list(channel) if isinstance(channel, Iterable) else [channel]
    if not (chosen := sorted({check_integer("channel", each, 0) for each in given})):
        raise ValueError("channel lists none to estimate on.")
    if chosen[-1] >= count:
        raise ValueError(
            f"{recording.paths[0]} has no channel {chosen[-1]}. They count from 0, so the last is "
            f"{count - 1}."
        )
    return chosen


def _warped_frames(walk: Walk, padding: str, lost: list[int]) -> Generator[Tensor, None, None]:
    with closing(walk.steps(with_reference=True)) as steps:
        for step in steps:
            if step.unrelated:
                lost.append(step.second)
            yield _warped(step.frame.image[None], without_gaps(step.flow[None]), padding)[0]


def _warped(image: Tensor, flow: Tensor, padding: str) -> Tensor:
    if not flow.any():
        return image.clone()
    # Each channel keeps its own gaps.
    warped = torch.cat([spline_warp(without_gaps(plane), flow) for plane in image.split(1, 1)], 1)
    outside = "border" if padding == "border" else "zeros"
    known = resample2d(image.isfinite().float(), flow, mode="nearest", padding=outside)
    return warped.masked_fill(known == 0, torch.nan)
