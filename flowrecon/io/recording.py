"""A video, a stack or many files as one sequence of frames."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate, chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowrecon._core.checks import check_choice, check_integer, check_number
from flowrecon.io._series import Layout, Series
from flowrecon.io._stack import PAGES
from flowrecon.io.paths import StrPath, as_path, is_listed
from flowrecon.io.picture import Depth, Picture
from flowrecon.io.sources import Broken, Opened, Video, list_files, open_file, open_files
from flowrecon.io.units import as_pixel_size

PAIRS = "consecutive", "double"

# Beside paths, a list may hold files that `open_file` has already opened.
Source = StrPath | Iterable[Any]
_Part = Series | Video
_SEEKING_CURSOR = -1  # which no reader takes


class Frame(NamedTuple):
    """A frame of a `Recording`.

    Attributes:
        index: Its place in the recording, from 0.
        image: Float32 ``(C, H, W)``.
        time: The seconds since the first frame, or None if they are not known.
        path: The file that holds it.
        tick: What stands in for an unknown time: the index, or for numbered files how many of
            their usual steps lie since the first. Numbers with decimals count in their own unit.
    """

    index: int  # type: ignore[assignment]
    image: Tensor
    time: float | None
    path: Path
    tick: float


class Recording:
    """The frames of a recording, in order or by index, as float32 ``(C, H, W)`` at full depth.

    Frames are read when they are asked for. Signed and float samples may leave [0, 1], and NaN
    marks a sample that is unknown. Threads, and forked or spawned workers, may share a recording.

    If the recording breaks off, iteration yields every whole frame and then raises a ValueError.
    `len` counts the whole frames, and warns once. Within a video, the frames that damage may have
    reached are all NaN.

    Args:
        source: A video, a TIFF stack, an HDF5 or ``.npy`` movie, a folder, a pattern, or a list of
            these in its own order. All of its files are joined.
        channel: Take only this channel, counted from 0. By default a frame has them all.
        plane: The plane to take, counted from 0. A source with several planes needs it.
        pages: What a stack's pages are, where the files do not settle it: ``"time"``,
            ``"channels"`` or ``"planes"``. It also names what tells apart files of one time.
        pairs: ``"consecutive"``, or ``"double"`` for frames 0 and 1, 2 and 3, and so on. By
            default the files' names decide.
        fps: Frames a second, in place of the times that the files state.
        pixel_size: In place of the size that the files state: the metres of a pixel's side, those
            of its width and its height, or text such as ``"0.5mm"`` or ``"0.65x0.8um"``.

    Attributes:
        paths: The files that hold the frames.
        source_paths: All files of the source, also those of its other planes.
        data_sets: The names of the movies that it takes from HDF5 files.
        pairs: ``"consecutive"`` or ``"double"``.
        fps: The mean number of frames a second, or None if it is not known.
        pixel_size: A pixel's width and height in metres, or None if they are not known.
        has_video: Whether some frames lie in a video, which is read fastest in order.

    Raises:
        ValueError: A file cannot be read, or the files allow two readings. The message then names
            the option that decides.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for number in (1, 2, 4):
        ...         fr.write_image(f"{folder}/{number}.png", torch.rand(3, 4, 6))
        ...     recording = fr.Recording(folder, channel=0, fps=10)
        ...     len(recording), recording[-1].shape, recording.times
        (3, torch.Size([1, 4, 6]), [0.0, 0.1, 0.3])
    """

    def __init__(
        self,
        source: Source,
        *,
        channel: int | None = None,
        plane: int | None = None,
        pages: str | None = None,
        pairs: str | None = None,
        fps: float | None = None,
        pixel_size: float | Sequence[float] | str | None = None,
    ) -> None:
        contents = _Contents(source, pages, pairs)
        if plane is None and contents.planes > 1:
            raise ValueError(
                f"{contents.path} has {contents.planes} planes, and each is a recording of its "
                "own. Choose one with plane (--plane in a command)."
            )
        self._take(contents, plane or 0, channel, fps, pixel_size)

    @classmethod
    def each_plane(cls, source: Source, **options: Any) -> list["Recording"]:
        """A recording for each plane of a source, or for the one that ``plane`` chooses."""
        plane = options.pop("plane", None)
        contents = _Contents(source, options.pop("pages", None), options.pop("pairs", None))
        planes = {
            z: cls.__new__(cls) for z in (range(contents.planes) if plane is None else [plane])
        }
        for plane, recording in planes.items():
            recording._take(contents, plane, **options)
        return list(planes.values())

    def _take(
        self,
        contents: "_Contents",
        plane: int,
        channel: int | None = None,
        fps: float | None = None,
        pixel_size: float | Sequence[float] | str | None = None,
    ) -> None:
        if check_integer("plane", plane, 0) >= contents.planes:
            raise ValueError(
                f"{contents.path} has no plane {plane}: {_last('plane', contents.planes)}"
            )
        fps = None if fps is None else check_number("fps", fps)
        parts = [p if isinstance(p, Video) else Series(p, plane) for p in contents.parts]
        self._parts: list[_Part] = parts
        self._broken, self._given_fps = contents.broken, fps
        self._numbering = parts[0].numbering if len(parts) == 1 else None
        self.paths = [path for part in parts for path in part.files]
        self.source_paths = contents.paths
        self.data_sets = [name for p in parts if isinstance(p, Series) for name in p.data_sets]
        double = all(part.double for part in parts)
        self.pairs = contents.pairs or ("double" if double else "consecutive")
        self.fps = fps or (parts[0].rate if all(part.rate for part in parts) else None)
        sizes = {part.pixel_size for part in parts}
        self.pixel_size = sizes.pop() if len(sizes) == 1 else None
        if pixel_size is not None:
            self.pixel_size = as_pixel_size(pixel_size)
        self.has_video = any(isinstance(part, Video) for part in parts)
        # The page of a frame that holds the chosen channel, and the sample of that page.
        self._page: int | None = None
        self._sample: int | None = None
        if channel is not None:
            counts = [picture.channels for picture in next(parts[0].loaders())[1]()]
            if check_integer("channel", channel, 0) >= sum(counts):
                cause = _last("channel", sum(counts))
                raise ValueError(f"{contents.path} has no channel {channel}: {cause}")
            self._page, self._sample = divmod(channel, counts[0])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Tensor:
        return self.read(index)

    def __iter__(self) -> Iterator[Tensor]:
        return (frame.image for frame in self.stream())

    @cached_property
    def times(self) -> list[float] | None:
        """The seconds from the first frame to each, or None if they are not known."""
        return self._times[: len(self)] if self.fps else None

    @cached_property
    def _times(self) -> list[Any]:
        timed = self._timed(lambda part: ((time, None) for time in _times_of(part)))
        return [time for _, _, time, _ in timed]

    def pair_starts(self) -> range:
        """The index of each pair's first frame. Its second frame is the next one."""
        return range(0, len(self) - 1, 2 if self.pairs == "double" else 1)

    def stream(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Yield the frames from ``start`` to before ``stop``. No video is scanned first."""
        entries, index = self._timed(lambda part: part.loaders()), 0
        while stop is None or index < stop:
            with _at_frame(index):
                if (entry := next(entries, None)) is None:
                    return self._check_end(index)
                part, within, time, load = entry
                path = part.origin(within)
                image = self._image(load(page=self._page), path) if index >= start else None
            if image is not None:
                yield Frame(index, image, time, path, self._tick(index))
            index += 1

    def seek(self, start: int, stop: int | None = None) -> Iterator[Frame]:
        """Yield what `stream` does, but jump to ``start``. A video is scanned first."""
        count, damage = self._whole
        for index in range(start, count if stop is None else min(stop, count)):
            part, within = self._place(index)
            with _at_frame(index):
                path = part.origin(within)
                image = self._image(part.read(within, _SEEKING_CURSOR, self._page), path)
            yield Frame(index, image, self._times[index], path, self._tick(index))
        if stop is None or stop > count:
            with _at_frame(count):
                if damage:
                    raise ValueError(damage)
                self._check_end(count)

    def read(self, index: int, cursor: int = 0, keep_bytes: bool = False) -> Tensor:
        """Read a frame by its index.

        Args:
            index: As for a list.
            cursor: Readers that each move forward through a video take a number each, so that
                none makes another seek.
            keep_bytes: Give a frame of 8 bits as uint8, which spares converting all of it.
        """
        part, index = self._locate(index)
        return self._image(part.read(index, cursor, self._page), part.origin(index), keep_bytes)

    def _depth(self) -> Depth:
        """How the first frame is stored. A palette counts as its colours."""
        pictures = next(self._parts[0].loaders())[1](page=self._page)
        samples, white, palette, _ = pictures[0]
        dtype = np.dtype((samples if palette is None else palette).dtype.name)
        white = 1 if dtype.kind == "f" else white or np.iinfo(dtype).max
        is_rgb = self._sample is None and [picture.channels for picture in pictures] == [3]
        return Depth(dtype, white, is_rgb)

    def key_frame(self, index: int) -> int:
        """The last frame up to this one that can be read without decoding others."""
        part, within = self._place(index) if 0 <= index < self._whole[0] else self._locate(index)
        return index - within + part.key_frame(within)

    def origin(self, index: int) -> Path:
        """The file that holds a frame."""
        part, within = self._locate(index)
        return part.origin(within)

    def stated_length(self) -> int | None:
        """The number of frames that the headers claim, or None. No video is scanned for it."""
        counts = [part.stated_length for part in self._parts]
        return None if None in counts else sum(filter(None, counts))

    def whole_length(self) -> int:
        """The number of whole frames. Unlike `len`, it does not warn if others are lost."""
        return self._whole[0]

    def _tick(self, index: int) -> float:
        return float(self._numbering.ticks[index]) if self._numbering else index

    def _image(self, pictures: list[Picture], path: Path, keep_bytes: bool = False) -> Tensor:
        if len({picture.samples.shape[:2] for picture in pictures}) > 1:
            raise ValueError(f"{path}: the channels of one frame differ in size.")
        if keep_bytes and all(picture.is_bytes for picture in pictures):
            arrays = (np.require(picture.samples, None, ["C", "W"]) for picture in pictures)
            images = [torch.from_numpy(samples).permute(2, 0, 1) for samples in arrays]
        else:
            images = [picture.tensor(unknown=True) for picture in pictures]
        image = images[0] if len(images) == 1 else torch.cat(images)
        # A grey picture among colour ones stands for each of their channels.
        return image if self._sample is None or len(image) == 1 else image[self._sample, None]

    def _timed(
        self, entries: Callable[[_Part], Iterable[tuple[float | None, Any]]]
    ) -> Iterator[tuple[_Part, int, float | None, Any]]:
        """Put the times of all parts' entries on one clock. Each part goes on from the last."""
        index, start, time = 0, 0.0, None
        for part in self._parts:
            for within, (own, entry) in enumerate(entries(part)):
                if self._given_fps:
                    steps = float(self._numbering.steps[index]) if self._numbering else index
                    time = steps / self._given_fps
                elif self.fps and own is not None:
                    time = start + own
                yield part, within, time, entry
                index += 1
            if time is not None and part.rate:
                start = time + 1 / part.rate

    def _check_end(self, count: int) -> None:
        if self._broken:
            raise ValueError(self._broken)
        if self.pairs == "double" and count % 2:
            raise ValueError(
                f"{self.paths[-1]}: the second exposure of its double frame is missing."
            )

    @cached_property
    def _starts(self) -> list[int]:
        for part in self._parts[:-1]:
            if part.damage:
                raise ValueError(f"{part.damage} More files follow it.")
        return [0, *accumulate(map(len, self._parts))]

    @cached_property
    def _whole(self) -> tuple[int, str | None]:
        """The number of whole frames, and what is wrong after them."""
        last, count = self._parts[-1], self._starts[-1]
        damage = last.damage or self._broken
        if isinstance(last, Series) and len(last) and (error := _error_of(last, len(last) - 1)):
            # Only decoding shows that a picture is cut short. All that follow a cut are lost too.
            whole = bisect_left(range(len(last)), True, key=lambda i: bool(_error_of(last, i)))
            count, damage = count - len(last) + whole, _error_of(last, whole) or error
        if damage and not count:
            raise ValueError(damage)
        return count, damage

    @cached_property
    def _length(self) -> int:
        count, damage = self._whole
        if damage:
            warnings.warn(f"{damage} Only the {count} frames before that are used.", stacklevel=1)
        return count

    def _locate(self, index: int) -> tuple[_Part, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no frame {index} among {len(self)}.")
        return self._place(int(index) % len(self))

    def _place(self, index: int) -> tuple[_Part, int]:
        part = bisect_right(self._starts, index) - 1
        return self._parts[part], index - self._starts[part]


class _Contents:
    """A source's videos, and the layout of each run of pictures and stacks in one folder."""

    def __init__(self, source: Source, pages: str | None, pairs: str | None) -> None:
        for name, value, choices in ("pages", pages, PAGES), ("pairs", pairs, PAIRS):
            if value is not None:
                check_choice(name, value, choices)
        items: Any = source if is_listed(source) else [source]
        listed = ([i] if isinstance(i, Opened) else list_files(as_path("source", i)) for i in items)
        files = open_files(chain.from_iterable(listed))
        if not files:
            raise ValueError("source lists no files.")
        self.path, self.pairs = files[0].path, pairs
        self.paths = [path for file in files for path in file.files]
        self.broken = files[-1].error if isinstance(files[-1], Broken) else None
        if not (files := files[:-1] if self.broken else files):
            raise ValueError(self.broken)
        self.parts: list[Layout | Video] = []
        for folder, group in groupby(files, lambda f: not isinstance(f, Video) and f.path.parent):
            run: list[Any] = list(group)
            self.parts += [Layout(run, pages, pairs)] if folder else run
        counts = {1 if isinstance(part, Video) else part.planes for part in self.parts}
        if len(counts) > 1:
            raise ValueError(f"{self.path} and the files after it differ in their planes.")
        self.planes = counts.pop()


def _last(word: str, count: int) -> str:
    return f"--{word} counts from 0, so the last is {count - 1}."


def _times_of(part: _Part) -> list[Any]:
    return [None] * len(part) if part.times is None else part.times.tolist()


def _error_of(series: Series, index: int) -> str | None:
    try:
        series.read(index)
    except ValueError as error:
        return str(error)
    return None


@contextmanager
def _at_frame(index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = str(error).rstrip(".")
        raise ValueError(
            f"{cause}. The recording breaks off at frame {index}."
        ) from error.__cause__


def read_frames(source: StrPath, *, start: int = 0, stop: int | None = None) -> Iterator[Tensor]:
    """Stream the frames of a recording. Memory does not grow with their number.

    Every page of a stack is a frame here, whatever its axis. `Recording` tells the axes apart. A
    source that cannot be opened raises here, not at the first frame.

    Args:
        source: A video file (with the ``video`` extra), a TIFF stack, a folder of pictures or
            stacks, or a pattern such as ``"left/*.png"``. Files are taken in natural order:
            ``frame2`` before ``frame10``.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.

    Returns:
        An iterator of ``(C, H, W)``, float32 in [0, 1], upright as the metadata says. A video
        or a lone picture gives RGB, and any other source what `read_image` gives. As there,
        samples outside [0, 1] are an error, and so is a damaged frame.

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
    paths = list_files(source)
    first = open_file(paths[0], alone=source.is_file(), plain=True)
    files = chain([first], (open_file(path, plain=True) for path in paths[1:]))
    loaders = ((file.path, load) for file in files for load in _pages(file))
    frames = (load().tensor(path, bounded=True) for path, load in islice(loaders, start, stop))
    if source.is_file() and not first.axes:
        return (frame.expand(3, -1, -1).contiguous() for frame in frames)
    return frames


def _pages(file: Opened) -> Iterator[Callable[[], Picture]]:
    if isinstance(file, Video):
        yield from (partial(lambda load: load()[0], load) for _, load in file.loaders())
        return
    yield from (partial(file.read, page) for page in file.grid.ravel().tolist() if page >= 0)
    if file.cut:
        raise ValueError(f"{file.path}: cannot be read to its end, which is cut short.")
