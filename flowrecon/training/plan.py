"""The options that decide a run's result. Its checkpoint keeps them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowrecon.models import RAFT, PWCNet
from flowrecon.models.checkpoint import Network

Plan = dict[str, Any]

NETWORKS: dict[str, tuple[type[Network], str]] = {
    "pwcnet-small": (PWCNet, "small"),
    "pwcnet": (PWCNet, "paper"),
    "raft-small": (RAFT, "small"),
    "raft": (RAFT, "large"),
}
_COLUMNS = "steps", "batch", "crop", "rate"
_FROM_SCRATCH = {
    "pwcnet-small": (4800, 4, (96, 128), 3e-3),
    "pwcnet": (50_000, 4, (256, 320), 1e-4),
    "raft-small": (20_000, 4, (192, 256), 2e-4),
    "raft": (50_000, 4, (256, 320), 2e-4),
}
_FROM_WEIGHTS = {
    "pwcnet-small": (1000, 4, (96, 128), 1e-3),
    "pwcnet": (800, 1, (192, 256), 5e-5),
    "raft-small": (800, 1, (192, 256), 2e-4),
    "raft": (800, 1, (192, 256), 5e-5),
}
_ANCHOR = 0.5


def make_plan(given: Plan, start: Network | None, processes: int) -> Plan:
    """The options that were given, and the network's defaults for the rest."""
    name = given.get("network", "pwcnet-small") if start is None else name_of(start)
    if given.get("network", name) != name:
        raise ValueError(f"--network is {given['network']}, but --init holds a {name}.")
    if start is None and "anchor" in given:
        raise ValueError("--anchor holds a network near its start, so it needs --init.")
    if start is not None and start.channels not in (1, 3):
        raise ValueError(f"--init takes frames of {start.channels} channels, not grey or RGB ones.")
    row = (_FROM_SCRATCH if start is None else _FROM_WEIGHTS)[name]
    plan: Plan = dict(zip(_COLUMNS, row, strict=True))
    plan |= {"network": name, "recipe": "default", "seed": 0}
    plan["batch"] = max(plan["batch"], processes)
    return plan | ({} if start is None else {"anchor": _ANCHOR}) | given


def check_repeats(path: Path, stored: Mapping[str, Any], given: Plan, advice: str) -> None:
    for name, value in given.items():
        if stored.get(name) != value:
            raise ValueError(f"{path} has {name}={stored.get(name)}, not {value}. {advice}")


def new_network(plan: Plan) -> Network:
    kind, size = NETWORKS[plan["network"]]
    torch.manual_seed(plan["seed"])
    return kind(size)


def name_of(network: Network) -> str:
    return next(name for name, known in NETWORKS.items() if known == (type(network), network.size))


def fingerprint(network: nn.Module) -> str:
    """Of its weights."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.double().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]
