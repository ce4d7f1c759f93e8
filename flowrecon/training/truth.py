"""Pairs whose flow is known, on which a run logs its error. They never decide anything."""

from collections.abc import Callable
from pathlib import Path

from torch import nn

from flowrecon.io import read_flow, read_image
from flowrecon.io.sources import list_files
from flowrecon.metrics import epe
from flowrecon.models import estimate_flow

# Gives a network's mean end-point error on one pair, in pixels.
ErrorOf = Callable[[nn.Module], float]


def read_known_pair(folder: Path) -> ErrorOf:
    """A folder that holds two frames and one ``*.flo``, or KITTI's ``flow*.png``."""
    truths = sorted([*folder.glob("*.flo"), *folder.glob("flow*.png")])
    frames = [path for path in list_files(folder) if path not in truths]
    if len(frames) != 2 or len(truths) != 1:
        raise ValueError(
            f"{folder}: --score needs two frames and one *.flo or flow*.png, but finds "
            f"{len(frames)} and {len(truths)}."
        )
    (first, second), (flow, valid) = map(read_image, frames), read_flow(truths[0])
    if len({part.shape[1:] for part in (first, second, flow)}) > 1:
        raise ValueError(f"{folder}: the frames and the flow differ in size.")
    return lambda network: epe(estimate_flow(network, first, second), flow, valid).item()
