"""Finds which dimension is time in a clip of the ambiguous shape ``(N, 3, 3, H, W)``.

Frames are moved copies of each other, and channels are not. So a clip is taken for
``(N, T, C, H, W)`` only if motion explains how its "channels" differ, and not how its "frames" do.
Colour, flicker and noise are no such evidence, and a clip that shows no motion passes.
"""

import torch
from torch import Tensor
from torch.nn import functional

# Blocks of this side are matched within this reach, in frames shrunk by each of these factors.
_BLOCK, _REACH, _SCALES = 16, 4, (1, 2, 4, 8, 16, 32)
# Larger frames start at a coarser scale, and only some clips are read, to bound the time.
_MOST_PIXELS, _MOST_CLIPS = 2**17, 4
# The share of the differences that motion must explain. A lens shifts the channels a little too,
# so it takes less only if the "frames" also differ in brightness, as channels do.
_EXPLAINED, _EXPLAINED_IN_COLOUR = 0.2, 0.05
# How many times that share must exceed the one that motion explains among the "frames".
_LEAD = 4.0


def is_ambiguous(clip: Tensor) -> bool:
    return clip.dim() == 5 and clip.shape[1] == 3 and clip.shape[2] == 3


@torch.no_grad()
def check(clip: Tensor) -> bool:
    """Refuse a clip whose second dimension is time, and return whether it shows a picture."""
    clips = clip[:_MOST_CLIPS].cpu().float().nan_to_num(0, 0, 0)
    if _looks_swapped(clips):
        raise ValueError(
            f"clip has shape {tuple(clip.shape)}, which is read as (N, C, T, H, W). But its "
            "pictures move along the second dimension, so it seems to be (N, T, C, H, W). Pass "
            'clip.transpose(1, 2), or state the layout with layout="NTCHW" or layout="NCTHW". '
            'SelfSupervised takes that as loss={"layout": ...}.'
        )
    return bool((clips != clips[..., :1, :1]).any())


def _looks_swapped(clips: Tensor) -> bool:
    means = clips.mean((3, 4))
    in_colour = means.std(2).mean() > 2 * means.std(1).mean()
    # A drawing of a red, a green and a blue square is just like one of a white square that moves.
    if not in_colour and (clips.diff(dim=4) == 0).float().mean() > 0.9:
        return False
    across_channels = max(_motion(clip.mean(1)) for clip in clips)
    if across_channels <= (_EXPLAINED_IN_COLOUR if in_colour else _EXPLAINED):
        return False
    return across_channels > _LEAD * max(_motion(clip.mean(0)) for clip in clips)


def _motion(images: Tensor) -> float:
    """The largest share of the differences between ``(3, H, W)`` images that shifts explain."""
    shares = [0.0]
    for scale in _SCALES:
        height, width = (side // scale for side in images.shape[1:])
        if min(height, width) >= _BLOCK + 2 * _REACH + 2 and height * width <= _MOST_PIXELS:
            # The blur keeps a shift that is not whole from spoiling the match.
            blurred = functional.avg_pool2d(functional.avg_pool2d(images, scale), 3, 1)
            shares.append(_explained(blurred))
    return max(shares)


def _explained(images: Tensor) -> float:
    height, width = (side - 2 * _REACH for side in images.shape[1:])

    def window(y: int, x: int) -> Tensor:
        return images[:, _REACH + y :, _REACH + x :][:, :height, :width]

    def blocks(values: Tensor) -> Tensor:
        return functional.avg_pool2d(values, _BLOCK)

    def covariance(a: Tensor, b: Tensor) -> Tensor:
        return blocks(a * b) - blocks(a) * blocks(b)

    middle, outer = window(0, 0)[1:2], window(0, 0)[::2]
    steps = torch.arange(-_REACH, _REACH + 1, device="cpu")
    shifts = torch.cartesian_prod(steps, steps)
    costs = torch.stack([blocks((window(y, x)[::2] - middle).square()) for y, x in shifts.tolist()])
    unmoved = costs[len(costs) // 2]
    gain = unmoved - costs.amin(0)

    # A shift of less than a pixel comes from the slopes, as Lucas and Kanade find it.
    dx, dy = (window(0, 1) - window(0, -1))[1:2] / 2, (window(1, 0) - window(-1, 0))[1:2] / 2
    xx, yy, xy = blocks(dx * dx), blocks(dy * dy), blocks(dx * dy)
    xt, yt = (blocks(slope * (outer - middle)) for slope in (dx, dy))
    determinant = xx * yy - xy * xy
    u, v = (yy * xt - xy * yt) / determinant, (xx * yt - xy * xt) / determinant
    gain = torch.where(u.hypot(v) < 1, torch.maximum(gain, u * xt + v * yt), gain)

    # Among so many shifts, one always gains a little. A true match leaves little to explain, and
    # much less than a change of brightness and contrast does, which is how channels differ.
    contrast = covariance(middle, middle)
    recoloured = covariance(outer, outer) - covariance(outer, middle).square() / contrast
    matched = unmoved - gain < torch.minimum(0.4 * recoloured, 0.2 * contrast)
    # Stripes match along their length too, as the channels of a rainbow do. A texture matches once.
    best = shifts[costs.argmin(0)]
    elsewhere = (shifts[:, None, None, None] - best).abs().amax(-1) > 2
    unique = costs.masked_fill(~elsewhere, torch.inf).amin(0) > 2 * (unmoved - gain) + 1e-9
    textured = blocks(dx.hypot(dy)).square() > 0.35 * (xx + yy)
    gain = torch.where(matched & unique & textured, gain, 0)
    # Both outer images must be copies of the middle one.
    return (gain.sum((1, 2)) / unmoved.sum((1, 2)).clamp(min=1e-12)).min().item()
