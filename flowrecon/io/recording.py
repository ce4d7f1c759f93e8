"""A video, a TIFF stack or many files as one sequence of frames."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowrecon._core.checks import check_integer
from flowrecon.io import _tiff
from flowrecon.io._seeking import Video
from flowrecon.io.image import read_picture
from flowrecon.io.paths import StrPath, as_path, is_picture, list_files
from flowrecon.io.picture import Picture


class Frame(NamedTuple):
    """A frame with its number, its time in seconds if that is known, and the file that holds it."""

    index: int  # type: ignore[assignment]
    image: Tensor
    time: float | None
    path: Path


class Recording:
    """The frames of a recording, in order or by index, as float32 ``(C, H, W)`` at full depth.

    Frames are read when they are asked for. Those of signed or float TIFF files may leave [0, 1].
    `len` and an index first scan each video's packets, and a pickle keeps the result. Threads, and
    forked or spawned workers, may share a recording.

    Args:
        source: A video, a TIFF stack, a folder, a pattern, or a list of these in its own order.

    Attributes:
        paths: The files that hold the frames.
        fps: The mean number of frames a second, or None if the source states none.
        pixel_size: A pixel's width and height in metres, or None if they are not known.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for index in range(3):
        ...         fr.write_image(f"{folder}/{index}.png", torch.rand(3, 4, 6))
        ...     recording = fr.Recording(folder)
        ...     len(recording), recording[-1].shape
        (3, torch.Size([3, 4, 6]))
    """

    def __init__(self, source: StrPath | Iterable[StrPath]) -> None:
        self._parts = _open(source)
        self.paths = [part.path for part in self._parts]
        self.fps = self._parts[0].rate
        self.pixel_size: tuple[float, float] | None = None

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Tensor:
        return self.read(index)

    def __iter__(self) -> Iterator[Tensor]:
        return (frame.image for frame in self.stream())

    @property
    def times(self) -> list[float] | None:
        """The seconds from the first frame to each, or None if they are not known."""
        return [index / self.fps for index in range(len(self))] if self.fps else None

    def stream(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield a range of frames. No video is scanned first."""
        for index, (path, picture) in enumerate(self._pictures(start, stop), start):
            yield Frame(index, picture.tensor(path), index / self.fps if self.fps else None, path)

    def read(self, index: int, cursor: int = 0, keep_bytes: bool = False) -> Tensor:
        """Read a frame by its index.

        Args:
            index: As for a list.
            cursor: Readers that each move forward through a video take a number each, so that
                none makes another seek.
            keep_bytes: Give a frame of 8 bits as uint8, which spares converting all of it.
        """
        part, index = self._locate(index)
        picture = part.read(index, cursor)
        if keep_bytes and picture.is_bytes:
            samples = np.require(picture.samples, requirements=["CONTIGUOUS", "WRITEABLE"])
            return torch.from_numpy(samples).permute(2, 0, 1)
        return picture.tensor(part.path)

    def key_frame(self, index: int) -> int:
        """The last frame up to this one that can be read without decoding others."""
        part, within = self._locate(index)
        return index - within + part.key_frame(within) if isinstance(part, Video) else index

    def origin(self, index: int) -> Path:
        """The file that holds a frame."""
        return self._locate(index)[0].path

    def stated_length(self) -> int | None:
        """`len` without scanning videos: what their headers claim, or None if one does not."""
        counts = [part.stated_length for part in self._parts]
        return None if None in counts else sum(filter(None, counts))

    def _pictures(self, start: int, stop: int | None) -> Iterator[tuple[Path, Picture]]:
        loaders = ((part.path, load) for part in self._parts for load in part.loaders())
        return ((path, load()) for path, load in islice(loaders, start, stop))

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

    rate = None

    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return len(self._places)

    stated_length = property(__len__)

    def read(self, index: int, cursor: int = 0) -> Picture:
        return read_picture(self.path, *map(int, self._places[index]))

    def loaders(self) -> Iterator[Callable[[], Picture]]:
        return (partial(self.read, index) for index in range(len(self)))

    @cached_property
    def _places(self) -> np.ndarray | tuple[tuple[()]]:
        plain = is_picture(self.path) and self.path.suffix.lower() not in (".tif", ".tiff")
        return ((),) if plain or not _tiff.is_tiff(self.path) else np.array(_tiff.places(self.path))


def _open(source: StrPath | Iterable[StrPath]) -> list[_Pages | Video]:
    if isinstance(source, (str, bytes)) or not isinstance(source, Iterable):
        path = as_path("source", source)
        if path.is_file() and not _tiff.is_tiff(path):
            return [Video(path)]  # FFmpeg also plays a PNG or WebP, which may be animated
        source = [path]
    if not (paths := [path for item in source for path in list_files(as_path("source", item))]):
        raise ValueError("source lists no files.")
    return [_Pages(p) if is_picture(p) or _tiff.is_tiff(p) else Video(p) for p in paths]


def read_frames(source: StrPath, *, start: int = 0, stop: int | None = None) -> Iterator[Tensor]:
    """Stream the frames of a recording. Memory does not grow with their number.

    A source that cannot be opened raises here, not at the first frame.

    Args:
        source: A video file (with the ``video`` extra), a TIFF stack, a folder of pictures or
            stacks, or a pattern such as ``"left/*.png"``. Files are taken in natural order:
            ``frame2`` before ``frame10``.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.

    Returns:
        An iterator of ``(C, H, W)``, float32 in [0, 1], upright as the metadata says. A video
        or a lone picture gives RGB, and any other source what `read_image` gives.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "frame10.pgm").write_bytes(b"P2 1 1 2 2")
        ...     _ = pathlib.Path(folder, "frame2.pgm").write_bytes(b"P2 1 1 2 1")
        ...     [frame.item() for frame in read_frames(folder)]
        [0.5, 1.0]
    """
    source, start = as_path("source", source), check_integer("start", start, 0)
    if stop is not None:
        stop = check_integer("stop", stop, start)
    recording = Recording(source)
    pictures = recording._pictures(start, stop)
    frames = (picture.tensor(path, bounded=True) for path, picture in pictures)
    if source.is_file() and recording.stated_length() == 1:
        return (frame.expand(3, -1, -1).contiguous() for frame in frames)
    return frames
