"""The one iterator over the flows of a recording."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowrecon._core.checks import check_integer, check_same_size
from flowrecon.io.flow import UNKNOWN
from flowrecon.io.paths import StrPath
from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.estimators import Estimator, PairFunction, as_estimator

Window = list[Frame]  # a pair, after the earlier frames that its estimator sees


class Step(NamedTuple):
    """A pair of frames, and the flow from the first to the second.

    Attributes:
        flow: Float32 ``(2, H, W)`` on the CPU, in pixels. It is NaN where it is unknown, as
            it is wherever the first frame is.
        frames: The two frames. Each has its ``index``, its ``image`` of ``(C, H, W)``, its ``time``
            in seconds or None, and the ``path`` of its file.
        skipped: Whether ``skip`` spared this pair. Its flow is then NaN.
    """

    flow: Tensor
    frames: tuple[Frame, Frame]
    skipped: bool = False

    @property
    def first(self) -> int:
        """The index of the first frame."""
        return self.frames[0].index

    @property
    def second(self) -> int:
        """The index of the second frame."""
        return self.frames[1].index


class BrokenRecording(ValueError):
    """A frame cannot be read or paired. The pairs before it have all had their flow."""


def flows(
    recording: Recording | StrPath | Iterable[StrPath],
    estimator: Estimator | nn.Module | PairFunction | None = None,
    *,
    gap: int = 1,
    start: int = 0,
    stop: int | None = None,
    skip: Callable[[int], bool] | None = None,
) -> Iterator[Step]:
    """Yield the flow of each pair of frames, in order. Memory does not grow with their number.

    Args:
        recording: A `Recording`, or a source to make one from.
        estimator: A network, a function from two ``(C, H, W)`` frames to a ``(2, H, W)`` flow, or
            an `Estimator`. By default it is `fit_flow`.
        gap: Each frame is paired with the one that comes this many frames later. Double
            frames are paired only with each other.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.
        skip: Takes the index of a pair's first frame, and says whether to spare its estimate, as
            a run that resumes does for what it has stored.

    Raises:
        ValueError: A frame is damaged or has another size. The pairs before it come first.

    Example:
        >>> import tempfile
        >>> scene = torch.rand(3, 40, 64)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for index, left in enumerate((4, 3, 0)):
        ...         fr.write_image(f"{folder}/{index}.png", scene[..., left : left + 60])
        ...     for step in fr.motion.flows(fr.Recording(folder)):
        ...         print(step.first, step.second, round(step.flow[0].median().item()))
        0 1 1
        1 2 3
    """
    estimator = as_estimator(estimator)
    gap, start = check_integer("gap", gap, 1), check_integer("start", start, 0)
    if stop is not None:
        stop = check_integer("stop", stop, start)
    length = check_integer("The estimator's window", estimator.window, 2)
    batch = check_integer("The estimator's batch", estimator.batch, 1)
    if not isinstance(recording, Recording):
        recording = Recording(recording)
    if recording.pairs == "double" and gap != 1:
        raise ValueError(f"A recording of double frames has no pairs with a gap of {gap}.")
    windows = _windows(recording, length, gap, start, stop)
    return _steps(_batches(windows, batch, skip), estimator)


def _windows(
    recording: Recording, length: int, gap: int, start: int, stop: int | None
) -> Iterator[Window]:
    """Frames before ``start`` are read too, so that a range gives the flows of the whole run."""
    recent: deque[Frame] = deque(maxlen=(length - 1) * gap + 1)
    try:
        for frame in recording.stream(max(start - (length - 2) * gap, 0), stop):
            if recording.pairs == "double" and frame.index % 2 == 0:
                recent.clear()
            if recent:
                last = recent[-1]
                name, other = f"{frame.path}: frame {frame.index}", f"frame {last.index}"
                if last.path != frame.path:
                    other += f" ({last.path.name})"
                check_same_size(name, frame.image, other, last.image)
            recent.append(frame)
            if frame.index >= start + gap and len(recent) > gap:
                yield list(recent)[::-gap][::-1]
    except (ValueError, OSError) as error:
        raise BrokenRecording(str(error)) from error


def _batches(
    windows: Iterator[Window], size: int, skip: Callable[[int], bool] | None
) -> Iterator[tuple[list[Window], bool]]:
    """Runs of windows of one size, each with whether it is skipped. A skipped one comes alone."""
    batch: list[Window] = []
    try:
        for window in windows:
            skipped = bool(skip and skip(window[-2].index))
            if batch and (skipped or _size(window) != _size(batch[0])):
                yield batch, False
                batch = []
            batch.append(window)
            if skipped or len(batch) == size:
                yield batch, skipped
                batch = []
    except BrokenRecording:
        if batch:
            yield batch, False
        raise
    if batch:
        yield batch, False


def _size(window: Window) -> tuple[int, ...]:
    return len(window), *window[0].image.shape[1:]


def _steps(batches: Iterator[tuple[list[Window], bool]], estimator: Estimator) -> Iterator[Step]:
    for batch, skipped in batches:
        shape = len(batch), 2, *batch[0][0].image.shape[1:]
        found = torch.tensor(torch.nan).expand(shape) if skipped else estimator(_clips(batch))
        if not isinstance(found, Tensor) or found.shape != shape:
            given = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
            raise ValueError(
                f"The estimator must give each pair a flow of shape {shape[1:]}, so {shape} for "
                f"this batch, but gave {given}."
            )
        for window, flow in zip(batch, found.detach().float().cpu(), strict=True):
            yield Step(
                flow if skipped else _known(flow, window[-2].image),
                (window[-2], window[-1]),
                skipped,
            )


def _known(flow: Tensor, first: Tensor) -> Tensor:
    """NaN in both components where the first frame is unknown, or a flow file would say so."""
    if flow.abs().amax() < UNKNOWN and first.sum().isfinite():
        return flow
    return flow.where((flow.abs() < UNKNOWN).all(0) & first.isfinite().all(0), torch.nan)


def _clips(batch: list[Window]) -> Tensor:
    """``(N, C, T, H, W)``, in which a grey frame beside coloured ones is repeated."""
    images = torch.broadcast_tensors(*(frame.image for window in batch for frame in window))
    return torch.stack(images).unflatten(0, (len(batch), -1)).transpose(1, 2)
