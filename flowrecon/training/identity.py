"""Tells whether a run resumes on the frames with which it began. They may have moved."""

import hashlib
import os
from pathlib import Path
from typing import Any

from flowrecon.io.digest import digest
from flowrecon.training.pairs import Pairs

Identity = dict[str, Any]


def identify(pairs: Pairs, stored: Identity | None) -> Identity:
    """The number of pairs in each source, a hash of their files, and the movies taken from those.

    Its ``files`` keep each file's own hash under its path, size and times of change. So a file that
    is as ``stored`` knows it is not read again.
    """
    before, files = (stored or {}).get("files", {}), {}
    total = hashlib.sha256()
    for path in pairs.paths():
        if (stamp := _stamp(path)) not in files:
            files[stamp] = before.get(stamp) or _hash(path)
        total.update(files[stamp].encode())
    movies = [name for span in pairs.recordings._spans for name in span.scene.frames.data_sets]
    return {"pairs": pairs.counts, "hash": total.hexdigest(), "files": files, "movies": movies}


def is_same(stored: Identity, found: Identity, pairs: Pairs) -> bool:
    # An older run did not record which movies of an HDF5 file it took.
    if any(stored[key] != found[key] for key in ("pairs", "movies") if key in stored):
        return False
    if "hash" in stored:
        return stored["hash"] == found["hash"]
    # Before version 3, a run knew only the first file of some of its scenes.
    spans = pairs.recordings._spans
    firsts = [span.scene.frames.origin(0) for span in spans[:: 1 + len(spans) // 16]]
    return stored["first_files"] == list(map(digest, firsts))


def _stamp(path: Path) -> str:
    """It is hashed, so that a checkpoint does not tell where the recordings lie."""
    status = path.stat()
    text = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {os.path.realpath(path)}"
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
