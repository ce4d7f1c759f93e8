"""The one iterator over the flows of a recording."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing

from flowrecon._core.checks import check_integer, check_number
from flowrecon.io.paths import StrPath
from flowrecon.io.recording import Recording
from flowrecon.motion.batch import Part
from flowrecon.motion.choice import Choice
from flowrecon.motion.following.matcher import Matcher, choose_for_reference
from flowrecon.motion.following.walk import Walk, read_reference
from flowrecon.motion.methods import AnyEstimator, as_method
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.step import Step
from flowrecon.motion.windows import count_pairs, is_lone_pair, windows


def flows(
    recording: Recording | StrPath | Iterable[StrPath],
    estimator: AnyEstimator = None,
    *,
    gap: int = 1,
    reference: int | None = None,
    start: int = 0,
    stop: int | None = None,
    scale: float = 1.0,
    skip: Callable[[int], bool] | None = None,
) -> Generator[Step, None, None]:
    """Yield the flow of each pair of frames, in order. Memory does not grow with their number.

    Other threads read ahead, and fit pairs side by side, as far as ``torch.get_num_threads()``
    allows. They end when the iterator is exhausted, closed or dropped. No flow depends on them,
    or on the range. A network, a function and ``skip`` are called only from the caller's thread.

    Args:
        recording: A `Recording`, or a source to make one from.
        estimator: A network, a function from two ``(C, H, W)`` frames to a ``(2, H, W)`` flow, a
            `Fit` or an `Estimator`. By default it is ``Fit()``. Where the frames show no motion,
            a network's flow falls back on the background's, unless they are two lone pictures.
        gap: Each frame is paired with the one that comes this many frames later. Double
            frames are paired only with each other.
        reference: The index of a frame, which may lie outside the range. Each other frame then
            gets the flow from it, in its pixels. That flow is followed through all frames between
            the two, so it survives large deformation and bleaching, and does not drift.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.
        scale: The estimator sees frames that are shrunk by this factor, which is at most 1. The
            results are in the recording's own size and pixels.
        skip: Takes the index of a step's `Step.frame`, and says whether to spare its estimate, as
            a run that resumes does for what it has stored. With a reference, the estimate is still
            made if another flow is wanted.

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
    method, (start, stop) = as_method(estimator), checked_range(start, stop)
    recording, gap, scale = checked(recording, gap, scale)
    if reference is not None:
        if gap != 1:
            raise ValueError("Give a gap or a reference, since each says which frames are paired.")
        first = read_reference(recording, check_integer("reference", reference, 0))
        choice, _ = choose_for_reference(method, recording, first, scale)
        walk = Walk(Matcher(method, choice), recording, first, start, stop, scale, skip=skip)
        return walk.steps()
    choice = Choice() if is_lone_pair(recording) else method.choose_for(recording, gap, scale)
    part = Part(windows(recording, method.window, gap, start, stop), choice, skip, fails=True)
    return _steps(Pipeline(method, scale, count_pairs(recording, gap, start, stop)), part)


def checked(
    recording: Recording | StrPath | Iterable[StrPath], gap: int, scale: float
) -> tuple[Recording, int, float]:
    """These arguments of `flows`, with a source opened as a recording."""
    if (scale := check_number("scale", scale)) > 1:
        raise ValueError(f"scale must be at most 1, as 0.5 is for half the size, but got {scale}.")
    gap = check_integer("gap", gap, 1)
    if not isinstance(recording, Recording):
        recording = Recording(recording)
    if recording.pairs == "double" and gap != 1:
        raise ValueError(f"A recording of double frames has no pairs with a gap of {gap}.")
    return recording, gap, scale


def checked_range(start: int, stop: int | None) -> tuple[int, int | None]:
    start = check_integer("start", start, 0)
    return start, None if stop is None else check_integer("stop", stop, start)


def _steps(pipeline: Pipeline, part: Part) -> Generator[Step, None, None]:
    with closing(pipeline.steps([part])) as steps:
        for _, step in steps:
            yield step
