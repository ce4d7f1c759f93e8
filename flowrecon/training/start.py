"""The network that a run starts from, however the user has named it."""

import copy
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from flowrecon._core.checks import check_kind
from flowrecon._core.modules import detached_results
from flowrecon.models import factory
from flowrecon.models.loading import find
from flowrecon.models.registry import NETWORKS, class_of, name_of
from flowrecon.network import channels_of, expect_rgb


class Start(NamedTuple):
    """A network that is the run's own to change, and the name that builds one like it, if any."""

    network: nn.Module
    factory: str | None


def check_network(network: object) -> None:
    if isinstance(network, str):
        if network not in NETWORKS and not factory.is_factory(network):
            raise ValueError(
                f"--network must be one of {', '.join(NETWORKS)}, or a function as "
                f"package.module:factory, but got {network!r}. Name stored weights with --init."
            )
    else:
        hint = " Call it, and pass the result." if callable(network) else ""
        hint = " Pass stored weights as init=." if isinstance(network, Path) else hint
        check_kind("network", network, nn.Module | None, "an nn.Module, a name or None", hint)


def open_start(network: nn.Module | str | None, init: Path | None, seed: int) -> Start | None:
    """``None`` stands for a new network of flowrecon's, which the plan describes."""
    built, name = None, None
    torch.manual_seed(seed)  # for a factory's weights, and those that lazy layers have yet to draw
    if isinstance(network, nn.Module):
        built = copied(factory.conforming(network))
    elif network is not None and network not in NETWORKS:
        built, name = factory.build(network), network
    if init is not None:
        if built is None and not init.exists() and str(init).startswith("ptlflow:"):
            name = ":".join(str(init).split(":")[:2])
        built = find(init, built).network
    if built is None:
        return None
    if isinstance(network, str) and network in NETWORKS and network != name_of(built):
        raise ValueError(f"--network is {network}, but --init holds a {name_of(built)}.")
    if class_of(built) and channels_of(built) not in (None, 1, 3):
        raise ValueError(f"The network takes {built.channels} channels, not grey or RGB frames.")
    if not any(weight.requires_grad for weight in built.parameters()):
        raise ValueError("The network has no parameter that requires a gradient.")
    expect_rgb(built)
    return Start(built.float(), name)


def copied(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network, detached_results(network))
