"""Scores of a flow against ground truth."""

import torch
from torch import Tensor

from flowrecon._core.checks import check_mask, check_pair, unbatched
from flowrecon._core.precision import savable, working_dtype


def epe(flow: Tensor, truth: Tensor, valid: Tensor | None = None) -> Tensor:
    """The mean end-point error of each sample: the length of ``flow - truth``, in pixels.

    It is differentiable.

    Args:
        flow: ``(N, 2, H, W)``, or ``(2, H, W)`` as `read_flow` returns it. Then the other
            arguments and the result have no batch either.
        truth: The same shape.
        valid: A constant ``(N, 1, H, W)``, bool or float weights. Where it is 0, both flows may
            hold anything, NaN included.

    Returns:
        ``(N,)``, in float32 at least. A sample with no valid pixel scores NaN, since 0 would
        flatter an average; ``.nanmean()`` leaves it out.

    Example:
        >>> flow = torch.tensor([3.0, 4.0]).view(1, 2, 1, 1)
        >>> epe(flow, torch.zeros_like(flow))
        tensor([5.])
    """
    if one := unbatched(flow, truth=truth, valid=valid):
        return epe(*one)[0]
    return _mean(_error(flow, truth, valid), valid)


def outlier_rate(flow: Tensor, truth: Tensor, valid: Tensor | None = None) -> Tensor:
    """KITTI's Fl: the fraction of pixels whose error exceeds both 3 px and 5% of the truth.

    Args:
        flow: As for `epe`. A NaN counts as an outlier.
        truth: The same shape.
        valid: As for `epe`.

    Returns:
        ``(N,)`` in [0, 1], in float32 at least; NaN for a sample with no valid pixel.

    Example:
        >>> flow = torch.tensor([[1.0, 4.0], [0.0, 0.0]]).view(1, 2, 1, 2)
        >>> outlier_rate(flow, torch.zeros_like(flow))
        tensor([0.5000])
    """
    if one := unbatched(flow, truth=truth, valid=valid):
        return outlier_rate(*one)[0]
    error = _error(flow, truth, valid)
    return _mean(is_outlier(error, vector_length(truth.to(error.dtype))).to(error.dtype), valid)


def is_outlier(error: Tensor, true_length: Tensor) -> Tensor:
    return ~((error <= (true_length / 20).clamp(min=3)) & error.isfinite())


def vector_length(vectors: Tensor) -> Tensor:
    # Unlike hypot and sqrt, the norm has a finite gradient at 0.
    return torch.linalg.vector_norm(vectors, dim=1, keepdim=True)


def _error(flow: Tensor, truth: Tensor, valid: Tensor | None) -> Tensor:
    check_pair(flow, truth, ("flow", "truth"), channels=2)
    check_mask("valid", valid, flow)
    dtype = working_dtype(flow, truth)
    difference = flow.to(dtype) - truth.to(dtype)
    if valid is not None:
        # A product would let a NaN through, in the value and in the gradient.
        difference = torch.where(valid != 0, difference, 0)
    return vector_length(difference)


def _mean(values: Tensor, valid: Tensor | None) -> Tensor:
    pixels = (1, 2, 3)
    if valid is None:
        return values.mean(pixels)
    weight = savable(valid.to(values.dtype))
    return torch.where(weight != 0, values * weight, 0).sum(pixels) / weight.sum(pixels)
