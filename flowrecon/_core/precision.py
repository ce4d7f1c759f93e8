"""The dtype in which the ops compute, and copies of tensors that autograd can save."""

from typing import Any

import torch
from torch import Tensor


def working_dtype(first: Tensor, second: Tensor | None = None) -> torch.dtype:
    """float64 if either tensor is, and otherwise float32, however narrow they are."""
    wide = first.dtype == torch.float64 or (second is not None and second.dtype == torch.float64)
    return torch.float64 if wide else torch.float32


def widen(tensor: Tensor) -> Tensor:
    """The tensor in float32 at least."""
    return tensor.to(working_dtype(tensor))


def savable(value: Any) -> Any:
    """A copy of what was made under ``inference_mode``, since autograd cannot save that."""
    if not isinstance(value, Tensor) or torch.compiler.is_compiling():
        return value
    return value.clone() if value.is_inference() and torch.is_grad_enabled() else value
