"""How the twins treat gaps: pixels that are NaN or infinite.

In the kernels, a result whose gradient is 0 passes on no NaN, which is how a mask hides a gap.
Autograd would multiply that 0 by the NaN. So a twin computes with its gaps filled, and then adds
`alarm` to the results that read one.
"""

import math

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._native import torch_state


def surely_within(tensor: Tensor, low: float, high: float) -> bool:
    """Whether all values are known to lie in a range, so that a twin may skip some work.

    It looks only where that is free: on a CPU, while nothing records or transforms the call.
    """
    if not (tensor.is_cpu and checks.is_concrete(tensor)) or torch_state.is_transformed([tensor]):
        return False
    if not torch_state.may_skip_dispatcher([tensor]):
        return False
    if tensor.numel() == 0:
        return True
    values = tensor.detach()
    # aminmax reads the values only once, but would copy a crop first.
    least, most = values.aminmax() if values.is_contiguous() else (values.amin(), values.amax())
    return low <= least.item() and most.item() <= high


def may_have_gaps(tensor: Tensor) -> bool:
    # The margin leaves room for a sum or a difference of a few values.
    limit = math.sqrt(torch.finfo(tensor.dtype).max) / 8
    return not surely_within(tensor, -limit, limit)


def alarm(cause: Tensor, spoilt: Tensor) -> Tensor:
    """``0 * cause`` where ``spoilt``, and else 0. There, any gradient but 0 comes back as NaN."""
    # Backward multiplies in reverse order, so a gradient becomes infinite, and times 0 then NaN.
    largest = torch.finfo(cause.dtype).max
    return torch.where(spoilt, cause, 0) * 0 * largest * largest
