"""Paths as users give them: files, folders and patterns."""

import errno
import glob
import os
import re
from pathlib import Path

StrPath = str | os.PathLike[str]
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".pnm", ".tif", ".tiff", ".bmp", ".webp")


def as_path(name: str, value: StrPath) -> Path:
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name} must be a str or a Path, but got {type(value).__name__}.")
    path = Path(os.path.expanduser(value))  # noqa: PTH111, since Path's raises for "~name.png"
    return path.absolute() if path.parts[:1] == ("~",) else path  # from "./~"


def list_files(source: Path) -> list[Path]:
    """A file itself, a folder's pictures or a pattern's matches."""
    if source.is_dir():
        return frame_paths(source)
    if source.exists() or not glob.has_magic(str(source)):
        source.stat()  # for the system's own error
        return [source]
    found = [Path(name) for name in glob.glob(str(source), recursive=True)]  # noqa: PTH207
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No such file, and none matches it", str(source))
    found = [path for path in found if is_picture(path)] or found
    found.sort(key=lambda p: [natural_key(Path(name)) for name in p.parts])
    return [path for match in found for path in list_files(match)]


def is_picture(path: Path) -> bool:
    # A broken link stays in, to raise later: a frame must not go missing in silence.
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def frame_paths(folder: StrPath) -> list[Path]:
    """List a folder's pictures in natural order, without hidden files. Having none is an error."""
    folder = as_path("folder", folder)
    paths = [path for path in folder.iterdir() if path.name[0] != "." and is_picture(path)]
    if not paths:
        raise ValueError(f"{folder}: the folder holds no pictures ({', '.join(IMAGE_SUFFIXES)}).")
    return sorted(paths, key=natural_key)


def natural_key(path: Path) -> tuple[list[int | str], str]:
    """A key that sorts names without regard to case, and the numbers in them by value."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name
