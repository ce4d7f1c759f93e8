"""Nothing is timed until every peer has given our values and our gradients.

The error of each tensor is the sum of its absolute differences over the sum of our absolute values.
A maximum would not do: masks and the warp's derivative jump, so rounding flips a few pixels.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from .case import Contestant, Problem


class Disagreement(Exception):
    pass


def check(problem: Problem, peer: Contestant, expected: Sequence[Tensor]) -> float:
    """The peer's largest error.

    Raises:
        Disagreement: If that is over the tolerance, or not a number.
    """
    if peer.twin is not None:
        expected = results(problem, Contestant(peer.name, "ours", peer.twin))
    tolerance = problem.tolerance if peer.tolerance is None else peer.tolerance
    name, actual = peer.name, results(problem, peer)
    shapes, expected_shapes = ([tuple(t.shape) for t in side] for side in (actual, expected))
    if shapes != expected_shapes:
        raise Disagreement(f"{name} gives shapes {shapes}, but flowrecon {expected_shapes}.")
    errors = [_error(*tensors) for tensors in zip(actual, expected, strict=True)]
    for index, error in enumerate(errors):
        if not error <= tolerance:
            raise Disagreement(
                f"{name} differs from flowrecon by {error:.2g} in result {index} (the values, "
                f"then the gradients), where {tolerance:g} is allowed."
            )
    return max(errors)


def results(problem: Problem, contestant: Contestant) -> list[Tensor]:
    with _without_tf32():
        return [tensor.detach() for tensor in contestant.read(problem.step(contestant.function))]


def _error(actual: Tensor, expected: Tensor) -> float:
    miss = (actual.float() - expected.float()).abs().sum().item()
    size = expected.float().abs().sum().item()
    return miss / size if size else math.inf if miss else 0.0


@contextmanager
def _without_tf32() -> Iterator[None]:
    """A GPU's convolutions keep 10 bits by default. They are timed so, but compared in full."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed
