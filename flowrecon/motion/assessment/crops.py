"""Chooses a few parts of a few pairs that stand for a whole recording."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon.io.recording import Recording
from flowrecon.motion.batch import Part
from flowrecon.motion.choice import Choice
from flowrecon.motion.estimators import Fit
from flowrecon.motion.methods import Fitting
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.step import Step
from flowrecon.motion.windows import equal_parts, spread_pairs

Box = tuple[slice, slice]

_MOST_CROPS = 5
# A frame of up to this many pixels stays whole. A larger one has tiles of at most that side.
_WHOLE, _SIDE = 2**19, 512
# Around its tile, a crop has a margin of this many pixels plus the tile's motion, up to a limit.
_MARGIN, _MOST_MARGIN = 32, 160


class Crop(NamedTuple):
    """A part of a pair.

    Attributes:
        first: The index of the pair's first frame.
        box: The rows and the columns that an estimator sees.
        tile: Those that are scored, within the box.
        share: The box's share of the frame.
        weight: How much each pixel of the tile counts.
    """

    first: int
    box: Box
    tile: Box
    share: float
    weight: float = 1.0


def chosen_crops(recording: Recording, gap: int, scale: float) -> list[Crop]:
    """Crops of pairs from all over a recording. The sizes above are those after ``scale``."""
    quick = Pipeline(Fitting(Fit("objects", fast=True)), scale, 1, wants_uncertainty=True)
    tiles: list[tuple[Crop, Tensor]] = []
    count = cuts = 0
    for _, step in quick.steps([Part(spread_pairs(recording, gap), Choice())]):
        count += 1
        if step.unrelated:
            cuts += 1
        else:
            tiles += _tiles(step, scale)
    name = recording.paths[0]
    if not count:
        raise ValueError(f"{name} has no pair of frames of one size that are {gap} apart.")
    if not tiles:
        raise ValueError(
            f"{name}: no motion can be followed, so none can be imitated. The frames are unknown, "
            "or they share nothing, as at a cut."
        )
    if cuts:
        warnings.warn(
            f"{name}: {cuts} of the {count} sampled pairs have unrelated frames, as at a cut. "
            "The figures hold only for the other pairs.",
            stacklevel=3,
        )
    crops, sums = zip(*tiles, strict=True)
    return list(crops) if len(crops) <= _MOST_CROPS else _sampled(crops, torch.stack(sums))


def images_of(crop: Crop, recording: Recording, gap: int, length: int) -> list[Tensor]:
    """The crop's two frames ``(1, C, h, w)``, for a ``length`` above 2 after any one before."""
    images = [next(recording.seek(crop.first + gap * place)).image for place in (0, 1)]
    if length > 2 and crop.first >= gap and recording.pairs != "double":
        with suppress(ValueError, OSError, StopIteration):
            before = next(recording.seek(crop.first - gap)).image
            images = [before, *images] if before.shape[1:] == images[0].shape[1:] else images
    return [image[None, :, *crop.box].contiguous() for image in torch.broadcast_tensors(*images)]


def _tiles(step: Step, scale: float) -> Iterator[tuple[Crop, Tensor]]:
    """Each tile that has a flow, with its area, its total motion and its total uncertainty."""
    speed = torch.hypot(*step.flow)
    maps = torch.stack((speed.isfinite(), speed, step.uncertainty[0])).nan_to_num(0)
    is_whole = speed.numel() * scale**2 <= _WHOLE
    counts = [1 if is_whole else math.ceil(side / (_SIDE / scale)) for side in speed.shape]
    for rows, columns in product(*map(equal_parts, speed.shape, counts)):
        sums = maps[:, rows, columns].sum(2).double().sum(1)
        if sums[0]:
            reach = maps[1, rows, columns].max().item()
            margin = math.ceil(min(_MARGIN / scale + reach, _MOST_MARGIN / scale))
            box, tile = zip(_widened(rows, margin), _widened(columns, margin), strict=True)
            yield Crop(step.first, box, tile, speed[box].numel() / speed.numel()), sums


def _widened(span: slice, margin: int) -> tuple[slice, slice]:
    """A span with a margin at both ends, and where the span itself lies in that."""
    start = max(span.start - margin, 0)
    return slice(start, span.stop + margin), slice(span.start - start, span.stop - start)


def _sampled(crops: tuple[Crop, ...], sums: Tensor) -> list[Crop]:
    """Take tiles at even steps from the easiest to the hardest.

    Most of the error may lie in the one tile that holds an animal. So a tile's chance grows with
    its motion and its uncertainty, and its weight falls as much.
    """
    chances, order = (sums / sums.sum(0)).nan_to_num(0).sum(1).sort(stable=True)
    steps = (torch.arange(_MOST_CROPS) + 0.5) / _MOST_CROPS * chances.sum()
    hits = Counter(torch.searchsorted(chances.cumsum(0), steps.double()).tolist())
    taken = [crops[order[n]]._replace(weight=hits[n] / chances[n].item()) for n in hits]
    return sorted(taken, key=lambda crop: crop.first)
