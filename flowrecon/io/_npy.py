"""NumPy's ``.npy`` and ``.npz``. Nothing is ever unpickled."""

import math
from io import BytesIO
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from flowrecon.io._guards import MAX_FILE_PIXELS, check_frame_size, decoding


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The array's shape, whether it is in Fortran's order, its type, and where its data start."""
    start = BytesIO(file.read(4096))
    old = npy.read_magic(start) == (1, 0)
    return *(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(start), start.tell()


def _load(file: IO[bytes]) -> np.ndarray:
    # NumPy allocates all that a header asks for, so the header comes first.
    shape, _, dtype, _ = read_header(file)
    if math.prod(shape) > 3 * MAX_FILE_PIXELS or dtype.itemsize > 8:
        raise ValueError(f"it is {shape} of {dtype}; the limit is {MAX_FILE_PIXELS:,} pixels.")
    file.seek(0)
    array = np.load(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("the file is too long: more follows its array.")
    return array


def _vectors(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "fi":
        raise ValueError(f"a flow must hold floats or signed integers, but it holds {array.dtype}.")
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    axes = [axis for n in (2, 3) for axis in (2, 0) if array.ndim == 3 and array.shape[axis] == n]
    if not axes:
        raise ValueError(f"a flow must have shape (H, W, 2) or (2, H, W), not {array.shape}.")
    array = np.moveaxis(array, axes[0], 2)
    check_frame_size(*array.shape[:2])
    # A third channel of 0 and 1 flags the known pixels. Any other is unused, as in a PFM file.
    vectors, third = array[..., :2], array[..., 2:]
    flagged = third.any() and ((third == 0) | (third == 1)).all()
    return np.where(third == 1, vectors, np.nan) if flagged else vectors


def read(file: BinaryIO) -> np.ndarray:
    with decoding("a .npy file"):
        return _vectors(_load(file))


def read_archive(file: BinaryIO) -> np.ndarray:
    from zipfile import ZipFile

    with decoding("a .npz file"), ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]

        def load(name: str) -> np.ndarray:
            with archive.open(f"{name}.npy") as member:
                return _load(member)

        if chosen := [name for name in names if len(names) == 1 or name in ("flow", "flow_fwd")]:
            vectors = _vectors(load(chosen[0]))
        elif {"u", "v"} <= set(names):
            vectors = _vectors(np.stack([load("u"), load("v")], -1))
        else:
            raise ValueError(f'it must hold one array, "flow", or "u" and "v", but has {names}.')
        if "valid" not in names:
            return vectors
        valid, size = load("valid"), vectors.shape[:2]
        if valid.squeeze().shape != vectors[..., 0].squeeze().shape:
            raise ValueError(f'"valid" must have shape {size}, but has {valid.shape}.')
        return np.where(valid.reshape(*size, 1), vectors, np.nan)


def write_archive(file: BinaryIO, vectors: np.ndarray) -> None:
    np.savez_compressed(file, flow=vectors)
