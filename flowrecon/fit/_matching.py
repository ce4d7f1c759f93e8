"""Matches patches across the whole frame, for things that move further than their own size."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.fit._filters import fill, grey, neighbours
from flowrecon.ops.warp import resample2d

_PATCH = 7
_QUERIES_AT_ONCE = 128


def match(pair: Tensor) -> Tensor:
    """The forward and backward flow ``(2, 2, H, W)`` of two images, by normalised correlation."""
    padded = functional.pad(grey(pair), (_PATCH // 2,) * 4, mode="replicate")
    patches = functional.unfold(padded, _PATCH)
    first, second = functional.normalize(patches - patches.mean(1, keepdim=True), eps=1e-3)
    size = (pair.shape[2], pair.shape[3])
    flow = torch.stack((_best_matches(first, second, size), _best_matches(second, first, size)))

    mutual = _agree(flow, -resample2d(flow.flip(0), flow))
    support = torch.stack([_agree(flow, other) for other in neighbours(flow, 2)]).sum(0)
    return fill(flow, mutual & (support >= 2), pair)


def _best_matches(queries: Tensor, patches: Tensor, size: tuple[int, int]) -> Tensor:
    found = []
    for some in queries.T.split(_QUERIES_AT_ONCE):
        scores = (some @ patches).view(-1, *size)
        # First the row and then the column, because argmax is much slower than amax.
        y = scores.amax(2).argmax(1)
        x = scores[torch.arange(len(y), device=y.device), y].argmax(1)
        found.append(torch.stack((x, y)))
    x, y = torch.cat(found, 1).view(2, *size)
    rows, columns = (torch.arange(side, device=x.device) for side in size)
    return torch.stack((x - columns, y - rows[:, None])).float()


def _agree(flow: Tensor, other: Tensor) -> Tensor:
    return (flow - other).abs().amax(1, keepdim=True) <= 1
