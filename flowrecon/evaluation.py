"""A benchmark's own scores for any estimator, without files."""

import torch
from torch import nn
from torch.utils.data import Dataset
from tqdm import tqdm

from flowrecon import motion
from flowrecon.datasets import Pair
from flowrecon.datasets.scored import scored_scenes
from flowrecon.datasets.scores import Scoreboard
from flowrecon.io.paths import StrPath
from flowrecon.models.factory import conforming
from flowrecon.motion.estimators import Estimator, PairFunction, as_estimator


def evaluate(
    estimator: Estimator | nn.Module | PairFunction | None, dataset: Dataset[Pair] | StrPath
) -> dict[str, dict[str, float | None]]:
    """Score an estimator by a benchmark's own rules, as ``flowrecon eval`` scores its files.

    Each flow is scored as it comes and is then dropped, so memory holds only one batch of frames.

    Args:
        estimator: As for :func:`flowrecon.motion.flows`: a network, a function from two
            ``(C, H, W)`` frames to a ``(2, H, W)`` flow, an ``Estimator``, or ``None`` for
            :func:`fit_flow`. A network runs on its own device, in evaluation mode. A model of
            torchvision or ptlflow needs no ``adapt``.
        dataset: A standard data set of :mod:`flowrecon.datasets`, or a ``Subset`` of one. Or a
            root, which gives every pair of its first split that has a truth.

    Returns:
        The scores of each pass or split by name, as in ``scores["final"]["epe"]``. They are the
        ``benchmark`` of ``flowrecon eval --json``. That of an empty region is ``None``.

    Raises:
        ValueError: If no pair has a truth, or a flow is unknown where the truth is known.
    """
    estimator = as_estimator(
        conforming(estimator) if isinstance(estimator, nn.Module) else estimator
    )
    scenes, board = scored_scenes(dataset), Scoreboard(torch.device("cpu"), None, None)
    total = sum(len(scene.matches) for scene in scenes)
    with tqdm(total=total, unit="pair", disable=None, leave=False) as bar:
        for frames, matches in scenes:
            unscored = set(range(len(frames))) - matches.keys()
            for step in motion.flows(frames, estimator, skip=unscored.__contains__):
                if not step.skipped:
                    board.add_estimate(matches[step.first], step.flow)
                    bar.update()
    return board.benchmark()
