"""Turns errors, warnings and Ctrl-C into one line each."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from tqdm import tqdm

from flowrecon.cli import _memory

_INTERRUPTED = 130  # the shell's status for SIGINT


class OneLineGroup(click.Group):
    """A group whose commands report a mistake without a traceback or a usage text."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with one_line():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with one_line(), _memory.advising(ctx), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return super().invoke(ctx)


@contextmanager
def one_line() -> Iterator[None]:
    """Turn the errors that a user can cause into those that click shows in one line."""
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.UsageError as error:
        raise click.UsageError(_flatten(error.format_message())) from None
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else error
        raise click.ClickException(_flatten(cause)) from None
    except (ValueError, ImportError) as error:
        raise click.ClickException(_flatten(error)) from None
    except KeyboardInterrupt:
        click.echo("Interrupted. Finished files are kept.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED) from None


@contextmanager
def terminating() -> Iterator[None]:
    """Let SIGTERM, which a cluster sends at its time limit, tidy up as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _flatten(message: object) -> str:
    """The message in one line, followed by an exception's notes."""
    text = "\n".join([str(message), *getattr(message, "__notes__", ())])
    return " ".join(line.strip() for line in text.splitlines())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    with tqdm.external_write_mode():
        click.echo(f"Warning: {_flatten(message)}", err=True)
