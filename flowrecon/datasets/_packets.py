"""Which packet of a video holds which frame, and decoding from any key frame.

Times in a video may be missing, made up or repeated. So a packet goes by its number in the file,
and a key frame is recognised after a seek by its `_mark`.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowrecon.io import video

_TRIAL_FRAMES = 48
_PACKET = np.dtype(
    [
        ("number", "i8"),
        ("decoded", "i8"),  # the time to seek to
        ("shown", "i8"),
        ("run", "i8"),  # time starts again where two recordings are joined
        ("mark", "i8", 3),
        ("key", "?"),
        ("hidden", "?"),
    ]
)


class Index(NamedTuple):
    length: int
    frames: np.ndarray  # for each packet, the index of its frame or -1
    keys: np.ndarray  # the `_PACKET` of each key frame but the first
    matrix: np.ndarray  # what turns the frames upright


def scan(path: Path) -> Index:
    """Index a video, if possible by its packets' times and without decoding it all."""
    with video.open_stream(path) as stream:
        packets = np.fromiter(_describe(stream.container.demux(stream)), _PACKET)
        reorders = stream.codec_context.has_b_frames
    order = np.lexsort((packets["shown"], packets["run"]))
    order = order[~packets["hidden"][order]]
    # FFmpeg makes up the times that a format lacks. Then they never go back though the codec
    # reorders frames, or some packets have no position of their own.
    positions = packets["mark"][order[order > 0], 0]
    made_up = reorders and ((np.diff(order) > 0).all() or not positions.all())
    matrix = np.eye(2)
    trial: list[int] = []
    with suppress(ValueError):  # damage is reported when its frame is read
        for frame in islice(decode(path), _TRIAL_FRAMES):
            if not trial:
                matrix = video.display_matrix(frame)
            trial.append(frame.pts)
        if made_up or trial != order[:_TRIAL_FRAMES].tolist():
            order = np.fromiter((frame.pts for frame in decode(path)), int)
    frames = np.full(len(packets), -1, np.int32)
    frames[order] = np.arange(len(order))
    return Index(len(order), frames, packets[packets["key"] & (frames > 0)], matrix)


def decode(path: Path, key: np.void | None = None) -> Iterator[Any]:
    """Decode from one of `Index.keys`, or the start. A frame's ``pts`` is its packet's number."""
    first = 0 if key is None else int(key["number"])
    if key is not None:
        with video.open_stream(path, threads=1) as stream:
            if packets := _seek(stream, key):
                yield from video.frames(_numbered(packets, first))
                return
    with video.open_stream(path, threads=1) as stream:
        yield from video.frames(_numbered(islice(video.packets(stream), first, None), first))


def _describe(packets: Iterable[Any]) -> Iterator[tuple]:
    run, latest = 0, -np.inf
    for number, packet in enumerate(packets):
        shown = number if packet.pts is None else packet.pts
        if packet.is_keyframe and shown <= latest:
            run, latest = run + 1, shown
        latest = max(latest, shown)
        decoded = shown if packet.dts is None else packet.dts
        hidden = packet.is_discard or not packet.size
        yield number, decoded, shown, run, _mark(packet), packet.is_keyframe, hidden


def _mark(packet: Any) -> list[int]:
    """A position, a time and a checksum, since several key frames may share either of the first."""
    return [packet.pos or 0, packet.pts or 0, zlib.crc32(packet) if packet.is_keyframe else 0]


def _seek(stream: Any, key: np.void) -> Iterator[Any] | None:
    """The packets from a key frame on, or None if seeking to its time misses it."""
    with suppress(video.pyav().FFmpegError):
        stream.container.seek(int(key["decoded"]), stream=stream)
    packets, wanted = video.packets(stream), key["mark"].tolist()
    for packet in packets:
        if (mark := _mark(packet)) == wanted:
            return chain([packet], packets)
        if mark[0] > wanted[0]:
            break
    return None


def _numbered(packets: Iterable[Any], first: int) -> Iterator[Any]:
    for number, packet in enumerate(packets, first):
        packet.pts = number
        yield packet
