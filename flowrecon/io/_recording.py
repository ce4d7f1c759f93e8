"""A video, a TIFF stack or many files as one sequence of frames."""

import errno
import glob
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
from torch import Tensor

from flowrecon.io import _tiff, video
from flowrecon.io._guards import StrPath, as_path, naming
from flowrecon.io._picture import Picture
from flowrecon.io._seeking import Video
from flowrecon.io.image import IMAGE_SUFFIXES, read_picture


def open_recording(source: StrPath | Iterable[StrPath]) -> "Recording":
    """Open a video, a TIFF stack, a folder, a pattern, or a list of these in its own order."""
    if isinstance(source, str) or not isinstance(source, Iterable):
        path = as_path("source", source)
        # FFmpeg also plays an animated PNG or WebP.
        if path.is_file() and not _tiff.is_tiff(path):
            return Recording([Video(path)])
        source = [path]
    paths = [path for item in source for path in _files(as_path("source", item))]
    if not paths:
        raise ValueError("source lists no files.")
    return Recording([_Pages(p) if _is_picture(p) or _tiff.is_tiff(p) else Video(p) for p in paths])


class Recording:
    """Float32 frames ``(C, H, W)`` at full depth, by index or in order.

    Those of signed or float TIFF files may leave [0, 1]. `len`, an index and `origin` first scan
    each video's packets and each stack's pages, and a pickle keeps the result. Threads, and
    forked or spawned workers, may share a recording.
    """

    def __init__(self, parts: list["_Pages | Video"]) -> None:
        self._parts = parts
        self.paths = [part.path for part in parts]
        self.fps = video.probe(self.paths[0]).rate if isinstance(parts[0], Video) else None

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Tensor:
        part, index = self._locate(index)
        return part[index].tensor(part.path)

    def __iter__(self) -> Iterator[Tensor]:
        return (frame for _, frame in self.stream())

    def origin(self, index: int) -> Path:
        """The file that holds a frame."""
        return self._locate(index)[0].path

    def stated_length(self) -> int | None:
        """`len` without scanning videos: what their headers claim, or None if one does not."""
        counts = [
            video.probe(p.path).frames if isinstance(p, Video) else len(p) for p in self._parts
        ]
        return None if None in counts else sum(filter(None, counts))

    def stream(
        self, start: int = 0, stop: int | None = None, *, bounded: bool = False
    ) -> Iterator[tuple[Path, Tensor]]:
        """A range of frames, each after its file. No file is scanned before its turn."""
        pictures = islice(self._pictures(start), None if stop is None else max(stop - start, 0))
        return ((path, picture.tensor(path, bounded=bounded)) for path, picture in pictures)

    def _pictures(self, skip: int) -> Iterator[tuple[Path, Picture]]:
        for part in self._parts:
            yield from ((part.path, picture) for picture in part.stream(skip))
            if skip and part is not self._parts[-1]:
                skip = max(skip - len(part), 0)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self._parts))]

    def _locate(self, index: int) -> tuple["_Pages | Video", int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no frame {index} among {len(self)}.")
        index = int(index) % len(self)
        part = bisect_right(self._starts, index) - 1
        return self._parts[part], index - self._starts[part]


class _Pages:
    """The frames of a picture file: one, or a TIFF's many."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Picture:
        return read_picture(self.path, *map(int, self._places[index]))

    def stream(self, start: int) -> Iterator[Picture]:
        return (self[index] for index in range(start, len(self)))

    @cached_property
    def _places(self) -> np.ndarray | tuple[tuple[()]]:
        plain = _is_picture(self.path) and self.path.suffix.lower() not in (".tif", ".tiff")
        if plain or not _tiff.is_tiff(self.path):
            return ((),)
        with self.path.open("rb") as file, naming(self.path):
            return np.array(_tiff.places(file))


def _files(source: Path) -> list[Path]:
    if source.is_dir():
        return frame_paths(source)
    if source.exists() or not glob.has_magic(str(source)):
        source.stat()
        return [source]
    found = [Path(name) for name in glob.glob(str(source), recursive=True)]  # noqa: PTH207
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No such file, and none matches it", str(source))
    found = [path for path in found if _is_picture(path)] or found
    found.sort(key=lambda p: [natural_key(Path(name)) for name in p.parts])
    return [path for match in found for path in _files(match)]


def _is_picture(path: Path) -> bool:
    # A broken link stays in, to raise later: a frame must not go missing in silence.
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def frame_paths(folder: StrPath) -> list[Path]:
    """List a folder's pictures in natural order, without hidden files. Having none is an error."""
    folder = as_path("folder", folder)
    paths = [path for path in folder.iterdir() if path.name[0] != "." and _is_picture(path)]
    if not paths:
        raise ValueError(f"{folder}: the folder holds no pictures ({', '.join(IMAGE_SUFFIXES)}).")
    return sorted(paths, key=natural_key)


def natural_key(path: Path) -> tuple[list[int | str], str]:
    """A key that sorts names without regard to case, and the numbers in them by value."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name
