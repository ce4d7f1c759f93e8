"""The flow between two images, found by minimising the package's losses."""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon.fit._descent import descend
from flowrecon.fit._filters import blur, fill, grey, median, weighted_median
from flowrecon.fit._search import Search
from flowrecon.ops.occlusion import visibility
from flowrecon.ops.pyramid import resize, resize_flow

Size = tuple[int, int]

_SMALLEST_SIDE = 12
# The descent squares its gradients, which must not overflow.
_MOST_SMOOTHNESS = 1e15
# A coarse pixel's motion differs more from its neighbour's, so each level up is smoothed less.
_SMOOTHNESS_RATIO = 0.6
# Matching compares every pixel with every other. This many comparisons for each pixel of the
# full frame keep its cost in proportion, and on a small level it costs little anyway.
_COMPARISONS, _SMALL_LEVEL = 128, 2500
# From this level up, the frames are small enough for a wider search.
_COARSE = 2
# The census transform takes faint differences for noise. Shrinking averages noise away, so the
# levels above the first can see further into the shadows.
_CONTRASTS = (0.6, 0.8, 1.2)
# The last level starts near the answer, and nothing mends what its steps overshoot.
_RATE, _LAST_RATE = 0.3, 0.15


def fit_flow(
    first: Tensor,
    second: Tensor,
    *,
    steps: int = 20,
    smoothness: float = 1.0,
    progress: Callable[[float], object] | None = None,
) -> Tensor:
    """Estimate the flow from ``first`` to ``second``, with no network and no labels.

    From coarse to fine, it searches for better matches, fills what the second image hides, and
    descends on the census and smoothness losses. Nothing in it is random.

    Args:
        first: ``(C, H, W)`` or ``(N, C, H, W)``, of any size. Three channels are RGB. The values
            may have any range, since each pair is stretched to [0, 1].
        second: The same shape.
        steps: Gradient steps at each level.
        smoothness: A factor on the smoothness loss. Raise it for noisy frames. Above 1e15, where
            the frames have long lost their say, it counts as 1e15.
        progress: Called now and then with the share of the work that is done, last with 1.

    Returns:
        ``(2, H, W)`` or ``(N, 2, H, W)``, float32 with no gradient, such that
        ``resample2d(second, flow)`` reconstructs ``first``. Each pair is fitted on its own.

    Example:
        >>> scene = torch.rand(3, 40, 63)
        >>> flow = fr.fit_flow(scene[..., 3:], scene[..., :-3])  # everything moves 3 px right
        >>> round(flow[0].median().item())
        3
    """
    _check_images(first, second)
    steps = checks.check_integer("steps", steps, 1)
    smoothness = min(checks.check_number("smoothness", smoothness), _MOST_SMOOTHNESS)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function or None, but got {progress!r}.")
    if first.dim() == 3:
        batch = first[None], second[None]
        return fit_flow(*batch, steps=steps, smoothness=smoothness, progress=progress)[0]

    count, _, height, width = first.shape
    sizes = _sizes(height, width)
    work = list(accumulate(h * w for h, w in reversed(sizes)))
    with torch.inference_mode(False), torch.autocast(first.device.type, enabled=False):
        flows = first.new_zeros((count, 2, height, width), dtype=torch.float32)
        for index in range(count if flows.numel() else 0):
            pair = _stretch(torch.stack((first[index], second[index])).detach())
            flow = pair.new_zeros(2, 2, *sizes[-1])
            for level, done in zip(reversed(range(len(sizes))), work, strict=True):
                flow = _fit_level(pair, resize_flow(flow, sizes[level]), level, steps, smoothness)
                if progress is not None:
                    progress((index + done / work[-1]) / count)
            flows[index] = flow[0]
    return flows


def _check_images(first: Tensor, second: Tensor) -> None:
    for name, image in (("first", first), ("second", second)):
        checks.check_floating(name, image)
        if image.dim() not in (3, 4) or image.shape[-3] == 0:
            raise ValueError(
                f"{name} must have shape (C, H, W) or (N, C, H, W) with C at least 1, "
                f"but got {tuple(image.shape)}."
            )
        if image.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires a gradient, but fit_flow gives none. Pass {name}.detach()."
            )
        if not image.isfinite().all():
            raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    checks.check_same_shape("second", second, "first", first)


def _sizes(height: int, width: int) -> list[Size]:
    """The pyramid's sizes, finest first."""
    sizes = [(height, width)]
    while min(sizes[-1]) >= 2 * _SMALLEST_SIDE:
        sizes.append(((sizes[-1][0] + 1) // 2, (sizes[-1][1] + 1) // 2))
    return sizes


def _stretch(pair: Tensor) -> Tensor:
    pair = pair.to(torch.promote_types(pair.dtype, torch.float32))
    low, high = pair.aminmax()
    span = (high - low).clamp_min(torch.finfo(pair.dtype).tiny)
    return ((pair - low) / span).float().contiguous()


def _fit_level(pair: Tensor, flow: Tensor, level: int, steps: int, smoothness: float) -> Tensor:
    """Improve the forward and the backward flow. At level 0, return the forward one alone."""
    size = flow.shape[2:]
    if level:
        images = guide = resize(pair, (size[0], size[1]), antialias=True)
    else:
        images, guide = blur(pair), pair
    contrast = _CONTRASTS[min(level, _COARSE)]

    search = Search(images, flow, contrast)
    if size.numel() ** 2 <= max(_COMPARISONS * pair.shape[2:].numel(), _SMALL_LEVEL**2):
        search.try_matches()
    if level >= _COARSE:
        search.try_steps()
    search.try_neighbours()
    if level >= _COARSE:
        search.try_planes()
    flow = weighted_median(search.flow, guide)
    visible = visibility(flow, flow.flip(0), method="consistency")

    frames = grey(images) * contrast
    clip = torch.stack((frames, frames.flip(0)), 2)
    if not level:
        clip, guide, flow, visible = clip[:1], guide[:1], flow[:1], visible[:1]
    flow = fill(flow, visible, guide)
    rate, weight = _RATE if level else _LAST_RATE, smoothness * _SMOOTHNESS_RATIO**level
    flow = descend(clip, guide, flow, visible, steps, rate, weight)
    return median(weighted_median(flow, guide, visible))
