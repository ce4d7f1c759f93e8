"""How well the held-out score of ``flowrecon train`` follows the true error.

    python -m benchmarks.score stand-ins [NAME ...] [--weights raft-small.pth]
    python -m benchmarks.score train NAME FOLDER [-- OPTION ...]
    python -m benchmarks.score log FOLDER ...

``stand-ins`` scores fits, OpenCV's methods and the iterations of a RAFT, as if they were a run's
checkpoints. ``train`` makes a real run with these options of the command, and logs its error on the
pairs that it holds back. ``log`` reads any runs that were made with ``--score``. A NAME is that of
a recording in `training_recordings`.
"""

import argparse
import csv
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr
from flowrecon.cli import main as command
from flowrecon.datasets import Recordings
from flowrecon.fit.choice import Model
from flowrecon.fit.pairs import choose_model, fit_pairs
from flowrecon.models import RAFT
from flowrecon.training.pairs import Pairs
from flowrecon.training.score import Estimate, Scorer

from . import flow_peers
from .training_recordings import NAMES, SINTEL, KnownRecording, known_recording

# An animal may be six times as far off as its floor. Any other recording has one region.
_WEIGHTS = {"animal": 1 / 7, "floor": 6 / 7}


def rank_correlation(these: Sequence[float], those: Sequence[float]) -> float:
    """Spearman's coefficient. Equal values share a rank."""

    def ranks(values: Sequence[float]) -> list[float]:
        return [sum((other < v) + (other <= v) for other in values) for v in values]

    return statistics.correlation(ranks(these), ranks(those))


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


def true_error(recording: KnownRecording, index: int, flow: Tensor) -> float:
    errors = recording.errors(flow, index)
    return sum(_WEIGHTS.get(region, 1) * error for region, error in errors.items())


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
            scores[k, n], errors[k, n] = scorer(*flows), true_error(recording, index, flows[0])
    report(name, list(estimators), scores.mean(1).tolist(), errors.mean(1).tolist())


def train(recording: KnownRecording, folder: Path, options: Sequence[str]) -> None:
    """A run in ``folder / "run"``. It resumes, as any run does."""
    frames = folder / "frames"
    if not frames.exists():
        recording.write(frames)
    scored = []
    for index in Pairs(Recordings([frames])).validated:
        for region, masks in recording.regions.items():
            if masks[index].any():
                known = recording.write(folder / f"{index}-{region}", index, index + 2)
                fr.write_flow(known / "truth.flo", recording.flows[index], masks[index])
                scored += ["--score", str(known)]
    line = ["train", str(frames), "-o", str(folder / "run"), *scored, *options]
    command(line, standalone_mode=False)


def compare_log(folder: Path) -> None:
    """The true error of a row is the mean of its columns from ``--score``."""
    with (folder / "log.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row.get("spread")]
    columns = [name for name in rows[0] if name.startswith("epe ")] if rows else []
    if len(rows) < 2 or not columns:
        raise SystemExit(f"{folder} needs two validations or more, with --score.")
    weights = [_WEIGHTS.get(name.rpartition("-")[2], 1) for name in columns]
    errors = [statistics.fmean([float(row[name]) for name in columns], weights) for row in rows]
    steps = [f"step {row['step']}" for row in rows]
    report(str(folder), steps, [float(row["score"]) for row in rows], errors)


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
    parser.add_argument("job", choices=["stand-ins", "train", "log"])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--weights", help="A published RAFT to add to the stand-ins.")
    parser.add_argument("--data", type=Path, help="The sample data, for the scenes of Sintel.")
    parser.add_argument("--seed", type=int, default=0, help="That of the recording.")
    parser.add_argument("--length", type=int, default=50, help="The recording's frames.")
    options = parser.parse_intermixed_args()
    recording = partial(
        known_recording, seed=options.seed, length=options.length, data=options.data
    )
    if options.job == "stand-ins":
        raft = RAFT.from_published(options.weights) if options.weights else None
        for name in options.words or [name for name in NAMES if options.data or name not in SINTEL]:
            compare_stand_ins(name, recording(name), raft)
    elif options.job == "train":
        if len(options.words) < 2:
            parser.error("train needs the name of a recording and a folder.")
        name, folder, *passed = options.words
        train(recording(name), Path(folder), passed)
        compare_log(Path(folder, "run"))
    else:
        for folder in options.words:
            compare_log(Path(folder))


if __name__ == "__main__":
    main()
