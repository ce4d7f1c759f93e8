"""``fit_flow`` beside OpenCV's DIS on natural pairs, beside OpenPIV on particles, and at 4K.

Each pair is timed by itself, in turns. Over the pairs, a time is the mean and an error is the
geometric mean, so that one hard pair does not decide it.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

import torch
from torch.nn import functional

import flowrecon as fr

from . import flow_peers, lab_frames, natural_pairs, timing
from .job import Bench, Comparison, Job, LeftOut, Side, Target, need
from .natural_pairs import Pair
from .workers import output_of, worker_command


def small_pair(size: tuple[int, int] = (64, 64)) -> Pair:
    """The middle of the built-in pair at a sixth of its size, where it moves by up to 10 px."""
    (pair,) = natural_pairs.pairs(None)
    first, second, truth, known = (functional.avg_pool2d(x.float(), 6) for x in pair[1:5])
    top, left = ((side - kept) // 2 for side, kept in zip(first.shape[1:], size, strict=True))
    fields = first, second, truth / 6, known == 1
    return Pair(
        pair.name, *(x[:, top : top + size[0], left : left + size[1]].clone() for x in fields)
    )


def natural(bench: Bench) -> list[Pair]:
    return [small_pair()] if bench.quick else list(natural_pairs.pairs(bench.data))


def particles(bench: Bench) -> list[Pair]:
    """The pairs in the data's ``lab/piv``, or else a synthetic vortex."""
    stored = bench.data.glob("lab/piv/*_flow.flo") if bench.data and not bench.quick else []
    pairs = []
    for truth in sorted(stored):
        name = truth.name.removesuffix("_flow.flo")
        first, second = (truth.with_name(f"{name}_img{number}.tif") for number in (1, 2))
        pairs.append(natural_pairs.read_pair(name, first, second, truth))
    if pairs:
        return pairs
    size, speed = ((64, 64), 1) if bench.quick else ((256, 256), 6)
    vortex = lab_frames.particles(size, lab_frames.vortex(size, speed))
    return [Pair("vortex", *vortex, torch.ones(1, *size, dtype=torch.bool))]


def describe(pairs: Sequence[Pair]) -> str:
    pixels = fmean(pair.first[0].numel() for pair in pairs)
    return f"{pairs[0].name if len(pairs) == 1 else f'{len(pairs)} pairs'}, {pixels / 1e6:.2g} Mpx"


def over_pairs(sides: Sequence[Side]) -> Side:
    errors = [side.error for side in sides if side.error is not None]
    # The library's mean refuses an error of 0.
    error = 0.0 if 0 in errors else geometric_mean(errors)
    return Side(sides[0].name, fmean(side.seconds for side in sides), error)


def _compare(
    bench: Bench, pairs: Sequence[Pair], name: str, peer: flow_peers.Peer, **options: Any
) -> Comparison:
    by_pair = {}
    for pair in pairs:
        steps: dict[str, Callable[[], torch.Tensor]] = {
            "flowrecon": partial(fr.fit_flow, pair.first, pair.second, **options),
            name: peer(pair.first, pair.second),
        }
        errors = {side: pair.error(step()) for side, step in steps.items()}
        samples = timing.interleave(steps, bench.setting.seconds / len(pairs), "cpu")
        by_pair[pair.name] = [
            Side(side, median(sample.seconds for sample in samples[side]), errors[side])
            for side in steps
        ]
    own, other = map(over_pairs, zip(*by_pair.values(), strict=True))
    return Comparison(describe(pairs), own, other, by_pair)


def _beside_dis(bench: Bench, **options: Any) -> Comparison:
    need("cv2")
    if options.get("fast"):
        return _compare(bench, natural(bench), "DIS medium", flow_peers.dis_medium, **options)
    return _compare(bench, natural(bench), "DIS at full size", flow_peers.dis, **options)


def _beside_openpiv(bench: Bench) -> Comparison:
    need("openpiv")
    name = "OpenPIV with Rust" if flow_peers.has_openpiv_rust() else "OpenPIV"
    return _compare(bench, particles(bench), name, flow_peers.openpiv, motion="smooth")


def _peak_memory(bench: Bench) -> Comparison:
    """The whole of a fresh process, with Python, torch and the frames, and a default allocator."""
    if not bench.setting.memory or sys.platform != "linux":
        raise LeftOut("memory is measured only on Linux, and not with --no-memory")
    (pair,) = natural_pairs.pairs(None)
    height, width = (54, 96) if bench.quick else (2160, 3840)
    frames = [
        functional.interpolate(frame[None], (height, width), mode="bilinear")[0].contiguous()
        for frame in (pair.first, pair.second)
    ]
    with tempfile.TemporaryDirectory() as folder:
        torch.save(frames, path := Path(folder, "pair.pt"))
        seconds, peak = output_of([*worker_command(bench.setting), "pair", str(path)]).split()
    own = Side("flowrecon", float(seconds), peak_bytes=int(peak))
    return Comparison(f"3x{height}x{width}", own, None)


JOBS = [
    Job(
        "fit/fast",
        '`fit_flow(motion="objects", fast=True)`',
        partial(_beside_dis, motion="objects", fast=True),
        Target(time=1, error=0.8),
    ),
    Job(
        "fit/objects",
        '`fit_flow(motion="objects")`',
        partial(_beside_dis, motion="objects"),
        Target(time=2),
    ),
    Job("fit/auto", "`fit_flow()`", _beside_dis, Target(time=4)),
    Job("fit/piv", '`fit_flow(motion="smooth")`', _beside_openpiv, Target(time=0.5)),
    Job("fit/memory", "`fit_flow()` on a 4K pair", _peak_memory, Target(peak_bytes=1.2e9)),
]
