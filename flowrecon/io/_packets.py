"""Which packet of a video holds which frame, and decoding from any key frame.

Times in a video may be missing, made up or repeated. So a packet goes by its number in the file,
and a key frame is recognised after a seek by its `_mark`.
"""

import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowrecon.io import _decoding

_TRIAL_FRAMES = 48
_NO_STAMP = np.iinfo(np.int64).min
_PACKET = np.dtype(
    [
        ("number", "i8"),
        ("decoded", "i8"),  # the time to seek to
        ("shown", "i8"),  # the stamp, or the number in place of a missing one
        ("stamp", "i8"),
        ("run", "i8"),  # time starts again where two recordings are joined
        ("mark", "i8", 3),
        ("key", "?"),
        ("hidden", "?"),
        ("corrupt", "?"),
    ]
)


class Index(NamedTuple):
    length: int
    frames: np.ndarray  # for each packet, the index of its frame or -1
    keys: np.ndarray  # the `_PACKET` of each key frame but the first
    starts: np.ndarray  # the index of each of those frames, in rising order
    matrix: np.ndarray  # what turns the frames upright
    times: np.ndarray  # the seconds of each frame
    cut: bool = False  # whether the file breaks off after those frames

    def keys_up_to(self, frame: int) -> int:
        """How many of the `keys` lie at this frame or before it."""
        return bisect_right(self.starts, frame)


def scan(path: Path) -> Index:
    """Index a video's whole frames, if possible by its packets and without decoding it all."""
    with _decoding.open_stream(path) as stream:
        packets = np.fromiter(_describe(stream), _PACKET)
        reorders, clock = stream.codec_context.has_b_frames, _decoding.Clock(stream)
        cut = _decoding.is_cut(stream)
        # In other formats, only decoding shows that the last frame is partial.
        unsized = not _decoding.states_sizes(stream)
    shown = np.flatnonzero(~packets["hidden"])
    if len(shown) and packets["corrupt"][shown[-1]]:
        cut, packets["hidden"][shown[-1]], shown = True, True, shown[:-1]
    order = shown[np.lexsort((packets["shown"][shown], packets["run"][shown]))]
    # FFmpeg makes up the times that a format lacks. Then they never go back though the codec
    # reorders frames, or some packets have no position of their own.
    positions = packets["mark"][order[order > 0], 0]
    made_up = reorders and ((np.diff(order) > 0).all() or not positions.all())
    matrix = np.eye(2)
    with suppress(ValueError):  # damage is reported when its frame is read
        matrix = next(map(_decoding.display_matrix, decode(path)), matrix)
    trial, failed = _decoded(islice(decode(path), _TRIAL_FRAMES))
    if made_up or (not failed and trial != order[:_TRIAL_FRAMES].tolist()):
        decoded, failed = _decoded(decode(path, flush=False))
        if not failed or len(decoded) >= len(order) - _decoding.MOST_DELAYED:
            order, cut, unsized = np.array(decoded, int), cut or failed, False
    stamps = packets["decoded"][shown] if clock.by_packet else packets["stamp"][order]
    times = np.array([clock(None if s == _NO_STAMP else s) for s in stamps[: len(order)].tolist()])
    index = _index(packets, order, matrix, times)
    if cut or unsized:
        # The last packets may hold frames that are shown before the last key frame.
        key, start = (index.keys[-2], index.starts[-2]) if len(index.keys) > 1 else (None, 0)
        decoded, failed = _decoded(decode(path, key))
        if cut or failed:
            early = packets["shown"][order] > packets["decoded"][shown][-1:]
            length = _whole(index, int(start), decoded, early)
            return _index(packets, order[:length], matrix, times[:length])._replace(cut=True)
    return index


def _index(packets: np.ndarray, order: np.ndarray, matrix: np.ndarray, times: np.ndarray) -> Index:
    frames = np.full(len(packets), -1, np.int32)
    frames[order] = np.arange(len(order))
    keys = packets[packets["key"] & (frames > 0) & (packets["number"] > 0)]
    keys = keys[frames[keys["number"]].argsort()]
    return Index(len(order), frames, keys, frames[keys["number"]], matrix, times)


