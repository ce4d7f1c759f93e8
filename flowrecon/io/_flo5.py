"""Spring's ``.flo5``: HDF5 with a gzipped ``(H, W, 2)`` dataset named "flow"; NaN is unknown."""

import math
import zlib
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from flowrecon.io._guards import MAX_FILE_PIXELS, check_frame_size, decoding, import_extra

# HDF5 spends some kilobytes on each chunk that a read touches.
_MAX_CHUNKS = 2**16
# Deflate expands by 1032 at most, so a chunk of this size stays near 64 MiB.
_HARMLESS_BYTES = 2**16


def _h5py() -> ModuleType:
    return import_extra("h5py", "hdf5", ".flo5 files")


def read(file: BinaryIO) -> np.ndarray:
    h5py = _h5py()
    with decoding("a .flo5 file"), h5py.File(file, "r") as root:
        link = root.get("flow", getlink=True)
        if link is not None and not isinstance(link, h5py.HardLink):
            raise ValueError('"flow" is a link, and links are not followed.')
        if link is None or not isinstance(data := root["flow"], h5py.Dataset):
            raise ValueError('it has no dataset named "flow".')
        if data.is_virtual or data.external:
            raise ValueError('"flow" keeps its data in other files, and those are not opened.')
        if data.ndim != 3 or data.shape[2] != 2:
            raise ValueError(f'"flow" must have shape (H, W, 2), but has {data.shape}.')
        if data.dtype.kind != "f" or data.dtype.itemsize > 8:
            raise ValueError(f'"flow" must hold floats, but holds {data.dtype}.')
        check_frame_size(*data.shape[:2])
        if data.chunks:
            _check_chunks(data)
        elif data.id.get_storage_size() != data.nbytes:
            raise ValueError('the data of "flow" are missing.')
        return data[()]


def _check_chunks(data: Any) -> None:
    """Refuse what would make HDF5 load a plug-in, or allocate far more than the flow's size."""
    h5z, properties = _h5py().h5z, data.id.get_create_plist()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    coders = [code for code in filters if code != h5z.FILTER_FLETCHER32]
    coders = coders[1:] if coders[:1] == [h5z.FILTER_SHUFFLE] else coders
    if coders not in ([], [h5z.FILTER_DEFLATE], [h5z.FILTER_LZF]):
        raise ValueError(f'"flow" must be plain, gzip or LZF, but has the HDF5 filters {filters}.')
    count = math.prod(-(-n // step) for n, step in zip(data.shape, data.chunks, strict=True))
    if count > _MAX_CHUNKS or math.prod(data.chunks) > 2 * MAX_FILE_PIXELS:
        raise ValueError(
            f'"flow" has {count:,} chunks of {data.chunks}, but the limit is {_MAX_CHUNKS:,} '
            f"chunks of {MAX_FILE_PIXELS:,} pixels."
        )
    if data.id.get_num_chunks() != count:
        raise ValueError('some chunks of "flow" are missing.')
    limit = math.prod(data.chunks) * data.dtype.itemsize + 4  # with a checksum
    file_size = data.file.id.get_filesize()

    def check(chunk: Any) -> None:
        if chunk.size > file_size:
            raise ValueError('a chunk of "flow" is larger than the file.')
        if h5z.FILTER_DEFLATE in filters and chunk.size > _HARMLESS_BYTES:
            packed = data.id.read_direct_chunk(chunk.chunk_offset)[1]
            if len(zlib.decompressobj().decompress(packed, limit + 1)) > limit:
                raise ValueError('a chunk of "flow" unpacks to more than its stated size.')

    data.id.chunk_iter(check)


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    with _h5py().File(file, "w") as root:
        root.create_dataset("flow", data=vectors, compression="gzip", compression_opts=5)
