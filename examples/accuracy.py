"""Score fit_flow beside four classical methods, and print Markdown tables.

    python examples/accuracy.py DATA

docs/fit.md describes the folder. The peers need opencv-contrib-python-headless and scikit-image.
With the plain opencv-python-headless, RLOF and DeepFlow are left out.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import click
import cv2
import numpy as np
import torch
from skimage import color, registration
from torch import Tensor

import flowrecon as fr
from flowrecon.cli.demo import motorcycle

_CONTRIB: Any = getattr(cv2, "optflow", None)


class Pair(NamedTuple):
    name: str
    first: Tensor
    second: Tensor
    truth: Tensor
    valid: Tensor
    occluded: Tensor | None = None


def _read(name: str, first: Path, second: Path, truth: Path) -> Pair:
    return Pair(name, fr.read_image(first), fr.read_image(second), *fr.read_flow(truth))


def pairs(data: Path) -> Iterator[Pair]:
    """Every pair with ground truth under ``data``, then the built-in one."""
    for truth in sorted([*data.glob("middlebury/*/flow10.flo"), *data.glob("kitti/*/flow10.png")]):
        folder = truth.parent
        name = f"{folder.parent.name} {folder.name}"
        yield _read(name, folder / "frame10.png", folder / "frame11.png", truth)
    for truth in sorted(data.glob("sintel/*/flow/frame_*.flo")):
        scene, index = truth.parent.parent, int(truth.stem.removeprefix("frame_"))
        this, following = f"frame_{index:04}.png", f"frame_{index + 1:04}.png"
        occluded = fr.read_image(scene / "occlusions" / this) > 0.5
        invalid = fr.read_image(scene / "invalid" / this) > 0.5
        for folder in (scene / "clean", scene / "final"):
            name = f"sintel {scene.name} {folder.name}"
            pair = _read(name, folder / this, folder / following, truth)
            yield pair._replace(valid=pair.valid & ~invalid, occluded=occluded)
    for truth in sorted(data.glob("chairs/*/*-gt.flo")):
        first, second = sorted(truth.parent.glob("*-img?.ppm"))
        yield _read(f"chairs {truth.parent.name}", first, second, truth)
    for truth in sorted(data.glob("things/*/disparity.pfm")):
        folder = truth.parent
        yield _read(f"things {folder.name}", folder / "left.png", folder / "right.png", truth)
    yield Pair("motorcycle", *motorcycle())


def _grey(image: Tensor) -> np.ndarray:
    return color.rgb2gray(image.expand(3, -1, -1).numpy(), channel_axis=0)


def _bytes(image: Tensor, conversion: int) -> np.ndarray:
    colours = image.expand(3, -1, -1).permute(1, 2, 0)
    return cv2.cvtColor((colours * 255).round().byte().numpy(), conversion)


def _opencv(method: Any, first: Tensor, second: Tensor, conversion: int) -> Tensor:
    flow = method.calc(_bytes(first, conversion), _bytes(second, conversion), None)
    return torch.from_numpy(flow).permute(2, 0, 1)


def rlof(first: Tensor, second: Tensor) -> Tensor:
    """OpenCV's defaults, which interpolate as EpicFlow does."""
    return _opencv(_CONTRIB.DenseRLOFOpticalFlow_create(), first, second, cv2.COLOR_RGB2BGR)


def deepflow(first: Tensor, second: Tensor) -> Tensor:
    return _opencv(_CONTRIB.createOptFlow_DeepFlow(), first, second, cv2.COLOR_RGB2GRAY)


def dis(first: Tensor, second: Tensor) -> Tensor:
    """OpenCV's most accurate preset, run down to full size where it would stop at half."""
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    method.setFinestScale(0)
    return _opencv(method, first, second, cv2.COLOR_RGB2GRAY)


def tvl1(first: Tensor, second: Tensor) -> Tensor:
    """scikit-image's defaults. Its flow has the vertical component first."""
    return torch.from_numpy(registration.optical_flow_tvl1(_grey(first), _grey(second))).flip(0)


METHODS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "fit_flow": fr.fit_flow,
    **({"RLOF": rlof, "DeepFlow": deepflow} if _CONTRIB else {}),
    "DIS": dis,
    "TV-L1": tvl1,
}


