"""The flow between two images, found by minimising the package's losses."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon import _checks
from flowrecon.fit._descent import descend
from flowrecon.fit._filters import median
from flowrecon.fit._search import fill, propagate
from flowrecon.occlusion import visibility
from flowrecon.pyramid import resize_flow
from flowrecon.resample import in_frame


def fit_flow(
    first: Tensor,
    second: Tensor,
    *,
    steps: int = 30,
    progress: Callable[[float], object] | None = None,
) -> Tensor:
    """Estimate the flow from ``first`` to ``second``, with no network and no labels."""
    _checks.check_floating("first", first)
    if first.dim() == 4:
        pairs = zip(first, second, strict=True)
        return torch.stack([fit_flow(a, b, steps=steps, progress=progress) for a, b in pairs])
    with torch.inference_mode(False), torch.enable_grad():
        pair = torch.stack((first.detach(), second.detach())).float()
        sizes = [(pair.shape[2], pair.shape[3])]
        while min(sizes[-1]) >= 24:
            sizes.append((round(sizes[-1][0] / 2), round(sizes[-1][1] / 2)))
        flow = pair.new_zeros(2, 2, *sizes[-1])
        for size in reversed(sizes):
            images = functional.interpolate(pair, size, mode="bilinear", antialias=True)
            grey = images.mean(1, keepdim=True)
            clip = torch.stack((grey, grey.flip(0)), 2)
            flow = median(propagate(clip, resize_flow(flow, size)))
            visible = visibility(flow, flow.flip(0), method="consistency")
            if size == sizes[0]:
                clip, images, flow, visible = clip[:1], images[:1], flow[:1], visible[:1]
            flow = fill(flow, visible, images)
            flow = median(descend(clip, images, flow, visible & in_frame(flow), steps))
            if progress:
                progress(size[0] * size[1] / (sizes[0][0] * sizes[0][1]))
        return flow[0]
