"""Tells files apart by their content."""

import hashlib
import os
from pathlib import Path

_BLOCK_BYTES = 2**16


def digest(path: Path, blocks: int = 256) -> str:
    """A hash of the file's bytes, and not of its frames, which decoders may round differently.

    Of a file with more than ``blocks`` of 64 KiB, that many are spread over its length.
    """
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        total = hashlib.sha256(str(size).encode())
        for start in range(0, size, max(_BLOCK_BYTES, size // blocks)):
            file.seek(start)
            total.update(file.read(_BLOCK_BYTES))
    return total.hexdigest()[:20]
