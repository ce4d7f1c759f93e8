"""Score flow_uncertainty and the fill from the frame before, and print Markdown tables.

    python examples/uncertainty.py DATA --plot sparsification.png

docs/dev/fit-method.md describes the folder. DIS needs OpenCV, and the plot needs matplotlib.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import click
import torch
from matplotlib.figure import Figure
from torch import Tensor

import flowrecon as fr
from flowrecon.cli.demo import motorcycle
from flowrecon.fit.frame_before import with_frame_before
from flowrecon.fit.pairs import fit_pairs

# The checkout comes last, so that an installed flowrecon is the one that is scored.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks import flow_peers, lab_frames
from benchmarks.layered_scenes import Clip, layered_clip
from benchmarks.natural_pairs import Pair, pairs

Estimator = Callable[[Tensor, Tensor], Tensor]
REMOVED = torch.arange(50) / 50


class Score(NamedTuple):
    """The curves are the mean error that is left as vectors are removed, over that of all."""

    rank: float
    size: float
    curve: Tensor
    best_curve: Tensor


def score(uncertainty: Tensor, errors: Tensor) -> Score:
    orders = uncertainty.argsort(), errors.argsort()
    ranks = torch.stack([order.argsort().double() for order in orders])
    kept = (len(errors) * (1 - REMOVED)).long()
    curves = (errors[order].double().cumsum(0)[kept - 1] / kept / errors.mean() for order in orders)
    return Score(
        ranks.corrcoef()[0, 1].item(), (uncertainty.mean() / errors.mean()).item(), *curves
    )


def scored(pair: Pair, estimator: Estimator) -> Score:
    flow = estimator(pair.first, pair.second)
    errors = (flow - pair.truth).norm(dim=0, keepdim=True)
    return score(fr.flow_uncertainty(pair.first, pair.second, flow)[pair.valid], errors[pair.valid])


def rendered_clips(data: Path, count: int) -> list[Clip]:
    """From slow to fast, and in turn with steady motion and with motion that changes."""
    photos = [motorcycle()[0], *map(fr.read_image, sorted(data.glob("*/*/frame10.png")))]
    photos = [photo.expand(3, -1, -1) for photo in photos]
    return [
        layered_clip(photos, speed=2 + 1.5 * n, change=(0.1, 1.0)[n % 2], seed=100 + n)
        for n in range(count)
    ]


def lab_pairs() -> Iterator[Pair]:
    for name, (first, second, truth) in lab_frames.standard_pairs(seed=100):
        inner = torch.zeros_like(first, dtype=torch.bool)
        inner[:, 16:-16, 16:-16] = True
        yield Pair(name, first, second, truth, inner)


def sintel_clips(data: Path) -> Iterator[tuple[str, Clip, Tensor]]:
    for truth in sorted(data.glob("sintel/*/flow/frame_*.flo")):
        scene, index = truth.parent.parent, int(truth.stem.removeprefix("frame_"))
        paths = [scene / "clean" / f"frame_{index + step:04}.png" for step in (-1, 0, 1)]
        if paths[0].exists():
            hidden, invalid = (
                fr.read_image(scene / kind / paths[1].name) > 0.5
                for kind in ("occlusions", "invalid")
            )
            frames = torch.stack([fr.read_image(path) for path in paths])
            yield scene.name, Clip(frames, fr.read_flow(truth)[0], hidden), ~invalid


def filled_errors(clip: Clip, valid: Tensor | bool = True) -> list[float]:
    """On the hidden and then on the other pixels: the error of two frames, and that of three."""
    earlier, first, second = clip.frames.split(1)
    before, now = fit_pairs(earlier, first, "objects"), fit_pairs(first, second, "objects")
    flows = now.flow, with_frame_before(now, before, first, second).flow
    masks = clip.hidden & valid, ~clip.hidden & valid
    return [fr.epe(flow, clip.truth[None], mask[None]).item() for mask in masks for flow in flows]


def plot(scores: dict[str, list[Score]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, each in scores.items():
        ours, best = (torch.stack(curves).mean(0) for curves in list(zip(*each, strict=True))[2:])
        (line,) = axes.plot(100 * REMOVED, ours, label=name)
        axes.plot(100 * REMOVED, best, ":", color=line.get_color())
    axes.plot([], ":", color="grey", label="sorted by the true error")
    axes.set(xlim=(0, 100), ylim=(0, 1), xlabel="The most uncertain vectors removed, %")
    axes.set_ylabel("Mean error of the rest, over that of all")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--plot", "picture", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--raft", type=click.Path(exists=True, dir_okay=False), help="Also score these weights."
)
@click.option("--clips", type=click.IntRange(2), default=8, help="How many clips to render.")
def main(data: Path, picture: Path | None, raft: str | None, clips: int) -> None:
    """Score the uncertainty on the pairs under DATA, on the built-in one, and on rendered ones."""
    estimators: dict[str, Estimator] = {
        "fit_flow": fr.fit_flow,
        "DIS": flow_peers.in_one_call(flow_peers.dis),
    }
    others = dict(estimators)
    if raft:
        network = fr.models.RAFT.from_published(raft)
        others["RAFT"] = lambda first, second: fr.models.estimate_flow(network, first, second)
    rendered = rendered_clips(data, clips)
    layered = [
        Pair("", clip.frames[1], clip.frames[2], clip.truth, torch.ones_like(clip.hidden))
        for clip in rendered
    ]
    groups = {
        "Natural": (list(pairs(data)), others),
        "Rendered": (layered, estimators),
        "Lab": (list(lab_pairs()), estimators),
    }
    print("| Pairs | Flow | Rank correlation | Size ratio |\n|---|---|--:|--:|")
    for group, (chosen, methods) in groups.items():
        scores = {name: [scored(pair, each) for pair in chosen] for name, each in methods.items()}
        for name, each in scores.items():
            ranks, sizes, *_ = zip(*each, strict=True)
            rank = f"{fmean(ranks):.2f} ({min(ranks):.2f} to {max(ranks):.2f})"
            size = f"{geometric_mean(sizes):.2f} ({min(sizes):.2f} to {max(sizes):.2f})"
            print(f"| {group}, {len(each)} | {name} | {rank} | {size} |", flush=True)
        if picture and group == "Natural":
            plot(scores, picture)

    rows = {f"Sintel {x[0]}": [filled_errors(*x[1:])] for x in sintel_clips(data)}
    rows["Rendered, steady"] = [filled_errors(clip) for clip in rendered[::2]]
    rows["Rendered, changing"] = [filled_errors(clip) for clip in rendered[1::2]]
    print("\n| Clips | Hidden, px | With the frame before | Visible, px | With the frame before |")
    print("|---|--:|--:|--:|--:|")
    for name, errors in rows.items():
        print(f"| {name} | {' | '.join(f'{fmean(x):.3f}' for x in zip(*errors, strict=True))} |")


if __name__ == "__main__":
    main()