def precision_recall(found: Tensor, actual: Tensor) -> tuple[float, float]:
    hits = (found & actual).sum()
    return (hits / found.sum()).item(), (hits / actual.sum()).item()


def occlusion_scores(pair: Pair, flow: Tensor) -> list[float]:
    """The occluded share, then precision and recall of each method, in per cent."""
    assert pair.occluded is not None
    backward = fr.fit_flow(pair.second, pair.first)
    actual = pair.occluded[pair.valid]
    scores = [actual.float().mean().item()]
    for method in ("range", "consistency"):
        hidden = fr.visibility(flow[None], backward[None], method=method)[0].float() < 0.5
        scores += precision_recall(hidden[pair.valid], actual)
    return [100 * score for score in scores]


def _header(*titles: str) -> None:
    print(f"| Pair | {' | '.join(titles)} |\n|---|{'---:|' * len(titles)}")


def _row(name: str, values: Iterable[float], digits: int) -> None:
    print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in values)} |", flush=True)


def _means(rows: dict[str, list[float]]) -> None:
    for title, start in (("middlebury", "middlebury"), ("all", "")):
        if chosen := [row for name, row in rows.items() if name.startswith(start)]:
            _row(f"**{title}, mean**", map(fmean, zip(*chosen, strict=True)), 3)


def _error(pair: Pair, flow: Tensor, within: Tensor | bool = True) -> float:
    return fr.epe(flow[None], pair.truth[None], (pair.valid & within)[None]).item()


def _refining(network: torch.nn.Module, chosen: list[Pair], clock: Callable[[], float]) -> None:
    print()
    _header("Network, px", "Refined, px", "Refining, s")
    rows, hidden = {}, {}
    for pair in chosen:
        initial = fr.models.estimate_flow(network, pair.first, pair.second)
        start = clock()
        flows = initial, fr.fit_flow(pair.first, pair.second, initial=initial)
        seconds = clock() - start
        rows[pair.name] = [*(_error(pair, flow) for flow in flows), seconds]
        _row(pair.name, rows[pair.name], 2)
        if pair.occluded is not None:
            hidden[pair.name] = [_error(pair, flow, pair.occluded) for flow in flows]
    _means(rows)
    for name, errors in hidden.items():
        _row(f"{name}, occluded pixels", errors, 2)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", default="", metavar="TEXT", help="Keep the pairs with TEXT in their name.")
@click.option("--cpu-time", is_flag=True, help="Use one thread and count its CPU time.")
@click.option(
    "--refine",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="WEIGHTS",
    help="Also score a published RAFT, before and after fit_flow refines its flow.",
)
def main(data: Path, only: str, cpu_time: bool, refine: Path | None) -> None:
    """Score fit_flow and its peers on the pairs under DATA and on the built-in one."""
    clock = time.process_time if cpu_time else time.perf_counter
    if cpu_time:
        torch.set_num_threads(1)
    cv2.setNumThreads(torch.get_num_threads())
    network = fr.models.RAFT.from_published(refine) if refine else None
    scene = motorcycle()[0][:, :120, :160]
    for method in METHODS.values():  # so that no time includes loading code
        method(scene, scene.roll(1, 2))
    print(f"Backend: {fr.active_backend()}. Threads: {torch.get_num_threads()}.\n")
    _header(*(f"{name}, {unit}" for unit in ("px", "s") for name in METHODS))
    chosen = [pair for pair in pairs(data) if only in pair.name]
    rows, occlusions = {}, []
    for pair in chosen:
        flows, seconds = [], []
        for method in METHODS.values():
            start = clock()
            flows.append(method(pair.first, pair.second))
            seconds.append(clock() - start)
        rows[pair.name] = [_error(pair, flow) for flow in flows] + seconds
        _row(pair.name, rows[pair.name], 2)
        if pair.occluded is not None:
            occlusions.append((pair.name, occlusion_scores(pair, flows[0])))
    _means(rows)
    if occlusions:
        print()
        kinds = (f"{m}, {s} %" for m in ("range", "consistency") for s in ("precision", "recall"))
        _header("Occluded %", *kinds)
        for name, scores in occlusions:
            _row(name, scores, 1)
    if network is not None:
        _refining(network, chosen, clock)


if __name__ == "__main__":
    main()
