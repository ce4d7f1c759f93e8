"""Fills what the next frame hides with the motion that it had since the frame before."""

import torch
from torch import Tensor

from flowrecon.fit.pairs import Fitted
from flowrecon.ops.pyramid import resize_flow
from flowrecon.ops.warp import in_frame, resample2d


def with_frame_before(now: Fitted, before: Fitted, first: Tensor, second: Tensor) -> Fitted:
    """Mend the fit of the frames ``first`` and ``second`` where the second hides the first.

    Args:
        now: Their fit. It is returned as it is if it or ``before`` has no backward flow.
        before: The untouched fit of the pairs that end with ``first``.
    """
    if now.backward is None or before.backward is None:
        return now
    size = first.shape[2], first.shape[3]
    past = resize_flow(before.backward, size)
    hidden = ~_returns(now.flow, resize_flow(now.backward, size)) & now.flow[:, :1].isfinite()
    return now._replace(flow=torch.where(hidden & _returns(past, before.flow), -past, now.flow))


def _returns(flow: Tensor, back: Tensor) -> Tensor:
    miss = (flow + resample2d(back, flow)).norm(dim=1, keepdim=True)
    return (miss < 1 + 0.1 * flow.norm(dim=1, keepdim=True)) & in_frame(flow)
