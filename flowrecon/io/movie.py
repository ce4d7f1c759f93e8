"""Writes frames as the recording that they came from has them: in its depth, axes and units."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from flowrecon.io import _microscopes, _tiff
from flowrecon.io.atomic import atomic_path
from flowrecon.io.recording import Recording
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer

SUFFIXES = ".tif", ".tiff", *VIDEO_SUFFIXES
_MICROMETRE = 1e-6
_CLASSIC_BYTES = 2**32 - 2**28  # which leaves room for the tags
_USUAL_RATE = 25.0


class Movie(NamedTuple):
    """Some frames of a recording, which has one `Recording` for each plane."""

    planes: Sequence[Recording]
    indices: range

    def check(self, path: Path) -> None:
        """Raise a ValueError if the format of this name would lose levels, channels or planes."""
        depth = self.planes[0]._depth()
        fits = len(self.planes) == 1 and depth.dtype == np.uint8
        if _is_video(path) and not (fits and (depth.is_rgb or len(self.planes[0][0]) == 1)):
            raise ValueError(
                f"{path}: a video holds one plane in grey or RGB of 8 bits, but the source has "
                "more. Write an .ome.tif."
            )

    def write(self, path: Path, frames: Iterable[Tensor]) -> None:
        """Write the frames ``(C, H, W)``, all planes of one time after another.

        The name of ``path`` chooses the format. An unknown pixel of an integer type becomes 0. If
        the frames end in an error, even after the last one, nothing is written.
        """
        if not _is_video(path):
            with atomic_path(path) as temporary:
                self._write_tiff(temporary, iter(frames), ".ome." in path.name.lower())
            return
        with video_writer(path, self.planes[0].fps or _USUAL_RATE, whole=True) as write:
            for frame in frames:
                write(frame)

    def _write_tiff(self, path: Path, frames: Iterator[Tensor], wants_ome: bool) -> None:
        from tifffile import TiffWriter

        first, depth = self.planes[0], self.planes[0]._depth()
        channels, height, width = first[self.indices[0]].shape
        sizes = {"T": len(self.indices), "Z": len(self.planes), "C": channels}
        sizes |= {"Y": height, "X": width, "S": 1}
        if depth.is_rgb:
            sizes |= {"C": 1, "S": 3}
        sizes = {axis: size for axis, size in sizes.items() if size > 1 or axis in "TYX"}
        is_big = math.prod(sizes.values()) * depth.dtype.itemsize > _CLASSIC_BYTES
        is_imagej = not (is_big or wants_ome) and self._suits_imagej()
        options = self._for_imagej() if is_imagej else self._for_ome(sizes)
        options["metadata"]["axes"] = "".join(sizes)
        pages = self._pages(frames, channels)
        with TiffWriter(path, bigtiff=is_big, imagej=is_imagej, ome=not is_imagej) as tiff:
            tiff.write(
                pages,
                shape=tuple(sizes.values()),
                dtype=depth.dtype,
                photometric="rgb" if depth.is_rgb else "minisblack",
                rowsperstrip=height,
                **options,
            )
        next(pages, None)  # tifffile need not ask for the end, at which an error may wait

    def _pages(self, frames: Iterator[Tensor], channels: int) -> Iterator[bytes]:
        """As bytes, since given arrays, tifffile would report a full disk without its cause."""
        dtype, white, is_rgb = self.planes[0]._depth()
        for frame in frames:
            if len(frame) not in (1, channels):
                raise ValueError(f"The first frame has {channels} channels, but another has more.")
            samples = frame.expand(channels, -1, -1).double().numpy()
            if dtype.kind != "f":
                samples = np.nan_to_num(samples * white).round().clip(np.iinfo(dtype).min, white)
            for page in [samples.transpose(1, 2, 0)] if is_rgb else samples:
                yield page.astype(dtype).tobytes()

    def _times(self, plane: Recording) -> np.ndarray | None:
        times = plane.times
        return None if times is None else np.array(times[self.indices.start : self.indices.stop])

    def _interval(self) -> float | None:
        """The mean seconds from one frame to the next."""
        times = self._times(self.planes[0])
        return None if times is None else float(np.diff(times).mean())

    def _suits_imagej(self) -> bool:
        """Its files have few types of samples, and one interval between all frames."""
        times, (dtype, _, is_rgb) = self._times(self.planes[0]), self.planes[0]._depth()
        is_even = times is None or np.allclose(np.diff(times), np.diff(times)[0], 1e-6, 0)
        return is_even and dtype.name in ("uint8", *["uint16", "float32"] * (not is_rgb))

    def _for_imagej(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {}
        options: dict[str, Any] = {"metadata": metadata}
        if interval := self._interval():
            metadata["finterval"] = interval
        if size := self.planes[0].pixel_size:
            metadata["unit"] = "um"
            options["resolution"] = _MICROMETRE / size[0], _MICROMETRE / size[1]
            if len(self.planes) > 1 and (spacing := self._labels().spacing):
                metadata["spacing"] = spacing / _MICROMETRE
        return options

    def _for_ome(self, sizes: dict[str, int]) -> dict[str, Any]:
        labels, channels = self._labels(), sizes.get("C", 1)
        sides = [*(self.planes[0].pixel_size or (None, None)), "Z" in sizes and labels.spacing]
        metadata: dict[str, Any] = {
            f"PhysicalSize{axis}": float(f"{side / _MICROMETRE:.12g}")
            for axis, side in zip("XYZ", sides, strict=True)
            if side
        }
        if len(labels.channels) == channels and all(labels.channels):
            metadata["Channel"] = {"Name": list(labels.channels)}
        if interval := self._interval():
            times = np.stack([self._times(plane) for plane in self.planes], 1)  # type: ignore[misc]
            metadata["TimeIncrement"] = interval
            metadata["Plane"] = {"DeltaT": times.repeat(channels).tolist()}
        return {"metadata": metadata}

    def _labels(self) -> _microscopes.Labels:
        if not _tiff.is_tiff(path := self.planes[0].paths[0]):
            return _microscopes.Labels()
        with _tiff.open_file(path) as tiff:
            return _microscopes.labels(tiff.ome_metadata, tiff.imagej_metadata or {})


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES
