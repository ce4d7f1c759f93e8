"""``flowrecon eval``."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import click
import torch

import flowrecon as fr
from flowrecon.cli import _common, _files


class _Score(NamedTuple):
    """The scores are None where no pixel has a true flow."""

    name: str
    epe: float | None
    outlier_rate: float | None
    pixels: int


@click.command("eval")
@click.argument("flow", type=_common.PATH)
@click.argument("truth", type=_common.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@_common.device_option
def evaluate(flow: Path, truth: Path, as_json: bool, device: torch.device) -> None:
    """Score a flow against the truth: two files, or two folders.

    In folders, files are paired by name, whatever their formats. EPE is the mean end-point error
    in pixels. Fl is the share of pixels that are off by more than both 3 px and 5%.

    \b
      flowrecon eval flow.flo truth.png
      flowrecon eval flows truths --json
    """
    pairs = _pair_up(flow, truth)
    scores = [_score(name, *pairs[name], device) for name in _common.progress_bar(pairs)]
    known = [score for score in scores if score.pixels]
    mean = _combine("mean", known, None)
    pooled = _combine("pooled", known, [score.pixels for score in known])
    if as_json:
        totals = {total.pop("name"): total for total in (mean._asdict(), pooled._asdict())}
        click.echo(json.dumps({"files": [score._asdict() for score in scores], **totals}, indent=2))
    else:
        _print_table([*scores, mean, pooled] if len(scores) > 1 else scores)


def _pair_up(flow: Path, truth: Path) -> dict[str, tuple[Path, Path]]:
    for path in (flow, truth):
        path.stat()  # so that a missing folder is called missing
    if flow.is_dir() != truth.is_dir():
        raise ValueError(f"{flow} and {truth} must be two files or two folders.")
    if not flow.is_dir():
        return {flow.name: (flow, truth)}
    flows, truths = _files.flow_files(flow), _files.flow_files(truth)
    if missing := [path for name, path in truths.items() if name not in flows]:
        others = f", nor for {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{flow} has no flow for {missing[0]}{others}. Names must match.")
    if spare := [path for name, path in flows.items() if name not in truths]:
        others = f" and {len(spare) - 1} more" if len(spare) > 1 else ""
        warnings.warn(f"Left out for lack of a truth: {spare[0]}{others}.", stacklevel=1)
    return {name.as_posix(): (flows[name], path) for name, path in truths.items()}


def _score(name: str, flow_path: Path, truth_path: Path, device: torch.device) -> _Score:
    (flow, known), (truth, valid) = fr.read_flow(flow_path), fr.read_flow(truth_path)
    _common.check_same_size(flow_path, flow, truth_path, truth)
    if holes := int((valid & ~known).sum()):
        raise ValueError(
            f"{flow_path} is unknown at {holes:,} pixels that have a truth. "
            "Give a complete flow first, and the truth second."
        )
    if not valid.any():
        return _Score(name, None, None, 0)
    batch = [tensor[None].to(device) for tensor in (flow, truth, valid)]
    return _Score(name, fr.epe(*batch).item(), fr.outlier_rate(*batch).item(), int(valid.sum()))


def _combine(name: str, scores: list[_Score], weights: list[int] | None) -> _Score:
    if not scores:
        return _Score(name, None, None, 0)
    _, errors, rates, pixels = zip(*scores, strict=True)
    return _Score(name, fmean(errors, weights), fmean(rates, weights), sum(pixels))


def _print_table(scores: Iterable[_Score]) -> None:
    rows = [("File", "EPE", "Fl", "Pixels")]
    for name, error, rate, pixels in scores:
        figures = (f"{error:.3f}", f"{rate:.2%}") if pixels else ("-", "-")
        rows.append((click.format_filename(name), *figures, str(pixels)))
    width = max(len(row[0]) for row in rows)
    for name, *cells in rows:
        click.echo(name.ljust(width) + "".join(f"  {cell:>9}" for cell in cells))
