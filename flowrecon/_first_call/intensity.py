"""Whether frames are in [0, 1], as the losses and the augmentation take them to be."""

import warnings

from torch import Tensor
from torch.nn import functional

# A value that lies further than this outside [0, 1] is no brightness.
STRAY = 2.0
# Hot pixels, noise and the ringing of bicubic resizing, which overshoots by up to 0.445, stay
# within these limits. Each is a distance outside [0, 1], and the share that may lie beyond it.
_PIXEL_LIMITS = ((STRAY, 1e-4), (0.3, 0.15))
# Averaging blocks removes noise, so their limits are tighter. Frames that were centred on 0 may
# have little contrast, or only a small dark animal, so the last limits are for the dark side.
_BLOCK, _BLOCK_LIMIT, _DARK_BLOCK_LIMITS = 4, (0.45, 0.002), ((0.1, 0.25), (0.3, 0.001))
_LEVEL = 1 / 255


def is_stray(frames: Tensor) -> Tensor:
    """Where a value is NaN, or too far from [0, 1] to be a pixel's brightness."""
    return ~((frames - 0.5).abs() <= 0.5 + STRAY)


def check(name: str, frames: Tensor, known: Tensor, normalised: bool) -> bool:
    """Refuse ``(N, C, T, H, W)`` whose ``known`` pixels are on another scale.

    Returns:
        Whether there was a picture to judge. A blank frame fits any scale.
    """
    lows = frames.masked_fill(~known, float("inf")).amin((3, 4))
    highs = frames.masked_fill(~known, -float("inf")).amax((3, 4))
    low, high = lows.min().item(), highs.max().item()
    if (low < 0 or high > 1) and _is_outside(frames.masked_fill(~known, 0.5), known):
        raise ValueError(_message(name, low, high, normalised))
    if not (highs > lows).any():
        return False
    # The darkest pictures of 8 bits hold 0 and one level, but nothing between the two.
    dark = low > -_LEVEL and high < 1.5 * _LEVEL
    if dark and (known & ((frames / _LEVEL - 0.5).abs() < 0.4)).any():
        warnings.warn(
            f"The brightest value of {name} is {high:.2g}, but white is 1. If the frames were "
            "divided by 255 twice, divide them once. If they are this dim, stretch them to [0, 1].",
            RuntimeWarning,
            stacklevel=2,
        )
    return True


def _is_outside(frames: Tensor, known: Tensor) -> bool:
    def exceeds(excess: Tensor, limit: tuple[float, float]) -> bool:
        return bool((excess > limit[0]).sum() > limit[1] * share_known * excess.numel())

    share_known = known.sum().item() / known.numel()
    if any(exceeds((frames - 0.5).abs() - 0.5, limit) for limit in _PIXEL_LIMITS):
        return True
    if min(frames.shape[3:]) < _BLOCK:
        return False
    blocks = functional.avg_pool2d(frames.flatten(1, 2), _BLOCK)
    too_dark = any(exceeds(-blocks, limit) for limit in _DARK_BLOCK_LIMITS)
    return too_dark or exceeds((blocks - 0.5).abs() - 0.5, _BLOCK_LIMIT)


def _message(name: str, low: float, high: float, normalised: bool) -> str:
    found = f"{name} holds values from {low:.3g} to {high:.3g}"
    if normalised:
        return (
            f"{found} once mean and std are undone, but the frames must then be in [0, 1]. Give "
            "the mean and std with which frames in [0, 1] were normalised. Divide those of "
            "frames from 0 to 255 by 255."
        )
    if low < -0.1 * high:
        advice = "Give the loss the mean and std with which the frames were normalised"
        options = 'mean=0.5, std=0.5 for [-1, 1], or loss={"mean": 0.5, "std": 0.5}'
        advice = f"{advice}, such as {options} in SelfSupervised."
    else:
        advice = (
            f"Divide it by the value of white, as in {name} / 255. If the network needs it as it "
            'is, give the loss mean=0, std=1 / 255, or loss={"mean": 0, "std": 1 / 255} in '
            "SelfSupervised."
        )
    return f"{found}, but frames must be in [0, 1]. {advice}"
