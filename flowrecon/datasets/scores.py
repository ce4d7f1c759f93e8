"""The scores of each file, and those that each benchmark publishes."""

import warnings
from collections import defaultdict
from itertools import product
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon import metrics
from flowrecon._core.checks import check_same_size
from flowrecon.datasets._pair import Pair
from flowrecon.datasets._truth import is_double, read_masks
from flowrecon.datasets.matching import Match
from flowrecon.io import read_flow
from flowrecon.ops import in_frame


class Score(NamedTuple):
    """The scores of a file or a total. They are None if no pixel has a true flow."""

    name: str
    epe: float | None
    outlier_rate: float | None
    pixels: int


class _Metric(NamedTuple):
    """A measure's mean in a region: over all pixels if ``pooled``, or else over pairs' means."""

    measure: str
    region: str = ""
    pooled: bool = True

    @property
    def name(self) -> str:
        return f"{self.measure}_{self.region}".rstrip("_")


def _rules(measures: str, regions: str = "", pooled: bool = True) -> list[_Metric]:
    return [_Metric(*both, pooled) for both in product(measures.split(), ["", *regions.split()])]


_SPEEDS = "s0-10 s10-40 s40+"
_SPRING = f"matched unmatched low_detail high_detail rigid non_rigid not_sky sky {_SPEEDS}"
_KITTI = _rules("epe", "matched unmatched", pooled=False) + _rules("outlier_rate", "matched bg fg")
_METRICS = {
    "Sintel": _rules("epe", f"matched unmatched {_SPEEDS} with_invalid") + _rules("outlier_rate"),
    "KITTI 2012": _KITTI + _rules("outlier_rate_3px", "matched", pooled=False),
    "KITTI 2015": _KITTI,
    "Chairs": _rules("epe outlier_rate"),
    "Things": _rules("epe", "matched unmatched") + _rules("outlier_rate"),
    "Middlebury": _rules("epe outlier_rate angle", pooled=False),
    "HD1K": _rules("epe outlier_rate"),
    "Spring": _rules("epe outlier_rate outlier_rate_1px wauc", _SPRING),
    "Rendered": _rules("epe", "matched unmatched hidden out_of_frame") + _rules("outlier_rate"),
}
# For each mask, the regions where it is false and where it is true.
_SIDES = {
    "occlusions": ("matched", "unmatched"),
    "fg": ("bg", "fg"),
    "high_detail": ("low_detail", "high_detail"),
    "non_rigid": ("rigid", "non_rigid"),
    "sky": ("not_sky", "sky"),
}


class Scoreboard:
    """Gathers scores one file at a time. The encodings are those of PNG files."""

    def __init__(
        self, device: torch.device, flow_encoding: str | None, truth_encoding: str | None
    ) -> None:
        self.device, self.encodings = device, (flow_encoding, truth_encoding)
        self.files: list[Score] = []
        self._warned = False
        # By part and rule, each pair's sum and number of pixels.
        self._sums: dict[str, dict[_Metric, list[tuple[float, int]]]] = {}

    def add(self, match: Match) -> None:
        """Score a flow file."""
        flow, known = read_flow(match.flow, encoding=self.encodings[0])
        self._add(match, flow, known, " Give a complete flow first, and the truth second.")

    def add_estimate(self, match: Match, flow: Tensor) -> None:
        """Score a flow ``(2, H, W)`` that is NaN where it is unknown, just as its file would be."""
        known = flow.isfinite().all(0, keepdim=True)
        self._add(match, flow.where(known, 0), known, " The estimator gave NaN there.")

    def add_rendered(self, pair: Pair, flow: Tensor) -> None:
        """Score a flow ``(2, H, W)`` for a pair of `Rendered`, whose truth is in no file."""
        assert pair.truth is not None and pair.valid is not None and pair.occlusions is not None
        flow, truth, valid, lost = (
            x.to(self.device) for x in (flow.contiguous(), pair.truth, pair.valid, pair.occlusions)
        )
        if holes := int((~flow.isfinite().all(0)).sum()):
            raise ValueError(f"The estimator gave NaN at {holes:,} pixels of {pair.name}.")
        pixels, inside = _PixelErrors(flow, truth[None]), in_frame(truth[None])[0]
        regions = pixels.regions(valid, {"occlusions": lost})
        regions |= {"hidden": lost & inside, "out_of_frame": ~inside}
        self._gather("Rendered", "rendered", pixels, regions)

    def _add(self, match: Match, flow: Tensor, known: Tensor, advice: str) -> None:
        # The order in memory decides the order of the sums, and so their last digits.
        flow, known = flow.contiguous().to(self.device), known.to(self.device)
        truth, valid = (
            tensor.to(self.device) for tensor in read_flow(match.truth, encoding=self.encodings[1])
        )
        dataset = match.entry.track.dataset if match.entry else None
        if match.truth.suffix.lower() == ".flo5" and is_double(truth, flow):
            dataset, truths, valid = "Spring", _quarters(truth), _quarters(valid).all(0)
        else:
            check_same_size(match.flow, flow, match.truth, truth)
            truths = truth[None]
        if holes := int((valid & ~known).sum()):
            raise ValueError(
                f"{match.flow} is unknown at {holes:,} pixels that have a truth.{advice}"
            )
        pixels = _PixelErrors(flow, truths)
        (error, count), (outliers, _) = (pixels.sum(m, valid) for m in ("epe", "outlier_rate"))
        epe, rate = (total / count if count else None for total in (error, outliers))
        self.files.append(Score(match.name, epe, rate, count))
        if dataset:
            self._gather(
                dataset, match.part, pixels, pixels.regions(valid, self._masks(match, valid))
            )

    def _gather(
        self, dataset: str, part: str, pixels: "_PixelErrors", regions: dict[str, Tensor]
    ) -> None:
        sums = self._sums.setdefault(part, defaultdict(list))
        for rule in _METRICS[dataset]:
            if rule.region in regions:
                sums[rule].append(pixels.sum(rule.measure, regions[rule.region]))

    def _masks(self, match: Match, valid: Tensor) -> dict[str, Tensor]:
        """A pair's masks. A flow can be scored without them, so a wrong size only warns."""
        try:
            masks = read_masks(match.entry, valid.cpu()) if match.entry else {}
        except ValueError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(f"Some pairs are scored without their masks: {error}", stacklevel=1)
            return {}
        return {kind: mask.to(self.device) for kind, mask in masks.items()}

    def total(self, name: str, pooled: bool) -> Score:
        """The mean over all files, or over all of their pixels."""
        known = [score for score in self.files if score.pixels]
        if not known:
            return Score(name, None, None, 0)
        _, errors, rates, pixels = zip(*known, strict=True)
        weights = pixels if pooled else None
        return Score(name, fmean(errors, weights), fmean(rates, weights), sum(pixels))

    def benchmark(self) -> dict[str, dict[str, float | None]]:
        """Each part's scores by name. That of an empty region is None."""
        parts: dict[str, dict[str, float | None]] = {}
        for part, sums in self._sums.items():
            parts[part] = {rule.name: _mean(pairs, rule.pooled) for rule, pairs in sums.items()}
            parts[part]["pairs"] = max(map(len, sums.values()))
        return parts


