"""The options that decide a run's result. Its checkpoint keeps them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowrecon.models.registry import NETWORKS, name_of
from flowrecon.network import channels_of

RunOptions = dict[str, Any]

_ANCHOR = 0.5


def make_plan(given: RunOptions, start: nn.Module | None, processes: int) -> RunOptions:
    """The options that were given, and the network's defaults for the rest."""
    name = given.get("network", "pwcnet-small") if start is None else name_of(start)
    if given.get("network", name) != name:
        raise ValueError(f"--network is {given['network']}, but --init holds a {name}.")
    if start is None and "anchor" in given:
        raise ValueError("--anchor holds a network near its start, so it needs --init.")
    if start is not None and channels_of(start) not in (None, 1, 3):
        raise ValueError(f"--init takes frames of {start.channels} channels, not grey or RGB ones.")
    defaults = NETWORKS[name].from_scratch if start is None else NETWORKS[name].from_weights
    plan = defaults._asdict() | {"network": name, "recipe": "default", "seed": 0}
    plan["batch"] = max(plan["batch"], processes)
    return plan | ({} if start is None else {"anchor": _ANCHOR}) | given


def check_repeats(path: Path, stored: Mapping[str, Any], given: RunOptions, advice: str) -> None:
    for name, value in given.items():
        if stored.get(name) != value:
            raise ValueError(f"{path} has {name}={stored.get(name)}, not {value}. {advice}")


def new_network(plan: RunOptions) -> nn.Module:
    entry = NETWORKS[plan["network"]]
    torch.manual_seed(plan["seed"])
    return entry.kind(**entry.arguments)


def fingerprint(network: nn.Module) -> str:
    """A short hash of the network's weights."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.double().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]
