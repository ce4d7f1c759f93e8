"""The frames of one video: in order, or any one by decoding from the key frame before it."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from flowrecon.io import _packets, video
from flowrecon.io.picture import Picture

Decoder = Iterator[tuple[int, Any]]  # frames, each after its index

_KEYS_TO_TRY, _PAUSED_DECODERS = 3, 8
# The decoders that were used last, each after the index that it gave, by process, video and cursor.
# They have no threads, so a forked process can drop its parent's.
_paused: dict[tuple[int, bytes, int], tuple[int, Decoder]] = {}


class Video:
    """A video file. Its stated length and its frames a second are its header's, or None."""

    def __init__(self, path: Path) -> None:
        with video.open_stream(path) as stream:
            self.path, self.stated_length = path, stream.frames or None
            self.rate = float(stream.average_rate or stream.guessed_rate or 0) or None
        self._token = os.urandom(8)

    def __len__(self) -> int:
        return self._index.length

    def loaders(self) -> Iterator[Callable[[], Picture]]:
        """For each frame, a function that converts it. One that is skipped is only decoded."""
        with video.open_stream(self.path) as stream:
            for index, frame in enumerate(video.frames(video.packets(stream))):
                if index == 0:
                    # Only once, because side data ties a frame into a cycle that is freed late.
                    matrix = video.display_matrix(frame)
                yield partial(video.picture, frame, matrix)

    def read(self, index: int, cursor: int) -> Picture:
        """A frame. Each cursor has a decoder of its own, which goes on from where it stopped."""
        name = os.getpid(), self._token, cursor
        decoders = self._decoders(index, _paused.pop(name, None))
        for decoder in decoders:
            found, frame = next((pair for pair in decoder if pair[0] >= index), (None, None))
            # If not even decoding from the start brings this frame, the next one stands for it.
            if found == index or (frame and decoder is decoders[-1]):
                _paused[name] = index, decoder
                for old in list(_paused)[:-_PAUSED_DECODERS]:
                    _paused.pop(old, None)
                return video.picture(frame, self._index.matrix)
        raise ValueError(f"{self.path}: frame {index} cannot be decoded.")

    def key_frame(self, index: int) -> int:
        """The frame from which decoding must start to reach this one."""
        starts = self._index.frames[self._index.keys["number"]]
        return int(starts[starts <= index].max(initial=0))

    @cached_property
    def _index(self) -> _packets.Index:
        return _packets.scan(self.path)

    def _decoders(self, index: int, paused: tuple[int, Decoder] | None) -> list[Decoder]:
        """The ways to reach a frame, cheapest first. None does any work until it is asked."""
        starts = self._index.frames[self._index.keys["number"]]
        # A key frame may not bring a picture at once, so earlier ones and the start come next.
        nearest = np.flatnonzero(starts <= index)[::-1][:_KEYS_TO_TRY]
        decoders = [self._decode(self._index.keys[n], starts[n]) for n in nearest]
        start = starts[nearest[0]] if len(nearest) else 0
        going_on = [paused[1]] if paused and start - 1 <= paused[0] < index else []
        return [*going_on, *decoders, self._decode(None, 0)]

    def _decode(self, key: np.void | None, start: int) -> Decoder:
        for frame in _packets.decode(self.path, key):
            # What is shown before a key frame may need the packets before it.
            if (index := self._index.frames[frame.pts]) >= start:
                yield index, frame
