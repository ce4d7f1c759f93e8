"""Predicts the errors of estimators on a recording, from replicas of it whose flow is known."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon.io.paths import StrPath
from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.assessment.crops import Crop, chosen_crops, images_of
from flowrecon.motion.assessment.pilot import chosen_pilot
from flowrecon.motion.assessment.replica import replicate
from flowrecon.motion.assessment.scores import Score, predicted
from flowrecon.motion.batch import Part
from flowrecon.motion.choice import Choice
from flowrecon.motion.estimators import Fit
from flowrecon.motion.methods import AnyEstimator, Fitting, Method, as_method
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.stream import checked
from flowrecon.motion.windows import is_lone_pair
from flowrecon.ops.unknown import known_pixels

FITS: Mapping[str, Fit] = {
    "fit": Fit(),
    "fast": Fit(fast=True),
    "objects": Fit("objects"),
    "smooth": Fit("smooth"),
}
# An estimator's first call loads code, so it gets a corner of this side, and is not timed.
_WARM_UP = 128


class Assessment(NamedTuple):
    """What to expect of an estimator on a recording.

    The means are over all pixels to which it gives a flow, hidden ones too, or NaN without any.

    Attributes:
        error: The mean end-point error, in pixels.
        bias: By how many pixels the mean speed is too high. It is negative if that is too low.
        seconds: The time for one pair of whole frames.
        speed: The mean length of the known motion in pixels, which is the error of zero flow.
    """

    error: float
    bias: float
    seconds: float
    speed: float


def assess(
    recording: Recording | StrPath | Iterable[StrPath],
    estimators: Mapping[str, AnyEstimator] | None = None,
    *,
    gap: int = 1,
    scale: float = 1.0,
    progress: Callable[[float], object] | None = None,
) -> dict[str, Assessment]:
    """Predict how accurate and how fast each estimator is on a recording, without labels.

    A few of the recording's frames, or crops of large ones, are deformed by known motion like
    their own, and get independent noise like their own. Each estimator then runs on those as
    `flows` would run it on the recording. It runs on the real frames too, which shows whether they
    mislead it more. Only the times differ from one call to the next.

    Args:
        recording: A `Recording`, or a source to make one from.
        estimators: By name, any that `flows` takes. They must take frames of any size, and get at
            most three at a time. By default they are ``"fit"``, which is ``Fit()``, and its
            variants ``"fast"``, ``"objects"`` and ``"smooth"``.
        gap: As for `flows`.
        scale: As for `flows`.
        progress: Called now and then with the share of the work that is done, last with 1.

    Returns:
        An `Assessment` for each name. Compare those of one call: an estimator that finds motion
        which a fit misses helps to learn it, and so changes the figures of the others.

    Raises:
        ValueError: The recording has no pair, or the frames of each sampled pair share nothing.

    Example:
        >>> import tempfile
        >>> scene = torch.nn.functional.avg_pool2d(torch.rand(3, 64, 96), 3, 1)
        >>> def still(first, second):
        ...     return torch.zeros(2, *first.shape[1:])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fr.write_image(f"{folder}/0.png", scene[..., 2:])
        ...     fr.write_image(f"{folder}/1.png", scene[..., :-2])  # 2 px to the right
        ...     found = fr.motion.assess(folder, {"fit": fr.motion.Fit(), "still": still})
        >>> found["fit"].error < 0.1, round(found["still"].error), round(found["still"].bias)
        (True, 2, -2)
    """
    estimators = FITS if estimators is None else estimators
    checks.check_kind("estimators", estimators, Mapping, 'a dict such as {"fit": Fit()}')
    if not estimators:
        raise ValueError("estimators is empty. Leave it out to assess the variants of Fit.")
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function or None, but got {progress!r}.")
    methods = {name: as_method(estimator) for name, estimator in estimators.items()}
    recording, gap, scale = checked(recording, gap, scale)

    crops, choose = chosen_crops(recording, gap, scale), _chooser(recording, gap)
    trials = {name: _Trial(each, choose(each, scale), scale) for name, each in methods.items()}
    # The motion is learnt at full size, so that what a smaller scale loses counts as error.
    model = choose(Fitting(Fit()), 1.0).model
    assert model is not None
    length = max(trial.length for trial in trials.values())
    others = [trials[name] for name in methods if not isinstance(methods[name], Fitting)]
    for number, crop in enumerate(crops):
        images = images_of(crop, recording, gap, length)
        flows = {trial: trial.timed_flow(images, crop) for trial in trials.values()}
        first, second = images[-2:]
        pilot, real = chosen_pilot(first, second, model, {t.flow: flows[t] for t in others})
        real = real.where(known_pixels(first) > 0, torch.nan)
        made = replicate(images, pilot, torch.Generator().manual_seed(number))
        replicated = pilot(*made.images[-2:]).where(made.truth.isfinite(), torch.nan)
        for trial in trials.values():
            flow = trial.timed_flow(made.images, crop)
            trial.from_truth.add(flow, made.truth, crop)
            trial.from_pilot.add(flow, replicated, crop)
            trial.from_real_pilot.add(flows[trial], real, crop)
        if progress:
            progress((number + 1) / len(crops))
    return {name: trial.result() for name, trial in trials.items()}


def _chooser(recording: Recording, gap: int) -> Callable[[Method, float], Choice]:
    """Makes a method's choice from the real frames, since a replica might lead it to another."""

    @cache
    def of_fit(motion: str, fast: bool, scale: float) -> Choice:
        return Fitting(Fit(motion, fast=fast)).choose_for(recording, gap, scale)

    def choose(method: Method, scale: float) -> Choice:
        options = method.options if isinstance(method, Fitting) else None
        # Two lone pictures get no choice in advance, but their model must be the real pair's.
        if is_lone_pair(recording) and not (options and options.motion == "auto"):
            return Choice()
        if options:
            return of_fit(options.motion, bool(options.fast), scale)
        return method.choose_for(recording, gap, scale)

    return choose


