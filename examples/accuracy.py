"""Score fit_flow beside classical methods on natural and lab frames, and print Markdown tables.

    python examples/accuracy.py DATA

docs/dev/fit-method.md describes the folder. The peers need opencv-contrib-python-headless,
scikit-image and openpiv. With the plain opencv-python-headless, RLOF and DeepFlow are left out, and
without openpiv so is OpenPIV.
"""

import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import click
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon.cli.demo import motorcycle

# The checkout comes last, so that an installed flowrecon is the one that is scored.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks import flow_peers, lab_pairs, natural_pairs
from benchmarks.natural_pairs import Pair

Methods = dict[str, Callable[[Tensor, Tensor], Tensor]]
Clock = Callable[[], float]

_PEERS: dict[str, flow_peers.Peer] = {
    "DIS": flow_peers.dis,
    "DIS medium": flow_peers.dis_medium,
    "TV-L1": flow_peers.tvl1,
    "ilk": flow_peers.ilk,
}
if flow_peers.has_opencv_contrib():
    _PEERS |= {"RLOF": flow_peers.rlof, "DeepFlow": flow_peers.deepflow}
if find_spec("openpiv"):
    _PEERS["OpenPIV"] = flow_peers.openpiv


def _methods(fast_motion: str, *peers: str) -> Methods:
    return {
        "fit_flow": fr.fit_flow,
        "fast": partial(fr.fit_flow, motion=fast_motion, fast=True),
        **{name: flow_peers.in_one_call(_PEERS[name]) for name in peers if name in _PEERS},
    }


# The column "fast" is told the model, as the fast mode on a recording is once it has chosen.
NATURAL = _methods("objects", "RLOF", "DeepFlow", "DIS", "DIS medium", "TV-L1")
LAB = _methods("smooth", "DeepFlow", "DIS", "DIS medium", "ilk", "OpenPIV")


def precision_recall(found: Tensor, actual: Tensor) -> tuple[float, float]:
    hits = (found & actual).sum()
    return (hits / found.sum()).item(), (hits / actual.sum()).item()


def occlusion_scores(pair: Pair) -> list[float]:
    """The occluded share, then precision and recall of each method, in per cent."""
    assert pair.occluded is not None
    flow, backward = fr.fit_flow(pair.first, pair.second), fr.fit_flow(pair.second, pair.first)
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


def _means(rows: dict[str, list[float]], digits: int = 3) -> None:
    for group in ("middlebury", "piv", ""):
        if chosen := [row for name, row in rows.items() if name.startswith(group)]:
            _row(f"**{group or 'all'}, mean**", map(fmean, zip(*chosen, strict=True)), digits)
    if rows:
        columns = torch.tensor(list(rows.values()), dtype=torch.float64)
        _row("**all, geometric mean**", columns.log().mean(0).exp().tolist(), digits)


def _comparing(methods: Methods, chosen: list[Pair], clock: Clock, digits: int) -> None:
    if not chosen:
        return
    scene = motorcycle()[0][:, :128, :160]
    for method in methods.values():  # so that no time includes loading code
        method(scene, scene.roll(1, 2))
    print()
    _header(*(f"{name}, {unit}" for unit in ("px", "s") for name in methods))
    rows = {}
    for pair in chosen:
        errors, seconds = [], []
        for method in methods.values():
            start = clock()
            flow = method(pair.first, pair.second)
            seconds.append(clock() - start)
            errors.append(pair.error(flow))
        rows[pair.name] = errors + seconds
        _row(pair.name, rows[pair.name], digits)
    _means(rows, digits)


def _occlusions(chosen: list[Pair]) -> None:
    if marked := [pair for pair in chosen if pair.occluded is not None]:
        print()
        kinds = (f"{m}, {s} %" for m in ("range", "consistency") for s in ("precision", "recall"))
        _header("Occluded %", *kinds)
        for pair in marked:
            _row(pair.name, occlusion_scores(pair), 1)


def _refining(network: torch.nn.Module, chosen: list[Pair], clock: Clock) -> None:
    print()
    _header("Network, px", "Refined, px", "Refining, s")
    rows, hidden = {}, {}
    for pair in chosen:
        initial = fr.models.estimate_flow(network, pair.first, pair.second)
        start = clock()
        flows = initial, fr.fit_flow(pair.first, pair.second, initial=initial)
        seconds = clock() - start
        rows[pair.name] = [*(pair.error(flow) for flow in flows), seconds]
        _row(pair.name, rows[pair.name], 2)
        if pair.occluded is not None:
            hidden[pair.name] = [pair.error(flow, pair.occluded) for flow in flows]
    _means(rows)
    for name, errors in hidden.items():
        _row(f"{name}, occluded pixels", errors, 2)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", default="", metavar="TEXT", help="Keep the pairs with TEXT in their name.")
@click.option("--peers/--no-peers", default=True, help="Score the other methods too.")
@click.option("--cpu-time", is_flag=True, help="Use one thread and count its CPU time.")
@click.option(
    "--refine",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="WEIGHTS",
    help="Also score a published RAFT, before and after fit_flow refines its flow.",
)
def main(data: Path, only: str, peers: bool, cpu_time: bool, refine: Path | None) -> None:
    """Score fit_flow and its peers on the pairs under DATA and on the built-in ones."""
    clock = time.process_time if cpu_time else time.perf_counter
    if cpu_time:
        torch.set_num_threads(1)
    network = fr.models.RAFT.from_published(refine) if refine else None
    print(f"Backend: {fr.active_backend()}. Threads: {torch.get_num_threads()}.")
    natural, lab = (
        {name: method for name, method in methods.items() if peers or name not in _PEERS}
        for methods in (NATURAL, LAB)
    )
    chosen = [pair for pair in natural_pairs.pairs(data) if only in pair.name]
    _comparing(natural, chosen, clock, 3)
    _occlusions(chosen)
    _comparing(lab, [pair for pair in lab_pairs.pairs(data) if only in pair.name], clock, 4)
    if network is not None:
        _refining(network, chosen, clock)


if __name__ == "__main__":
    main()
