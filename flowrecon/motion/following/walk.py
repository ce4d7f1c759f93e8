"""The flows from a reference to the other frames of a range, in the order of those frames."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from flowrecon._core.checks import check_same_size
from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.batch import Part
from flowrecon.motion.following.follower import Follower
from flowrecon.motion.following.matcher import Matcher
from flowrecon.motion.following.sliding import Sliding
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.scaling import resized, resized_flow, size_of
from flowrecon.motion.step import Step
from flowrecon.motion.trust import uncertainty_of_one
from flowrecon.motion.windows import BrokenRecording, Window

# A video is decoded forward, so the walk back reads this many frames at a time.
_BLOCK = 16

# A frame, the flow to it, and the pixels that it shows and that have not slid. The last two have
# the estimate's size.
_Reached = tuple[Frame, Tensor, Tensor]


class ReferenceStep(Step):
    """A step whose first frame is the reference."""

    visible: Tensor

    def __init__(
        self,
        flow: Tensor,
        frames: tuple[Frame, Frame],
        skipped: bool,
        visible: Tensor,
        scale: float,
    ) -> None:
        uncertainty = partial(uncertainty_of_one, frames, flow.clone(), scale)
        super().__init__(flow, frames, skipped, uncertainty, scale)
        self.visible = visible
        self._is_lost = not (visible.any() or (skipped and flow.isnan().all()))

    @property
    def frame(self) -> Frame:
        return self.frames[1]

    @property
    def unrelated(self) -> bool:
        return self._is_lost


@dataclass(eq=False)
class Walk:
    """Leads a `Follower` away from the reference: back to ``start``, and then on to ``stop``.

    The flow to a frame depends on the frames from the reference to it, and on nothing else.

    Attributes:
        first: The reference.
        channels: Those that the estimate uses, if not all.
        skip: Says by its frame's index whether a flow is not wanted anew.
        stored: Gives such a flow, if flows are stored.
        is_exact: Whether they are stored without rounding.
    """

    matcher: Matcher
    recording: Recording
    first: Frame
    start: int = 0
    stop: int | None = None
    scale: float = 1.0
    channels: Sequence[int] | None = None
    skip: Callable[[int], bool] | None = None
    stored: Callable[[Frame], Tensor] | None = None
    is_exact: bool = False

    def steps(self, with_reference: bool = False) -> Generator[ReferenceStep, None, None]:
        """The step to each frame of the range. The reference has one only ``with_reference``.

        Raises:
            BrokenRecording: A frame is damaged or has another size. Those beyond it get no step.
        """
        reference, self._is_done = self.first.index, self._skips_all()
        end = reference if self.stop is None else min(reference, self.stop)
        error = None
        if self.start < end:
            with closing(self._side(self._backward(), -1)) as side:
                earlier = (reached for reached in side if reached[0].index < end)
                error = yield from self._reversed(earlier, end)
        if with_reference and reference in range(reference + 1)[self.start : self.stop]:
            yield self._step(self.first, *self.at_reference())
        if self.stop is None or self.stop > reference + 1:
            later = self._checked(self.recording.stream(reference + 1, self.stop))
            with closing(self._side(later, 1)) as side:
                yield from (self._step(*each) for each in side if each[0].index >= self.start)
        if error:
            raise error

    def follower(self) -> Follower:
        """A new one, which stands at the reference."""
        first = self.as_estimated(self.first)
        return Follower(first, first, self.matcher)

    def propose(self, follower: Follower, frame: Frame, step: Step | None) -> Tensor:
        """The flow to the follower's next frame."""
        return follower.propose(frame, step)

    def at_reference(self) -> tuple[Tensor, Tensor]:
        """The flow to the reference's own frame, and the pixels that it shows."""
        known = self.as_estimated(self.first).image.isfinite().all(0, keepdim=True)
        return torch.zeros(2, *known.shape[1:]).masked_fill(~known, torch.nan), known

    def as_estimated(self, frame: Frame) -> Frame:
        """A frame with the channels and the size of the estimate."""
        return as_estimated(frame, self.scale, self.channels)

    def _side(self, frames: Iterator[Frame], direction: int) -> Generator[_Reached, None, None]:
        """Follow the frames on one side, while other threads estimate between neighbours."""
        follower, waiting = self.follower(), {}
        sliding = Sliding(follower.reference.image)

        def small(frame: Frame) -> Frame:
            waiting[frame.index] = frame
            return self.as_estimated(frame)

        windows: Iterable[Window] = map(list, pairwise(chain([follower.last], map(small, frames))))
        part = Part(windows, self.matcher.choice, lambda k: self._spares(k + direction), fails=True)
        with closing(Pipeline(self.matcher.method, wants_uncertainty=True).steps([part])) as steps:
            for _, step in steps:
                frame, estimated = waiting.pop(step.second), step.frames[1]
                if not step.skipped:
                    flow = self.propose(follower, estimated, step)
                elif self.stored and self._is_skipped(frame.index):
                    flow = resized_flow(self.stored(frame)[None], size_of(step.flow))[0]
                else:  # no later flow needs it
                    yield frame, step.flow, torch.zeros_like(step.flow[:1], dtype=torch.bool)
                    continue
                yield frame, flow, sliding.held(flow, follower.accept(estimated, flow))

    def _is_skipped(self, index: int) -> bool:
        return bool(self.skip and self.skip(index))

    def _spares(self, index: int) -> bool:
        """A flow that is not wanted is still needed for later ones, unless it is stored exactly."""
        restores = self.stored is not None and self.is_exact and self.scale == 1
        return self._is_done or (restores and self._is_skipped(index))

    def _skips_all(self) -> bool:
        if not self._is_skipped(self.start + (self.start == self.first.index)):
            return False
        try:
            indices = range(self.recording.whole_length())[self.start : self.stop]
        except (ValueError, OSError):  # which the walk will meet too, and report
            return False
        return all(self._is_skipped(k) for k in indices if k != self.first.index)

    def _step(self, frame: Frame, flow: Tensor, visible: Tensor) -> ReferenceStep:
        skipped, size = self._is_skipped(frame.index), size_of(frame.image)
        known = _of(self.first, self.channels).isfinite().all(0, keepdim=True)
        if skipped and self.stored:
            flow = self.stored(frame)
        elif skipped:
            flow, visible = torch.full_like(flow, torch.nan), torch.zeros_like(visible)
        flow = resized_flow(flow[None], size)[0].masked_fill(~known, torch.nan)
        visible = known & (resized(visible[None].float(), size)[0] > 0.5)
        return ReferenceStep(flow, (self.first, frame), skipped, visible, self.scale)

    def _backward(self) -> Iterator[Frame]:
        for end in range(self.first.index, self.start, -_BLOCK):
            indices = range(max(end - _BLOCK, self.start), end)
            try:
                yield from reversed(list(self._checked(self.recording.seek(indices.start, end))))
            except BrokenRecording:  # the frames after the bad one can still be reached
                for index in reversed(indices):
                    yield from self._checked(self.recording.seek(index, index + 1))

    def _checked(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        try:
            for frame in frames:
                name = f"{frame.path}: frame {frame.index}"
                check_same_size(name, frame.image, "the reference", self.first.image)
                yield frame
        except (ValueError, OSError) as error:
            raise BrokenRecording(str(error)) from error

    def _reversed(
        self, earlier: Iterator[_Reached], end: int
    ) -> Generator[ReferenceStep, None, BrokenRecording | None]:
        """The steps of the walk back, from its far end, and then what broke it off.

        They wait on the disk, so that memory stays flat.
        """
        shape, start, error = (3, *size_of(self.first.image, self.scale)), end, None
        with TemporaryFile() as file:
            try:
                for frame, flow, visible in earlier:
                    file.write(torch.cat((flow, visible)).numpy().tobytes())
                    start = frame.index
            except BrokenRecording as broken:
                error = broken
            for frame in self._checked(self.recording.seek(start, end)) if start < end else ():
                planes = np.empty(shape, np.float32)
                file.seek((end - 1 - frame.index) * planes.nbytes)
                file.readinto(planes.data.cast("B"))
                flow, visible = torch.from_numpy(planes).split(2)
                yield self._step(frame, flow, visible > 0)
        return error


def as_estimated(frame: Frame, scale: float, channels: Sequence[int] | None = None) -> Frame:
    image = _of(frame, channels)
    return frame._replace(image=resized(image[None], size_of(image, scale))[0])


def _of(frame: Frame, channels: Sequence[int] | None) -> Tensor:
    """A grey frame among coloured ones stands for each of their channels."""
    return frame.image[list(channels)] if channels and len(frame.image) > 1 else frame.image


def read_reference(recording: Recording, index: int) -> Frame:
    """The frame of this index. Double frames cannot have a reference."""
    if recording.pairs == "double":
        raise ValueError(
            f"{recording.paths[0]} is part of double frames, which have no common reference. If "
            "they are one series, pass --pairs consecutive."
        )
    frame = next(recording.stream(index, index + 1), None)
    if frame is None:
        raise ValueError(
            f"{recording.paths[0]}: there is no frame {index} for a reference. Frames count from "
            f"0, so the last is {recording.whole_length() - 1}."
        )
    return frame