class _Trial:
    """One method's runs and scores.

    Attributes:
        length: How many frames it makes use of.
        from_truth: How it differs from the truth, on the replicas.
        from_pilot: How it differs from the pilot there.
        from_real_pilot: How it differs from the pilot on the real pairs.
    """

    def __init__(self, method: Method, choice: Choice, scale: float) -> None:
        self._pipeline, self._choice = Pipeline(method, scale, pairs=1), choice
        is_smooth = choice.model is not None and choice.model.motion == "smooth"
        self.length = 2 if is_smooth else method.window
        self.from_truth, self.from_pilot, self.from_real_pilot = Score(), Score(), Score()
        self._seconds: list[float] = []

    def timed_flow(self, images: list[Tensor], crop: Crop) -> Tensor:
        """The flow between the last two of a crop's frames."""
        if not self._seconds:
            self.flow(*(image[..., :_WARM_UP, :_WARM_UP] for image in images[-2:]))
        images = images[-self.length :]
        start = time.perf_counter()
        flow = self.flow(*images)
        self._seconds.append((time.perf_counter() - start) / (len(images) - 1) / crop.share)
        return flow

    def result(self) -> Assessment:
        error, bias, speed = predicted(self.from_truth, self.from_pilot, self.from_real_pilot)
        return Assessment(error, bias, median_low(self._seconds), speed)

    def flow(self, *images: Tensor) -> Tensor:
        """The last flow ``(1, 2, H, W)`` of a run over these frames ``(1, C, H, W)``."""
        frames = [Frame(index, image[0], None, Path(), index) for index, image in enumerate(images)]
        windows = [frames[:end] for end in range(2, len(frames) + 1)]
        *_, (_, step) = self._pipeline.steps([Part(windows, self._choice)])
        return step.flow[None]
