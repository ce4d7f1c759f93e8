"""The option that names a network, and the errors of a user's own."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from flowrecon.cli import _common
from flowrecon.models.registry import NETWORKS


class Name(_common.Names):
    """One of flowrecon's networks, or a factory, whose name has a colon."""

    def __init__(self) -> None:
        super().__init__(NETWORKS)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return super().convert(value, param, ctx)
        except click.BadParameter:
            return value  # train says what is wrong with it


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
