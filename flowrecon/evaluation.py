"""A benchmark's own scores for any estimator, without files."""

from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

import torch
from torch import nn
from torch.utils.data import Dataset
from tqdm import tqdm

from flowrecon.datasets import Pair
from flowrecon.datasets.scored import scored_scenes
from flowrecon.datasets.scores import Scoreboard
from flowrecon.io.paths import StrPath
from flowrecon.models.factory import conforming
from flowrecon.motion.batch import Part
from flowrecon.motion.choice import Choice
from flowrecon.motion.methods import AnyEstimator, as_method
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.windows import windows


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
        dataset: A standard data set of :mod:`flowrecon.datasets`, or a ``Subset`` of one. Or a
            root, which gives every pair of its first split that has a truth.

    Returns:
        The scores of each pass or split by name, as in ``scores["final"]["epe"]``. They are the
        ``benchmark`` of ``flowrecon eval --json``. That of an empty region is ``None``.

    Raises:
        ValueError: If no pair has a truth, or a flow is unknown where the truth is known.
    """
    method = as_method(conforming(estimator) if isinstance(estimator, nn.Module) else estimator)
    scenes, board = scored_scenes(dataset), Scoreboard(torch.device("cpu"), None, None)
    total = sum(len(scene.matches) for scene in scenes)
    parts = {
        Part(windows(frames, method.window, 1, start, stop), Choice(), fails=True): matches
        for frames, matches in scenes
        for start, stop in _ranges(sorted(matches))
    }
    with (
        tqdm(total=total, unit="pair", disable=None, leave=False) as bar,
        closing(Pipeline(method, pairs=total).steps(parts)) as steps,
    ):
        for part, step in steps:
            board.add_estimate(parts[part][step.first], step.flow)
            bar.update()
    return board.benchmark()


def _ranges(firsts: list[int]) -> Iterator[tuple[int, int]]:
    """The frames of each run of consecutive pairs, so that no other frame is decoded."""
    for _, run in groupby(enumerate(firsts), lambda item: item[1] - item[0]):
        members = [first for _, first in run]
        yield members[0], members[-1] + 2
