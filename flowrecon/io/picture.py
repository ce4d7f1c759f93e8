"""A picture as its file stores it, and its way to a tensor."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Depth(NamedTuple):
    """How a file stores its samples.

    Attributes:
        white: The sample that is read as 1.
        is_rgb: Whether the channels are the three colours of one picture.
    """

    dtype: np.dtype
    white: float
    is_rgb: bool


class Picture(NamedTuple):
    samples: np.ndarray  # (H, W, C)
    white: float | None = None  # by default the largest integer of the samples' type, or 1.0
    palette: np.ndarray | None = None  # uint8 (N, 3), if the samples are indices
    damaged: bool = False  # whether a decoder has made up some samples, so that none is known

    @property
    def is_bytes(self) -> bool:
        """Whether the samples are levels from 0 to 255 as they stand."""
        is_plain = self.palette is None and self.white in (None, 255) and not self.damaged
        return self.samples.dtype == np.uint8 and is_plain

    @property
    def channels(self) -> int:
        return self.samples.shape[2] if self.palette is None else 3

    def tensor(
        self, name: object = "image", *, bounded: bool = False, unknown: bool = False
    ) -> Tensor:
        """Float32 ``(C, H, W)`` with white at 1.

        Args:
            name: What errors call the picture.
            bounded: Refuse samples outside [0, 1].
            unknown: Give NaN for samples that are damaged or not finite, instead of refusing them.
        """
        if self.damaged:
            if not unknown:
                raise ValueError(f"{name}: a frame is damaged. Recording reads on past it.")
            return self._replace(damaged=False).tensor().fill_(torch.nan)
        samples = self.samples
        if self.palette is not None:
            samples = self.palette.take(samples[..., 0], 0, mode="clip")
        with np.errstate(over="ignore", invalid="ignore"):
            planes = np.array(samples.transpose(2, 0, 1), np.float32, order="C")
        if samples.dtype.kind != "f":
            planes /= self.white or np.iinfo(samples.dtype).max
        if unknown and samples.dtype.kind == "f":
            planes[np.isinf(planes)] = np.nan
        elif samples.dtype.kind != "u":
            if not np.isfinite(planes).all():
                raise ValueError(f"{name}: samples must be finite, but some are NaN or infinite.")
            if bounded and (planes.min() < 0 or planes.max() > 1):
                raise ValueError(
                    f"{name}: samples must be unsigned, or floats in [0, 1], but run from "
                    f"{samples.min():g} to {samples.max():g}."
                )
        return torch.from_numpy(planes)


def upright(samples: np.ndarray, orientation: object) -> np.ndarray:
    """Turn and mirror stored rows as the orientation of EXIF or TIFF, from 1 to 8, says."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    down, right = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return samples[:: -1 if down else 1, :: -1 if right else 1]
