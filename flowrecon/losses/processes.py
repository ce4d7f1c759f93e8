"""Decides whether a mean spans all processes of a group, and all-reduces its sums."""

import warnings
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch import distributed as dist
from torch.utils.weak import WeakIdKeyDictionary

from flowrecon._native import ddp_join, torch_state

Group: TypeAlias = "dist.ProcessGroup | None"
# A total and a weight, each with a row for each sample.
Sums: TypeAlias = tuple[Tensor, Tensor]

# For each total that has been all-reduced: what the result depends on, and the result.
_reduced = WeakIdKeyDictionary()


def takes_all(distributed: bool | None, group: Group, totals: Sequence[Tensor]) -> bool:
    """Whether a mean of these totals is one over all processes."""
    if not (distributed is None or distributed):
        return False
    if not (dist.is_available() and dist.is_initialized()):
        return False
    if distributed is None and not (dist.get_world_size(group) > 1 and _trains(totals, group)):
        return False
    if not ddp_join.some_may_have_left():
        return True
    if not torch.compiler.is_compiling():
        warnings.warn(
            "Inside DDP's join(), a process that is out of batches cannot add its sums, so this "
            "mean is the process's own. Each batch then counts equally, whatever its mask. Pass "
            "distributed=False to accept that, or give every process as many batches.",
            RuntimeWarning,
            stacklevel=3,
        )
    return False


def _trains(totals: Sequence[Tensor], group: Group) -> bool:
    """Whether the mean has a gradient that DDP could average over this group."""
    if not (torch.is_grad_enabled() and any(total.requires_grad for total in totals)):
        return False
    if torch_state.is_transformed(totals):
        return False
    # NCCL, for one, cannot send the tensors of a CPU.
    return torch.compiler.is_compiling() or totals[0].device.type in dist.get_backend_config(group)


def summed_over_all(parts: Sequence[Sums], group: Group, reuse: bool) -> Sums:
    """Each column of the parts, summed over the rows of all processes in one all-reduce.

    The gradient is this process's share times their number, since DDP divides by that.
    With ``reuse``, parts that were summed before need no other process. So one process alone can
    log the mean on which all have trained.
    """
    own = [torch.stack(torch.broadcast_tensors(t.sum(0), w.sum(0))).view(2, -1) for t, w in parts]
    joined, eager = torch.cat(own, 1), not torch.compiler.is_compiling()
    known = _recall(parts, group) if reuse and eager else None
    if known is None:
        known = joined.detach().clone()
        dist.all_reduce(known, group=group)
        if eager:
            _remember(parts, group, known.split([sums.shape[1] for sums in own], 1))
    total, weight = known + (joined - joined.detach()) * dist.get_world_size(group)
    return total, weight


def _remember(parts: Sequence[Sums], group: Group, results: Sequence[Tensor]) -> None:
    for (total, weight), result in zip(parts, results, strict=True):
        # A change in place gives a total another grad_fn. A leaf that is learnt would not show it.
        if total.grad_fn is not None or not total.requires_grad:
            _reduced[total] = _sources(total, weight, group), result


def _sources(total: Tensor, weight: Tensor, group: Group) -> tuple[object, ...]:
    """What a result depends on, apart from the total, which its own entry must not keep alive."""
    return total.grad_fn, None if weight is total else weight, group


def _recall(parts: Sequence[Sums], group: Group) -> Tensor | None:
    results = []
    for total, weight in parts:
        if total not in _reduced:
            return None
        sources, result = _reduced[total]
        if any(a is not b for a, b in zip(sources, _sources(total, weight, group), strict=True)):
            return None
        results.append(result)
    return torch.cat(results, 1)
