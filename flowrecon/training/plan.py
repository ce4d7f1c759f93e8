"""The options that decide a run's result. Its checkpoint keeps them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from flowrecon.models.registry import FIT, NETWORKS, defaults_of, name_of

RunOptions = dict[str, Any]

_ANCHOR = 0.5


def make_plan(
    given: RunOptions,
    start: nn.Module | None,
    processes: int,
    trained: bool = False,
    loss: nn.Module | None = None,
) -> RunOptions:
    """The options that were given, and the network's defaults for the rest.

    Args:
        given: ``tune`` and ``anchor`` overrule ``trained``.
        start: The first network, unless that is a new one of the registry.
        processes: Each needs a clip of the batch.
        trained: Whether the start follows motion, which by default decides that it is tuned.
        loss: The user's own, if any.
    """
    if loss is not None:
        given = {"recipe": "default"} | given
        if learns_from_fits(given):
            raise ValueError(f'The recipe "{FIT}" has no loss to replace. Give only one of them.')
    # The losses on frames were made for networks of PWC-Net's kind.
    usual = "lknet" if given.get("recipe", FIT) == FIT else "pwcnet-small"
    name = given.get("network", usual) if start is None else name_of(start)
    tune = given.get("tune", trained or "anchor" in given)
    if start is None and tune:
        option = "--anchor" if "anchor" in given else "--tune"
        raise ValueError(f"{option} holds a network near its start, so it needs --init.")
    plan = defaults_of(name, tune, given.get("recipe", FIT))._asdict()
    plan |= {"network": name, "seed": 0, "trained": trained}
    plan["batch"] = max(plan["batch"], processes)
    if start is not None:
        plan["init"] = fingerprint(start)
        plan["frozen"] = [k for k, weight in start.named_parameters() if not weight.requires_grad]
    if tune:
        plan["anchor"] = _ANCHOR
    return plan | {option: value for option, value in given.items() if option != "tune"}


def tunes(plan: Mapping[str, Any]) -> bool:
    """Whether the run tunes trained weights, and does not train a new network."""
    return "anchor" in plan


def anchors_weights(plan: Mapping[str, Any]) -> bool:
    """Whether the run's optimizer holds the network near its start."""
    return plan.get("optimizer") == "anchored-muon"


def learns_from_fits(plan: Mapping[str, Any]) -> bool:
    """Whether the run's labels are those of `fit_flow`."""
    return plan.get("recipe") == FIT


def new_network(plan: RunOptions) -> nn.Module:
    entry = NETWORKS[plan["network"]]
    torch.manual_seed(plan["seed"])
    return entry.kind(**entry.arguments)


def fingerprint(network: nn.Module) -> str:
    """A short hash of the network's weights."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        if isinstance(tensor, torch.Tensor):
            numbers = torch.view_as_real(tensor) if tensor.is_complex() else tensor
            digest.update(numbers.cpu().double().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]
