"""The dtype in which the ops compute."""

import torch
from torch import Tensor


def working_dtype(first: Tensor, second: Tensor | None = None) -> torch.dtype:
    """float64 if either tensor is, and otherwise float32, however narrow they are."""
    wide = first.dtype == torch.float64 or (second is not None and second.dtype == torch.float64)
    return torch.float64 if wide else torch.float32


def widen(tensor: Tensor) -> Tensor:
    """The tensor in float32 at least."""
    return tensor.to(working_dtype(tensor))
