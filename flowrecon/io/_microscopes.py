"""The times, pixel sizes and axes in the metadata of ImageJ, OME and ScanImage."""

import math
import re
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

from flowrecon.io.units import METRES

_SECONDS = {"ns": 1e-9, "us": 1e-6, "usec": 1e-6, "ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3}
_SECONDS |= {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
# Programs write these dots per inch where nobody has measured anything.
_DEFAULT_DPI = 1, 2.54, 72, 96, 100, 120, 150, 200, 300, 600
_CENTIMETRE = 3


def _scaled(value: Any, unit: object, units: dict[str, float]) -> float | None:
    """A finite number in seconds or metres, or None if it or its unit makes no sense."""
    word = re.sub(r"[µμ]|\\u00b5", "u", str(unit).strip().lower())
    with suppress(KeyError, TypeError, ValueError):
        if math.isfinite(
            number := float(value) * units[word if word in units else word.rstrip("s")]
        ):
            return number
    return None


def _positive(value: float | None) -> float | None:
    return value if value and value > 0 else None


def imagej_interval(metadata: dict[str, Any]) -> float | None:
    """ImageJ's ``fps`` is only the speed at which it plays the stack."""
    return _positive(_scaled(metadata.get("finterval"), metadata.get("tunit", "s"), _SECONDS))


def tagged_pixel_size(page: Any, imagej: dict[str, Any]) -> tuple[float, float] | None:
    """From the resolution tags, in ImageJ's unit or in centimetres. Bare inches are for print."""
    unit = imagej.get("unit", "cm" if page.resolutionunit == _CENTIMETRE else None)
    sizes = []
    for tag, name in ("XResolution", unit), ("YResolution", imagej.get("yunit", unit)):
        pixels, length = (*page.tags.valueof(tag, ()), 0, 0)[:2]
        size = _positive(_scaled(pixels and length / pixels, name, METRES))
        if not size:
            return None
        default = any(math.isclose(0.0254 / size, dpi, rel_tol=3e-4) for dpi in _DEFAULT_DPI)
        if default and name in ("cm", "inch"):
            return None
        sizes.append(size)
    return sizes[0], sizes[1]


class Ome(NamedTuple):
    """What OME's XML says about its first image.

    Attributes:
        times: The seconds of each time and plane, which are those of its first channel.
        main: The name of the file that describes the set, if this one does not.
    """

    interval: float | None = None
    pixel_size: tuple[float, float] | None = None
    times: dict[tuple[int, int], float] | None = None
    main: str | None = None


def ome(xml: str | None) -> Ome:
    try:
        root = ElementTree.fromstring(xml or "")
    except ElementTree.ParseError:
        return Ome()
    if (link := root.find("{*}BinaryOnly")) is not None:
        return Ome(main=link.get("MetadataFile"))
    if (pixels := root.find("{*}Image/{*}Pixels")) is None:
        return Ome()

    def value(element: Any, name: str, unit: str, units: dict[str, float]) -> float | None:
        return _scaled(element.get(name), element.get(f"{name}Unit", unit), units)

    times: dict[tuple[int, int], float] = {}
    for plane in pixels.iterfind("{*}Plane"):
        if (time := value(plane, "DeltaT", "s", _SECONDS)) is not None:
            times.setdefault((int(plane.get("TheT", 0)), int(plane.get("TheZ", 0))), time)
    x, y = (_positive(value(pixels, f"PhysicalSize{axis}", "um", METRES)) for axis in "XY")
    interval = _positive(value(pixels, "TimeIncrement", "s", _SECONDS))
    return Ome(interval, (x, y) if x and y else None, times)


class Labels(NamedTuple):
    """What a stack says beyond its frames: its channels' names, and the metres between planes."""

    channels: tuple[str, ...] = ()
    spacing: float | None = None


def labels(xml: str | None, imagej: dict[str, Any]) -> Labels:
    with suppress(ElementTree.ParseError):
        if (pixels := ElementTree.fromstring(xml or "").find("{*}Image/{*}Pixels")) is not None:
            names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
            step = pixels.get("PhysicalSizeZ"), pixels.get("PhysicalSizeZUnit", "um")
            return Labels(names, _positive(_scaled(*step, METRES)))
    unit = imagej.get("zunit", imagej.get("unit"))
    return Labels((), _positive(_scaled(imagej.get("spacing"), unit, METRES)))


class Scan(NamedTuple):
    """ScanImage's pages go through the channels, then a plane's frames, and then the planes.

    Attributes:
        flyback: The useless planes after each volume, during which the focus returns.
        interval: The seconds from one frame of a plane to its next, if they are even.
        before: How many frames of this acquisition lie in earlier files, if the file says.
    """

    planes: int
    flyback: int
    frames: int
    channels: int
    interval: float | None
    before: int | None


def scanimage(tiff: Any) -> Scan:
    """tifffile takes every such file for a slow stack, so its settings are read here."""
    from tifffile import matlabstr2py, read_scanimage_metadata

    first, settings = tiff.pages.first, {}
    for text in first.description, first.software:
        with suppress(ValueError):
            found = matlabstr2py(text.replace("\r", "\n") + "\n")
            settings.update(found if isinstance(found, dict) else {})
    with suppress(ValueError):
        settings.update(read_scanimage_metadata(tiff.filehandle)[0])

    def setting(names: str, default: Any) -> Any:
        """The first of these that is set. Each generation of ScanImage has its own names."""
        keys = (key for name in names.split() for key in settings if f".{key}".endswith(f".{name}"))
        return next((settings[key] for key in keys if settings[key] not in ([], "")), default)

    saved = setting("channelSave channelsSave", None)
    channels = len(saved) if isinstance(saved, list) else setting("numberOfChannelsSave", 1)
    averaged = setting("logAverageFactor loggingFramesPerAverage numAvgFramesSave", 1)
    planes = setting("actualNumSlices hStackManager.numSlices stackNumSlices numberOfZSlices", 1)
    fast = setting("hFastZ.enable fastZEnable", False)
    frames = setting("framesPerSlice acqNumFrames numberOfFrames", 1)
    # Before stacks had a mode, a fast one took a single frame of each plane.
    frames = 1 if fast and not setting("stackMode", None) else max(frames / averaged, 1)
    if not setting("hStackManager.enable", True) or math.isinf(frames) or planes < 2:
        planes, frames, fast = 1, 1, False
    flyback = 0
    if fast and setting("discardFlybackFrames fastZDiscardFlybackFrames", True):
        flyback = setting("numDiscardFlybackFrames fastZNumDiscardFrames", 0)
    rate = setting("scanFrameRate acq.frameRate", math.inf) / averaged / (planes + flyback)
    rate = setting("scanVolumeRate", rate) if fast else rate
    interval = _positive(1 / rate) if rate and frames == 1 and (fast or planes == 1) else None
    number = setting("frameNumberAcquisition", None)
    before = number and int(number - 1) // int(averaged)
    return Scan(int(planes), int(flyback), int(frames), int(channels), interval, before)


def scanimage_time(page: Any) -> float:
    found = re.search(
        r"(?:frameTimestamps_sec|Frame Timestamp\(s\)) *= *([\d.]+)", page.description
    )
    return float(found[1]) if found else math.nan
