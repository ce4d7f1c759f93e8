"""Any frame of a video, by an index of its packets."""

import os
import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, count, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowrecon.io import video
from flowrecon.io._picture import Picture

_TRIAL_FRAMES, _OPEN_DECODERS = 48, 4
# The decoders that were used last and their last frames' indices, by process and video. They have
# no threads, so a forked process can drop its parent's.
_decoders: dict[tuple[int, bytes], tuple[int, Iterator[tuple[int, Any]]]] = {}


class _Index(NamedTuple):
    frames: np.ndarray  # for each packet, the index of its frame or -1
    keys: np.ndarray  # for each key frame: its packet's number, the time to seek to, and `_mark`
    length: int
    matrix: np.ndarray


class Video:
    """The frames of one video file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._token = os.urandom(8)

    def __len__(self) -> int:
        return self._index.length

    def __getitem__(self, index: int) -> Picture:
        frames, keys, _, matrix = self._index
        keys = keys[frames[keys[:, 0]] <= index][::-1][:3].tolist()
        # A key frame may not bring a picture at once, so earlier ones and the start come next.
        decoders = [self._decode(key) for key in (*keys, None)]
        name = os.getpid(), self._token
        last, decoder = _decoders.pop(name, (index, None))
        if decoder and (frames[keys[0][0]] - 1 if keys else 0) <= last < index:
            decoders.insert(0, decoder)
        for decoder in decoders:
            found, frame = next((pair for pair in decoder if pair[0] >= index), (None, None))
            if found == index or (frame and decoder is decoders[-1]):
                _decoders[name] = index, decoder
                for old in list(_decoders)[:-_OPEN_DECODERS]:
                    _decoders.pop(old, None)
                return video.picture(frame, matrix)
        raise ValueError(f"{self.path}: frame {index} cannot be decoded.")

    def stream(self, start: int) -> Iterator[Picture]:
        return video.decode(self.path, start)

    @cached_property
    def _index(self) -> _Index:
        table, run, latest = array("q"), 0, -(2**63)
        with video.open_stream(self.path) as stream:
            for number, packet in enumerate(stream.container.demux(stream)):
                shown = number if packet.pts is None else packet.pts
                # Time starts again where two recordings are joined.
                restart = packet.is_keyframe and shown <= latest
                run, latest = run + restart, shown if restart else max(latest, shown)
                time = shown if packet.dts is None else packet.dts
                flags = packet.is_keyframe, packet.is_discard or not packet.size
                table.extend((number, time, *_mark(packet), shown, run, *flags))
            reordered = stream.codec_context.has_b_frames
        rows = np.frombuffer(table, np.int64).reshape(-1, 9)
        times, runs, is_key, hidden = rows[:, 5:].T
        order = np.lexsort((times, runs))
        order, matrix = order[hidden[order] == 0], np.eye(2)
        # FFmpeg makes up the times that a format lacks, and a packet need not hold one frame.
        # At any sign of either, only decoding it all tells the order.
        guessed = reordered and ((np.diff(order) > 0).all() or not rows[order[order > 0], 2].all())
        with suppress(ValueError):  # damage is reported when its frame is read
            trial: list[int] = []
            for frame in islice(_numbered(self.path), _TRIAL_FRAMES):
                matrix = matrix if trial else video.display_matrix(frame)
                trial.append(frame.pts)
            if guessed or trial != order[:_TRIAL_FRAMES].tolist():
                order = np.fromiter((frame.pts for frame in _numbered(self.path)), int)
        frames = np.full(len(rows), -1, np.int32)
        frames[order] = np.arange(len(order))
        return _Index(frames, rows[(is_key > 0) & (frames > 0), :5], len(order), matrix)

    def _decode(self, key: list[int] | None) -> Iterator[tuple[int, Any]]:
        frames = self._index.frames
        # What is shown before a key frame may need the packets before it.
        first = frames[key[0]] if key else 0
        return ((frames[f.pts], f) for f in _numbered(self.path, key) if frames[f.pts] >= first)


def _mark(packet: Any) -> list[int]:
    """What a key frame is known by after seeking. Several may share a position or a time."""
    return [packet.pos or 0, packet.pts or 0, zlib.crc32(packet) if packet.is_keyframe else 0]


def _numbered(path: Path, key: list[int] | None = None) -> Iterator[Any]:
    """Decode from a key frame or the start. Each frame's ``pts`` is the number of its packet."""
    start, time, *mark = key or (0, 0)
    for seek in (True, False) if key else (False,):
        with video.open_stream(path, threads=1) as stream:
            packets = video.packets(stream)
            if seek:
                with suppress(video.pyav().FFmpegError):
                    stream.container.seek(time, stream=stream)
                before = takewhile(lambda packet: _mark(packet)[0] <= mark[0], packets)
                if (first := next((p for p in before if _mark(p) == mark), None)) is None:
                    continue  # to count the packets from the start
                packets = chain([first], packets)
            yield from video.frames(
                map(_with_number, islice(packets, 0 if seek else start, None), count(start))
            )
            return


def _with_number(packet: Any, number: int) -> Any:
    packet.pts = number
    return packet
