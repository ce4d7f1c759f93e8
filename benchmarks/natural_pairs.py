"""Pairs of natural frames with their true flow. docs/dev/fit-method.md has their folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

import flowrecon as fr
from flowrecon.cli.demo import motorcycle


class Pair(NamedTuple):
    """Two ``(C, H, W)`` frames, their true flow, and masks of where it is known and hidden."""

    name: str
    first: Tensor
    second: Tensor
    truth: Tensor
    valid: Tensor
    occluded: Tensor | None = None

    def error(self, flow: Tensor, within: Tensor | bool = True) -> float:
        """The mean end-point error of a ``(2, H, W)`` flow, where the truth is known."""
        return fr.epe(flow[None], self.truth[None], (self.valid & within)[None]).item()


def read_pair(name: str, first: Path, second: Path, truth: Path) -> Pair:
    return Pair(name, fr.read_image(first), fr.read_image(second), *fr.read_flow(truth))


def pairs(data: Path | None) -> Iterator[Pair]:
    """Every pair with ground truth under ``data``, then the built-in one."""
    if data is not None:
        yield from _stored_pairs(data)
    yield Pair("motorcycle", *motorcycle())


def _stored_pairs(data: Path) -> Iterator[Pair]:
    for truth in sorted([*data.glob("middlebury/*/flow10.flo"), *data.glob("kitti/*/flow10.png")]):
        folder = truth.parent
        name = f"{folder.parent.name} {folder.name}"
        yield read_pair(name, folder / "frame10.png", folder / "frame11.png", truth)
    for truth in sorted(data.glob("sintel/*/flow/frame_*.flo")):
        scene, index = truth.parent.parent, int(truth.stem.removeprefix("frame_"))
        this, following = f"frame_{index:04}.png", f"frame_{index + 1:04}.png"
        occluded = fr.read_image(scene / "occlusions" / this) > 0.5
        invalid = fr.read_image(scene / "invalid" / this) > 0.5
        for folder in (scene / "clean", scene / "final"):
            name = f"sintel {scene.name} {folder.name}"
            pair = read_pair(name, folder / this, folder / following, truth)
            yield pair._replace(valid=pair.valid & ~invalid, occluded=occluded)
    for truth in sorted(data.glob("chairs/*/*-gt.flo")):
        first, second = sorted(truth.parent.glob("*-img?.ppm"))
        yield read_pair(f"chairs {truth.parent.name}", first, second, truth)
    for truth in sorted(data.glob("things/*/disparity.pfm")):
        folder = truth.parent
        yield read_pair(f"things {folder.name}", folder / "left.png", folder / "right.png", truth)
