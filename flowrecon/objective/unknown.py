"""Pixels that hold no brightness, such as the NaN borders that motion correction leaves.

A mask multiplies each term's map, which cannot remove a NaN. And shrinking, warping and windows
spread one beyond the mask. So such pixels turn black before any term sees them.
"""

from torch import Tensor

from flowrecon._first_call.intensity import STRAY, is_stray
from flowrecon._native import torch_state


def blacken(frames: Tensor, mask: Tensor | None = None) -> Tensor:
    """The frames with 0 for each stray value that the mask hides, or without a mask for all."""
    if _is_surely_sound(frames):
        return frames
    stray = is_stray(frames.detach())
    return frames.masked_fill(stray if mask is None else stray & (mask == 0), 0)


def _is_surely_sound(frames: Tensor) -> bool:
    """Whether no value is stray. Only a CPU looks, where that costs much less than a copy."""
    readable = frames.is_cpu and torch_state.holds_values(frames)
    if not (readable and frames.numel() and torch_state.may_skip_dispatcher([frames])):
        return False
    values = frames.detach()
    # aminmax reads the frames only once, but would copy a crop first.
    low, high = values.aminmax() if values.is_contiguous() else (values.amin(), values.amax())
    return low.item() >= -STRAY and high.item() <= 1 + STRAY
