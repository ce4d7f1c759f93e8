"""Keeps a sensor's fixed pattern from pulling a flow towards zero."""

from torch import Tensor

from flowrecon._kernels.mending.probes import PROBES, SHORTEST_SIDE
from flowrecon._kernels.mending.unshare import UNSHARE
from flowrecon.backend import run


def without_pattern(images: Tensor) -> Tensor:
    """Mend finite ``(2 * N, C, H, W)`` frames. Pairs with no pattern stay exactly as they are."""
    if min(images.shape[2:]) < SHORTEST_SIDE:
        return images
    found, _ = run(PROBES, images)
    return run(UNSHARE, images, found) if not images.is_cpu or found.any() else images
