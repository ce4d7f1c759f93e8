"""Frames, one at a time, from a video file or a folder of pictures."""

import re
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from flowrecon._core.checks import check_integer
from flowrecon.io import video
from flowrecon.io._guards import StrPath, as_path
from flowrecon.io.image import IMAGE_SUFFIXES, read_image


def read_frames(source: StrPath, *, start: int = 0, stop: int | None = None) -> Iterator[Tensor]:
    """Stream the frames of a video or a folder. Memory does not grow with their number.

    A source that cannot be opened raises here, not at the first frame.

    Args:
        source: A video file (with the ``video`` extra), or a folder of pictures, which are taken
            in natural order: ``frame2`` before ``frame10``.
        start: The index of the first frame.
        stop: The index after the last frame; by default the end.

    Returns:
        An iterator of ``(C, H, W)``, float32 in [0, 1], upright as the metadata says. A video
        gives RGB, and a folder what `read_image` gives.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "frame10.pgm").write_bytes(b"P2 1 1 2 2")
        ...     _ = pathlib.Path(folder, "frame2.pgm").write_bytes(b"P2 1 1 2 1")
        ...     [frame.item() for frame in read_frames(folder)]
        [0.5, 1.0]
    """
    source = as_path("source", source)
    start = check_integer("start", start, 0)
    if stop is not None:
        stop = check_integer("stop", stop, start)
    if source.is_dir():
        return (read_image(path) for path in frame_paths(source)[start:stop])
    video.probe(source)
    return video.decode(source, start, stop)


def frame_paths(folder: StrPath) -> list[Path]:
    """List a folder's pictures in natural order, without hidden files. Having none is an error."""
    folder = as_path("folder", folder)
    paths = [
        path
        for path in folder.iterdir()
        # A broken link stays in, to raise later: a frame must not go missing in silence.
        if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "." and not path.is_dir()
    ]
    if not paths:
        raise ValueError(f"{folder}: the folder holds no pictures ({', '.join(IMAGE_SUFFIXES)}).")
    return sorted(paths, key=natural_key)


def natural_key(path: Path) -> tuple[list[int | str], str]:
    """A key that sorts names without regard to case, and the numbers in them by value."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def count_frames(source: StrPath) -> int | None:
    """The number of frames, without decoding: a video's own claim, or None if it makes none."""
    source = as_path("source", source)
    return len(frame_paths(source)) if source.is_dir() else video.probe(source).frames


def frame_rate(source: StrPath) -> float | None:
    """A video's mean number of frames a second; None for a folder, or if it states none."""
    source = as_path("source", source)
    return None if source.is_dir() else video.probe(source).rate
