"""Score fit_flow beside four classical methods, and print Markdown tables.

    python examples/accuracy.py DATA

docs/fit.md describes the folder. The peers need opencv-contrib-python-headless and scikit-image.
With the plain opencv-python-headless, RLOF and DeepFlow are left out.
"""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean

import click
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon.cli.demo import motorcycle

# The checkout comes last, so that an installed flowrecon is the one that is scored.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.flow_peers import deepflow, dis, has_opencv_contrib, in_one_call, rlof, tvl1
from benchmarks.natural_pairs import Pair, pairs

_PEERS = {"RLOF": rlof, "DeepFlow": deepflow} if has_opencv_contrib() else {}
_PEERS |= {"DIS": dis, "TV-L1": tvl1}
METHODS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "fit_flow": fr.fit_flow,
    **{name: in_one_call(peer) for name, peer in _PEERS.items()},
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


def _refining(network: torch.nn.Module, chosen: list[Pair], clock: Callable[[], float]) -> None:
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
        rows[pair.name] = [pair.error(flow) for flow in flows] + seconds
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
