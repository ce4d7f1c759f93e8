"""``flowrecon eval``."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import click
import torch

from flowrecon.cli import _common, _files
from flowrecon.datasets.matching import match, without_frames
from flowrecon.datasets.scores import Score, Scoreboard
from flowrecon.motion.manifest import Sources


@click.command("eval")
@click.argument("flow", type=_common.PATH)
@click.argument("truth", type=_common.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@_common.encoding_option
@click.option(
    "--flow-encoding",
    type=_common.ENCODING,
    help="That of FLOW's files, if it differs. flowrecon writes kitti.",
)
@_common.device_option
def evaluate(
    flow: Path,
    truth: Path,
    as_json: bool,
    encoding: str | None,
    flow_encoding: str | None,
    device: torch.device,
) -> None:
    """Score a flow against the truth: two files, two folders, or a folder and a data set.

    In folders, files are paired by name, whatever their formats. EPE is the mean end-point error
    in pixels. Fl is the share of pixels that are off by more than both 3 px and 5%. A data set
    also gets its benchmark's own scores.

    \b
      flowrecon eval flow.flo truth.png
      flowrecon eval flows Sintel --json
    """
    board = Scoreboard(device, flow_encoding or encoding, encoding)
    list_flows = partial(_files.flow_files, keep=without_frames)
    for pair in _common.progress_bar(match(flow, truth, list_flows, Sources())):
        board.add(pair)
    scores, benchmark = board.files, board.benchmark()
    totals = board.total("mean", pooled=False), board.total("pooled", pooled=True)
    if as_json:
        result: dict[str, object] = {"files": [score._asdict() for score in scores]}
        result |= {fields.pop("name"): fields for fields in map(Score._asdict, totals)}
        click.echo(json.dumps(result | ({"benchmark": benchmark} if benchmark else {}), indent=2))
        return
    _common.print_table(_file_rows([*scores, *totals] if len(scores) > 1 else scores))
    if benchmark:
        click.echo()
        _common.print_table(_benchmark_rows(benchmark))


def _file_rows(scores: Iterable[Score]) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("File", "EPE", "Fl", "Pixels")]
    for name, error, rate, pixels in scores:
        figures = _figure("epe", error), _figure("outlier_rate", rate)
        rows.append((click.format_filename(name), *figures, str(pixels)))
    return rows


def _benchmark_rows(parts: Mapping[str, Mapping[str, float | None]]) -> list[Sequence[str]]:
    names = dict.fromkeys(name for scores in parts.values() for name in scores)
    rows = [(name, *(_figure(name, part.get(name)) for part in parts.values())) for name in names]
    return [("Benchmark", *parts), *rows]


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return format(value, "d" if name == "pairs" else ".2%" if "rate" in name else ".3f")
