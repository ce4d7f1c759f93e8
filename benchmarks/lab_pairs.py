"""Pairs of a lab's frames with their true flow: those under ``data/lab``, and synthetic ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import flowrecon as fr

from . import lab_frames
from .natural_pairs import Pair, read_pair

# Material enters and leaves at the border, so that is not scored.
_RIM = 16
_DICE_HEADER_LINES = 21


class MeasuredPair(Pair):
    """A pair whose truth is another tool's result at a few points, of which some may be wrong."""

    def error(self, flow: Tensor, within: Tensor | bool = True) -> float:
        """The median distance to those points."""
        distances = (flow - self.truth).norm(dim=0, keepdim=True)
        return distances[self.valid & within].median().item()


def pairs(data: Path | None) -> Iterator[Pair]:
    """Every pair with a truth under ``data/lab``, then the synthetic ones."""
    if data is not None:
        yield from _stored_pairs(data / "lab")
    for name, pair in lab_frames.standard_pairs():
        yield _without_rim(name, *pair)


def chirp(folder: Path) -> Pair:
    """The DIC Challenge's sample 14, whose table has the shift of each column."""
    first, second = (fr.read_image(folder / name) for name in ("reference.tif", "L1.tif"))
    truth = torch.zeros(2, *first.shape[1:])
    truth[0] = torch.from_numpy(np.loadtxt(folder / "truth.csv", delimiter=",", usecols=1))
    return _without_rim("dic chirp", first, second, truth)


def plate(folder: Path) -> Pair:
    """The first and last frames of a tension test, with the points that DICe found."""
    frames = sorted((folder / "frames").iterdir())
    first, second = fr.read_image(frames[0]), fr.read_image(frames[-1])
    solution = folder / "dice" / f"DICe_solution_{len(frames) - 1:02}.txt"
    points = torch.from_numpy(np.loadtxt(solution, delimiter=",", skiprows=_DICE_HEADER_LINES))
    x, y = points[:, :2].long().T
    truth, valid = torch.zeros(2, *first.shape[1:]), torch.zeros_like(first[:1], dtype=torch.bool)
    truth[:, y, x], valid[0, y, x] = points[:, 2:4].T.float(), True
    return MeasuredPair("dic plate", first, second, truth, valid)


def piv(folder: Path) -> Iterator[Pair]:
    for truth in sorted(folder.glob("*_flow.flo")):
        stem = truth.name.removesuffix("_flow.flo")
        pair = read_pair(stem, folder / f"{stem}_img1.tif", folder / f"{stem}_img2.tif", truth)
        yield _without_rim(f"piv {stem}", pair.first, pair.second, pair.truth)


def _stored_pairs(lab: Path) -> Iterator[Pair]:
    yield from piv(lab / "piv")
    for name, read in (("dic_chirp", chirp), ("dic_plate", plate)):
        if (lab / name).is_dir():
            yield read(lab / name)


def _without_rim(name: str, first: Tensor, second: Tensor, truth: Tensor) -> Pair:
    valid = torch.zeros_like(first[:1], dtype=torch.bool)
    valid[:, _RIM:-_RIM, _RIM:-_RIM] = True
    return Pair(name, first, second, truth, valid)
