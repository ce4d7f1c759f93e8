"""Movies in NumPy's ``.npy`` files and in HDF5 files. Frames are read when they are asked for."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from flowrecon.io import _npy
from flowrecon.io._guards import check_frame_size, decoding, import_extra, naming
from flowrecon.io._idle import Idle
from flowrecon.io._stack import UNNAMED, Stack
from flowrecon.io.picture import Picture

HDF5_SUFFIXES = ".h5", ".hdf5", ".hdf", ".nwb"
# A last axis of at most this size holds channels.
_MOST_CHANNELS = 4
_BLOCK_BYTES = 2**26


class _Array(Stack):
    def _describe(self, shape: tuple[int, ...], dtype: np.dtype, names: str = "") -> int:
        """Lay the pages out, and return how many axes lie before those of a page."""
        if len(shape) < 2 or dtype.kind not in "buif" or 0 in shape:
            raise ValueError(f"frames must be numbers (T, H, W), but it holds {dtype} {shape}.")
        names = names.upper() if len(names) == len(shape) else UNNAMED * len(shape)
        outer = (
            len(shape) - 2 - (len(shape) > 2 and (shape[-1] <= _MOST_CHANNELS or names[-1] == "C"))
        )
        if set(names[outer : outer + 2]) & set("TZC") or names[outer : outer + 2] == "XY":
            raise ValueError(f"its axes are {names}, but must end in YX or YXC. Transpose it.")
        check_frame_size(*shape[outer : outer + 2])
        self._outer = shape[:outer]
        axes = "".join(name if name in "TZC" else UNNAMED for name in names[:outer])
        self.lay_out(math.prod(self._outer), axes, self._outer)
        return outer

    @staticmethod
    def _picture(samples: np.ndarray) -> Picture:
        samples = np.atleast_3d(samples)
        if samples.dtype.kind == "b" or samples.dtype.itemsize > 2:
            # Wide integers are NumPy's default type, and say nothing about the level of white.
            return Picture(samples.astype(np.float32))
        return Picture(samples.astype(samples.dtype.newbyteorder("=")))


class NpyStack(_Array):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with path.open("rb") as file, naming(path), decoding("a .npy file"):
            self._shape, self._fortran, self._dtype, self._start = _npy.read_header(file)
            outer = self._describe(self._shape, self._dtype)
            self._page = self._shape[outer:]
            self._bytes = math.prod(self._page) * self._dtype.itemsize
            count = (path.stat().st_size - self._start) // self._bytes
            self.cut = count < self.grid.size
            if self.cut and (self._fortran or not count):
                raise ValueError("the file is cut short, and none of its frames is whole.")
            self.grid = np.where(self.grid < count, self.grid, -1)

    def read(self, page: int) -> Picture:
        with naming(self.path), decoding("a .npy file"):
            if self._fortran:
                whole = np.memmap(self.path, self._dtype, "r", self._start, self._shape, "F")
                return self._picture(np.array(whole[np.unravel_index(page, self._outer)]))
            start = self._start + page * self._bytes
            samples = np.fromfile(self.path, self._dtype, math.prod(self._page), offset=start)
            return self._picture(samples.reshape(self._page))


class Hdf5Stack(_Array):
    """The data set with this name, or else the file's only movie."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        super().__init__(path)
        self._idle = Idle()
        path.open("rb").close()  # for the system's own error
        with naming(path), decoding("an HDF5 movie"), self._open() as root:
            self.data_set = name or self._only_movie(root)
            if not hasattr(data := root.get(self.data_set), "shape"):
                raise ValueError(f"it has no data set {self.data_set}.")
            labels = "".join(axis.label[:1] for axis in data.dims)
            stated = data.attrs.get("axes", labels)
            stated = stated.decode() if isinstance(stated, bytes) else stated
            outer = self._describe(
                data.shape, data.dtype, stated if isinstance(stated, str) else ""
            )
            # A chunk that spans many times is unpacked once for all of them.
            fitting = _BLOCK_BYTES * len(data) // data.nbytes
            self._block = max(min(data.chunks[0], fitting), 1) if data.chunks and outer else 1

    def read(self, page: int) -> Picture:
        time, *rest = np.unravel_index(page, self._outer) or (0,)
        start = time - time % self._block
        place = (slice(start, start + self._block), *rest) if self._outer else ()
        kept, block = self._idle.take(tuple(rest)) or (None, np.empty(0))
        if kept != start:
            with naming(self.path), decoding("an HDF5 movie"), self._open() as root:
                block = root[self.data_set][place]
        self._idle.keep(tuple(rest), (start, block))
        return self._picture(block[time - start] if self._outer else block)

    def _open(self) -> Any:
        return import_extra("h5py", "hdf5", "HDF5 files").File(self.path, "r")

    def _only_movie(self, root: Any) -> str:
        names: list[str] = []
        root.visit(names.append)
        shapes: dict[str, Any] = {name: getattr(root[name], "shape", None) or () for name in names}
        # An array of points or of shifts has a short last axis, and only two before it.
        movies = [
            name
            for name, shape in shapes.items()
            if len(shape) > 3 or (len(shape) == 3 and shape[-1] > _MOST_CHANNELS)
        ]
        if len(movies) != 1:
            listed = ", ".join(f"{name} {shapes[name]}" for name in movies[:5])
            advice = f"{listed}. Name one, as in {self.path / movies[0]}" if movies else "none"
            raise ValueError(f"it must hold one data set of frames (T, H, W), but holds {advice}.")
        return movies[0]
