"""Reads the notes that folders of flows had before they had a manifest.

A note is an extended attribute of its flow. Where the system has none, it is a line of JSON in the
user's cache, in one file for each folder, and the last line for a flow counts.
"""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from flowrecon.io.digest import digest
from flowrecon.io.image import read_picture
from flowrecon.io.recording import Recording

_DAMAGED = ValueError, KeyError, TypeError  # as a line is that a killed run cut short


class Note(NamedTuple):
    source: str  # the file of the first frame
    digests: list[str]  # of the files of both frames, which may since have moved
    settings: dict[str, Any]


class Notes:
    def __init__(self) -> None:
        self._cached, self._digest = cache(_read_cache), lru_cache(4)(digest)
        self._has_pages_for_frames = cache(_has_pages_for_frames)

    def read(self, flow: Path) -> Note | None:
        """None also if another program has since replaced the flow."""
        try:
            line = os.getxattr(flow, "user.flowrecon")
        except (AttributeError, OSError):
            line = self._cached(flow.parent).get(flow.name, b"")
        with suppress(*_DAMAGED):
            fields = json.loads(line)
            if fields["mark"] == digest(flow, blocks=2):
                return Note(*(fields[name] for name in Note._fields))
        return None

    def fits(self, note: Note, recording: Recording, first: int) -> bool:
        """Whether the note is of the pair that begins at this frame."""
        frames = range(len(recording))[first : first + 2]
        digests = [self._digest(recording.origin(frame)) for frame in frames]
        return note.digests == digests and self._has_pages_for_frames(recording)


def _has_pages_for_frames(recording: Recording) -> bool:
    """Flows with notes took each page for a frame, even if it was one of a frame's channels."""
    path = recording.origin(0)
    is_stack = path.suffix.lower() in (".tif", ".tiff")
    return not is_stack or read_picture(path).channels >= len(recording[0])


def _read_cache(folder: Path) -> dict[str, bytes]:
    name = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:20]
    lines = {}
    with suppress(OSError, RuntimeError):  # the second if the user has no home
        top = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        for line in (top / "flowrecon" / f"{name}.jsonl").read_bytes().splitlines():
            with suppress(*_DAMAGED):
                lines[json.loads(line)["flow"]] = line
    return lines
