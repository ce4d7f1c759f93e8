"""RAFT's learnt enlargement of a flow."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.precision import working_dtype
from flowrecon._kernels.upsample import UPSAMPLE, factor_of


def upsample_flow(flow: Tensor, logits: Tensor, *, rescale: bool = True) -> Tensor:
    """Enlarge a flow by convex upsampling (Teed and Deng, ECCV 2020).

    With a factor of f, each coarse pixel becomes f by f fine ones. Each of those is f times a
    weighted mean of the 3 by 3 coarse vectors around it, and its nine weights are the softmax of
    nine logits. Outside the frame the flow counts as 0, but keeps its weight. The backward pass
    keeps only the two inputs, and repeats bit for bit.

    Args:
        flow: ``(N, C, h, w)``, in its own pixels. It may have any number of channels, such as one
            for a disparity.
        logits: ``(N, 9*f*f, h, w)`` for an f up to 64; RAFT's have 576 channels. Channel
            ``k*f*f + i*f + j`` is for row i and column j of the fine pixels, and for the
            neighbour ``k = 3*(dy+1) + (dx+1)``. RAFT multiplies its logits by 0.25 first.
        rescale: Whether to multiply by f. Pass ``False`` for a map that is not measured in
            pixels, such as SEA-RAFT's ``info``.

    Returns:
        ``(N, C, f*h, f*w)`` in the flow's dtype. With ``rescale`` it is in pixels of that size.

    Example:
        >>> logits = torch.zeros(1, 9, 4, 1, 2)
        >>> logits[:, 4] = 100  # all weight on the centre
        >>> flow = torch.tensor([[[[1.0, 3.0]], [[0.0, 0.0]]]])
        >>> fr.upsample_flow(flow, logits.flatten(1, 2))[0, 0]
        tensor([[2., 2., 6., 6.],
                [2., 2., 6., 6.]])
        >>> fr.upsample_flow(flow[:, :1], logits.flatten(1, 2), rescale=False)[0, 0]
        tensor([[1., 1., 3., 3.],
                [1., 1., 3., 3.]])
    """
    checks.check_image("flow", flow)
    if rescale:
        return _in_pairs(flow, logits)
    checks.check_image("logits", logits)
    # The kernels multiply by the factor. In half precision, dividing by it would lose digits.
    reduced = flow.to(working_dtype(flow, logits)) / factor_of(logits)
    return _in_pairs(reduced, logits).to(flow.dtype)


def _in_pairs(maps: Tensor, logits: Tensor) -> Tensor:
    """Run the op, which takes two channels, on each pair of them."""
    channels = maps.shape[1]
    if channels == 2:
        return backend.run(UPSAMPLE, maps, logits)
    fine = []
    for first in range(0, max(channels, 1), 2):
        pair = maps[:, first : first + 2]
        if (count := pair.shape[1]) < 2:
            pair = torch.cat((pair, pair.new_zeros(pair.shape[0], 2 - count, *pair.shape[2:])), 1)
        fine.append(backend.run(UPSAMPLE, pair, logits)[:, :count])
    return torch.cat(fine, 1)
