"""The offsets of images that lie so far outside their range that float32 loses their variances."""

import torch
from torch import Tensor

from flowrecon._kernels.gaps import surely_within

# From one row's sample to the next, in columns. It spreads the samples over the image.
_STAGGER = 37


def find_offsets(
    x: Tensor, y: Tensor, mask: Tensor | None, data_range: float, reach: float = 2
) -> tuple[Tensor, Tensor] | None:
    """What moves each plane of x and of y to the middle of the range, as ``(N, C, 1, 1)``.

    They are 0 for planes that lie within ``reach`` ranges of the middle, and ``None`` if all surely
    do. A plane's level is the median of one finite, unmasked pixel from each row, so zeros from a
    warp's padding and whatever the mask hides do not move it.
    """
    middle, far = data_range / 2, reach * data_range
    near = middle - far, middle + far
    if surely_within(x, *near) and surely_within(y, *near):
        return None
    x, y = x.detach(), y.detach()
    counts = (x + y).isfinite()
    counts = counts if mask is None else counts & (mask != 0)
    rows, columns = (torch.arange(side, device=x.device) for side in x.shape[2:])
    order = (columns + _STAGGER * rows[:, None]).remainder(x.shape[3]).float()
    chosen = torch.where(counts, order, torch.inf).argmin(3, keepdim=True)
    found = counts.gather(3, chosen)
    rank = found.sum(2, keepdim=True) // 2
    of_x, of_y = [
        torch.where(found, image.gather(3, chosen), torch.inf).sort(2).values.gather(2, rank)
        - middle
        for image in (x, y)
    ]
    distance = torch.maximum(of_x.abs(), of_y.abs())
    needed = (distance > far) & (distance < torch.inf)
    return torch.where(needed, of_x, 0), torch.where(needed, of_y, 0)
