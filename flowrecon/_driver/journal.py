"""Notes what each flow in a folder was made from, so that a resumed run keeps only its own.

A hidden file gains one line of JSON for each flow. Runs that share the folder only append, and the
last line about a flow counts.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

NAME = ".flowrecon.jsonl"
# A file up to 16 MiB is read whole. Of a longer one, this many blocks are spread over its length.
_BLOCKS, _BLOCK_BYTES = 256, 2**16


class Note(NamedTuple):
    source: str  # the file of the first frame
    digests: list[str]  # of the files of both frames, which may since have moved
    settings: Mapping[str, Any]


def read(folder: Path) -> dict[str, Note]:
    """By each flow's path within the folder. A folder without a journal has no notes."""
    notes = {}
    with suppress(FileNotFoundError), (folder / NAME).open("rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):  # cut short when its run was killed
                fields = json.loads(line)
                notes[fields["flow"]] = Note(*(fields[name] for name in Note._fields))
    return notes


def append(folder: Path, flow: str, note: Note) -> None:
    # The line break comes first, to end any line that was cut short.
    with (folder / NAME).open("ab", buffering=0) as file:
        file.write(b"\n" + json.dumps({"flow": flow, **note._asdict()}).encode())


def digest(path: Path) -> str:
    """Of the file's bytes, since decoders may round differently on another machine."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        total = hashlib.sha256(str(size).encode())
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            total.update(file.read(_BLOCK_BYTES))
    return total.hexdigest()[:20]
