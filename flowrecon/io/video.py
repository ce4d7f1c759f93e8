"""Writes video files, through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from torch import Tensor

from flowrecon._core.checks import check_number
from flowrecon.io._decoding import pyav
from flowrecon.io._guards import check_frame_size, known_suffix, naming
from flowrecon.io.atomic import atomic_path
from flowrecon.io.image import to_samples
from flowrecon.io.paths import StrPath, as_path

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


@contextmanager
def video_writer(
    path: StrPath, fps: float, *, whole: bool = False
) -> Iterator[Callable[[Tensor], None]]:
    """Yield a function that appends a ``(1, H, W)`` or ``(3, H, W)`` frame in [0, 1] to a video.

    The file appears when the block ends. An exception leaves ``path`` as it was, but where no file
    was, a KeyboardInterrupt keeps the frames written so far. An odd width or height is kept exactly
    with 4:4:4 chroma, which not every player can show.

    Args:
        path: ``.mp4``, ``.mov``, ``.mkv`` or ``.avi`` (H.264), or ``.webm`` (VP9).
        fps: Frames a second.
        whole: Keep nothing after a KeyboardInterrupt either.
    """
    path = as_path("path", path)
    kind, codec = _FORMATS[known_suffix(path, VIDEO_SUFFIXES)]
    fps = check_number("fps", fps)
    if not 0.001 <= fps <= 1e6:
        raise ValueError(f"fps must be from 0.001 to 1,000,000, but got {fps}.")
    interrupt = None
    with atomic_path(path) as temporary, pyav().open(f"file:{temporary}", "w", kind) as container:
        stream = container.add_stream(codec, Fraction(float(fps)).limit_denominator(1001))
        encoder = _Encoder(path, stream)
        try:
            yield encoder.write
        except KeyboardInterrupt as error:
            if whole or not encoder.count or path.exists():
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
