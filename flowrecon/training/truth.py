"""Pairs whose flow is known, on which a run logs its error. They never decide anything."""

from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from flowrecon.io import read_flow, read_image
from flowrecon.io.sources import list_files
from flowrecon.metrics import epe
from flowrecon.models import estimate_flow


class KnownPair(NamedTuple):
    """Two frames, their true flow, and where that is known."""

    first: Tensor
    second: Tensor
    flow: Tensor
    valid: Tensor

    def error_of(self, network: nn.Module) -> float:
        """The mean end-point error, in pixels."""
        return epe(estimate_flow(network, self.first, self.second), self.flow, self.valid).item()


def read_known_pair(folder: Path) -> KnownPair:
    """A folder that holds two frames and one ``*.flo``, or KITTI's ``flow*.png``."""
    truths = sorted([*folder.glob("*.flo"), *folder.glob("flow*.png")])
    frames = [path for path in list_files(folder) if path not in truths]
    if len(frames) != 2 or len(truths) != 1:
        raise ValueError(
            f"{folder}: --score needs two frames and one *.flo or flow*.png, but finds "
            f"{len(frames)} and {len(truths)}."
        )
    pair = KnownPair(read_image(frames[0]), read_image(frames[1]), *read_flow(truths[0]))
    if len({part.shape[1:] for part in pair}) > 1:
        raise ValueError(f"{folder}: the frames and the flow differ in size.")
    return pair
