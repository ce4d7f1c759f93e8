"""Frames that are neither grey nor RGB, such as a microscope's with a channel for each stain."""

import torch
from torch import Tensor

from flowrecon._core.levels import extremes

# Noise is not correlated between neighbours, and what a lens shows is. From the first correlation
# on, a channel has its full weight. The second stands in for any lower one.
_PICTURE, _NOISE = 0.6, 0.03


def balanced(clips: Tensor) -> Tensor:
    """Stretch each channel of ``(N, C, T, H, W)`` on its own, so that a dim one counts too.

    A channel that holds mostly noise, as one without a stain does, gets less of the range [0, 1].
    NaN stays NaN.
    """
    # Halved, so that no difference overflows.
    planes = 0.5 * clips.flatten(0, 1).to(torch.promote_types(clips.dtype, torch.float32))
    low, high = extremes(planes)
    planes = ((planes - low) / (high - low).clamp_min(torch.finfo(planes.dtype).tiny)).clamp(0, 1)
    weight = _correlation(planes).clamp(_NOISE, _PICTURE).view(*clips.shape[:2], 1, 1, 1)
    return planes.view(clips.shape) * (weight / weight.amax(1, keepdim=True))


def as_rgb(clips: Tensor) -> Tensor:
    """Balance the channels, and deal them out to red, green and blue in turn."""
    clips = balanced(clips)
    colours = [clips[:, colour::3].mean(1) for colour in range(min(clips.shape[1], 3))]
    return torch.stack([*colours, clips.mean(1)][:3], 1)


def _correlation(planes: Tensor) -> Tensor:
    """Between neighbouring pixels, for each ``(T, H, W)``. It is 0 for a flat one."""
    variance = (planes - planes.nanmean((2, 3), keepdim=True)).square().nanmean((1, 2, 3))
    steps = sum(planes.diff(dim=dim).square().nanmean((1, 2, 3)) for dim in (2, 3))
    return (1 - steps / (4 * variance)).nan_to_num(0, 0, 0)
