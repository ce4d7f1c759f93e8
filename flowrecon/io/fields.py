"""Writes series of named maps, such as displacement and strain, as OME-TIFF or HDF5.

docs/dev/measurements.md describes both layouts.
"""

import io
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from flowrecon.io._guards import import_extra
from flowrecon.io.atomic import atomic_path
from flowrecon.io.paths import printable
from flowrecon.io.units import PixelSize

_HDF5_SUFFIXES = ".h5", ".hdf5"
SUFFIXES = ".tif", ".tiff", *_HDF5_SUFFIXES
MICROMETRE = 1e-6
_OME = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_OME_UNITS = {"um": " (µm)", "px": " (px)", "1": ""}


class Series(NamedTuple):
    """What all maps of one recording have in common.

    Attributes:
        key: Its group in an HDF5 file. An empty one is the file's root.
        units: Each channel's unit, by the channel's name and in the order of the maps.
        sigma: The width of the window of the derivatives, in pixels.
    """

    key: str
    source: str
    units: Mapping[str, str]
    pixel_size: PixelSize | None
    sigma: float


class Moment(NamedTuple):
    """A pair's two frames, its time, and the time between them. Unknown seconds are NaN."""

    first: int
    second: int
    time: float
    duration: float


class Sample(NamedTuple):
    maps: np.ndarray  # float32 (C, H, W)
    moment: Moment


def check_writable(path: Path) -> None:
    """Raise if the format needs a package that is missing."""
    if path.suffix.lower() in _HDF5_SUFFIXES:
        _h5py()


@contextmanager
def fields_writer(path: Path) -> Iterator["_Hdf5 | _OmeTiff"]:
    """Yield a writer: ``begin`` starts a series, and ``add`` appends a sample to it.

    The file appears when the block ends.
    """
    with atomic_path(path) as temporary:
        if path.suffix.lower() in _HDF5_SUFFIXES:
            with _QuietFile(temporary, "w+") as quiet:
                with _h5py().File(quiet, "w", rdcc_nbytes=0) as root:
                    yield _Hdf5(root, quiet)
                quiet.check()
        else:
            from tifffile import TiffWriter, tiffcomment

            with (
                temporary.open("w+b") as file,
                TiffWriter(file, bigtiff=True, byteorder="<", ome=False) as tiff,
            ):
                yield (writer := _OmeTiff(tiff))
            tiffcomment(temporary, writer.xml())


class _QuietFile(io.FileIO):
    """Keeps a failure to write until `check`, since some releases of HDF5 crash after one."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and self._error is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error.with_traceback(None)
            return size or 0

    def check(self) -> None:
        if self._error:
            raise self._error


def _h5py() -> ModuleType:
    return import_extra("h5py", "hdf5", "HDF5 files")


class _Hdf5:
    def __init__(self, root: Any, file: _QuietFile) -> None:
        self._root, self._file = root, file

    def begin(self, series: Series) -> None:
        self._units = {**series.units, "first": "frame", "second": "frame"}
        self._units |= {"time": "s", "duration": "s"}
        self._group = self._root.require_group(printable(series.key) or "/")
        self._group.attrs.update(source=printable(series.source), sigma_px=series.sigma)
        if series.pixel_size:
            self._group.attrs["pixel_size_um"] = np.divide(series.pixel_size, MICROMETRE)

    def add(self, sample: Sample) -> None:
        for name, value in zip(self._units, (*sample.maps, *sample.moment), strict=True):
            if name not in self._group:
                self._create(name, np.asarray(value))
            data = self._group[name]
            data.resize(len(data) + 1, 0)
            data[-1] = value
            self._file.check()

    def _create(self, name: str, first: np.ndarray) -> None:
        shape = first.shape
        chunks = (1, *shape) if shape else (256,)
        data = self._group.create_dataset(
            name, (0, *shape), first.dtype, maxshape=(None, *shape), chunks=chunks
        )
        data.attrs.update(units=self._units[name], axes="TYX" if shape else "T")


class _OmeTiff:
    """The pages are written as they come, and the XML that describes them at the end."""

    def __init__(self, tiff: Any) -> None:
        self._tiff = tiff
        self._images: list[tuple[Series, list[Moment]]] = []
        self._shapes: dict[int, tuple[int, ...]] = {}

    def begin(self, series: Series) -> None:
        self._images.append((series, []))

    def add(self, sample: Sample) -> None:
        # Given an array, tifffile would report a full disk without its cause.
        self._tiff.write(
            (plane.astype("<f4").tobytes() for plane in sample.maps),
            shape=sample.maps.shape,
            dtype="<f4",
            photometric="minisblack",
            rowsperstrip=sample.maps.shape[1],
            description=None if self._shapes else "unfinished",
            metadata=None,
        )
        self._shapes[len(self._images) - 1] = sample.maps.shape
        self._images[-1][1].append(sample.moment)

    def xml(self) -> bytes:
        """In UTF-8. Bio-Formats drops all of it if a unit is written as ``&#181;m``."""
        root, page = ElementTree.Element("OME", xmlns=_OME, Creator="flowrecon"), 0
        for number, (series, moments) in enumerate(self._images):
            root.append(_ome_image(number, series, moments, self._shapes[number], page))
            page += len(moments) * len(series.units)
        return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _ome_image(
    number: int, series: Series, moments: list[Moment], shape: tuple[int, ...], page: int
) -> ElementTree.Element:
    """The description of a series whose first page is ``page``."""

    def child(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {k: str(v) for k, v in values.items()})

    image = ElementTree.Element("Image", ID=f"Image:{number}", Name=printable(series.source))
    firsts, seconds, times, durations = zip(*moments, strict=True)
    has_times = not any(map(math.isnan, times))
    notes = {"sigma_px": series.sigma, "first": firsts, "second": seconds}
    notes |= {"duration": [round(duration, 9) for duration in durations]} if has_times else {}
    child(image, "Description").text = json.dumps(notes)

    channels, height, width = shape
    sizes = {"SizeX": width, "SizeY": height, "SizeZ": 1, "SizeC": channels, "SizeT": len(times)}
    pixels = child(
        image, "Pixels", ID=f"Pixels:{number}", DimensionOrder="XYCZT", Type="float", **sizes
    )
    for axis, side in zip("XY", series.pixel_size or (), strict=False):
        pixels.set(f"PhysicalSize{axis}", f"{side / MICROMETRE:.9g}")
        pixels.set(f"PhysicalSize{axis}Unit", "µm")
    if has_times and len(times) > 1:
        pixels.set("TimeIncrement", f"{(times[-1] - times[0]) / (len(times) - 1):.9g}")
        pixels.set("TimeIncrementUnit", "s")
    for index, (name, unit) in enumerate(series.units.items()):
        label = name + _OME_UNITS[unit]
        child(pixels, "Channel", ID=f"Channel:{number}:{index}", Name=label, SamplesPerPixel=1)
    child(pixels, "TiffData", IFD=page, PlaneCount=channels * len(times))
    for index, time in enumerate(times if has_times else ()):
        for channel in range(channels):
            child(pixels, "Plane", TheZ=0, TheC=channel, TheT=index, DeltaT=round(time, 9))
    return image
