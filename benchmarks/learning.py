"""Run flowrecon train and apply on recordings whose true flow is known, beside classical methods.

    python -m benchmarks.learning -o scratch --data DATA
    python -m benchmarks.learning -o tuned --data DATA --recordings particles --init raft-small.pth

Any further option goes to flowrecon train. It prints the mean end-point errors as a Markdown table,
on the recording and on later frames that training never saw. Repeat the command to resume it.
DeepFlow needs opencv-contrib-python.
"""

import argparse
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import torch

import flowrecon as fr
from flowrecon.datasets import Recordings
from flowrecon.models.runs.folder import START
from flowrecon.training.pairs import Pairs

from . import flow_peers
from .study import (
    Estimator,
    log_of,
    logged_seconds,
    markdown,
    rank_correlation,
    remembered,
    zero_flow,
)
from .training_recordings import NAMES, SINTEL, KnownRecording, known_recording, over_regions

# For "seen" and perhaps "later", the error in each region. Also "seconds", and for a run its
# "minutes" and the rank "correlation" of its score.
Result = dict[str, Any]

PEERS: dict[str, Estimator] = {
    "Zero flow": zero_flow,
    "DIS": flow_peers.in_one_call(flow_peers.dis),
    "DeepFlow": flow_peers.in_one_call(flow_peers.deepflow),
    "fit_flow": fr.fit_flow,
}
_COLUMNS = ["Recording", "Method", "Seen, px", "Later, px", "Seconds a pair", "Minutes of training"]
_COLUMNS += ["Rank correlation of the score"]
_TIMED_CALLS = 5
# This scene's large motion shows what a tuned network has forgotten.
_ELSEWHERE = "market_5"


class Trial:
    """One recording in its folder, whose first ``length`` frames are the ones to learn from."""

    def __init__(self, recording: KnownRecording, length: int, folder: Path) -> None:
        self.recording, self.folder, self.run = recording, folder, folder / "run"
        parts = {"seen": range(length), "later": range(length, len(recording.frames))}
        self.parts = {name: frames for name, frames in parts.items() if len(frames) > 1}

    def score_peer(self, peer: Estimator) -> Result:
        result: Result = {"seconds": self._seconds(peer)}
        for part, times in self.parts.items():
            frames = self.recording.frames[times.start : times.stop]
            flows = torch.stack([peer(first, second) for first, second in pairwise(frames)])
            result[part] = self.recording.errors(flows, times.start)
        return result

    def train(
        self, train_options: Sequence[str], apply_options: Sequence[str]
    ) -> dict[str, Result]:
        """Train, and score the result and any weights that it started from."""
        for part, times in self.parts.items():
            self.recording.write(self.folder / part, times.start, times.stop)
        scored, began = self._pairs_to_score(), time.monotonic()
        _flowrecon("train", self.folder / "seen", "-o", self.run, *scored, *train_options)
        seconds = time.monotonic() - began
        # The log also counts the steps from before the run was resumed.
        seconds = max(seconds, logged_seconds(self.run))
        results = {}
        if (self.run / START).exists():
            results["Start"] = self._score_network(self.run / START, apply_options)
        trained = self._score_network(self.run, apply_options)
        trained |= {"minutes": seconds / 60, "correlation": self._correlation()}
        return results | {"Trained": trained}

    def score_elsewhere(self, other: KnownRecording) -> dict[str, float]:
        """The errors of a tuned network and of its start, on a recording that it never saw."""
        errors = {}
        for method, weights in {"Start": self.run / START, "Trained": self.run}.items():
            estimate = partial(fr.models.estimate_flow, fr.models.load(weights))
            flows = torch.stack([estimate(*pair) for pair in pairwise(other.frames)])
            errors[method] = over_regions(other.errors(flows).items())
        return errors

    def _pairs_to_score(self) -> list[str | Path]:
        """The options that log the true error on the pairs of the held-out score."""
        words: list[str | Path] = []
        for index in Pairs(Recordings([self.folder / "seen"])).validated:
            for region, masks in self.recording.regions.items():
                if masks[index].any():
                    pair = self.recording.write(self.folder / f"{index}-{region}", index, index + 2)
                    fr.write_flow(pair / "truth.flo", self.recording.flows[index], masks[index])
                    words += ["--score", pair]
        return words

    def _correlation(self) -> float:
        """Of the score with the true error, over the run's validations."""
        rows = log_of(self.run)
        columns = [name for name in rows[0] if name.startswith("epe ")]
        errors = [
            over_regions((name.rpartition("-")[2], float(row[name])) for name in columns)
            for row in rows
        ]
        return rank_correlation([float(row["score"]) for row in rows], errors)

    def _score_network(self, weights: Path, options: Sequence[str]) -> Result:
        network = fr.models.load(weights)
        result: Result = {"seconds": self._seconds(partial(fr.models.estimate_flow, network))}
        for part, times in self.parts.items():
            output = self.folder / f"flows-{weights.stem}-{part}"
            _flowrecon("apply", weights, self.folder / part, "-o", output, "--force", *options)
            flows = torch.stack([fr.read_flow(path)[0] for path in sorted(output.glob("*.flo"))])
            result[part] = self.recording.errors(flows, times.start)
        return result

    def _seconds(self, estimator: Estimator) -> float:
        """The median time of a call on the first pair, which reads and writes no file."""
        moments = [time.perf_counter()]
        for _ in range(_TIMED_CALLS):
            estimator(self.recording.frames[0], self.recording.frames[1])
            moments.append(time.perf_counter())
        return median(end - start for start, end in pairwise(moments))


