"""Penalties on the difference of two images."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from flowrecon._reference.loss import weigh
from flowrecon._reference.precision import widen, working_dtype

Penalty = Callable[[Tensor], Tensor]


def as_scalar(setting: float | Tensor) -> float | Tensor:
    """Without dimensions, a tensor changes neither the shape nor the dtype of what it meets."""
    return setting.reshape(()) if isinstance(setting, Tensor) else setting


def apply_penalty(penalty: Penalty, z: Tensor) -> Tensor:
    values = penalty(z)
    if not isinstance(values, Tensor) or values.shape != z.shape:
        got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(f"penalty must be element-wise, but turned {tuple(z.shape)} into {got}.")
    return values


def power(z: Tensor, *, squared: bool, eps: float | Tensor, exponent: float | Tensor) -> Tensor:
    """``(z² + eps²)^exponent`` if ``squared``, and otherwise ``(|z| + eps)^exponent``."""
    z, eps, exponent = widen(z), as_scalar(eps), as_scalar(exponent)
    eps = eps.to(z.dtype) if isinstance(eps, Tensor) else eps
    base = z * z + eps * eps if squared else z.abs() + eps
    if not isinstance(exponent, Tensor) and exponent == 1:
        return base
    # With no eps, a root's slope at 0 is infinite. Take 0 there, as abs does.
    flat = base == 0
    return (base.masked_fill(flat, 1) ** exponent).masked_fill(flat, 0)


def _interior(like: Tensor, rim: int) -> Tensor:
    batch, _, height, width = like.shape
    x, y = torch.arange(width, device=like.device), torch.arange(height, device=like.device)
    inside = ((y >= rim) & (y < height - rim))[:, None] & (x >= rim) & (x < width - rim)
    return inside.expand(batch, 1, height, width)


def penalize(
    x: Tensor, y: Tensor | None, mask: Tensor | None, penalty: Penalty, rim: int, reduce: bool
) -> tuple[Tensor, Tensor]:
    """Any penalty of ``x - y``, or of ``x``. The outer ``rim`` rows and columns weigh 0."""
    dtype = working_dtype(x, y)
    if rim:
        mask = _interior(x, rim) if mask is None else mask * _interior(x, rim)
    z = x.to(dtype) if y is None else x.to(dtype) - y.to(dtype)
    return weigh(apply_penalty(penalty, z), mask, reduce)


def photometric(
    x: Tensor,
    y: Tensor | None,
    mask: Tensor | None,
    squared: bool,
    eps: float,
    exponent: float,
    rim: int,
    reduce: bool,
) -> tuple[Tensor, Tensor]:
    penalty = functools.partial(power, squared=squared, eps=eps, exponent=exponent)
    return penalize(x, y, mask, penalty, rim, reduce)
