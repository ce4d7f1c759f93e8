"""Which files hold the frames of a source, and those frames in order."""

import errno
import glob
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np

from flowrecon.io import _tiff
from flowrecon.io._guards import StrPath, as_path
from flowrecon.io._picture import Picture
from flowrecon.io.image import IMAGE_SUFFIXES, read_picture
from flowrecon.io.video import Video


class Pages:
    """The frames of a picture file: one, or a TIFF's many."""

    rate = None

    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Picture:
        return read_picture(self.path, *map(int, self._places[index]))

    stated_length = property(__len__)

    def loaders(self) -> Iterator[Callable[[], Picture]]:
        return (partial(self.__getitem__, index) for index in range(len(self)))

    @cached_property
    def _places(self) -> np.ndarray | tuple[tuple[()]]:
        plain = is_picture(self.path) and self.path.suffix.lower() not in (".tif", ".tiff")
        return ((),) if plain or not _tiff.is_tiff(self.path) else np.array(_tiff.places(self.path))


def open_parts(source: StrPath | Iterable[StrPath]) -> list[Pages | Video]:
    """The files of a video, a TIFF stack, a folder, a pattern, or a list of these in its order."""
    if isinstance(source, (str, bytes)) or not isinstance(source, Iterable):
        path = as_path("source", source)
        if path.is_file() and not _tiff.is_tiff(path):
            return [Video(path)]  # FFmpeg also plays a PNG or WebP, which may be animated
        source = [path]
    if not (paths := [path for item in source for path in list_files(as_path("source", item))]):
        raise ValueError("source lists no files.")
    return [Pages(p) if is_picture(p) or _tiff.is_tiff(p) else Video(p) for p in paths]


def pictures(
    parts: Iterable[Pages | Video], start: int, stop: int | None
) -> Iterator[tuple[Path, Picture]]:
    """A range of frames, each after its file. No file is scanned before its turn."""
    loaders = ((part.path, load) for part in parts for load in part.loaders())
    return ((path, load()) for path, load in islice(loaders, start, stop))


def stated_length(parts: Iterable[Pages | Video]) -> int | None:
    counts = [part.stated_length for part in parts]
    return None if None in counts else sum(filter(None, counts))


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
