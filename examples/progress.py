"""What a training run shows of itself: scores on known flow, pictures and a log."""

import csv
from pathlib import Path
from typing import NamedTuple

import torch
from frame_pairs import as_rgb, built_in_pair
from torch import Tensor

import flowrecon as fr
from flowrecon.io.atomic import atomic_path
from flowrecon.io.frames import frame_paths


class Scene(NamedTuple):
    """Two frames and their true flow, each a batch of one."""

    first: Tensor
    second: Tensor
    truth: Tensor
    valid: Tensor


def built_in_scene() -> Scene:
    return Scene(*(part[None] for part in built_in_pair()))


def read_scene(folder: Path) -> Scene:
    """A folder with two frames and one true flow: a ``.flo`` file, or KITTI's ``flow*.png``."""
    truths = sorted([*folder.glob("*.flo"), *folder.glob("flow*.png")])
    frames = [path for path in frame_paths(folder) if path not in truths]
    if len(frames) != 2 or len(truths) != 1:
        raise ValueError(
            f"{folder}: a scene needs two frames and one *.flo or flow*.png, but has "
            f"{len(frames)} and {len(truths)}."
        )
    parts = [*(as_rgb(fr.read_image(path)) for path in frames), *fr.read_flow(truths[0])]
    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"{folder}: the frames and the flow differ in size.")
    return Scene(*(part[None] for part in parts))


@torch.no_grad()
def estimate(model: fr.models.PWCNet, first: Tensor, second: Tensor) -> Tensor:
    """The flow between two batches of frames, at their size and on the CPU."""
    flows = model(torch.stack((first, second), 2).to(next(model.parameters())))
    finest = flows[0][0] if model.bidirectional else flows[0]
    return fr.resize_flow(finest, (first.shape[2], first.shape[3])).cpu()


def score(model: fr.models.PWCNet, scene: Scene) -> float:
    """The mean end-point error, in pixels."""
    return fr.epe(estimate(model, scene.first, scene.second), scene.truth, scene.valid).item()


def picture(model: fr.models.PWCNet, first: Tensor, second: Tensor) -> Tensor:
    """Above, the first frame and its flow. Below, its reconstruction and what that misses."""
    flow = estimate(model, first, second)
    warped = fr.resample2d(second, flow)
    rows = (first, fr.flow_to_rgb(flow)), (warped, (warped - first).abs())
    return torch.cat([torch.cat(row, 3) for row in rows], 2)[0].clamp(0, 1)


def write_log(path: Path, rows: list[dict[str, float]]) -> None:
    # A resumed run may score other scenes.
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic_path(path) as temporary, temporary.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({name: round(value, 5) for name, value in row.items()} for row in rows)
