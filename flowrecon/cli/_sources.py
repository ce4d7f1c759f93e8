"""The options that say how a command reads its recordings."""

import functools
from collections.abc import Callable
from typing import Any

import click

from flowrecon.cli import _common
from flowrecon.io.recording import PAGES, PAIRS

_INDEX = click.IntRange(min=0)
_SPELLINGS = {"t": "time", "times": "time", "frames": "time", "c": "channels", "z": "planes"}
_SPELLINGS |= {"channel": "channels", "plane": "planes", "slices": "planes"}
_OPTIONS = {
    "channel": {"type": _INDEX, "help": "Take only this channel, from 0.  [default: all]"},
    "plane": {"type": _INDEX, "help": "Take only this plane, from 0.  [default: each by itself]"},
    "pages": {
        "type": _common.Names(PAGES, **_SPELLINGS),
        "help": "What a stack's pages are, where its files do not settle that.",
    },
    "pairs": {
        "type": _common.Names(PAIRS, doubleframe="double", doubleframes="double"),
        "help": "Pair each frame with the next, or 0 with 1, 2 with 3 and so on.  "
        "[default: as the files' names say]",
    },
    "join": {"is_flag": True, "help": "The files are parts of one recording."},
}


def options(command: Callable, without: str | None = None) -> Callable:
    """Give a command these options as one dict ``reading``, for `find_scenes` or `Recordings`.

    It holds only those that were given.
    """
    offered = {name: settings for name, settings in _OPTIONS.items() if name != without}

    @functools.wraps(command)
    def gathered(*args: Any, **given: Any) -> Any:
        values = {name: given.pop(name) for name in offered}
        reading = {name: v for name, v in values.items() if v is not None and v is not False}
        return command(*args, reading=reading, **given)

    for name, settings in reversed(offered.items()):
        click.option(f"--{name}", **settings)(gathered)  # type: ignore[arg-type]
    return gathered
