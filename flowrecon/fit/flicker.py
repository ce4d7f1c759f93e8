"""Gives the two frames of a pair the same light, if it changed between them or along the rows."""

import torch
from torch import Tensor

from flowrecon._kernels.mending.changes import CHANGES
from flowrecon._kernels.mending.gains import GAINS
from flowrecon._kernels.mending.segments import SEGMENTS, SHORTEST_SIDE
from flowrecon.backend import run

# The largest vertical motion, in pixels, that is told from bands of light.
_REACH = 31


def without_flicker(images: Tensor) -> Tensor:
    """Overwrite the contiguous ``(2 * N, C, H, W)`` frames, which are in [0, 1] or NaN.

    Pairs with steady light stay exactly as they are.
    """
    height, width = images.shape[2:]
    if min(height, width) < SHORTEST_SIDE:
        return images
    # Channels that are not colours were stretched one by one, and each may have its own lamp.
    planes = images if images.shape[1] == 3 else images.view(-1, 1, height, width)
    reach = min(height // 4, _REACH)
    segments = run(SEGMENTS, planes, reach + 1)
    maps, kinds = run(GAINS, segments, run(CHANGES, segments, reach))
    if not images.is_cpu or kinds.any():
        torch.addcmul(maps[:, 1:], planes, maps[:, :1], out=planes).clamp_(0, 1)
    return images
