"""The cost volume: the product of two feature maps under each displacement of a patch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon import _checks
from flowrecon._ops.op import Gradients, Kernels, Needs, Op
from flowrecon._reference import correlation as reference


def _check(a: Tensor, b: Tensor, patch: Sequence[int], dilation: Sequence[int], mean: bool) -> None:
    _checks.check_pair(a, b, ("a", "b"))
    _checks.check_size("patch", patch)
    _checks.check_size("dilation", dilation)
    for count, step in zip(patch, dilation, strict=True):
        if count * step > _checks.MAX_SIDE:
            raise ValueError(
                f"The patch spans {count * step:,} pixels, but the limit is {_checks.MAX_SIDE:,}."
            )


def _forward(
    kernels: Kernels,
    a: Tensor,
    b: Tensor,
    patch: Sequence[int],
    dilation: Sequence[int],
    mean: bool,
) -> Tensor:
    shape = (a.shape[0], patch[0] * patch[1], a.shape[2], a.shape[3])
    out = a.new_empty(shape, dtype=torch.promote_types(a.dtype, b.dtype))
    kernels.launch("correlation", (a, b, None), (out, None, None), (*patch, *dilation, mean))
    return out


def _backward(
    kernels: Kernels, grad: Tensor, needs: Needs, a: Tensor, b: Tensor, *options: Any
) -> Gradients:
    patch, dilation, mean = options
    grad_a = torch.empty_like(a) if needs[0] else None
    grad_b = torch.empty_like(b) if needs[1] else None
    kernels.launch("correlation", (a, b, grad), (None, grad_a, grad_b), (*patch, *dilation, mean))
    return grad_a, grad_b


CORRELATION = Op(
    "correlation",
    "Tensor a, Tensor b, int[2] patch, int[2] dilation, bool mean",
    check=_check,
    forward=_forward,
    backward=_backward,
    twin=reference.correlation,
)
