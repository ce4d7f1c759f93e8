"""Jobs beside an earlier release, each in a worker with its own Python, and a 4K pair's memory."""

import sys
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr

from . import agreement, fitting, inputs, natural_pairs, timing
from .case import Shape
from .job import Bench, Comparison, Job, LeftOut, Side, Target
from .workers import Worker

_NAMES = "flowrecon", "earlier release"
# After its turn, a worker's OpenMP threads spin for several milliseconds before they sleep. They
# would take cores from the other worker, which therefore waits this many seconds to be timed.
_LEAD_IN = 0.02


def _in_turns(bench: Bench) -> list[Side]:
    """The times of the work that each worker last started."""
    steps = {name: worker.repeat for name, worker in zip(_NAMES, bench.releases, strict=True)}
    samples = timing.interleave(
        steps, bench.setting.seconds, "cpu", 0.0 if bench.quick else _LEAD_IN
    )
    return [Side(name, median(sample.seconds for sample in samples[name])) for name in _NAMES]


def _same_work(bench: Bench, title: str, work: str, tolerance: float, **given: Any) -> Comparison:
    expected, actual = (worker.start(work, **given).results for worker in bench.releases)
    agreement.compare("The earlier release", actual, expected, tolerance)
    own, earlier = _in_turns(bench)
    return Comparison(title, own, earlier)


def _size(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _cost_volumes(bench: Bench, shapes: Sequence[Shape], layout: torch.memory_format) -> Comparison:
    def features(shape: Shape) -> Tensor:
        return torch.randn(shape).contiguous(memory_format=layout)

    levels = [(features(s), features(s), torch.rand(s[0], 81, *s[2:])) for s in shapes]
    title = " to ".join(dict.fromkeys(map(_size, (shapes[0], shapes[-1]))))
    return _same_work(bench, title, "cost_volumes", 1e-5, levels=levels)


def _cost_volume(bench: Bench) -> Comparison:
    return _cost_volumes(bench, [bench.setting.costs], torch.contiguous_format)


def _pwcnet_levels(bench: Bench) -> Comparison:
    """The features of one pair in both directions, laid out as the full-size network has them."""
    height, width = bench.setting.frames[2:]
    widths = enumerate((32, 64, 96, 128, 196), 2)
    shapes = [(2, channels, height >> level, width >> level) for level, channels in widths]
    return _cost_volumes(bench, shapes, torch.channels_last)


def _small_training_step(bench: Bench) -> Comparison:
    """At the batch and the crop of ``flowrecon train``."""
    weights = dict(fr.models.PWCNet("small").state_dict())
    # A new network's flows are near 0, where the warp's derivative jumps.
    weights["decoder.head.bias"] = torch.tensor([0.11, 0.17])
    clip = inputs.clip((1, 3, 32, 48) if bench.quick else (4, 3, 96, 128))
    given = {"weights": weights, "clip": clip}
    return _same_work(bench, _size(clip.shape), "small_training_step", 1e-3, **given)


def _fit(bench: Bench, pair: natural_pairs.Pair, **options: Any) -> list[Side]:
    """The time and the error of one call on each side. The options are for this release alone."""
    frames = [(pair.first, pair.second)]
    own, earlier = bench.releases
    outcomes = own.start("fit", pairs=frames, **options), earlier.start("fit", pairs=frames)
    return [
        Side(name, outcome.seconds, pair.error(outcome.results[0]))
        for name, outcome in zip(_NAMES, outcomes, strict=True)
    ]


def _small_pair(bench: Bench, **options: Any) -> Comparison:
    first_calls = _fit(bench, fitting.small_pair(), **options)
    own, earlier = _in_turns(bench)
    own.error, earlier.error = (side.error for side in first_calls)
    return Comparison("3x64x64", own, earlier)


def _natural_pairs(bench: Bench) -> Comparison:
    """This job is for the errors, so each pair is fitted only once."""
    _fit(bench, fitting.small_pair(), motion="objects")  # so that no time includes loading code
    pairs = fitting.natural(bench)
    by_pair = {pair.name: _fit(bench, pair, motion="objects") for pair in pairs}
    own, earlier = map(fitting.over_pairs, zip(*by_pair.values(), strict=True))
    return Comparison(fitting.describe(pairs), own, earlier, by_pair)


def _peak_memory(bench: Bench) -> Comparison:
    """The whole of a fresh process, with Python, torch and the frames, and a default allocator."""
    if not bench.setting.memory or sys.platform != "linux":
        raise LeftOut("memory is measured only on Linux, and not with --no-memory")
    (pair,) = natural_pairs.pairs(None)
    size = (54, 96) if bench.quick else (2160, 3840)
    first, second = (
        functional.interpolate(frame[None], size, mode="bilinear")[0].contiguous()
        for frame in (pair.first, pair.second)
    )
    sides = []
    for name, python in zip(_NAMES, (sys.executable, bench.released), strict=True):
        if python is not None:
            with Worker(bench.setting, python, warm=False) as worker:
                outcome = worker.start("fit", pairs=[(first, second)])
            sides.append(Side(name, outcome.seconds, peak_bytes=outcome.peak_bytes))
    return Comparison(_size(first.shape), sides[0], sides[1] if bench.released else None)


JOBS = [
    Job("fit/memory", "`fit_flow()` on a 4K pair", _peak_memory, Target(peak_bytes=1.2e9)),
    Job("released/objects", '`fit_flow(motion="objects")`', _natural_pairs, Target(error=1)),
    Job("released/small-pair", "`fit_flow()`", _small_pair, Target(time=1 / 20)),
    Job(
        "released/small-objects",
        '`fit_flow(motion="objects")`',
        partial(_small_pair, motion="objects"),
        Target(time=1 / 20),
    ),
    Job("released/cost-volume", "Cost volume", _cost_volume, Target(time=1 / 1.7)),
    Job("released/levels", "PWC-Net's cost volumes", _pwcnet_levels, Target(time=1 / 1.7)),
    Job(
        "released/small-step",
        "The small PWC-Net's training step",
        _small_training_step,
        Target(time=1 / 1.2),
    ),
]
