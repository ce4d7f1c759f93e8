"""Opens a video with PyAV, and decodes its packets into upright pictures with their times."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, islice, pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from flowrecon.io._guards import MAX_FILE_PIXELS, check_frame_size, decoding, import_extra, naming
from flowrecon.io.picture import Picture

_TS_SECOND = 90_000
_TS_PACKETS = 188, 192, 204  # their sizes in bytes
_UNSPECIFIED, _RESERVED = 2, 3
# The colour matrices that FFmpeg cannot convert.
_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
MOST_DELAYED = 17  # no codec holds back more frames, with the one that is cut
_B_FRAME = 3
_MOST_REORDERED = 4  # frames by which the times of decoding may lag in MXF
# These decoders make up the rest of a frame that is cut, and do not flag it.
_SILENT_CODECS = "hevc", "mjpeg", "gif"
_DAMAGED = "a frame is damaged or cut short."


def pyav() -> ModuleType:
    av = import_extra("av", "video", "Video files")
    if int(av.__version__.partition(".")[0]) < 18:
        raise ImportError(f"PyAV {av.__version__} misreads colours. Run: pip install 'av>=18'")
    return av


@contextmanager
def open_stream(path: Path, threads: int = 0) -> Iterator[Any]:
    """Yield the main video stream, to be decoded by ``threads`` threads or else all."""
    path.open("rb").close()  # for the system's own error, if the file is missing or locked
    av = pyav()
    # FFmpeg would take a name with a colon for an address, and follow those in a playlist.
    options = {"protocol_whitelist": "file", "max_pixels": str(MAX_FILE_PIXELS)}
    options["pattern_type"] = "none"  # or it would take %d in a picture's name for a number
    # A title that is not UTF-8 stops PyAV 18, but for this option, which PyAV 19 refuses.
    lenient = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    with (
        naming(path),
        decoding("a video"),
        av.open(f"file:{path}", options=options, **lenient) as container,
    ):
        stream = container.streams.best("video")
        # FFmpeg renders any text file as a film of a terminal.
        if stream is None or container.format.name == "tty":
            raise ValueError("it has no video stream.")
        if stream.codec_context is None:
            raise ValueError("its codec is unknown.")
        check_frame_size(stream.codec_context.height, stream.codec_context.width)
        stream.codec_context.options = {"max_pixels": options["max_pixels"]}
        if stream.codec_context.name == "mjpeg":  # which flags nothing, but can be made to raise
            stream.codec_context.options["err_detect"] = "explode"
        # With threads, the decoder of H.264 does not flag a frame that is cut or damaged.
        stream.codec_context.thread_count = 1 if stream.codec_context.name == "h264" else threads
        yield stream


def states_sizes(stream: Any) -> bool:
    """Whether the container says how long each packet is, and so shows one that is cut."""
    return stream.container.format.name.startswith(("mov", "matroska", "avi"))


def demuxed(stream: Any) -> Iterator[Any]:
    """All packets, and then an empty one. The last is flagged as corrupt if it is cut."""
    ahead = stream.container.demux(stream)
    if states_sizes(stream) or stream.codec_context.name not in _SILENT_CODECS:
        yield from ahead
        return
    keys: deque[bytes] = deque(maxlen=2)  # frames just after a key frame may need the one before
    packets: Iterable[Any] = chain(ahead, [None])
    for packet, following in pairwise(packets):
        if packet.size and not (following and following.size) and _runs_on(stream, keys, packet):
            packet.is_corrupt = True
        if packet.is_keyframe:
            keys.append(bytes(packet))
        yield packet


def _runs_on(stream: Any, keys: Iterable[bytes], last: Any) -> bool:
    """Whether a packet's picture depends on the bytes after it, as that of a whole one cannot.

    Only key frames are decoded before it. The picture is then wrong, but the same each time.
    """
    av, results = pyav(), []
    for filler in b"\x55", b"\xaa":
        codec, pictures = av.CodecContext.create(stream.codec_context.name, "r"), []
        codec.extradata, codec.thread_count = stream.codec_context.extradata, 1
        codec.options = {"flags2": "+showall", "max_pixels": str(MAX_FILE_PIXELS)}
        with suppress(av.FFmpegError):
            for packet in *map(av.Packet, [*keys, bytes(last) + filler * 256]), None:
                pictures += [f.to_ndarray(format="gray").tobytes() for f in codec.decode(packet)]
        results.append(pictures)
    return results[0] != results[1]


def packets(stream: Any) -> Iterator[Any]:
    """The stream's packets, up to the first sign of damage, which raises."""
    ahead, last = demuxed(stream), None
    while (packet := next(ahead, None)) is not None:
        if packet.is_corrupt:  # some decoders would paint over the gap
            following = list(islice(ahead, 2))
            if stream.container.format.name != "mpegts" or not _is_join(packet, following):
                raise ValueError(_DAMAGED)
            ahead = chain(following, ahead)
        elif packet.size or packet.dts is not None:
            last = packet
        elif is_cut(stream) or _ends_early(last):  # this empty packet flushes the decoder
            raise ValueError("the file is cut short.")
        yield packet


