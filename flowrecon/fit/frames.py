"""Pairs of frames as every stage of a fit takes them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrecon import backend
from flowrecon._core.channels import balanced
from flowrecon._kernels.objects.grey import GREY
from flowrecon._kernels.stretch import INFINITE, NAN, STRETCH, Stretch, faults_of
from flowrecon.fit.flicker import without_flicker
from flowrecon.fit.pattern import without_pattern
from flowrecon.ops.unknown import filled, known_pixels

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Frames(NamedTuple):
    """N pairs, as the N first frames and then the N second ones.

    Attributes:
        images: Contiguous float32 ``(2 * N, C, H, W)`` in [0, 1]. Unknown pixels are filled.
        known: ``(2 * N, 1, H, W)``, with 0 for an unknown pixel and 1 for any other. It is None if
            all are known.
    """

    images: Tensor
    known: Tensor | None = None

    def select(self, pick: Callable[[Tensor], Tensor]) -> "Frames":
        """The same choice of samples from the images and from their masks."""
        return Frames(pick(self.images), None if self.known is None else pick(self.known))

    def pair(self, n: int) -> "Frames":
        return self.select(lambda planes: planes[n :: len(planes) // 2].contiguous())

    def in_grey(self) -> "Frames":
        return Frames(grey_of(self.images), self.known)

    def without_thin_gaps(self) -> "Frames":
        """Count gaps of up to 2 pixels across as known, since their neighbours fill them well.

        A measure that needs whole blocks of known pixels would find none between unknown rows.
        """
        if self.known is None:
            return self
        # A morphological closing, which leaves a gap along the frame's edge as it is.
        wide = -functional.max_pool2d(functional.pad(self.known, (2,) * 4), 3, 1)
        return Frames(self.images, -functional.max_pool2d(wide, 3, 1))


def grey_of(images: Tensor, blur: float = 0.0) -> Tensor:
    """One channel, in which each pixel takes the share ``blur`` from each neighbour."""
    return images if images.shape[1] == 1 and not blur else backend.run(GREY, images, blur)


def prepared(first: Tensor, second: Tensor, refuses_infinity: bool = False) -> Frames:
    """Stretch each pair of ``(N, C, H, W)`` frames to [0, 1], mend it, and fill its NaN pixels.

    If all pairs `are_grey`, they keep one channel. It waits for the device once, to learn whether
    all values are finite.
    """
    if all(are_grey(first, second)):
        first, second = first[:, :1], second[:, :1]
    images, faults = _stretched(first.detach(), second.detach())
    images = without_flicker(images)
    worst = [max(each) for each in zip(*faults.tolist(), strict=True)][-2:]
    if refuses_infinity and INFINITE in worst:
        name = "first" if worst[0] == INFINITE else "second"
        raise ValueError(f"{name} must be finite, or NaN where it is unknown.")
    # An infinity has been clipped, but it hides whether its frame holds a NaN too.
    if not any(worst) or (NAN not in worst and not images.sum().isnan()):
        return Frames(without_pattern(images))
    known = known_pixels(images)
    return Frames(without_pattern(filled(images, known)), known)


def are_grey(first: Tensor, second: Tensor) -> list[bool]:
    """Which pairs are RGB with three equal channels, as most videos of grey cameras are.

    Only a CPU looks, since a GPU would have to wait for the answer.
    """
    if first.shape[1] != 3 or not first.is_cpu:
        return [False] * first.shape[0]
    return [_is_grey(one) and _is_grey(other) for one, other in zip(first, second, strict=True)]


def _is_grey(frame: Tensor) -> bool:
    """It compares bits, so that NaN equals NaN. One row mostly tells that there is colour."""
    bits = frame.detach().resolve_neg().view(_INTEGERS[frame.element_size()]).numpy()
    parts = bits[:, bits.shape[1] // 2], bits
    return all(np.array_equal(part[0], part[k]) for part in parts for k in (1, 2))


def _stretched(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The images of `Frames`, and rows that end in the worst faults of a pair's two frames."""
    if first.shape[1] not in (1, 3):
        pairs = torch.stack((first, second), 1)
        images = balanced(pairs.transpose(1, 2)).permute(2, 0, 1, 3, 4).flatten(0, 1)
        return images.float().contiguous(), faults_of(pairs)
    if torch.float64 in (first.dtype, second.dtype):
        images, found = Stretch(first.double(), second.double()).twin()
    else:
        images, found = backend.run(STRETCH, first.float(), second.float())
    return images.float(), found
