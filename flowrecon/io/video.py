"""Video files, through PyAV."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, islice, pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from flowrecon._core.checks import check_number
from flowrecon.io._guards import (
    MAX_FILE_PIXELS,
    check_frame_size,
    decoding,
    import_extra,
    known_suffix,
    naming,
)
from flowrecon.io.atomic import atomic_path
from flowrecon.io.image import to_samples
from flowrecon.io.paths import StrPath, as_path
from flowrecon.io.picture import Picture

# The container and the codec for each extension that we write.
_FORMATS = {
    ".mp4": ("mp4", "libx264"),
    ".mov": ("mov", "libx264"),
    ".mkv": ("matroska", "libx264"),
    ".avi": ("avi", "libx264"),
    ".webm": ("webm", "libvpx-vp9"),
}
VIDEO_SUFFIXES = tuple(_FORMATS)
_BT601 = 6
_TS_SECOND = 90_000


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
        stream.codec_context.thread_count = threads
        yield stream


def packets(stream: Any) -> Iterator[Any]:
    ahead = stream.container.demux(stream)
    while (packet := next(ahead, None)) is not None:
        if packet.is_corrupt:  # some decoders would paint over the gap
            following = list(islice(ahead, 2))
            if stream.container.format.name != "mpegts" or not _is_join(packet, following):
                raise ValueError("a frame is damaged or cut short.")
            ahead = chain(following, ahead)
        yield packet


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
    with Path(packet.stream.container.name.removeprefix("file:")).open("rb") as file:
        file.seek(packet.pos or 0)
        header = file.read(8)
    return header[3 if header[:1] == b"G" else 7] & 15  # M2TS puts four bytes in front


def frames(packets: Iterable[Any]) -> Iterator[Any]:
    joined = False
    for packet in packets:
        joined |= packet.is_corrupt
        for frame in packet.decode():
            if joined and frame.is_corrupt:  # so it was a gap after all
                raise ValueError("a frame is damaged.")
            yield frame


def display_matrix(frame: Any) -> np.ndarray:
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return np.eye(2)
    return np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2].astype(float)


def picture(frame: Any, matrix: np.ndarray) -> Picture:
    """RGB, with the pixel at (x, y) moved to (x, y) @ matrix to the nearest quarter turn."""
    deep = frame.format.components[0].bits > 8
    samples = frame.to_ndarray(format="rgb48le" if deep else "rgb24", threads=1)
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        samples, matrix = samples.swapaxes(0, 1), matrix[::-1]
    return Picture(samples[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])


@contextmanager
def video_writer(path: StrPath, fps: float) -> Iterator[Callable[[Tensor], None]]:
    """Yield a function that appends a ``(1, H, W)`` or ``(3, H, W)`` frame in [0, 1] to a video.

    The file appears when the block ends. A KeyboardInterrupt keeps the frames written so far; any
    other exception leaves ``path`` as it was.

    Args:
        path: ``.mp4``, ``.mov``, ``.mkv`` or ``.avi`` (H.264), or ``.webm`` (VP9).
        fps: Frames a second.
    """
    path = as_path("path", path)
    kind, codec = _FORMATS[known_suffix(path, VIDEO_SUFFIXES)]
    fps = check_number("fps", fps)
    if not 0.001 <= fps <= 1e6:
        raise ValueError(f"fps must be from 0.001 to 1,000,000, but got {fps}.")
    av, interrupt = pyav(), None
    with atomic_path(path) as temporary, av.open(f"file:{temporary}", "w", kind) as container:
        stream = container.add_stream(codec, Fraction(float(fps)).limit_denominator(1001))
        encoder = _Encoder(path, stream)
        try:
            yield encoder.write
        except KeyboardInterrupt as error:
            if not encoder.count:
                raise
            interrupt = error
        if not encoder.count:
            raise ValueError(f"{path}: a video needs a frame, but none was written.")
        container.mux(stream.encode(None))
    if interrupt is not None:
        raise interrupt


class _Encoder:
    def __init__(self, path: Path, stream: Any) -> None:
        self.path = path
        self.stream = stream
        self.count = 0

    def write(self, frame: Tensor) -> None:
        samples = to_samples("frame", frame)
        height, width, channels = samples.shape
        stream, codec = self.stream, self.stream.codec_context
        if not self.count:
            with naming(self.path):
                self._configure(height, width)
        elif (height, width) != (codec.height, codec.width):
            raise ValueError(
                f"frame must have the height and width of the first, "
                f"{(codec.height, codec.width)}, but has {(height, width)}."
            )
        rgb = samples.repeat(3, axis=2) if channels == 1 else samples
        picture = pyav().VideoFrame.from_ndarray(rgb, format="rgb24")
        picture.pts = self.count
        # Python raises an interrupt between bytecodes. Chained like this, none runs between
        # encoding and storing, where it would lose a packet that later frames refer to.
        next(map(stream.container.mux, map(stream.encode, [picture])))
        self.count += 1

    def _configure(self, height: int, width: int) -> None:
        check_frame_size(height, width)
        codec = self.stream.codec_context
        codec.height, codec.width = height, width
        # More players know 4:2:0, but H.264 cannot store odd sizes in it.
        codec.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        # The matrix that PyAV converts with. Untagged, players guess another for large frames.
        codec.colorspace = _BT601
        codec.bit_rate = 0
        codec.options = {"crf": "18"}
        try:
            codec.open()
        except pyav().FFmpegError as error:
            raise ValueError(f"{codec.name} cannot encode frames of {width}x{height}.") from error
