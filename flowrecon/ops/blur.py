"""The blur that the networks use. It is not part of the public API."""

from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.local_mean import LOCAL_MEAN


def local_mean(image: Tensor, radius: int) -> Tensor:
    """For each pixel of ``(N, C, H, W)``, the mean of the frame's pixels within a square window."""
    return backend.run(LOCAL_MEAN, image, radius)
