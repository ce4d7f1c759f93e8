"""Fills what the next frame hides, with the help of the frame before.

A pixel that is about to be covered was mostly visible before, so its motion since then tells which
of its neighbours it belongs with. It takes their present flow. Its own past flow would be wrong
whenever the motion changes.
"""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.frame_before import FILL_HIDDEN, ROUND_TRIPS
from flowrecon._kernels.stages import totals
from flowrecon.fit.frames import prepared
from flowrecon.fit.pairs import Fitted
from flowrecon.ops.pyramid import resize_flow
from flowrecon.ops.warp import resample2d

# The mismatch that is left between frames without noise, in a range of 1.
_LEAST_MISMATCH = 1e-3
# The share of a sound pair's vectors whose round trip misses by less than 2 pixels.
_LEAST_RETURNING = 0.3


def with_frame_before(now: Fitted, before: Fitted, first: Tensor, second: Tensor) -> Fitted:
    """Mend the flows of ``(N, C, H, W)`` frames where the second hides the first.

    Args:
        now: Their fit. It is returned as it is if it or ``before`` has no backward flow.
        before: The untouched fit of the pairs that end with ``first``.

    Returns:
        ``now`` with the new flow, and without its uncertainty, which was that of the old one.
    """
    if now.backward is None or before.backward is None:
        return now
    with torch.inference_mode(False), torch.autocast(first.device.type, enabled=False):
        images = prepared(first, second).images
        trips = backend.run(ROUND_TRIPS, images, now.flow, now.backward, before.backward)
        roots = trips[:, 3:, ::4, ::4].sqrt()
        typical = (totals(roots) / roots[0].numel()) ** 2 + _LEAST_MISMATCH
        flow = backend.run(FILL_HIDDEN, images, now.flow, trips, before.flow, typical)
        flow = torch.where(_is_sound(before.flow, before.backward), flow, now.flow, out=flow)
    return Fitted(flow, None, now.backward)


def _is_sound(flow: Tensor, backward: Tensor) -> Tensor:
    """Whether enough of each pair's vectors pass the round trip. At a cut, hardly any do."""
    size = -(-flow.shape[2] // 8), -(-flow.shape[3] // 8)
    flow, backward = (resize_flow(each, size) for each in (flow, backward))
    returns = (backward + resample2d(flow, backward)).norm(dim=1, keepdim=True) < 2 / 8
    return totals(returns) > _LEAST_RETURNING * size[0] * size[1]
