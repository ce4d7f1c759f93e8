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
    keys = packets[packets["key"] & (frames > 0) & (packets["number"] > 0)]
    return Index(len(order), frames, keys, matrix)


def decode(path: Path, key: np.void | None = None) -> Iterator[Any]:
    """Decode from one of `Index.keys`, or the start. A frame's ``pts`` is its packet's number."""
    if key is None:
        with video.open_stream(path, threads=1) as stream:
            yield from video.frames(_numbered(video.packets(stream), 0))
        return
    for reach in (_seek, _count):
        with video.open_stream(path, threads=1) as stream:
            _prime(stream)
            if packets := reach(stream, key):
                yield from video.frames(_numbered(packets, int(key["number"])))
                return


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


def _prime(stream: Any) -> None:
    """Show the decoder the first packet, which alone names the encoder.

    Without that name, FFmpeg makes noise of the 4:4:4 video that old releases of x264 wrote.
    """
    with suppress(video.pyav().FFmpegError):
        next(stream.container.demux(stream)).decode()
    stream.codec_context.flush_buffers()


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


def _count(stream: Any, key: np.void) -> Iterator[Any]:
    """The packets from a key frame on, by passing over all that follow the first."""
    return islice(video.packets(stream), int(key["number"]) - 1, None)


def _numbered(packets: Iterable[Any], first: int) -> Iterator[Any]:
    for number, packet in enumerate(packets, first):
        packet.pts = number
        yield packet