def _decoded(frames: Iterator[Any]) -> tuple[list[int], bool]:
    """The numbers of the frames' packets, and whether an error ended them."""
    numbers: list[int] = []
    try:
        numbers.extend(frame.pts for frame in frames)
    except ValueError:
        return numbers, True
    return numbers, False


def _whole(index: Index, start: int, decoded: list[int], early: np.ndarray) -> int:
    """How many frames of a cut video follow each other without a gap.

    Args:
        index: All frames whose packets are there.
        start: The index of a key frame near the end.
        decoded: The packets from that key frame on that gave a frame.
        early: For each frame, whether it was decoded ahead of frames that may be lost.
    """
    there, steps = set(index.frames[decoded].tolist()), np.diff(index.times)
    usual = np.median(steps[-_decoding.MOST_DELAYED :]) if len(steps) else 0
    for frame in range(start, index.length):
        if frame not in there or (frame and early[frame] and steps[frame - 1] > 1.5 * usual):
            return frame
    return index.length


def decode(path: Path, key: np.void | None = None, flush: bool = True) -> Iterator[Any]:
    """Decode from one of `Index.keys`, or the start. A frame's ``pts`` is its packet's number.

    With ``flush``, the frames that the decoder holds back come out before damage raises.
    """
    for reach in (_seek, _count):
        with _decoding.open_stream(path, threads=1) as stream:
            if key is not None:
                _prime(stream)
            if packets := _decoding.packets(stream) if key is None else reach(stream, key):
                packets = _numbered(packets, 0 if key is None else int(key["number"]))
                yield from _decoding.frames(_flushed(packets, stream) if flush else packets)
                return


def _flushed(packets: Iterator[Any], stream: Any) -> Iterator[Any]:
    try:
        yield from packets
    except ValueError:
        empty = _decoding.pyav().Packet()
        empty.stream = stream
        yield empty
        raise


def _describe(stream: Any) -> Iterator[tuple]:
    run, latest = 0, -np.inf
    with suppress(_decoding.pyav().InvalidDataError):  # as some formats meet a cut
        for number, packet in enumerate(_decoding.demuxed(stream)):
            shown = number if packet.pts is None else packet.pts
            if packet.is_keyframe and shown <= latest:
                run, latest = run + 1, shown
            latest = max(latest, shown)
            decoded = shown if packet.dts is None else packet.dts
            stamp = _NO_STAMP if packet.pts is None else packet.pts
            flags = packet.is_keyframe, packet.is_discard or not packet.size, packet.is_corrupt
            yield number, decoded, shown, stamp, run, _mark(packet), *flags


def _mark(packet: Any) -> list[int]:
    """A position, a time and a checksum, since several key frames may share either of the first."""
    return [packet.pos or 0, packet.pts or 0, zlib.crc32(packet) if packet.is_keyframe else 0]


def _prime(stream: Any) -> None:
    """Show the decoder the first packet, which alone names the encoder.

    Without that name, FFmpeg makes noise of the 4:4:4 video that old releases of x264 wrote.
    """
    with suppress(_decoding.pyav().FFmpegError):
        next(stream.container.demux(stream)).decode()
    stream.codec_context.flush_buffers()


def _seek(stream: Any, key: np.void) -> Iterator[Any] | None:
    """The packets from a key frame on, or None if seeking to its time misses it."""
    with suppress(_decoding.pyav().FFmpegError):
        stream.container.seek(int(key["decoded"]), stream=stream)
    packets, wanted = _decoding.packets(stream), key["mark"].tolist()
    for packet in packets:
        if (mark := _mark(packet)) == wanted:
            return chain([packet], packets)
        if mark[0] > wanted[0]:
            break
    return None


def _count(stream: Any, key: np.void) -> Iterator[Any]:
    """The packets from a key frame on, by passing over all that follow the first."""
    return islice(_decoding.packets(stream), int(key["number"]) - 1, None)


def _numbered(packets: Iterable[Any], first: int) -> Iterator[Any]:
    for number, packet in enumerate(packets, first):
        packet.pts = number
        yield packet