def _ends_early(last: Any) -> bool:
    """Whether frames should follow the last packet, in formats whose size does not tell."""
    if last is None:
        return False
    stream, container = last.stream, last.stream.container
    if container.format.name == "yuv4mpegpipe":  # FFmpeg drops a partial frame
        return last.pos + last.size < container.size
    if container.format.name == "mxf" and last.dts is not None:
        return last.dts + _MOST_REORDERED < (stream.duration or 0)
    return False


def is_cut(stream: Any) -> bool:
    """Whether a file is shorter than its format says. FFmpeg would only log that, and end."""
    container, kind = stream.container, stream.container.format.name
    entries, size = stream.index_entries, container.size
    if kind.startswith("mov"):
        return len(entries) > 0 and entries[-1].pos + entries[-1].size > size
    if kind == "mpegts":
        return all(size % packet for packet in _TS_PACKETS)
    with _file_of(stream).open("rb") as file:
        header = file.read(128)
    if kind == "avi":
        # Careless writers get either figure wrong in a sound file, so both must agree.
        last = entries[-1] if len(entries) else None
        fewer = not last or last.timestamp + 1 < stream.frames or last.pos + last.size > size
        return fewer and size < int.from_bytes(header[4:8], "little") + 8 < 2**32
    start = header.find(_MATROSKA_SEGMENT) + 4
    if not kind.startswith("matroska") or start < 4:
        return False
    # The size has one byte more than its leading zero bits. All ones mean that it is unknown.
    width = 9 - header[start].bit_length()
    stated = int.from_bytes(header[start : start + width]) % 2 ** (7 * width)
    return stated != 2 ** (7 * width) - 1 and size < start + width + stated


def _file_of(stream: Any) -> Path:
    return Path(stream.container.name.removeprefix("file:"))


def _is_join(packet: Any, following: list[Any]) -> bool:
    """Whether a transport stream's counters jump because a second recording starts."""
    # FFmpeg flags the packet two before its key frame, or one before if packets state their size.
    for gap, (last, key) in enumerate(pairwise([packet, *following]), 1):
        step = (key.dts or 0) - (last.dts or 0)
        if key.is_keyframe and not 0 < step < _TS_SECOND:
            return True
        # Time goes on. If it leaves room for lost frames, the counter must be a new muxer's 0.
        if key.is_keyframe and gap == 2:
            return step < 1.5 * (last.duration or step) or _counter(key) == 0
    return False


def _counter(packet: Any) -> int:
    with _file_of(packet.stream).open("rb") as file:
        file.seek(packet.pos or 0)
        header = file.read(8)
    return header[3 if header[:1] == b"G" else 7] & 15  # M2TS puts four bytes in front


def frames(packets: Iterator[Any]) -> Iterator[Any]:
    """Decode packets. Decoders conceal what is missing, which is an error at a join or the end."""
    joined = sound = False
    while (packet := next(packets, None)) is not None:
        joined |= packet.is_corrupt
        for frame in _decoded(packet):
            if _is_flagged(frame) and (joined or sound or frame.key_frame):
                following = next(packets, None)
                if joined or following is None or not following.size:
                    raise ValueError(_DAMAGED)
                packets = chain([following], packets)
            sound = not _is_flagged(frame)
            yield frame


def _decoded(packet: Any) -> list[Any]:
    """A packet's frames. No frame needs a JPEG before it, so a blank stands in for a broken one."""
    av, codec = pyav(), packet.stream.codec_context
    try:
        return packet.decode()
    except av.InvalidDataError:
        if codec.name != "mjpeg":
            raise
    blank = av.VideoFrame(codec.width, codec.height, "rgb24")
    blank.pts, blank.opaque = packet.pts, object()  # a mark, since `is_corrupt` cannot be set
    return [blank]


def _is_flagged(frame: Any) -> bool:
    return frame.is_corrupt or frame.opaque is not None


