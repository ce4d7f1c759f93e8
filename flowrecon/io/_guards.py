"""What every reader and writer checks: extensions, size limits, and errors that name the file."""

import importlib
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

# Twice an 8K frame, and 512 MiB as a float32 flow.
MAX_FILE_PIXELS = 2**26

# These would print their remarks on a file, unless the program has set up logging.
for _name in ("imagecodecs", "tifffile"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


def known_suffix(path: Path, suffixes: Collection[str]) -> str:
    suffix = path.suffix.lower()
    if suffix not in suffixes:
        raise ValueError(
            f"{path}: the extension must be one of {', '.join(suffixes)}, "
            f"but is {path.suffix or 'missing'}."
        )
    return suffix


def check_frame_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise ValueError(f"the width and height must be positive, but are {width} and {height}.")
    if height * width > MAX_FILE_PIXELS:
        raise ValueError(
            f"the size is {width}x{height}, but the limit is {MAX_FILE_PIXELS:,} pixels."
        )


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def read_raster(file: BinaryIO, size: int, *, allow_more: bool = False) -> bytes:
    """Read the ``size`` bytes that a header promised, once the file is known to hold them."""
    left = bytes_left(file)
    if left < size or (left > size and not allow_more):
        cause = "cut short" if left < size else "too long"
        raise ValueError(
            f"the file is {cause}: its header calls for {size:,} bytes of data, "
            f"but {left:,} follow."
        )
    return file.read(size)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name in front of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error.__cause__


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turn the many exceptions with which other libraries meet a damaged file into ValueError."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ValueError(f"cannot be read as {kind}: {' '.join(detail.split())}") from error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} need the package {module}. "
            f"Install it with: pip install 'flowrecon[{extra}]'"
        ) from error