class _PixelErrors:
    """The errors of a flow against ``(K, 2, H, W)``: one true vector a pixel, or Spring's four."""

    def __init__(self, flow: Tensor, truths: Tensor) -> None:
        self.flow, self.truths = flow[None], truths
        self.error = metrics.vector_length(self.flow - truths).amin(0)
        self.lengths = metrics.vector_length(truths)
        self._measures: dict[str, Tensor] = {}

    def sum(self, measure: str, where: Tensor) -> tuple[float, int]:
        if measure not in self._measures:
            self._measures[measure] = {
                "epe": lambda: self.error,
                "outlier_rate": lambda: metrics.is_outlier(self.error, self.lengths.amax(0)),
                "outlier_rate_1px": lambda: self.error > 1,
                "outlier_rate_3px": lambda: self.error > 3,
                "wauc": lambda: _wauc(self.error),
                "angle": lambda: _angle(self.flow, self.truths)[0],
            }[measure]()
        return (self._measures[measure] * where).sum().item(), int(where.count_nonzero())

    def regions(self, valid: Tensor, masks: dict[str, Tensor]) -> dict[str, Tensor]:
        regions = {"with_invalid": valid}
        if "invalid" in masks:
            valid = valid & ~masks["invalid"]
        speed = self.lengths.mean(0)
        bins = speed < 10, (speed >= 10) & (speed < 40), speed >= 40
        inside = dict(zip(_SPEEDS.split(), bins, strict=True))
        for kind in _SIDES.keys() & masks.keys():
            inside.update(zip(_SIDES[kind], (~masks[kind], masks[kind]), strict=True))
        return {"": valid, **regions, **{name: valid & mask for name, mask in inside.items()}}


def _angle(flow: Tensor, truth: Tensor) -> Tensor:
    """Middlebury's angular error: the degrees between (u, v, 1) of each."""
    a, b = (torch.cat((x, torch.ones_like(x[:, :1])), 1) for x in (flow, truth))
    # The arc cosine of the dot product would lose the small angles to rounding.
    across = metrics.vector_length(torch.linalg.cross(a, b, dim=1))
    return torch.atan2(across, (a * b).sum(1, True)).rad2deg()


def _wauc(error: Tensor) -> Tensor:
    """Each pixel's part in Spring's WAUC, from 0 to 100.

    Threshold i of 100 is i/20 px and weighs 101 - i. So the last k thresholds weigh k(k + 1)/2.
    """
    thresholds = (torch.arange(1, 101, dtype=torch.float64) / 20).to(error)
    passed = 100 - torch.bucketize(error, thresholds).to(error.dtype)
    return passed * (passed + 1) / 101


def _quarters(tensor: Tensor) -> Tensor:
    return torch.stack([tensor[:, y::2, x::2] for y in (0, 1) for x in (0, 1)])


def _mean(pairs: list[tuple[float, int]], pooled: bool) -> float | None:
    if not (known := [(total / count, count) for total, count in pairs if count]):
        return None
    means, counts = zip(*known, strict=True)
    return fmean(means, counts if pooled else None)
