"""The files of a run's folder, and the check that stored weights are sound."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from flowrecon.models.checkpoint import read_extra
from flowrecon.models.runs.divergence import has_diverged, has_finite_weights
from flowrecon.models.runs.state import is_a_run, migrated

BEST, LAST, START, LOG = "best.pt", "checkpoint.pt", "start.pt", "log.csv"
CURVE, VERDICT = "curve.png", "verdict.txt"
_CURE = "Train anew in another folder, at a lower --rate."


def weights_in(folder: Path) -> Path | None:
    """The file with a run's best weights, if there is one."""
    if (folder / BEST).exists():
        return folder / BEST
    # The training script of earlier releases kept only its last weights.
    return folder / LAST if (folder / LAST).exists() and (folder / LOG).exists() else None


def check_folder(folder: Path) -> None:
    """Refuse the folder of a run that diverged."""
    _check_run(folder / LAST, _extra(folder / LAST))


def check_weights(network: nn.Module, path: Path, extra: dict[str, Any]) -> None:
    """Refuse a file's weights if they are not finite, or a run of any release had diverged."""
    if not has_finite_weights(network):
        raise ValueError(f"{path}: some weights are NaN or infinite. {_CURE}")
    _check_run(path, extra)
    if _is_a_row(extra) and not _is_sound(extra):
        raise ValueError(f"{path} is from a run that had diverged. {_CURE}")


def is_untrained(extra: dict[str, Any]) -> bool:
    """Whether a run kept its random first weights, since no step scored better."""
    return _is_a_row(extra) and bool(extra.get("untrained"))


def _extra(path: Path) -> dict[str, Any]:
    """What a checkpoint holds beside its weights. Any other file holds nothing."""
    with suppress(FileNotFoundError, ValueError):
        return read_extra(path)
    return {}


def _is_a_row(extra: dict[str, Any]) -> bool:
    """Whether this is the row of the log that a run stores with its best weights."""
    numbers = all(isinstance(value, (int, float)) for value in extra.values())
    return numbers and {"step", "reconstruction", "inconsistency"} <= extra.keys()


def _is_sound(row: dict[str, Any]) -> bool:
    """Only a run of version 1, whose rows have no spread, could keep weights that had diverged."""
    return "spread" in row or not row["step"] or not has_diverged(row)


def advice_after_divergence(folder: Path) -> str:
    row = _extra(folder / BEST)
    if not (_is_a_row(row) and row["step"] and _is_sound(row)):
        return _CURE
    return f"{_CURE} To use the weights of step {row['step']}, name {folder / BEST} itself."


def _check_run(path: Path, extra: dict[str, Any]) -> None:
    if is_a_run(extra) and (step := migrated(path, extra)["diverged"]):
        advice = advice_after_divergence(path.parent)
        raise ValueError(f"The run in {path.parent} diverged before step {step}. {advice}")
