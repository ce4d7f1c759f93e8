"""Which files a source names, and the reader for each."""

import errno
import glob
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flowrecon.io import _tiff
from flowrecon.io._arrays import HDF5_SUFFIXES, Hdf5Stack, NpyStack
from flowrecon.io._guards import decoding
from flowrecon.io._seeking import Video
from flowrecon.io._stack import Stack
from flowrecon.io._tiff_stack import TiffStack
from flowrecon.io.paths import IMAGE_SUFFIXES, in_natural_order, is_picture

Opened = Stack | Video

# Any file that is named outright goes to FFmpeg. These are also found in folders and patterns.
_VIDEOS = ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .m2v .ts .mts .m2ts .wmv .asf .flv .ogv .3gp "
_VIDEOS += ".mxf .dv .y4m .h264 .264 .h265 .265 .hevc .mjpeg .mjpg .mj2 .cine .ser .gif"
_TO_CONVERT = ".nd2", ".czi", ".lif", ".oir", ".oib", ".ims", ".vsi"
_ARRAYS = ".npy", *HDF5_SUFFIXES


def list_files(source: Path) -> list[Path]:
    """A file itself, a folder's pictures or else its movies, or a pattern's matches."""
    if source.is_dir():
        pictures = [path for path in source.iterdir() if path.name[0] != "." and is_picture(path)]
        if found := in_natural_order(pictures) or movies_in(source):
            return found
        raise ValueError(
            f"{source}: the folder holds no pictures ({', '.join(IMAGE_SUFFIXES)}) and no videos."
        )
    if source.exists() or _hdf5_file(source):
        return [source]
    if not glob.has_magic(str(source)):
        source.stat()  # for the system's own error
    # The brackets in the name of a folder that exists are no pattern.
    top = next(folder for folder in source.parents if folder.is_dir())
    matches = glob.glob(str(source.relative_to(top)), root_dir=top, recursive=True)  # noqa: PTH207
    if not (found := [top / name for name in matches]):
        raise FileNotFoundError(errno.ENOENT, "No such file, and none matches it", str(source))
    found = [path for path in found if is_picture(path) or _is_movie(path)] or found
    return [path for match in in_natural_order(found) for path in list_files(match)]


def movies_in(folder: Path) -> list[Path]:
    """A folder's videos and its arrays of frames, without hidden files."""
    return in_natural_order(filter(_is_movie, folder.glob("[!.]*")))


def _is_movie(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in _ARRAYS:
        # Tracked points, shifts and the like often lie beside a recording in these formats.
        with suppress(ValueError, ImportError, OSError):
            return bool(open_file(path).axes)
    return suffix in (*_VIDEOS.split(), *_TO_CONVERT, ".lsm", ".stk", ".btf") and path.is_file()


def _hdf5_file(path: Path) -> Path | None:
    """The file of a path such as ``movie.h5/group/data``."""
    named = (file for file in path.parents if file.suffix.lower() in HDF5_SUFFIXES)
    return next(filter(Path.is_file, named), None)


def open_file(
    path: Path, previous: Opened | None = None, *, alone: bool = False, plain: bool = False
) -> Opened:
    """Open a file.

    Args:
        path: The file.
        previous: The file before it in its recording.
        alone: It is the whole source, so a picture that is animated is played.
        plain: Take a TIFF file's own pages as they come, whatever their axes.
    """
    suffix = path.suffix.lower()
    if suffix in _TO_CONVERT:
        raise ValueError(
            f"{path}: {suffix} files are not read. Convert it to OME-TIFF, which keeps its axes "
            "and times: with Bio-Formats' `bfconvert INPUT OUTPUT.ome.tif`, or in Fiji."
        )
    if suffix in _ARRAYS:
        return NpyStack(path) if suffix == ".npy" else Hdf5Stack(path)
    if file := _hdf5_file(path):
        return Hdf5Stack(file, path.relative_to(file).as_posix())
    picture = suffix in IMAGE_SUFFIXES
    if (alone or not picture or suffix in (".tif", ".tiff")) and _tiff.is_tiff(path):
        return TiffStack(path, previous, plain)
    if picture and not (alone and is_animated(path)):
        return Stack(path)
    if suffix == ".webp":
        raise ValueError(f"{path}: an animated WebP is not read. Save it as a video or pictures.")
    return Video(path)


def is_animated(path: Path) -> bool:
    """Whether a file is a PNG or a WebP with several frames."""
    from PIL import Image

    with (
        suppress(ValueError),  # damage is reported when it is read
        decoding("a picture"),
        Image.open(path, formats=("PNG", "WEBP")) as image,
    ):
        return getattr(image, "is_animated", False)
    return False


def has_one_page(path: Path, plain: bool = True) -> bool:
    """Whether a file is one picture. If ``plain``, the other files of its set do not count."""
    if not (path.is_file() and is_picture(path)):
        return False
    try:
        return not open_file(path, plain=plain).axes
    except ValueError:  # a damaged file is reported when it is read
        return True


def _is_in_set(path: Path) -> bool:
    """Whether a file is one picture that an OME set of several files has as a page."""
    with suppress(ValueError):
        return has_one_page(path) and len(open_file(path).files) > 1
    return False


def open_files(paths: Iterable[Path | Opened]) -> list[Opened]:
    """Open each file, and each OME set once.

    A recorder that is stopped, or whose disk is full, leaves broken files at the end. One `Broken`
    stands for them all, and raises when it is read. Any other broken file raises here.
    """
    paths = list(paths)
    named = [path for path in paths if isinstance(path, Path)]
    if len(paths) == len(named) == 2 and all(_is_in_set(path) for path in named):
        return [Stack(path) for path in named]  # two pictures are a pair, whatever their set
    opened: list[Opened] = []
    taken: set[Path] = set()
    broken = None
    for path in paths:
        if not isinstance(path, Path):
            opened.append(path)
        elif path not in taken and not (broken and path.stat().st_size == 0):
            previous = opened[-1] if opened and opened[-1].path.parent == path.parent else None
            try:
                opened.append(open_file(path, previous, alone=len(paths) == 1))
            except ValueError as error:
                if previous is None or path.suffix != previous.path.suffix:
                    raise
                broken = broken or Broken(path, str(error))
                continue
            if broken:
                raise ValueError(broken.error)
            if len(files := opened[-1].files) > 1:
                taken.update(files)
    return [*opened, broken] if broken else opened


class Broken(Stack):
    """A file that could not be opened, as a recorder leaves its last one when it is stopped."""

    def __init__(self, path: Path, error: str) -> None:
        super().__init__(path)
        self.error = error
