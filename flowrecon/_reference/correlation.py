"""The cost volume."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._reference.precision import working_dtype


def correlation(
    a: Tensor, b: Tensor, patch: Sequence[int], dilation: Sequence[int], mean: bool
) -> Tensor:
    """Displacements run row by row. An even patch reaches one step further down and right."""
    result_dtype, dtype = torch.promote_types(a.dtype, b.dtype), working_dtype(a, b)
    _, channels, height, width = a.shape
    margins = [
        steps * dilation[axis]
        for axis in (1, 0)
        for steps in ((patch[axis] - 1) // 2, patch[axis] // 2)
    ]
    a, b = a.to(dtype), functional.pad(b.to(dtype), margins)
    scores = [
        (a * b[:, :, top : top + height, left : left + width]).sum(1)
        for top in range(0, patch[0] * dilation[0], dilation[0])
        for left in range(0, patch[1] * dilation[1], dilation[1])
    ]
    volume = torch.stack(scores, 1)
    return (volume / channels if mean and channels else volume).to(result_dtype)
