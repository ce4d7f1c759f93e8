"""What the long studies of training share: results that outlast a run, and their table."""

import csv
import json
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from flowrecon.io.atomic import atomic_path
from flowrecon.models.runs.folder import LOG

# From two (C, H, W) frames to their (2, H, W) flow.
Estimator = Callable[[Tensor, Tensor], Tensor]


def zero_flow(first: Tensor, second: Tensor) -> Tensor:
    return first.new_zeros(2, *first.shape[1:])


def log_of(run: Path) -> list[dict[str, str]]:
    with (run / LOG).open(encoding="utf-8") as log:
        return [*csv.DictReader(log)]


def logged_seconds(run: Path) -> float:
    """How long a run has trained, including the time before it was resumed."""
    return float(log_of(run)[-1]["seconds"])


def rank_correlation(these: Sequence[float], those: Sequence[float]) -> float:
    """Spearman's coefficient. Equal values share a rank."""

    def ranks(values: Sequence[float]) -> list[float]:
        return [sum((other < v) + (other <= v) for other in values) for v in values]

    return statistics.correlation(ranks(these), ranks(those))


def remembered(path: Path, settings: Mapping[str, Any], compute: Callable[[], Any]) -> Any:
    """The result that this JSON file holds for these settings. Without one, it is computed now."""
    key = json.dumps(settings, sort_keys=True, default=str)
    if path.exists() and (stored := json.loads(path.read_text()))["settings"] == key:
        return stored["result"]
    result = compute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as partial:
        partial.write_text(json.dumps({"settings": key, "result": result}, indent=1))
    return result


def markdown(columns: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """A table whose first ``labels`` columns hold text, and whose others hold numbers."""
    rules = ["---"] * labels + ["--:"] * (len(columns) - labels)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (columns, rules, *rows))
