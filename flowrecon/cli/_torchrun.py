"""Lets the processes that torchrun starts do one command together, and end together."""

import traceback
from collections.abc import Callable
from typing import Any

import click

from flowrecon.cli import _errors, _memory
from flowrecon.motion.team import Dismissed, Helper, Leader, joined
from flowrecon.training import devices

_KEY = "flowrecon.team"


class Command(click.Command):
    """Only the first process shows the error of any of them, and it does so before they end."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        devices.claim_gpu()  # before --device is tried out
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        invoke = super().invoke
        if devices.process_count() == 1:
            return invoke(ctx)
        with joined() as member, _errors.terminating():
            ctx.meta[_KEY] = member
            if isinstance(member, Helper):
                return _help(member, ctx, invoke)
            try:
                with _errors.one_line(), _memory.advising(ctx):
                    return invoke(ctx)
            except click.ClickException as error:
                error.show()
                raise click.exceptions.Exit(error.exit_code) from None


def team() -> Leader | Helper | None:
    """This process's part in the command that is running, if there are several."""
    return click.get_current_context().meta.get(_KEY)


def _help(helper: Helper, ctx: click.Context, invoke: Callable[[click.Context], Any]) -> None:
    try:
        with _errors.one_line(), _memory.advising(ctx):
            try:
                invoke(ctx)
            except (KeyboardInterrupt, SystemExit):
                helper.fail("it was interrupted.")
    except Dismissed:
        pass
    except click.ClickException as error:
        helper.fail(error.format_message())
    except Exception as error:
        traceback.print_exc()
        helper.fail(f"{type(error).__name__}: {error}")
    if helper.wait():
        raise click.exceptions.Exit(1)
