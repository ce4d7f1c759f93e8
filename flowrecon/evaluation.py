"""A benchmark's own scores for any estimator, without files."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset, Subset
from tqdm import tqdm

from flowrecon.datasets import Pair, Rendered
from flowrecon.datasets.scored import scored_scenes
from flowrecon.datasets.scores import Scoreboard
from flowrecon.io.paths import StrPath
from flowrecon.io.recording import Frame
from flowrecon.models.factory import conforming
from flowrecon.motion.batch import Part
from flowrecon.motion.choice import Choice
from flowrecon.motion.methods import AnyEstimator, Method, as_method
from flowrecon.motion.pipeline import Pipeline, Steps
from flowrecon.motion.windows import Window, windows


def evaluate(
    estimator: AnyEstimator, dataset: Dataset[Pair] | StrPath
) -> dict[str, dict[str, float | None]]:
    """Score an estimator by a benchmark's own rules, as ``flowrecon eval`` scores its files.

    Each flow is scored as it comes and is then dropped, so memory holds only a few frames.

    Args:
        estimator: As for :func:`flowrecon.motion.flows`: a network, a function from two
            ``(C, H, W)`` frames to a ``(2, H, W)`` flow, an ``Estimator``, a ``Fit``, or ``None``
            for ``Fit()``. Each pair then chooses its own model of motion. A network keeps its own
            flow, and runs on its own device, in evaluation mode. A model of torchvision or
            ptlflow needs no ``adapt``.
        dataset: A standard data set of :mod:`flowrecon.datasets`, a ``Rendered`` one, or a
            ``Subset`` of either. Or a root, which gives every pair of its first split that has a
            truth. Pairs without one are left out, with a warning. A standard data set only names
            the files, so a subclass's ``__getitem__`` takes no part. A rendered pair is estimated
            without the frame before it.

    Returns:
        The scores of each pass or split by name, as in ``scores["final"]["epe"]``. They are the
        ``benchmark`` of ``flowrecon eval --json``. That of an empty region is ``None``.

    Raises:
        ValueError: If no pair has a truth, or a flow is unknown where the truth is known.
    """
    method = as_method(conforming(estimator) if isinstance(estimator, nn.Module) else estimator)
    board = Scoreboard(torch.device("cpu"), None, None)
    if _is_rendered(dataset):
        _score_rendered(method, dataset, board)
    else:
        _score_files(method, dataset, board)
    return board.benchmark()


def _score_files(method: Method, dataset: Dataset[Pair] | StrPath, board: Scoreboard) -> None:
    scenes = scored_scenes(dataset)
    parts = {
        Part(windows(frames, method.window, 1, start, stop), Choice(), fails=True): matches
        for frames, matches in scenes
        for start, stop in _ranges(sorted(matches))
    }
    with _steps(method, parts, sum(len(scene.matches) for scene in scenes)) as steps:
        for part, step in steps:
            board.add_estimate(parts[part][step.first], step.flow)


def _is_rendered(dataset: object) -> bool:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return isinstance(dataset, Rendered)


def _score_rendered(method: Method, dataset: Any, board: Scoreboard) -> None:
    """Each pair is a part of its own, and waits with its truth until its flow comes."""
    waiting: deque[Pair] = deque()

    def window_of(index: int) -> Iterator[Window]:
        waiting.append(pair := dataset[index])
        yield [Frame(t, pair.clip[:, t].contiguous(), None, Path(pair.name), t) for t in (0, 1)]

    parts = (Part(window_of(index), Choice(), fails=True) for index in range(len(dataset)))
    with _steps(method, parts, len(dataset)) as steps:
        for _, step in steps:
            board.add_rendered(waiting.popleft(), step.flow)


@contextmanager
def _steps(method: Method, parts: Iterable[Part], total: int) -> Iterator[Steps]:
    """The steps of these parts, under a progress bar."""
    with (
        closing(Pipeline(method, pairs=total).steps(parts)) as steps,
        tqdm(steps, total=total, unit="pair", disable=None, leave=False) as bar,
    ):
        yield iter(bar)


def _ranges(firsts: list[int]) -> Iterator[tuple[int, int]]:
    """The frames of each run of consecutive pairs, so that no other frame is decoded."""
    for _, run in groupby(enumerate(firsts), lambda item: item[1] - item[0]):
        members = [first for _, first in run]
        yield members[0], members[-1] + 2
