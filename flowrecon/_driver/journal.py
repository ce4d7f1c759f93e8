"""Notes what each flow was made from, so that a resumed run keeps only its own.

No file is added in or beside an output folder, which programs list and people zip. A note is an
extended attribute of its flow. Where the system has none, it is a line of JSON in the user's cache,
in one file for each folder. Runs that share a folder only append, and the last line counts.
"""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_ATTRIBUTE = "user.flowrecon"
_BLOCK_BYTES = 2**16
_DAMAGED = ValueError, KeyError, TypeError  # as a line is that a killed run cut short


class Note(NamedTuple):
    source: str  # the file of the first frame
    digests: list[str]  # of the files of both frames, which may since have moved
    settings: Mapping[str, Any]


class Journal:
    """Reads and writes notes. Once it has read a folder's cache, it does not look again."""

    def __init__(self) -> None:
        self._cached: dict[Path, dict[str, bytes]] = {}
        self._warned = False

    def read(self, flow: Path) -> Note | None:
        """None also if another program has since replaced the flow."""
        try:
            line = os.getxattr(flow, _ATTRIBUTE)
        except (AttributeError, OSError):
            if flow.parent not in self._cached:
                self._cached[flow.parent] = _read_cache(flow.parent)
            line = self._cached[flow.parent].get(flow.name, b"")
        with suppress(*_DAMAGED, FileNotFoundError):
            fields = json.loads(line)
            if fields["mark"] == digest(flow, blocks=2):
                return Note(*(fields[name] for name in Note._fields))
        return None

    def write(self, flow: Path, note: Note) -> None:
        fields = {"flow": flow.name, "mark": digest(flow, blocks=2), **note._asdict()}
        line = json.dumps(fields).encode()
        with suppress(AttributeError, OSError):
            return os.setxattr(flow, _ATTRIBUTE, line)
        try:
            cache = _cache(flow.parent)
            cache.parent.mkdir(parents=True, exist_ok=True)
            with cache.open("ab", buffering=0) as file:
                file.write(b"\n" + line)  # the break comes first, to end a line that was cut short
        except (OSError, RuntimeError) as error:  # the second if the user has no home
            if not self._warned:
                self._warned = True
                message = f"--resume will not be able to tell where these flows came from: {error}"
                warnings.warn(message, stacklevel=1)


def _cache(folder: Path) -> Path:
    top = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:20]
    return top / "flowrecon" / f"{name}.jsonl"


def _read_cache(folder: Path) -> dict[str, bytes]:
    lines = {}
    with suppress(OSError, RuntimeError), _cache(folder).open("rb") as file:
        for line in file:
            with suppress(*_DAMAGED):
                lines[json.loads(line)["flow"]] = line
    return lines


def digest(path: Path, blocks: int = 256) -> str:
    """Of the file's bytes, since decoders may round differently on another machine.

    Of a file with more than ``blocks`` of 64 KiB, that many are spread over its length.
    """
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        total = hashlib.sha256(str(size).encode())
        for start in range(0, size, max(_BLOCK_BYTES, size // blocks)):
            file.seek(start)
            total.update(file.read(_BLOCK_BYTES))
    return total.hexdigest()[:20]
