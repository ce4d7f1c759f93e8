"""Muon (Jordan et al., 2024): momentum, whose matrices are made orthogonal before each step.

torch has it only since 2.9, and only for matrices.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

_MOMENTUM = 0.9
# The odd polynomial of the Newton-Schulz iteration, which drives singular values to about 1.
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# The momentum of a dead unit decays into subnormal numbers, on which a CPU is many times slower. So
# it becomes 0 below the first of these. Below the second, a share of the norm would give such
# numbers in products.
_LEAST_MOMENTUM, _LEAST_SHARE = 1e-25, 1e-10


class Muon(torch.optim.Optimizer):
    """A convolution counts as a matrix with a row for each output, and a bias as a single row."""

    # A `GradScaler` then hands over its `grad_scale` and `found_inf` for each step. Otherwise it
    # would wait for the GPU, to learn whether the step has overflowed.
    _step_supports_amp_scaling = True

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__(weights, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        scale, overflows = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        for group in self.param_groups:
            for weight in group["params"]:
                if (gradient := weight.grad) is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                gradient = gradient if scale is None else gradient / scale
                following = momentum.lerp(gradient, 1 - _MOMENTUM)
                following = functional.hardshrink(following, _LEAST_MOMENTUM)
                change = self.change(weight, gradient.lerp(following, _MOMENTUM), group["lr"])
                if overflows is not None:  # which leave the weight and its momentum as they are
                    following = following.where(overflows == 0, momentum)
                    change = change.where(overflows == 0, 0)
                momentum.copy_(following)
                weight.sub_(change)

    def change(self, weight: Tensor, momentum: Tensor, rate: float) -> Tensor:
        """What a step takes off a weight."""
        return rate * orthogonal(momentum)


def orthogonal(update: Tensor) -> Tensor:
    """The same singular vectors, with singular values between 0.7 and 1.2 unless they are tiny."""
    matrix = functional.hardshrink(update / update.norm().clamp_min(1e-20), _LEAST_SHARE)
    if update.dim() < 2:
        return matrix
    matrix, (a, b, c) = matrix.flatten(1), _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix.view_as(update)
