"""Finds the pages of a TIFF file, or of an OME set of them, and their axes."""

import json
import math
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from flowrecon.io import _microscopes, _tiff
from flowrecon.io._guards import decoding, naming
from flowrecon.io._idle import Idle
from flowrecon.io._stack import LOST, UNNAMED, Stack
from flowrecon.io.picture import Picture

_NO_FRAME = 0b101  # the flags of a preview and of a mask
_DESCRIPTION = 270
# For these kinds, tifffile's series tell the axes. It gives up on the others once they are cut.
_WITH_SERIES = "ome", "mmstack", "lsm", "stk", "fluoview", "sis"
# Each position of a stage is a recording of its own, as a plane is.
_LETTERS = {"T": "T", "Z": "Z", "R": "Z", "C": "C", "E": "C", "S": "C", "Y": "Y", "X": "X"}


class TiffStack(Stack):
    """A TIFF file.

    Args:
        path: The file.
        previous: The file before it in its folder, whose last volume it may finish.
        plain: Take this file's pages as they come, whatever their axes.
    """

    def __init__(self, path: Path, previous: object = None, plain: bool = False) -> None:
        super().__init__(path)
        self._idle, self._scanned = Idle(), 0
        self._samples = 1  # how many of our pages one of the file's holds
        # For each page: its file, its number there, the offset of its tags, and how many rasters
        # to skip after the one that those describe.
        self._places = np.zeros((1, 4), np.int64)
        path.open("rb").close()  # for the system's own error
        with naming(path), decoding("a TIFF stack"), _tiff.open_file(path) as tiff:
            if plain or not self._from_series(tiff):
                self._from_pages(tiff, previous, plain)
            imagej = tiff.imagej_metadata or {}
            self.interval = self.interval or _microscopes.imagej_interval(imagej)
            tagged = _microscopes.tagged_pixel_size(tiff.pages.first, imagej)
            self.pixel_size = self.pixel_size or tagged

    def read(self, page: int) -> Picture:
        page, sample = divmod(page, self._samples)
        file, number, offset, skip = self._places[page].tolist()
        with naming(self.files[file]), decoding("a TIFF"):
            # Opening a file parses its first page, whose description grows with the stack.
            tiff = self._idle.take(file) or _tiff.open_file(self.files[file])
            tiff.filehandle.open()
            try:
                grey = self._samples > 1 or tiff.is_lsm  # which calls any channels RGB
                picture = _tiff.read_page(tiff, number, offset, skip, grey)
            finally:
                tiff.filehandle.close()
        self._idle.keep(file, tiff)
        if self._samples > 1:
            return picture._replace(samples=picture.samples[..., sample, None])
        return picture

    def origin(self, page: int) -> Path:
        return self.files[self._places[page // self._samples, 0]]

    def _from_pages(self, tiff: Any, previous: object, plain: bool) -> None:
        from tifffile import TiffFileError

        first = tiff.pages.first
        axes, shape = _declared(tiff)
        unnamed = LOST if _DESCRIPTION in _tiff.lost_tags(tiff, first) else UNNAMED
        count = len(tiff.pages)
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        pointer = tiff.filehandle.read(tiff.tiff.offsetsize)
        following = int.from_bytes(pointer, "little" if tiff.byteorder == "<" else "big")
        self.cut = following > 0 or len(pointer) < tiff.tiff.offsetsize
        # Rasters may lie in a row from the first one up to the next tags.
        start = first.dataoffsets[0]
        end = first.offset if first.offset > start else tiff.filehandle.size
        if count > 1:
            with suppress(TiffFileError):
                end = min(end, tiff.pages.get(1).offset)
        elif following > start:
            end = min(end, following)
        rasters = (end - start) // max(first.nbytes, 1) if first.is_final else 1
        if self.cut and not axes and rasters > 1 and (count == 1 or end < tiff.filehandle.size):
            # They do, and the tags of the other pages are lost with the file's end.
            axes, shape = (
                unnamed,
                (max(rasters, (following - start) // first.nbytes * (count == 1)),),
            )
        declared = math.prod(shape)
        if count <= declared and rasters > 1 and (count == 1 or rasters >= declared):
            # The first page's tags serve all, as where ImageJ saves more than 4 GB.
            count = min(rasters, declared)
            self._places = np.zeros((count, 4), np.int64)
            self._places[:, 3] = np.arange(count)
            self.cut = count < declared
        elif count == 1:
            # Programs copy a stack's description into a picture cut from it, so the bytes decide.
            if self.cut or (tiff.is_imagej and declared > 1 and end > start + first.nbytes):
                warnings.warn(f"{self.path} may be cut short after page 1.", stacklevel=1)
            self.cut, axes, shape, declared = False, "", (), 1
        else:
            count = self._list_pages(tiff)
        if first.is_scanimage and not plain:
            self._from_scanimage(tiff, count, previous)
            return
        if plain or axes in ("", UNNAMED) or (len(axes) == 1 and count % declared):
            axes, shape = axes if len(axes) == 1 and not plain else unnamed, (count,)
        elif count > declared:  # the writer appended to the file, each time in the same shape
            axes, shape = "T" + axes, (-(-count // declared), *shape)
        self.cut |= count < math.prod(shape)
        if not plain and (axis := _axis_of_samples(first)):
            self._samples = first.samplesperpixel
            count, axes, shape = count * self._samples, axes + axis, (*shape, self._samples)
        self.lay_out(count, axes, shape)
        self.loosely_named = tiff.is_imagej

    def _list_pages(self, tiff: Any) -> int:
        """Previews and masks are flagged as such, or else no other page has the first's shape."""
        from tifffile import TiffFileError

        first, places, times, alike = tiff.pages.first, [], [], 0
        try:
            for number in range(len(tiff.pages)):
                if not (page := tiff.pages.get(number)).subfiletype & _NO_FRAME:
                    places.append((0, number, page.offset, 0))
                    times += [_microscopes.scanimage_time(page)] if first.is_scanimage else []
                    alike += page.shape == first.shape
        except TiffFileError:
            self.cut = True
        if alike > 1:
            self._places, self.times = np.array(places), np.array(times) if times else None
        return len(self._places)

    def _from_scanimage(self, tiff: Any, count: int, previous: object) -> None:
        scan = _microscopes.scanimage(tiff)
        shape = scan.planes + scan.flyback, scan.frames, scan.channels
        # A long acquisition goes on in the next file, even in the middle of a volume.
        before = previous._scanned if isinstance(previous, TiffStack) else 0
        before = before if scan.before is None else scan.before * scan.channels
        skipped, self._scanned = before % math.prod(shape), before + count
        volumes = -(-(skipped + count) // math.prod(shape))
        self.lay_out(count, "TZTC", (volumes, *shape), skipped)
        if scan.flyback:
            self.grid = self.grid.take(range(scan.planes), self.axes.index("Z"))
        self.interval = scan.interval

    def _from_series(self, tiff: Any) -> bool:
        if not any(getattr(tiff, f"is_{kind}") for kind in _WITH_SERIES):
            return False
        ome = _microscopes.ome(tiff.ome_metadata)
        if not ome.main:
            return self._take_series(tiff, ome)
        # Another file of the set, or a companion of XML alone, describes them all.
        main = self.path.with_name(Path(ome.main).name)
        if not main.exists():
            return False
        xml = None if _tiff.is_tiff(main) else main.read_text(encoding="utf-8")
        with _tiff.open_file(self.path if xml else main, omexml=xml) as whole:
            return self._take_series(whole, _microscopes.ome(whole.ome_metadata))

    def _take_series(self, tiff: Any, ome: _microscopes.Ome) -> bool:
        first = tiff.series[0]
        if first.kind not in _WITH_SERIES or (
            first.size == first.keyframe.size and not tiff.is_ome
        ):
            return False
        alike = [series for series in tiff.series if series.shape == first.shape]
        if first.kind == "ome" and any(
            series.shape != first.shape and series.size > series.keyframe.size
            for series in tiff.series
        ):
            raise ValueError("it holds series of different shapes. Save each as a file of its own.")
        axes, shape = _without_page(first.axes, first.shape, first.keyframe.size)
        axes, shape = ("Z" if axes else UNNAMED) + axes, (len(alike), *shape)
        files: dict[str, int] = {}
        places = np.full((math.prod(shape), 4), -1)
        for index, page in enumerate(page for series in alike for page in series.pages):
            if page is not None and page.offset:
                file = files.setdefault(page.parent.filehandle.path, len(files))
                places[index] = file, page.index, page.offset, 0
        if first.is_truncated:
            places = places[:1] + np.outer(range(len(places)), [0, 0, 0, 1])
        if (places[:, 0] >= 0).sum() == 1 < len(places) and len(tiff.pages) == 1:
            return False  # a picture that was taken from its set, or a file that was cut early
        self._places, self.files = places, [self._as_given(Path(name)) for name in files]
        self.lay_out(len(places), axes, shape)
        self.grid = np.where(places[self.grid, 0] < 0, -1, self.grid)
        self._drop_absent()
        self.interval, self.pixel_size = ome.interval, ome.pixel_size
        if ome.times:
            along = np.indices(shape).reshape(len(shape), -1)
            t, z = (along[axes.rfind(axis)] * (axis in first.axes) for axis in "TZ")
            self.times = np.array([ome.times.get(key, np.nan) for key in zip(t, z, strict=True)])
        return True

    def _as_given(self, real: Path) -> Path:
        """tifffile resolves links and relative paths, but a file should keep the user's name."""
        names = self.path, self.path.with_name(real.name)
        return next((name for name in names if name.exists() and name.samefile(real)), real)

    def _drop_absent(self) -> None:
        """Users copy only some channels or planes of a set. Times that are absent were lost."""
        for axis, letter in reversed(list(enumerate(self.axes))):
            there = (np.moveaxis(self.grid, axis, 0).reshape(self.grid.shape[axis], -1) >= 0).any(1)
            if letter != "T":
                self.grid = self.grid.compress(there, axis)
        self.axes = "".join(a for a, n in zip(self.axes, self.grid.shape, strict=True) if n > 1)
        self.grid = self.grid.squeeze()
        self.cut = bool(self.grid.flat[-1] < 0)


def _declared(tiff: Any) -> tuple[str, tuple[int, ...]]:
    """The axes of the pages and their sizes, as ImageJ's or tifffile's description gives them."""
    first = tiff.pages.first
    if metadata := tiff.imagej_metadata:
        sizes = {
            axis: int(metadata.get(name, 1))
            for axis, name in zip("TZC", ("frames", "slices", "channels"), strict=True)
        }
        images = int(metadata.get("images", 1))
        if first.samplesperpixel == sizes["C"] and images < math.prod(sizes.values()):
            sizes["C"] = 1
        order = str(metadata.get("order", "czt")).upper()[::-1]
        axes = "".join(a for a in (order if set(order) == set(sizes) else "TZC") if sizes[a] > 1)
        return (axes, tuple(sizes[a] for a in axes)) if axes else (UNNAMED, (images,))
    with suppress(KeyError, TypeError, ValueError):
        metadata = json.loads(first.shaped_description)
        shape = metadata["shape"]
        return _without_page(metadata.get("axes", UNNAMED * len(shape)), shape, first.size)
    return "", ()


def _axis_of_samples(first: Any) -> str | None:
    """tifffile stores a named axis of 3 or 4 as a page's colours, unless it is told not to."""
    with suppress(IndexError, KeyError, TypeError, ValueError):
        if (
            first.axes[0] == "S"
            and (axis := json.loads(first.shaped_description)["axes"][-3]) in "TZC"
        ):
            return axis
    return None


def _without_page(axes: str, shape: Any, samples: int) -> tuple[str, tuple[int, ...]]:
    """The axes that are longer than 1, apart from the last ones, which a page's samples fill."""
    end = next((n for n in range(len(shape)) if math.prod(shape[n:]) <= samples), len(shape))
    kept = [(axis, size) for axis, size in list(zip(axes, shape, strict=True))[:end] if size > 1]
    letters = "".join(_LETTERS.get(axis.upper(), UNNAMED) for axis, _ in kept)
    return letters, tuple(int(size) for _, size in kept)
