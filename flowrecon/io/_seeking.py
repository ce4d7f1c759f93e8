"""The frames of one video: in order, or any one by decoding from the key frame before it."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from flowrecon.io import _decoding, _packets
from flowrecon.io._guards import naming
from flowrecon.io._idle import Idle
from flowrecon.io.picture import Picture

Decoder = Iterator[tuple[int, Any, bool]]  # each frame's index, itself, and whether it is damaged

_KEYS_TO_TRY = 3


class Video:
    """A video file. Its stated length and its frames a second are its header's, or None."""

    numbering = pixel_size = None
    double, axes, data_set = False, "T", ""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, [path]
        with _decoding.open_stream(path) as stream:
            self.stated_length, self.rate = stream.frames or None, _decoding.mean_rate(stream)
            self._codec = stream.codec_context.name
        # The decoders that wait here have no threads, so a forked process can drop its parent's.
        self._paused = Idle()

    def __len__(self) -> int:
        return self._index.length

    @property
    def times(self) -> np.ndarray:
        return self._index.times

    @property
    def damage(self) -> str | None:
        """What is wrong after the last frame, if the file breaks off there."""
        return f"{self.path}: the video is cut short." if self._index.cut else None

    def origin(self, index: int) -> Path:
        return self.path

    def loaders(self) -> Iterator[tuple[float, Callable[..., list[Picture]]]]:
        """Each frame's time, and a function that converts it. A skipped one is only decoded."""
        count = 0
        try:
            with _decoding.open_stream(self.path) as stream:
                clock = _decoding.Clock(stream)
                frames = _decoding.frames(clock.watch(_decoding.packets(stream)))
                for frame, damaged in _decoding.judged(frames, self._codec):
                    if not count:
                        # Only once, because side data ties a frame into a cycle that is freed late.
                        matrix = _decoding.display_matrix(frame)
                    yield clock(frame.pts), partial(self._convert, frame, damaged, matrix)
                    count += 1
        except ValueError:
            # The decoder held some frames back. The index knows which of them follow without a gap.
            for index in range(count, len(self) if self._index.cut else 0):
                yield float(self.times[index]), partial(self.read, index)
            raise

    def read(self, index: int, cursor: int = 0, page: int | None = None) -> list[Picture]:
        """A frame. Each cursor has a decoder of its own, which goes on from where it stopped."""
        decoders = self._decoders(index, self._paused.take(cursor))
        for decoder in decoders:
            later = (entry for entry in decoder if entry[0] >= index)
            found, frame, damaged = next(later, (None, None, False))
            # If not even decoding from the start brings this frame, the next one stands for it.
            if found == index or (frame and decoder is decoders[-1]):
                self._paused.keep(cursor, (index, decoder))
                return self._convert(frame, damaged, self._index.matrix)
        raise ValueError(f"{self.path}: frame {index} cannot be decoded.")

    def key_frame(self, index: int) -> int:
        """The frame from which decoding must start to reach this one."""
        count = self._index.keys_up_to(index)
        return int(self._index.starts[count - 1]) if count else 0

    def _convert(
        self, frame: Any, damaged: bool, matrix: np.ndarray, page: int | None = None
    ) -> list[Picture]:
        """A frame as its only page, which holds all of its channels."""
        if damaged:  # An error would cost the rest of the video, which may be sound.
            warnings.warn(f"{self.path} is damaged, so some frames count as unknown.", stacklevel=1)
        with naming(self.path):
            return [_decoding.picture(frame, matrix)._replace(damaged=damaged)]

    @cached_property
    def _index(self) -> _packets.Index:
        return _packets.scan(self.path)

    def _decoders(self, index: int, paused: tuple[int, Decoder] | None) -> list[Decoder]:
        """The ways to reach a frame, cheapest first. None does any work until it is asked."""
        keys, starts, count = self._index.keys, self._index.starts, self._index.keys_up_to(index)
        # A key frame may not bring a picture at once, so earlier ones and the start come next.
        decoders = [self._decode(keys[n], starts[n]) for n in range(count)[::-1][:_KEYS_TO_TRY]]
        start = self.key_frame(index)
        going_on = [paused[1]] if paused and start - 1 <= paused[0] < index else []
        return [*going_on, *decoders, self._decode(None, 0)]

    def _decode(self, key: np.void | None, start: int) -> Decoder:
        for frame, damaged in _decoding.judged(_packets.decode(self.path, key), self._codec):
            # What is shown before a key frame may need the packets before it.
            if (index := self._index.frames[frame.pts]) >= start:
                yield index, frame, damaged
