"""What a run shows of itself: a log, a curve and pictures."""

import csv
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from flowrecon.color import flow_to_rgb
from flowrecon.io import write_image
from flowrecon.io.atomic import atomic_path
from flowrecon.models import estimate_flow
from flowrecon.ops import resample2d
from flowrecon.training.crops import FramePair, as_floats
from flowrecon.training.loop import Row

_CURVES = {"loss": "Training loss", "score": "Held-out score, in pixels"}


def write_log(path: Path, rows: Sequence[Row]) -> None:
    # A row may lack a column: that of step 0 has no loss, and a resumed run may score other scenes.
    columns = list(dict.fromkeys(name for row in (max(rows, key=len), *rows) for name in row))
    with atomic_path(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({name: round(value, 5) for name, value in row.items()} for row in rows)


def write_curve(path: Path, rows: Sequence[Row], of_the_fit: float) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.5), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 2), _CURVES.items(), strict=True):
        # The scores of earlier releases have no spread, and are in other units.
        known = [row for row in rows if ("spread" if name == "score" else name) in row]
        axes.plot([row["step"] for row in known], [row[name] for row in known], marker=".")
        axes.set(title=title, xlabel="Step")
    axes.axhline(of_the_fit, color="grey", linestyle="--", label="fit_flow")
    axes.set_ylim(bottom=0)
    axes.legend()
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png")


def write_picture(path: Path, network: nn.Module, pair: FramePair) -> None:
    """Above, the first frame and its flow. Below, its reconstruction and what that misses."""
    first, second = (as_floats(frame[None]) for frame in pair)
    flow = estimate_flow(network, first, second)
    warped = resample2d(second, flow)
    rows = (first, flow_to_rgb(flow)), (warped, (warped - first).abs())
    write_image(path, torch.cat([torch.cat(row, 3) for row in rows], 2)[0].clamp(0, 1))
