"""Frames, one at a time, from a video, a TIFF stack or many pictures."""

from collections.abc import Iterator

from torch import Tensor

from flowrecon._core.checks import check_integer
from flowrecon.io._guards import StrPath, as_path
from flowrecon.io._sources import frame_paths, natural_key, open_parts, pictures, stated_length

__all__ = ["count_frames", "frame_paths", "frame_rate", "natural_key", "read_frames"]


def read_frames(source: StrPath, *, start: int = 0, stop: int | None = None) -> Iterator[Tensor]:
    """Stream the frames of a recording. Memory does not grow with their number.

    A source that cannot be opened raises here, not at the first frame.

    Args:
        source: A video file (with the ``video`` extra), a TIFF stack, a folder of pictures or
            stacks, or a pattern such as ``"left/*.png"``. Files are taken in natural order:
            ``frame2`` before ``frame10``.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.

    Returns:
        An iterator of ``(C, H, W)``, float32 in [0, 1], upright as the metadata says. A video
        or a lone picture gives RGB, and any other source what `read_image` gives.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "frame10.pgm").write_bytes(b"P2 1 1 2 2")
        ...     _ = pathlib.Path(folder, "frame2.pgm").write_bytes(b"P2 1 1 2 1")
        ...     [frame.item() for frame in read_frames(folder)]
        [0.5, 1.0]
    """
    source, start = as_path("source", source), check_integer("start", start, 0)
    if stop is not None:
        stop = check_integer("stop", stop, start)
    parts = open_parts(source)
    frames = (picture.tensor(path, bounded=True) for path, picture in pictures(parts, start, stop))
    if source.is_file() and stated_length(parts) == 1:
        return (frame.expand(3, -1, -1).contiguous() for frame in frames)
    return frames


def count_frames(source: StrPath) -> int | None:
    """The number of frames, without decoding: a video's own claim, or None if it makes none."""
    return stated_length(open_parts(source))


def frame_rate(source: StrPath) -> float | None:
    """A video's mean number of frames a second; None for pictures, or if it states none."""
    return None if as_path("source", source).is_dir() else open_parts(source)[0].rate
