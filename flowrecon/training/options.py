"""Checks the arguments of `train`, before anything is read or written."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset

from flowrecon._core import checks
from flowrecon._core.modules import is_lazy
from flowrecon.io.destinations import Folder
from flowrecon.io.paths import as_path, is_listed
from flowrecon.io.recording import PAGES, PAIRS
from flowrecon.models.registry import FIT
from flowrecon.objective import UnsupervisedLoss
from flowrecon.objective.recipes import RECIPES
from flowrecon.training.pace import MOST_STEPS

RECIPE_NAMES = FIT, *RECIPES
PRECISIONS = "auto", "float32", "bfloat16", "float16"
# The least and the greatest value of each option that is an integer, or a pair of them.
LIMITS = {
    "steps": (1, MOST_STEPS),
    "every": (1, MOST_STEPS),
    "batch": (1, 2**16),
    "seed": (0, 2**32),
    "workers": (0, 64),
    "crop": (16, 4096),
    "length": (2, 16),
}
_MOST_MINUTES = 10**6
# The log has these columns beside the terms of the loss.
_COLUMNS = ["step", "seconds", "anchor", "reconstruction", "inconsistency", "score", "spread"]


def _integer(name: str, value: Any) -> int:
    return checks.check_integer(name, value, *LIMITS.get(name, (0, None)))


def _crop(name: str, value: Any) -> tuple[int, ...]:
    return tuple(_integer(name, side) for side in checks.check_size(name, value))


def _positive(name: str, value: Any) -> float:
    return float(checks.check_number(name, value))


def _minutes(name: str, value: Any) -> float:
    if (minutes := _positive(name, value)) > _MOST_MINUTES:
        raise ValueError(f"{name} must be at most {_MOST_MINUTES:,}, but got {minutes:g}.")
    return minutes


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value := checks.plain(value), bool):
        raise TypeError(f"{name} must be True or False, but got {value!r}.")
    return value


def _choice(choices: Iterable[str], name: str, value: Any) -> str:
    checks.check_choice(name, value, tuple(choices))
    return str(value)


def _precision(name: str, value: Any) -> str:
    return _choice(PRECISIONS, name, str(value).removeprefix("torch."))


def check_path(name: str, value: Any) -> Path:
    if isinstance(value, str) and not value:
        raise ValueError(f"{name} is an empty path.")
    return value if isinstance(value, Folder) else as_path(name, value)


def _paths(name: str, value: Any) -> list[Path]:
    return [check_path(name, each) for each in (value if is_listed(value) else [value])]


def _device(name: str, value: Any) -> torch.device | None:
    if value == "auto":
        return None
    try:
        torch.ones(1, device=(device := torch.device(value))).item()
    except Exception as error:  # each kind of device fails with an exception of its own
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ValueError(f"{name} is {value!r}, which torch cannot use: {cause}.") from None
    return device


def _function(name: str, value: Any) -> Callable[[str], object]:
    if not callable(value):
        raise TypeError(f"{name} must be a function that takes a message, but got {value!r}.")
    return value


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("steps", "batch", "seed", "every", "workers", "channel", "plane"), _integer),
    **dict.fromkeys(("rate", "anchor"), _positive),
    **dict.fromkeys(("tune", "join"), _flag),
    "minutes": _minutes,
    "length": _integer,
    "crop": _crop,
    "recipe": partial(_choice, RECIPE_NAMES),
    "pages": partial(_choice, PAGES),
    "pairs": partial(_choice, PAIRS),
    "precision": _precision,
    "init": check_path,
    "score": _paths,
    "device": _device,
    "say": _function,
}
# What other libraries call some of them.
_SYNONYMS = {
    "lr": "rate",
    "learning_rate": "rate",
    "epochs": "steps",
    "max_time": "minutes",
    "num_workers": "workers",
}


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options in their usual types, without those that are ``None``."""
    for name in options:
        if name not in _CHECKS:
            near = [_SYNONYMS[name]] if name in _SYNONYMS else get_close_matches(name, _CHECKS, 1)
            hint = f"Did you mean {near[0]}?" if near else f"It has {', '.join(sorted(_CHECKS))}."
            raise TypeError(f"train has no option {name!r}. {hint}")
    given = {name: _CHECKS[name](name, v) for name, v in options.items() if v is not None}
    if "anchor" in given and given.get("tune") is False:
        raise ValueError("--anchor is for tuning, so it does not go with --no-tune.")
    if "minutes" in given and "steps" in given:
        raise ValueError("--minutes and --steps both say how long the run is. Give only one.")
    if given.get("join") is False:  # a run stores only the options that differ from Recording's
        del given["join"]
    return given


def check_sources(sources: Any) -> list[Path | list[Path]]:
    """Each source as a path, or as the list of its pictures."""
    if isinstance(sources, (Dataset, torch.Tensor)) or hasattr(sources, "stream"):
        raise TypeError(
            f"sources must be paths, but got a {type(sources).__name__}. Pass the files or the "
            "folder that it is made from, since a run reads its own crops from them."
        )
    listed = sources if is_listed(sources) else [sources]
    return [(_paths if is_listed(source) else check_path)("a source", source) for source in listed]


def check_loss(loss: Any, network: object) -> None:
    if loss is None:
        return
    hint = " Pass a recipe's name as recipe=." if isinstance(loss, str) else ""
    checks.check_kind("loss", loss, UnsupervisedLoss, "an UnsupervisedLoss", hint)
    if is_lazy(loss):
        raise ValueError("loss has a lazy layer without weights. Call it once before you pass it.")
    if taken := [name for name in loss.terms if name in _COLUMNS]:
        raise ValueError(f"The log has a column {taken[0]} of its own. Rename that term of loss.")
    if isinstance(network, nn.Module) and set(loss.parameters()) & set(network.parameters()):
        raise ValueError("loss must share no parameter with network, since a run trains a copy.")
