"""A reference with less noise than any frame: the average of some frames, once they are aligned."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.io.recording import Frame
from flowrecon.motion.following.walk import Walk
from flowrecon.motion.following.warping import spline_warp, without_gaps
from flowrecon.motion.scaling import resized, resized_flow, size_of

_THUMBNAIL = 64  # pixels along each side


class Average:
    """The frames of a walk on the pixels of its first, at the size and channels of the estimate."""

    def __init__(self, walk: Walk) -> None:
        self._first = walk.as_estimated(walk.first)
        self._aligned: dict[int, Tensor] = {}
        size = size_of(self._first.image)
        self._sum, self._count = torch.zeros_like(self._first.image), torch.zeros(1, *size)
        for step in walk.steps(with_reference=True):
            image = without_gaps(walk.as_estimated(step.frame).image[None])
            if image.shape[1] != len(self._sum):  # as where grey and colour are mixed
                continue
            visible = resized(step.visible[None].float(), size)[0] > 0.5
            aligned = spline_warp(image, without_gaps(resized_flow(step.flow[None], size)))[0]
            self._aligned[step.second] = aligned.masked_fill(~visible, torch.nan)
            self._sum += aligned * visible
            self._count += visible

    def without(self, index: int | None) -> Frame:
        """The average of all frames but this one, whose own noise would hold its flow in place."""
        total, count = self._sum, self._count
        if index in self._aligned:
            own = self._aligned[index]
            total, count = total - own.nan_to_num(), count - own[:1].isfinite().float()
        return self._first._replace(image=(total / count).where(count > 0, self._first.image))


def typicality(frames: Iterable[Frame]) -> np.ndarray:
    """How like the others each frame is. That is low for one that is blank or displaced."""
    thumbnails = []
    for frame in frames:
        grey = without_gaps(frame.image[None]).mean(1, keepdim=True)
        small = functional.adaptive_avg_pool2d(grey, _THUMBNAIL).double().numpy().ravel()
        thumbnails.append((small - small.mean()) / (small.std() if np.ptp(small) else np.inf))
    return (np.stack(thumbnails) * np.mean(thumbnails, 0)).sum(1)
