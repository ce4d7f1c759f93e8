"""Matches pixels across the whole frame, for things that move further than their own size."""

import torch
from torch import Tensor
from torch.nn import functional

_QUERIES_AT_ONCE = 256
# In a larger frame only one pixel in four is matched, and its neighbours take its vector.
_MOST_QUERIES = 3000


def match(descriptors: Tensor) -> Tensor:
    """The forward and backward flow ``(2, 2, H, W)`` to the most alike of ``(2, C, H, W)``."""
    first, second = descriptors
    return torch.stack((_best_matches(first, second), _best_matches(second, first)))


def _best_matches(queries: Tensor, others: Tensor) -> Tensor:
    size, found = queries.shape[1:], []
    stride = 1 if size.numel() <= _MOST_QUERIES else 2
    queries = queries[:, ::stride, ::stride]
    for some in queries.flatten(1).T.split(_QUERIES_AT_ONCE):
        scores = (some @ others.flatten(1)).view(-1, *size)
        # First the row and then the column, because argmax is much slower than amax.
        y = scores.amax(2).argmax(1)
        x = scores[torch.arange(len(y), device=y.device), y].argmax(1)
        found.append(torch.stack((x, y)))
    x, y = torch.cat(found, 1).view(2, *queries.shape[1:])
    rows, columns = (torch.arange(0, side, stride, device=x.device) for side in size)
    flow = torch.stack((x - columns, y - rows[:, None])).float()
    return functional.interpolate(flow[None], scale_factor=stride)[0, :, : size[0], : size[1]]
