"""The module inside torch's wrappers."""

from typing import Any

from torch import nn


def unwrapped(module: object) -> Any:
    """Without any ``DataParallel``, DDP or ``torch.compile`` around it."""
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module
