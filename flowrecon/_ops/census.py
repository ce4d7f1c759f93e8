"""The soft Hamming distance between the census transforms of two images."""

import torch
from torch import Tensor

from flowrecon import _checks
from flowrecon._ops.op import Gradients, Kernels, Needs, Op
from flowrecon._reference import census as reference
from flowrecon._reference.precision import working_dtype

WINDOWS = (3, 5, 7)


def check_window(window: int) -> None:
    _checks.check_integer("window", window, 3)
    _checks.check_choice("window", window, WINDOWS)


def _check(x: Tensor, y: Tensor, window: int) -> None:
    _checks.check_pair(x, y)
    check_window(window)
    if x.shape[1] == 0:
        raise ValueError(f"x must have at least one channel, but has shape {tuple(x.shape)}.")


def _forward(kernels: Kernels, x: Tensor, y: Tensor, window: int) -> Tensor:
    out = x.new_empty((x.shape[0], 1, x.shape[2], x.shape[3]), dtype=working_dtype(x, y))
    kernels.launch("census", (x, y, None), (out, None, None), (window // 2,))
    return out


def _backward(
    kernels: Kernels, grad: Tensor, needs: Needs, x: Tensor, y: Tensor, window: int
) -> Gradients:
    grad_x = torch.empty_like(x) if needs[0] else None
    grad_y = torch.empty_like(y) if needs[1] else None
    kernels.launch("census", (x, y, grad), (None, grad_x, grad_y), (window // 2,))
    return grad_x, grad_y


CENSUS = Op(
    "census",
    "Tensor x, Tensor y, int window",
    check=_check,
    forward=_forward,
    backward=_backward,
    twin=reference.census,
)
