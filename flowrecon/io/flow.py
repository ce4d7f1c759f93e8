"""Flow files. Each format's module reads and writes ``(H, W, 2)`` arrays, with NaN for unknown."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowrecon._core.checks import check_floating, check_tensor
from flowrecon.io import _flo, _flo5, _flow_png, _netpbm, _npy
from flowrecon.io._guards import check_frame_size, known_suffix, naming
from flowrecon.io.atomic import atomic_path
from flowrecon.io.paths import StrPath, as_path

# The reader and the writer for each extension. Those of a PNG also take its encoding.
_FORMATS: dict[str, tuple[Callable, Callable]] = {
    ".flo": (_flo.read, _flo.write),
    ".png": (_flow_png.read, _flow_png.write),
    ".pfm": (_netpbm.read_pfm, _netpbm.write_pfm),
    ".npy": (_npy.read, np.save),
    ".npz": (_npy.read_archive, _npy.write_archive),
    ".flo5": (_flo5.read, _flo5.write),
}
FLOW_SUFFIXES = tuple(_FORMATS)
ENCODINGS = _flow_png.ENCODINGS
# A component of this size or more marks a vector as unknown.
UNKNOWN = 1e9


def read_flow(path: StrPath, *, encoding: str | None = None) -> tuple[Tensor, Tensor]:
    """Read a flow file, at the size at which it is stored.

    A NumPy array may be ``(H, W, 2)`` or else ``(2, H, W)``, also with a leading 1. A third channel
    of only 0 and 1 marks the known pixels, and any other is ignored. In a ``.npz`` file, the flow
    is the only array, or ``flow``, ``flow_fwd``, or ``u`` and ``v``, and ``valid`` marks the known
    pixels. Nothing is ever unpickled.

    Args:
        path: Middlebury ``.flo``, 16-bit ``.png``, ``.pfm``, ``.npy``, ``.npz`` or Spring
            ``.flo5``. A one-channel PFM or PNG is a disparity d, and is read as the flow (-d, 0).
        encoding: Whose PNG it is: "kitti", "dsec", "vkitti" or "tartanair". By default DSEC's
            within its folders, and elsewhere KITTI's, unless the content shows that it is not.
            Other formats ignore it.

    Returns:
        The flow, float32 ``(2, H, W)``, and where it is known, bool ``(1, H, W)``. Unknown
        vectors (flagged, not finite, or with a component of 1e9 or more) are 0. Only TartanAir's
        flagged pixels keep their vectors, which are true there too.

    Raises:
        ValueError: The file is damaged, holds no flow, or has more than 2**26 pixels.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "motion.flo")
        ...     write_flow(path, torch.ones(2, 3, 5))
        ...     flow, valid = read_flow(path)
        ...     flow.shape, valid.shape
        (torch.Size([2, 3, 5]), torch.Size([1, 3, 5]))
    """
    path = as_path("path", path)
    suffix = known_suffix(path, FLOW_SUFFIXES)
    if encoding is not None and encoding not in ENCODINGS:
        raise ValueError(f"encoding must be one of {', '.join(ENCODINGS)}, but got {encoding!r}.")
    with path.open("rb") as file, naming(path):
        png, (read, _) = suffix == ".png", _FORMATS[suffix]
        if png and encoding is None and _flow_png.is_in_dsec(path):
            encoding = "dsec"
        vectors, unflagged = read(file, encoding) if png else (read(file), None)
    with np.errstate(over="ignore", invalid="ignore"):
        flow = torch.from_numpy(np.array(vectors.transpose(2, 0, 1), np.float32, order="C"))
    valid = _known(flow)
    flow.masked_fill_(~valid, 0)
    return flow, valid if unflagged is None else torch.from_numpy(unflagged[None])


def write_flow(path: StrPath, flow: Tensor, valid: Tensor | None = None) -> None:
    """Write a flow file, whole or not at all. An existing file is replaced.

    Args:
        path: Its extension chooses the format, as for `read_flow`.
        flow: ``(2, H, W)``, on any device. Vectors that are not finite, or have a component of
            1e9 or more, are stored as unknown.
        valid: ``(1, H, W)``. Pixels where it is 0 are stored as unknown too.

    Raises:
        ValueError: A known vector lies outside the range of a KITTI PNG, -512 to 511.98.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "kitti.png")
        ...     write_flow(path, torch.ones(2, 1, 2), torch.tensor([[[True, False]]]))
        ...     read_flow(path)[1]
        tensor([[[ True, False]]])
    """
    path = as_path("path", path)
    encoded = encode_flow(path, flow, valid)
    with atomic_path(path) as temporary:
        temporary.write_bytes(encoded)


def encode_flow(path: Path, flow: Tensor, valid: Tensor | None = None) -> bytes:
    """What `write_flow` would write to ``path``."""
    _, write = _FORMATS[known_suffix(path, FLOW_SUFFIXES)]
    check_floating("flow", flow)
    if flow.ndim != 3 or flow.shape[0] != 2:
        raise ValueError(f"flow must have shape (2, H, W), but got {tuple(flow.shape)}.")
    flow = flow.detach().cpu().float()
    known = _known(flow)
    if valid is not None:
        check_tensor("valid", valid)
        if valid.shape != known.shape:
            raise ValueError(
                f"valid must have shape {tuple(known.shape)}, but got {tuple(valid.shape)}."
            )
        known &= valid.cpu() != 0
    vectors = flow.masked_fill(~known, torch.nan).permute(1, 2, 0).contiguous().numpy()
    # HDF5 crashes when a write fails, so the formats encode into memory.
    encoded = BytesIO()
    with naming(path):
        check_frame_size(*vectors.shape[:2])
        if write is _flow_png.write:
            _flow_png.write(encoded, vectors, dsec=_flow_png.is_in_dsec(path))
        else:
            write(encoded, vectors)
    return encoded.getvalue()


def _known(flow: Tensor) -> Tensor:
    small = flow.abs() < UNKNOWN
    return small[:1] & small[1:]
