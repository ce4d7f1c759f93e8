"""The model of things that move apart and hide each other, fitted from coarse to fine."""

from collections.abc import Callable

import torch
from torch import Tensor

from flowrecon.fit.frames import Frames
from flowrecon.fit.objects.coarse import coarse_levels, large_motion
from flowrecon.fit.objects.effort import FAST, FULL, Effort
from flowrecon.fit.objects.fine import fit_fine
from flowrecon.fit.objects.given import kept_where_hidden, reversed_flow
from flowrecon.fit.objects.level import pyramid
from flowrecon.ops.pyramid import resize_flow

# The solver multiplies two weights of the smoothness term, which must not overflow.
_MOST_SMOOTHNESS = 1e9


def fit_objects(
    frames: Frames,
    *,
    initial: Tensor | None = None,
    fast: bool = False,
    effort: Effort | None = None,
    steps: int = 20,
    smoothness: float = 1.0,
    progress: Callable[[float], object] = lambda share: None,
) -> tuple[Tensor, Tensor]:
    """The flows ``(N, 2, H, W)``, and the backward flows at half that size or less."""
    effort, (count, _, height, width) = effort or (FAST if fast else FULL), frames.images.shape
    count, last, smoothness = count // 2, min(effort.fine), min(smoothness, _MOST_SMOOTHNESS)
    if initial is None:
        coarse = coarse_levels(height, width, effort.coarse)
        levels = pyramid(frames, coarse.stop)
        flow = large_motion(levels, coarse.start, effort.coarse)
        del levels[max(coarse.start - (not effort.coarse.refined), max(effort.fine)) + 1 :]
    else:
        # A quarter of the size lets the refinement reach a flow that is several pixels off.
        levels = pyramid(frames, 3)
        both = initial, reversed_flow(frames, initial)
        givens = [
            torch.cat([resize_flow(each, level.size) for each in both]) for level in levels[1:]
        ]
        flow, givens = givens[-1], [initial, *givens]
        del both
    backward, top = None, len(levels) - 1
    for index in range(top, last - 1, -1):
        level = levels.pop()
        if backward is None and not effort.at(index).both:
            flow, backward = flow.split(count)
        given = None if initial is None else givens.pop()[: len(flow)]
        flow, visible = fit_fine(level, index, effort, flow, backward, given, steps, smoothness)
        if given is not None and visible is not None:
            flow = kept_where_hidden(given, flow, visible)
        progress((4 ** (top - index + 1) - 1) / (4 ** (top - last + 1) - 1))
    assert backward is not None
    return resize_flow(flow, (height, width)), backward
