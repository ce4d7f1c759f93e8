"""What UnsupervisedLoss returns."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch import distributed as dist

from flowrecon.losses.reduction import WeightedSum


class LossReport(NamedTuple):
    """Every term of a loss before its division, so that sharding the batch changes nothing.

    Row ``n*(T-1) + t`` of each tensor is pair t of clip n, and ``nn.DataParallel`` gathers them.

    Example:
        >>> report = fr.UnsupervisedLoss()(torch.rand(1, 3, 2, 8, 8), [torch.zeros(1, 2, 8, 8)])
        >>> list(report.summary())
        ['loss', 'census', 'coarse', 'smooth', 'visible']
    """

    terms: dict[str, WeightedSum]
    """With every weight applied, so their means add up to the loss. Each holds ``(N*(T-1), K)``:
    a column for each level and direction that counts."""
    visible: WeightedSum
    """Its mean is the share of the pixels that the mask of the best level lets through."""

    def mean(self, distributed: bool = False, group: "dist.ProcessGroup | None" = None) -> Tensor:
        """The loss. The arguments are those of :meth:`WeightedSum.mean`; it all-reduces once."""
        return _side_by_side(list(self.terms.values())).mean(distributed, group)

    def summary(
        self, distributed: bool = False, group: "dist.ProcessGroup | None" = None
    ) -> dict[str, Tensor]:
        """Detached scalars to log: ``"loss"``, each term and ``"visible"``. It all-reduces once."""
        parts = [*self.terms.values(), self.visible]
        sums = torch.stack(tuple(_side_by_side(parts))).detach().sum(1)
        if distributed and dist.is_available() and dist.is_initialized():
            dist.all_reduce(sums, group=group)
        columns = sums.split([_columns(part.total).shape[1] for part in parts], 1)
        *means, visible = (WeightedSum(column[:1], column[1:]).mean() for column in columns)
        named = dict(zip(self.terms, means, strict=True))
        return {"loss": torch.stack(means).sum(), **named, "visible": visible}


def _columns(sums: Tensor) -> Tensor:
    return sums if sums.dim() == 2 else sums[:, None]


def _side_by_side(parts: list[WeightedSum]) -> WeightedSum:
    total = torch.cat([_columns(part.total) for part in parts], 1)
    return WeightedSum(total, torch.cat([_columns(part.weight) for part in parts], 1))
