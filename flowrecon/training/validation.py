"""Validates a network on a run's held-out pairs, with no true flow."""

import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowrecon.fit.pairs import choose_model
from flowrecon.losses.census import census_loss
from flowrecon.models import estimate_flow
from flowrecon.objective.known import MARGIN
from flowrecon.ops import in_frame, resample2d
from flowrecon.ops.unknown import clear_of_gaps, ends_on, filled, known_pixels
from flowrecon.training.crops import FramePair, as_floats
from flowrecon.training.score import Scorer

# The measures that need the backward flow too are taken on this many pairs.
_BOTH_WAYS = 2


class Validated(NamedTuple):
    """The validation's columns of the log, and the score of each pair."""

    columns: dict[str, float]
    scores: list[float]


class Validation:
    """Fits the pairs once, and then scores any network on them.

    Args:
        pairs: Each has a pixel that is known in both frames.
        trained: The run's first network, if that follows motion.

    Attributes:
        of_the_fit: The score of `fit_flow` on each pair.
    """

    def __init__(self, pairs: Sequence[FramePair], trained: nn.Module | None = None) -> None:
        self.pairs = pairs
        frames = [_fewest_channels(as_floats(torch.stack(pair))) for pair in pairs]
        model = choose_model((first, second) for first, second in frames)
        start = None if trained is None else partial(_flow, trained)
        self._scorers = [Scorer(pair[:1], pair[1:], model, start) for pair in frames]
        self.of_the_fit = [scorer.of_the_fit for scorer in self._scorers]

    def __call__(self, network: nn.Module) -> Validated:
        scores, measures = [], []
        period = -(-len(self.pairs) // _BOTH_WAYS)
        for index, scorer in enumerate(self._scorers):
            first, second = scorer.first, scorer.second
            flow = _flow(network, first, second)
            scores.append(scorer(flow, _flow(network, scorer.noisier, second)))
            if index % period == period // 2:
                flows = torch.cat((flow, _flow(network, second, first)))
                measures.append(both_ways(torch.cat((first, second)), flows))
        reconstruction, inconsistency = torch.stack(measures).mean(0).tolist()
        columns = {"reconstruction": reconstruction, "inconsistency": inconsistency}
        return Validated(
            columns | {"score": statistics.fmean(scores), "spread": spread(scores)}, scores
        )


def spread(scores: Sequence[float]) -> float:
    """The standard deviation over pairs, or 0 for one pair."""
    return torch.tensor(scores, dtype=torch.float64).std().item() if len(scores) > 1 else 0.0


def both_ways(frames: Tensor, flows: Tensor) -> Tensor:
    """The census loss and the inconsistency of two frames ``(2, C, H, W)`` and their two flows.

    Each is over the pixels that both frames know. No flow has a say in that mask, since a network
    could lower a loss by failing it.
    """
    known = known_pixels(frames)
    frames, flows = filled(frames, known), filled(flows.float(), known)
    both = known * known.flip(0)
    mask = clear if (clear := clear_of_gaps(both, MARGIN)).any() else both
    miss = (flows + resample2d(flows.flip(0), flows)).square().sum(1, keepdim=True)
    inside = in_frame(flows) & (ends_on(flows, known.flip(0)) > 0)
    inconsistency = (torch.where(inside, miss / (miss + 1), 1) * mask).mean() / mask.mean()
    census = census_loss(resample2d(frames.flip(0), flows), frames, mask)
    return torch.stack((census, inconsistency))


def _fewest_channels(frames: Tensor) -> Tensor:
    """A run keeps grey frames as RGB, but `fit_flow` would be given one channel."""
    values = frames.nan_to_num()
    return frames[:, :1].clone() if (values == values[:, :1]).all() else frames


def _flow(network: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    return estimate_flow(network, first.expand(-1, 3, -1, -1), second.expand(-1, 3, -1, -1))
