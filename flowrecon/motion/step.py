"""What the stream of flows yields for each pair."""

from collections.abc import Callable

from torch import Tensor

from flowrecon.fit.uncertainty import are_unrelated
from flowrecon.io.recording import Frame
from flowrecon.motion.scaling import resized_lengths, size_of


class Step:
    """A pair of frames, and the flow from the first to the second.

    Attributes:
        flow: Float32 ``(2, H, W)`` on the CPU, in pixels. It is NaN where it is unknown, as
            it is wherever the first frame is.
        frames: The two frames. Each has its ``index``, its ``image`` of ``(C, H, W)``, its ``time``
            in seconds or None, and the ``path`` of its file.
        skipped: Whether ``skip`` spared this pair. Its flow is then NaN.
        visible: With a reference, the bool ``(1, H, W)`` of its pixels that the second frame shows.
            The others are hidden, lost or outside, and their flow is a guess. Otherwise None.
    """

    visible: Tensor | None = None

    def __init__(
        self,
        flow: Tensor,
        frames: tuple[Frame, Frame],
        skipped: bool,
        uncertainty: Tensor | Callable[[], Tensor],
        scale: float = 1.0,
    ) -> None:
        self.flow, self.frames, self.skipped = flow, frames, skipped
        self._uncertainty, self._scale = uncertainty, scale
        self._unrelated: bool | None = None

    def __repr__(self) -> str:
        return f"Step(first={self.first}, second={self.second}, skipped={self.skipped})"

    @property
    def first(self) -> int:
        """The index of the first frame."""
        return self.frames[0].index

    @property
    def second(self) -> int:
        """The index of the second frame."""
        return self.frames[1].index

    @property
    def frame(self) -> Frame:
        """The frame that gives the pair its number and time: the first that is no reference."""
        return self.frames[0]

    @property
    def uncertainty(self) -> Tensor:
        """Each vector's expected error in pixels, as `flow_uncertainty` finds it without a fit.

        It is float32 ``(1, H, W)`` on the CPU, and NaN where the flow is. It is computed only once
        it is asked for.
        """
        if not isinstance(found := self._uncertainty, Tensor):
            found = self._uncertainty = found()
        return found

    @property
    def unrelated(self) -> bool:
        """Whether the `uncertainty` shows that the two frames share nothing, as at a cut."""
        if self._unrelated is None:
            errors = self.uncertainty[None]
            # The frames may have been shrunk to a size at which a cut cannot be told.
            small = size_of(errors, self._scale)
            found = are_unrelated(errors) and are_unrelated(resized_lengths(errors, small))
            self._unrelated = bool(found)
        return self._unrelated