def judged(frames: Iterator[Any], codec: str) -> Iterator[tuple[Any, bool]]:
    """Each frame, and whether the decoder may have made up a part of it.

    A decoder flags only the frame whose own packet is damaged. But the frames up to the next key
    frame are built on that one, and so are the B-frames just before it, which therefore wait here.
    """
    waiting: list[Any] = []
    damaged, doubtful = False, 0
    try:
        for frame in frames:
            is_b = frame.pict_type == _B_FRAME
            if _is_flagged(frame):
                # In H.264, damage also spoils the frame that is decoded next, even a key frame.
                # That is one of the next two that are no B-frames, if this one is counted.
                damaged, doubtful = True, 2 if codec == "h264" else int(not is_b)
            if is_b and len(waiting) < MOST_DELAYED:
                waiting.append(frame)
                continue
            yield from ((earlier, damaged) for earlier in waiting)
            waiting.clear()
            if doubtful:
                doubtful -= 1
            elif frame.key_frame:
                damaged = False
            yield frame, damaged
    except ValueError:
        yield from ((frame, damaged) for frame in waiting)
        raise
    yield from ((frame, damaged) for frame in waiting)


def display_matrix(frame: Any) -> np.ndarray:
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return np.eye(2)
    return np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2].astype(float)


def picture(frame: Any, matrix: np.ndarray) -> Picture:
    """RGB, with the pixel at (x, y) moved to (x, y) @ matrix to the nearest quarter turn."""
    layout = frame.format
    # FFmpeg describes a Bayer pattern of 16 bits as components of 4, 8 and 4.
    deep = (layout.bits_per_pixel if layout.is_bayer else layout.components[0].bits) > 8
    if frame.colorspace == _RESERVED:
        frame.colorspace = _UNSPECIFIED
    try:
        samples = frame.to_ndarray(format="rgb48le" if deep else "rgb24", threads=1)
    except OSError:
        name = _MATRICES.get(frame.colorspace, f"number {frame.colorspace}")
        raise ValueError(
            f"FFmpeg cannot convert {frame.format.name} with the colour matrix {name} to RGB."
        ) from None
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        samples, matrix = samples.swapaxes(0, 1), matrix[::-1]
    return Picture(samples[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])


def is_bare(stream: Any) -> bool:
    """Whether a file is a codec's stream alone, without a container that holds times."""
    return bool(stream.container.format.flags & pyav().format.Flags.no_timestamps.value)


def mean_rate(stream: Any) -> float | None:
    """Frames a second. For a bare stream or a picture, FFmpeg's own answer is always 25."""
    if is_bare(stream) or stream.container.format.name.endswith(("image2", "_pipe")):
        return float(stream.codec_context.framerate or 0) or None
    return float(stream.average_rate or stream.guessed_rate or 0) or None


class Clock:
    """Gives each frame its seconds since the first, when it is called with the frames' stamps.

    A frame whose stamp is missing, or no later than the last one, follows at the usual rate.
    """

    def __init__(self, stream: Any) -> None:
        self._bare, self._tick = is_bare(stream), stream.time_base
        usual = stream.codec_context.framerate if self._bare else stream.guessed_rate
        # A camera may be faster than the container's clock, which FFmpeg's guess never is.
        if not self._bare and (stream.average_rate or 0) * self._tick > 1:
            usual = stream.average_rate
        self._period = 1 / Fraction(usual or mean_rate(stream) or 1)
        # AVI stamps its packets in the order of decoding, and FFmpeg makes up the frames' stamps.
        self.by_packet = stream.container.format.name == "avi"
        self._waiting: deque[int | None] = deque()
        self._time, self._zero, self._stamp = -self._period, Fraction(0), None

    def watch(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Pass the packets on, and note their stamps where those are the true ones."""
        for packet in packets:
            if self.by_packet and packet.size:
                self._waiting.append(packet.dts)
            yield packet

    def __call__(self, stamp: Any) -> float:
        stamp = self._waiting.popleft() if self._waiting else stamp
        last, self._time = self._time, self._time + self._period
        if stamp is not None and not self._bare:
            if self._stamp is None or stamp < self._stamp:  # as where two files were joined
                self._zero = stamp * self._tick - self._time
            stated, self._stamp = stamp * self._tick - self._zero, stamp
            # Matroska and others round to milliseconds, which would make an even rate jitter.
            rounded = self._tick == Fraction(1, 1000) and abs(stated - self._time) < self._tick
            if stated > last and not rounded:
                self._time = stated
        return float(self._time)
