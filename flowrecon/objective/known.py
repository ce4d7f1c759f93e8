"""The masks of a step whose frames have pixels that were filled in."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core import checks, clips
from flowrecon.objective.inputs import offset_of_pairs
from flowrecon.ops.unknown import clear_of_gaps, ends_on

# The radius of the widest window in the recipes' terms.
MARGIN = 5


def read(known: Tensor, frames: Tensor, full_clip: Tensor | None, layout: str | None) -> Tensor:
    """The caller's mask as ``(N, 1, T, H, W)``."""
    checks.check_tensor("known", known)
    if full_clip is not None:
        checks.check_floating("full_clip", full_clip)
    length, size = frames.shape[2], (frames if full_clip is None else full_clip).shape[-2:]
    shape = len(frames), *((length, 1) if layout == "NTCHW" else (1, length)), *size
    if known.shape != shape:
        raise ValueError(f"known must have shape {shape}, but got {tuple(known.shape)}.")
    checks.check_same_device("known", known, "clip", frames)
    return clips.channels_first(known, layout)


def masks_of_pairs(known: Tensor, flows: Sequence[Tensor], offset: Tensor | None) -> list[Tensor]:
    """For both directions, where a vector starts and ends on known pixels.

    Args:
        known: ``(N, 1, T, H, W)``, of the uncropped frames.
        flows: The forward and perhaps the backward flow, as rows at the size of the crop.
        offset: Where the crop lies in the uncropped frames.
    """
    sides = [clear_of_gaps(side.to(flows[0].dtype), MARGIN) for side in clips.split_pairs(known)]
    offset, still = offset_of_pairs(offset, known), torch.zeros_like(flows[0])
    masks = [ends_on(still, side, offset) for side in sides]
    for index, flow in enumerate(flows):
        masks[index] = masks[index] * ends_on(flow, sides[1 - index], offset)
    return masks


def mask_of_frames(masks: Sequence[Tensor], frames: Tensor) -> Tensor:
    """Those masks as ``(N, 1, T, H, W)``. A frame between two others takes both of its own."""
    pairs = len(frames), frames.shape[2] - 1
    forward, backward = (mask.unflatten(0, pairs).transpose(1, 2) for mask in masks)
    ones = torch.ones_like(forward[:, :, :1])
    return torch.cat((forward, ones), 2) * torch.cat((ones, backward), 2)
