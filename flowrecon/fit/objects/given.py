"""What refining needs beside a fit: the backward flow, and the given flow for hidden pixels."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.fit.frames import Frames
from flowrecon.ops.splatting import splat
from flowrecon.ops.warp import resample2d

# In the backward flow, a vector's weight falls by a factor of e for each 1% of error in colour.
_SHARPNESS = 100.0
_RADIUS = 3


def reversed_flow(frames: Frames, flow: Tensor) -> Tensor:
    """The backward flow. Where vectors collide, the one whose colours match best wins."""
    first, second = frames.images.chunk(2)
    miss = (resample2d(second, flow) - first).abs_().mean(1, keepdim=True)
    weight = miss.mul_(-_SHARPNESS).clamp_min_(-10).exp_()
    weight = weight if frames.known is None else weight * frames.known[: len(flow)]
    sums = splat(torch.cat((flow * weight, weight), 1), flow)
    # What nothing reaches takes the vector of its own place.
    return -(sums[:, :2] + 1e-6 * flow) / (sums[:, 2:] + 1e-6)


def kept_where_hidden(given: Tensor, flow: Tensor, visible: Tensor) -> Tensor:
    """Refinement and medians drag hidden pixels along, although no frame says anything of them."""
    share = functional.pad(visible, (_RADIUS,) * 4, "replicate")
    for dim in (2, 3):
        share = sum(share.narrow(dim, k, flow.shape[dim]) for k in range(2 * _RADIUS + 1))  # type: ignore
    return given.lerp(flow, (share * (1.5 / (2 * _RADIUS + 1) ** 2)).clamp_max_(1))