def _flowrecon(*words: str | Path) -> None:
    """Its messages go to the standard error, so that the output holds only the table."""
    subprocess.run([sys.executable, "-m", "flowrecon", *map(str, words)], stdout=2, check=True)


def rows_of(name: str, results: dict[str, Result]) -> list[list[str]]:
    """A row for each region and method."""
    regions = results["Zero flow"]["seen"]
    return [
        [
            name if len(regions) == 1 else f"{name}: on the {region}",
            method,
            *(
                f"{result[part][region]:.3f}" if part in result else ""
                for part in ("seen", "later")
            ),
            f"{result['seconds']:.4f}",
            f"{result['minutes']:.1f}" if "minutes" in result else "",
            f"{result['correlation']:.2f}" if "correlation" in result else "",
        ]
        for region in regions
        for method, result in results.items()
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add, sides = parser.add_argument, ("HEIGHT", "WIDTH")
    add("-o", "--output", type=Path, required=True, help="The folder of the frames and the runs.")
    add("--recordings", nargs="+", choices=NAMES, metavar="NAME", help="%(choices)s")
    add("--data", type=Path, help="The folder in docs/dev/fit-method.md, for Sintel's scenes.")
    add("--seed", type=int, default=0, help="That of the recordings and of training (0).")
    add("--size", nargs=2, type=int, default=(160, 200), metavar=sides, help="%(default)s")
    add("--length", type=int, default=26, help="The frames to learn from (%(default)s).")
    add("--later", type=int, default=13, help="The frames that follow them (%(default)s).")
    add("--apply", default="", metavar="OPTIONS", help="For flowrecon apply: --apply=--refine.")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    """A recording whose command fails keeps only the rows of its peers, and the status is 1."""
    parser = _parser()
    options, further = parser.parse_known_args(words)
    if min(options.length, options.later) < 3:
        parser.error("--length and --later must be at least 3.")
    names = options.recordings or [name for name in NAMES if options.data or name not in SINTEL]
    if not options.data and set(names) & set(SINTEL):
        parser.error("Sintel's scenes need --data.")
    commands = ["--seed", str(options.seed), *further], shlex.split(options.apply)
    size, total, rows, status = tuple(options.size), options.length + options.later, [], 0
    for name in names:
        recording = known_recording(name, options.seed, size, total, options.data)
        length = len(recording.frames) if name in SINTEL else options.length
        count, _, height, width = recording.frames.shape
        place = f"{name}-{height}x{width}-{length}of{count}-seed{options.seed}"
        trial = Trial(recording, length, options.output / place)
        results = {
            method: remembered(trial.folder / f"{method}.json", {}, partial(trial.score_peer, peer))
            for method, peer in PEERS.items()
        }
        try:
            train = partial(trial.train, *commands)
            results |= remembered(trial.folder / "networks.json", {"options": commands}, train)
        except subprocess.CalledProcessError as error:
            print(f"{name}: {shlex.join(error.cmd[2:])} failed.", file=sys.stderr)
            status = 1
        rows += rows_of(name, results)
        if "Start" in results and options.data and name != _ELSEWHERE:
            score = partial(trial.score_elsewhere, known_recording(_ELSEWHERE, data=options.data))
            errors = remembered(trial.folder / "elsewhere.json", {"options": commands}, score)
            label = f"{_ELSEWHERE}, after {name}"
            rows += [[label, method, "", f"{x:.3f}", "", "", ""] for method, x in errors.items()]
    print(markdown(_COLUMNS, rows, labels=2))
    return status


if __name__ == "__main__":
    sys.exit(main())
