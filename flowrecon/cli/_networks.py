"""The options that name a network, opening one, and the errors of a user's own."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import torch

from flowrecon.cli import _common
from flowrecon.models import factory, load
from flowrecon.models.registry import NETWORKS

builder_option = click.option(
    "--network",
    "builder",
    metavar="MODULE:FACTORY",
    help="A function that returns your own network, into which the weights are loaded.",
)


class Name(_common.Names):
    """One of flowrecon's networks, or a factory, whose name has a colon."""

    def __init__(self) -> None:
        super().__init__(NETWORKS)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return super().convert(value, param, ctx)
        except click.BadParameter:
            return value  # train says what is wrong with it


def opened(weights: Path, builder: str | None) -> tuple[torch.nn.Module, str | None]:
    """The network of these weights, and the factory that built it, which may stand for them."""
    if builder is None and _names_a_factory(weights):
        return _build(str(weights)), str(weights)
    return load(weights, None if builder is None else _build(builder)), builder


def set_iterations(network: Any, weights: Path, iterations: int | None) -> int | None:
    """Apply ``--iterations``, and give the network's own number, if it has one."""
    if type(usual := getattr(network, "iterations", None)) is int:
        network.iterations = iterations or usual
        return usual
    reason = f"is for RAFT and its like, but the network of {weights} has no attribute iterations"
    _common.refuse(reason, iterations=iterations)
    return None


def _names_a_factory(weights: Path) -> bool:
    """A path that exists wins, and ptlflow:MODEL would be a model without weights."""
    name = str(weights)
    return factory.is_factory(name) and not (weights.exists() or name.startswith("ptlflow:"))


def _build(name: str) -> torch.nn.Module:
    torch.manual_seed(0)  # what the factory leaves random must not change between runs
    return factory.build(name)


@contextmanager
def explaining() -> Iterator[None]:
    """Report a broken contract in one line. An error in the user's code keeps its traceback."""
    try:
        yield
    except TypeError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") not in (
            "flowrecon.network",
            "flowrecon.models.estimate",
        ):
            raise
        raise ValueError(str(error)) from None
