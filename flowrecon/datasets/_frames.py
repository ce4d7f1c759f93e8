"""A video, a TIFF stack or many files as one sequence of frames."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowrecon.datasets._seeking import SeekableVideo
from flowrecon.io import _sources
from flowrecon.io._guards import StrPath
from flowrecon.io._sources import Pages
from flowrecon.io.video import Video


def open_recording(source: StrPath | Iterable[StrPath]) -> "Recording":
    """Open a video, a TIFF stack, a folder, a pattern, or a list of these in its own order."""
    return Recording(_sources.open_parts(source))


class Recording:
    """Float32 frames ``(C, H, W)`` at full depth, by index or in order.

    Those of signed or float TIFF files may leave [0, 1]. `len`, an index and `origin` first scan
    each video's packets and each stack's pages, and a pickle keeps the result. Threads, and
    forked or spawned workers, may share a recording.
    """

    def __init__(self, parts: list[Pages | Video]) -> None:
        self._parts = parts
        self._seekable = [p if isinstance(p, Pages) else SeekableVideo(p.path) for p in parts]
        self.paths = [part.path for part in parts]
        self.fps = parts[0].rate

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Tensor:
        return self.read(index)

    def __iter__(self) -> Iterator[Tensor]:
        return (frame for _, frame in self.stream())

    def read(self, index: int, cursor: int = 0, keep_bytes: bool = False) -> Tensor:
        """A frame by its index.

        Args:
            index: As for a list.
            cursor: Readers that each move forward through a video take a number each, so that
                none makes another seek.
            keep_bytes: Give a frame of 8 bits as uint8, which spares converting all of it.
        """
        part, index = self._locate(index)
        picture = part[index] if isinstance(part, Pages) else part.read(index, cursor)
        if keep_bytes and picture.is_bytes:
            samples = np.require(picture.samples, requirements=["CONTIGUOUS", "WRITEABLE"])
            return torch.from_numpy(samples).permute(2, 0, 1)
        return picture.tensor(part.path)

    def key_frame(self, index: int) -> int:
        """The last frame up to this one that can be read without decoding others."""
        part, within = self._locate(index)
        return index if isinstance(part, Pages) else index - within + part.key_frame(within)

    def origin(self, index: int) -> Path:
        """The file that holds a frame."""
        return self._locate(index)[0].path

    def stated_length(self) -> int | None:
        """`len` without scanning videos: what their headers claim, or None if one does not."""
        return _sources.stated_length(self._parts)

    def stream(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[Path, Tensor]]:
        """A range of frames, each after its file. No file is scanned before its turn."""
        pictures = _sources.pictures(self._parts, start, stop)
        return ((path, picture.tensor(path)) for path, picture in pictures)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self._seekable))]

    def _locate(self, index: int) -> tuple[Pages | SeekableVideo, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no frame {index} among {len(self)}.")
        index = int(index) % len(self)
        part = bisect_right(self._starts, index) - 1
        return self._seekable[part], index - self._starts[part]
