"""The penalties' maths, and the masked sums of a map."""

from collections.abc import Callable

from torch import Tensor

from flowrecon._core.precision import savable, widen

Penalty = Callable[[Tensor], Tensor]


def as_scalar(setting: float | Tensor) -> float | Tensor:
    """Make a tensor 0-dimensional, so that it changes neither a result's shape nor its dtype."""
    return setting.reshape(()) if isinstance(setting, Tensor) else setting


def apply_penalty(penalty: Penalty, z: Tensor) -> Tensor:
    values = penalty(z)
    if not isinstance(values, Tensor) or values.shape != z.shape:
        got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(f"penalty must be element-wise, but turned {tuple(z.shape)} into {got}.")
    return values


def power(z: Tensor, squared: bool, eps: float | Tensor, exponent: float | Tensor) -> Tensor:
    """``(z² + eps²)^exponent`` if ``squared``, and otherwise ``(|z| + eps)^exponent``."""
    z, eps, exponent = widen(z), as_scalar(eps), as_scalar(exponent)
    eps = eps.to(z.dtype) if isinstance(eps, Tensor) else eps
    base = z * z + eps * eps if squared else z.abs() + eps
    if not isinstance(exponent, Tensor) and exponent == 1:
        return base
    # With no eps, a root's slope at 0 is infinite. Take 0 there, as abs does.
    flat = base == 0
    return (base.masked_fill(flat, 1) ** exponent).masked_fill(flat, 0)


def weigh(
    values: Tensor, mask: Tensor | None, reduce: bool, finite: bool = False
) -> tuple[Tensor, Tensor]:
    """The masked map, or its sum for each sample; and the mask's sum for each sample.

    A weight of 0 hides any value, also a NaN. If the values are known to be ``finite``, the
    product does that alone.
    """
    batch, channels, height, width = values.shape
    if mask is None:
        weight = values.new_ones(batch) * (channels * height * width)
    else:
        mask = savable(mask.to(values.dtype))
        values = values if finite else values.masked_fill(mask == 0, 0)
        values, weight = values * mask, mask.sum((1, 2, 3)) * channels
    return values.sum((1, 2, 3)) if reduce else values, weight
