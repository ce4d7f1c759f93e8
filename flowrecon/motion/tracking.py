"""Follows points through a recording."""

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowrecon._core.checks import check_integer
from flowrecon.io.paths import StrPath
from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.following.matcher import Matcher, choose_for_reference
from flowrecon.motion.following.walk import Walk, read_reference
from flowrecon.motion.following.warping import without_gaps
from flowrecon.motion.methods import AnyEstimator, as_method
from flowrecon.motion.stream import checked, checked_range
from flowrecon.ops import sample


class Tracks(NamedTuple):
    """Where P points are in T frames.

    Attributes:
        positions: Float32 ``(T, P, 2)``, x first. That of a point which is not visible is a guess.
        visible: Bool ``(T, P)``. It is False where a point is hidden, lost or outside the frame.
    """

    positions: Tensor
    visible: Tensor


def track(
    recording: Recording | StrPath | Iterable[StrPath],
    points: Any,
    estimator: AnyEstimator = None,
    *,
    reference: int | None = None,
    start: int = 0,
    stop: int | None = None,
    scale: float = 1.0,
) -> Tracks:
    """Follow points through a recording, with the flows that `flows` gives from a reference.

    A hidden point moves with the visible pixels around it, and is found again when it reappears.
    One on a blank surface is lost for good once it may have slid by more than a few pixels.

    Args:
        recording: A `Recording`, or a source to make one from.
        points: A tensor, an array or a list of shape ``(P, 2)``: x and y in pixels, where (0, 0) is
            the centre of the top left pixel.
        estimator: As for `flows`.
        reference: The index of the frame in which the points are given; by default ``start``.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.
        scale: As for `flows`.

    Example:
        >>> import tempfile
        >>> scene = torch.nn.functional.avg_pool2d(torch.rand(3, 42, 66), 3, 1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for index, left in enumerate((4, 3, 0)):
        ...         fr.write_image(f"{folder}/{index}.png", scene[..., left : left + 60])
        ...     positions, visible = fr.motion.track(folder, [(20, 10), (57, 10)])
        >>> positions[:, 0, 0].round(), visible[:, 1]
        (tensor([20., 21., 24.]), tensor([ True,  True, False]))
    """
    options: Any = {"reference": reference, "start": start, "stop": stop, "scale": scale}
    with closing(sightings(recording, points, estimator, **options)) as found:
        positions, visible = zip(*(each[1:] for each in found), strict=True)
    return Tracks(torch.stack(positions), torch.stack(visible))


def sightings(
    recording: Recording | StrPath | Iterable[StrPath],
    points: Any,
    estimator: AnyEstimator,
    *,
    reference: int | None,
    start: int,
    stop: int | None,
    scale: float,
) -> Generator[tuple[Frame, Tensor, Tensor], None, None]:
    """Each frame with its row of `Tracks`."""
    method, points = as_method(estimator), _as_points(points)
    recording, _, scale = checked(recording, 1, scale)
    start, stop = checked_range(start, stop)
    if not (indices := range(len(recording))[start:stop]):
        raise ValueError(f"{recording.paths[0]} has no frame in the range from frame {start} on.")
    index = start if reference is None else check_integer("reference", reference, 0)
    _check_within(points, first := read_reference(recording, index))
    choice, _ = choose_for_reference(method, recording, first, scale)
    walk = Walk(Matcher(method, choice), recording, first, start, indices.stop, scale)
    places, shifts = points.T[None, :, None], torch.zeros_like(points)
    with closing(walk.steps(with_reference=True)) as steps:
        for step in steps:
            if not step.flow.isnan().all():  # in a lost frame, the points stay where they were
                shifts = sample(without_gaps(step.flow[None]), places)[0, :, 0].T
            visible = sample(step.visible[None].float(), places, mode="nearest").flatten() > 0
            yield step.frame, points + shifts, visible


def _as_points(points: Any) -> Tensor:
    wanted = "points must be numbers of shape (P, 2), with x and y for each of at least one point"
    try:
        given = points.detach().cpu().double() if isinstance(points, Tensor) else points
        array = np.array(given.numpy() if isinstance(given, Tensor) else given, np.float32)
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}, but got {type(points).__name__}.") from None
    if array.ndim != 2 or array.shape[1] != 2 or not len(array):
        raise ValueError(f"{wanted}, but have shape {array.shape}.")
    return torch.from_numpy(array)


def _check_within(points: Tensor, frame: Frame) -> None:
    """Programs that count from a pixel's corner give up to the width and the height."""
    height, width = frame.image.shape[1:]
    within = ((points >= -0.5) & (points <= torch.tensor([width, height]))).all(1)
    if not within.all():
        x, y = points[~within][0].tolist()
        raise ValueError(
            f"The point at x = {x:g}, y = {y:g} lies outside the frames, which are {width} wide "
            f"and {height} high. Give x and y in pixels from the top left."
        )
