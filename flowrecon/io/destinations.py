"""Checks where output may go, before any work starts."""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from flowrecon.io._guards import known_suffix
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.io.paths import IMAGE_SUFFIXES
from flowrecon.io.video import VIDEO_SUFFIXES

# Whoever ends a name like this means a file, though we write none of these.
_OTHER_SUFFIXES = ".gif .apng .avif .heic .exr .svg .pdf .m4v .mpg .mpeg .wmv .flv .ts .h5 .hdf5 "
_OTHER_SUFFIXES += ".mat .nc .pt .pth .pkl .csv .json .txt .zip .tar .gz"


class Folder(type(Path())):  # type: ignore[misc]
    """A path that was typed with a slash at its end, so no file was meant."""


def check_file(path: Path, suffixes: Collection[str], force: bool) -> None:
    """Require that a file can be written at ``path``, and may be."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, but a file's name is needed.")
    known_suffix(path, suffixes)
    check_free([path], force)
    existing = next(folder for folder in Path(os.path.realpath(path)).parents if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise ValueError(f"{path}: {existing} is not a folder that can be written to.")


def check_folder(path: Path, instead: str = "a folder") -> None:
    """Require a folder, or a name for a new one that was not meant for a file."""
    suffixes = (*FLOW_SUFFIXES, *IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *_OTHER_SUFFIXES.split())
    like_a_file = path.suffix.lower() in suffixes and not isinstance(path, Folder)
    if not path.is_dir() and (path.exists() or like_a_file):
        raise ValueError(f"{path} names a file, but several are written. Give {instead}.")


def check_free(paths: Iterable[Path], force: bool) -> None:
    for path in paths:
        if not force and path.exists():
            raise ValueError(f"{path} exists. Pass --force to replace it.")


def check_apart(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Not even --force lets an output replace an input, or another output."""
    taken = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        real = os.path.realpath(path)
        if real in taken:
            raise ValueError(f"{path} is also an input or another output. Choose another name.")
        taken.add(real)


def free_bytes(path: Path) -> int:
    """The room on the disk where ``path`` lies, or will."""
    place = Path(os.path.realpath(path))
    return shutil.disk_usage(next(p for p in (place, *place.parents) if p.exists())).free


def with_folder(path: Path) -> Path:
    """Make the folder that ``path`` lies in."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
