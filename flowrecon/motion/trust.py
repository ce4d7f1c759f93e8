"""How far a stream's flows can be trusted.

It follows from the frames and the flow alone, so a stored flow gets what a new one does.
"""

import torch
from torch import Tensor

from flowrecon.fit import pairs
from flowrecon.io.recording import Frame
from flowrecon.motion.scaling import resized, resized_flow, resized_lengths, size_of


def uncertainty_of(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """``(N, 1, H, W)`` for flows of that size, judged at the size of the frames."""
    small = resized_flow(flow, size_of(first))
    found = pairs.settled(first, second, small, fall_back=False).uncertainty
    assert found is not None
    if small is flow:
        return found
    return resized_lengths(found, size_of(flow)).masked_fill(flow[:, :1].isnan(), torch.nan)


def uncertainty_of_one(frames: tuple[Frame, Frame], flow: Tensor, scale: float) -> Tensor:
    """The same for a pair of a recording's own frames, and their ``(2, H, W)`` flow."""
    images = (resized(frame.image[None], size_of(frame.image, scale)) for frame in frames)
    first, second = torch.broadcast_tensors(*images)
    return uncertainty_of(first, second, flow[None])[0]
