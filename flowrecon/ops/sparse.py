"""Resampling a flow that is known at some pixels only, such as KITTI's truth."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.precision import widen
from flowrecon.ops.pyramid import resize, resize_flow

# The nearest of four pixels has a quarter of the weight at least. The rest is slack for rounding.
_LEAST_WEIGHT = 0.249


def known_part(flow: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """The flow with zeros where it is unknown, and a weight of 1 or 0, in float32 at least."""
    checks.check_flow("flow", flow)
    checks.check_tensor("valid", valid)
    checks.check_mask("valid", valid, flow)
    known, flow = valid > 0, widen(flow)
    return torch.where(known, flow, 0), known.to(flow.dtype)


def known_mean(total: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Turn the two interpolated results of ``known_part`` into a flow and its valid mask."""
    valid = weight >= _LEAST_WEIGHT
    return torch.where(valid, total / weight.clamp(min=_LEAST_WEIGHT), 0), valid


def resize_sparse_flow(flow: Tensor, valid: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """:func:`resize_flow` for a flow that is known only where ``valid`` is set.

    Each vector is interpolated among the known ones alone. It is known if they have a quarter of
    the interpolation's weight, as they do whenever the nearest pixel is among them.

    Args:
        flow: ``(N, 2, h, w)`` in pixels. Its unknown pixels may hold anything, NaN included.
        valid: ``(N, 1, h, w)``, bool, or floating point and above 0 where the flow is known.
        size: The new ``(height, width)``.

    Returns:
        The flow in pixels of the new size, which is 0 where it is unknown, and its bool mask.

    Example:
        >>> flow, valid = torch.zeros(1, 2, 1, 3), torch.tensor([[[[True, False, False]]]])
        >>> flow[0, 0, 0, 0] = 4
        >>> flow, valid = fr.resize_sparse_flow(flow, valid, (1, 9))
        >>> flow[0, 0, 0], valid.sum().item()
        (tensor([12., 12., 12., 12.,  0.,  0.,  0.,  0.,  0.]), 4)
    """
    known, weight = known_part(flow, valid)
    size = checks.check_size("size", size)
    resized, valid = known_mean(resize_flow(known, size), resize(weight, size))
    return resized.to(flow.dtype), valid
