"""The errors that ``assess`` predicts, beside the true ones. It prints a row for each method.

    python -m benchmarks.assessment DATA [--weights raft-small.pth] [--only WORD ...]

DATA is the folder of pairs that docs/dev/fit-method.md describes.
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path

import tifffile
import torch

import flowrecon as fr
from flowrecon.motion.assessment import FITS
from flowrecon.motion.methods import AnyEstimator

from . import lab_frames, natural_pairs
from .natural_pairs import Pair

# Two methods whose true errors differ by a smaller factor count as equally good.
_TIE = 1.2


def all_pairs(data: Path) -> Iterator[Pair]:
    for name, pair in lab_frames.standard_pairs():
        yield Pair(name, *pair, torch.ones_like(pair.first, dtype=torch.bool))
    for truth in sorted(data.glob("lab/piv/*_flow.flo")):
        name = truth.name.removesuffix("_flow.flo")
        first, second = (truth.with_name(f"{name}_img{number}.tif") for number in (1, 2))
        yield natural_pairs.read_pair(name, first, second, truth)
    yield from natural_pairs.pairs(data)


def compare(pair: Pair, estimators: Mapping[str, AnyEstimator]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate((pair.first, pair.second)):
            samples = frame.permute(1, 2, 0).squeeze(2).numpy()
            photometric = "rgb" if len(frame) == 3 else None
            tifffile.imwrite(Path(folder, f"{number}.tif"), samples, photometric=photometric)
        predicted = fr.motion.assess(folder, estimators)
        flows = {name: next(fr.motion.flows(folder, e)).flow for name, e in estimators.items()}
    errors = {name: pair.error(flow) for name, flow in flows.items()}
    for name, flow in flows.items():
        bias = (flow.norm(dim=0) - pair.truth.norm(dim=0))[pair.valid[0]].mean().item()
        found = predicted[name]
        print(
            f"{pair.name:24} {name:8} error {found.error:6.3f} for {errors[name]:6.3f}, ratio "
            f"{found.error / errors[name]:.2f}; bias {found.bias:+7.3f} for {bias:+7.3f}"
        )
    for better, worse in combinations(sorted(errors, key=errors.__getitem__), 2):
        is_clear = errors[worse] > _TIE * errors[better]
        if is_clear and predicted[better].error > predicted[worse].error:
            print(f"{pair.name:24} WRONG ORDER: {better} is better than {worse}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", help="A network to assess beside the fits.")
    parser.add_argument("--only", nargs="+", help="Take the pairs with one of these in the name.")
    options = parser.parse_args()
    # Fit() chooses one of the two models, so it would repeat a row.
    estimators: dict[str, AnyEstimator] = {name: FITS[name] for name in FITS if name != "fit"}
    if options.weights:
        estimators["network"] = fr.models.load(options.weights)
    for pair in all_pairs(options.data):
        if any(word in pair.name for word in options.only or [""]):
            compare(pair, estimators)


if __name__ == "__main__":
    main()
