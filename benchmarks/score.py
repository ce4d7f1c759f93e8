"""How well the held-out score of ``flowrecon train`` follows the true error of unlike methods.

    python -m benchmarks.score [NAME ...] [--weights raft-small.pth]

It scores fits, OpenCV's methods and the iterations of a RAFT, as if they were a run's checkpoints.
A NAME is that of a recording in `training_recordings`. `learning` does the same for real runs.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr
from flowrecon.fit.choice import Model
from flowrecon.fit.pairs import choose_model, fit_pairs
from flowrecon.models import RAFT
from flowrecon.training.score import Estimate, Scorer

from . import flow_peers
from .study import rank_correlation
from .training_recordings import NAMES, SINTEL, KnownRecording, known_recording, over_regions


def stand_ins(model: Model, raft: RAFT | None) -> dict[str, Estimate]:
    def fit(first: Tensor, second: Tensor, model: Model | str = model, **options: Any) -> Tensor:
        return fit_pairs(first, second, model, **options).flow

    def at_half_size(first: Tensor, second: Tensor) -> Tensor:
        half = fit(functional.avg_pool2d(first, 2), functional.avg_pool2d(second, 2), "auto")
        return fr.resize_flow(half, (first.shape[2], first.shape[3]))

    def peer(method: Callable, first: Tensor, second: Tensor) -> Tensor:
        return method(first[0].clamp(0, 1), second[0].clamp(0, 1))()[None]

    def iterated(count: int, first: Tensor, second: Tensor) -> Tensor:
        assert raft is not None
        raft.iterations = count
        return fr.models.estimate_flow(raft, first, second)

    other = "smooth" if model.motion == "objects" else "objects"
    found: dict[str, Estimate] = {
        "fit": fit,
        "half size": at_half_size,
        other: partial(fit, model=other),
    }
    found |= {f"smoothness {s:g}": partial(fit, smoothness=s) for s in (0.03, 0.2, 5, 30)}
    peers = [flow_peers.dis, flow_peers.dis_medium]
    peers += [flow_peers.deepflow] if flow_peers.has_opencv_contrib() else []
    found |= {method.__name__: partial(peer, method) for method in peers}
    return found | {f"raft {n}": partial(iterated, n) for n in (1, 2, 4, 12) if raft}


def compare_stand_ins(name: str, recording: KnownRecording, raft: RAFT | None) -> None:
    known = [n for n, mask in enumerate(next(iter(recording.regions.values()))) if mask.any()]
    indices = known[len(known) // 8 :: -(-len(known) // 4)]
    pairs = [recording.frames[index : index + 2] for index in indices]
    model = choose_model((first, second) for first, second in pairs)
    estimators = stand_ins(model, raft)
    scores, errors = torch.zeros(2, len(estimators), len(pairs))
    for n, (index, pair) in enumerate(zip(indices, pairs, strict=True)):
        scorer = Scorer(pair[:1], pair[1:], model, estimators.get("raft 12"))
        for k, estimate in enumerate(estimators.values()):
            flows = [estimate(first, scorer.second) for first in (scorer.first, scorer.noisier)]
            scores[k, n] = scorer(*flows)
            errors[k, n] = over_regions(recording.errors(flows[0], index).items())
    report(name, list(estimators), scores.mean(1).tolist(), errors.mean(1).tolist())


def report(title: str, names: list[str], scores: list[float], errors: list[float]) -> None:
    for name, score, error in zip(names, scores, errors, strict=True):
        print(f"  {name:16} score {score:7.3f}, true error {error:7.3f}")
    chosen = errors[scores.index(min(scores))]
    print(
        f"{title}: rank correlation {rank_correlation(scores, errors):.2f}. The best score has an "
        f"error of {chosen:.3f}, and the least is {min(errors):.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--weights", help="A published RAFT to add to the stand-ins.")
    parser.add_argument("--data", type=Path, help="The sample data, for the scenes of Sintel.")
    parser.add_argument("--seed", type=int, default=0, help="That of the recording.")
    parser.add_argument("--length", type=int, default=50, help="The recording's frames.")
    options = parser.parse_args()
    raft = RAFT.from_published(options.weights) if options.weights else None
    for name in options.names or [name for name in NAMES if options.data or name not in SINTEL]:
        recording = known_recording(name, options.seed, length=options.length, data=options.data)
        compare_stand_ins(name, recording, raft)


if __name__ == "__main__":
    main()
