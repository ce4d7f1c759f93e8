"""The bytes that a kernel must move, and the operations that it must do.

Bytes are each input read once and each result written once, in the forward pass and again in the
backward pass; a summed loss needs only one pass for its value and its gradient. A plain copy
that reads half of them and writes the other half, into memory that exists already, takes its turns
among the contestants.

Operations are counted from the formulas in ``csrc/common``, as ``csrc/cpu`` arranges them. A fused
multiply-add is one; so are an add, a division, a root, an exponential and a power, though the last
four cost several. Loads, selects, addresses and halos are free.

Neither count gives a least time. Reading is cheaper than writing, so a kernel may beat the copy.
And no call of torch shows a processor's peak rate: on some, a matrix product is slower than SSIM.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .case import Work

# For each axis: two bounds, the floor, the fraction, a conversion and the pixel's index.
_LOCATE = 2 * 6


def copy(work: Work, device: str) -> Callable[[], object]:
    source = torch.ones(work.bytes // 8, device=device)
    return functools.partial(torch.zeros_like(source).copy_, source)


def warp(image: Tensor, flow: Tensor) -> Work:
    pixels, values = flow.numel() // 2, image.numel()
    # Three interpolations, each a difference and a multiply-add.
    moved, operations = 2 * image.nbytes + flow.nbytes, _LOCATE * pixels + 6 * values
    if flow.requires_grad:
        # The slope along the top 1, the twist 2, along x 2, along y 3.
        moved += 2 * image.nbytes + 2 * flow.nbytes
        operations += _LOCATE * pixels + 8 * values
    if image.requires_grad:
        # Two rows' shares, then four multiply-adds into the gradient.
        moved, operations = moved + image.nbytes, operations + 6 * values
    return Work(moved, operations)


def ssim(x: Tensor, window: int) -> Work:
    # Sum, difference and squares 5; four maps blurred along two axes; the two ratios 15.
    ratios = 5 + 4 * 2 * window + 15
    # The value 4, and its sum.
    if not x.requires_grad:
        return Work(2 * x.nbytes, (ratios + 5) * x.numel())
    # The coefficients 17; three maps blurred; the gradient 2.
    return Work(3 * x.nbytes, (ratios + 5 + 17 + 3 * 2 * window + 2) * x.numel())


def ncc(x: Tensor, window: int) -> Work:
    # Centring and products 5; five maps summed along two axes; the ratio and its sum 20.
    value = 5 + 5 * 2 * (window - 1) + 20
    # The coefficients 9; three maps summed; the gradient 2.
    return Work(3 * x.nbytes, (value + 9 + 3 * 2 * (window - 1) + 2) * x.numel())


def census(x: Tensor, window: int) -> Work:
    pixels, pairs, channels = x.numel() // x.shape[1], window**2 // 2, x.shape[1]
    # Two grey levels take 2 a channel each. A pair's gap takes 10, and crediting both pixels 2.
    shared = 4 * channels + (10 + 2) * pairs
    # A pair's distance 3; the penalty and its sum 4.
    forward = Work(2 * x.nbytes, (shared + 3 * pairs + 4) * pixels)
    # The gradient waits for the distances, so it takes a second pass. A pair's slope 8; the
    # penalty's 5; 1 for each channel's gradient.
    return _both(forward, Work(3 * x.nbytes, (shared + 8 * pairs + 5 + channels) * pixels))


def photometric(x: Tensor, mask: Tensor) -> Work:
    # The difference, its square and the root 3; two sums; three factors.
    return Work(3 * x.nbytes + mask.nbytes, 8 * x.numel())


def smoothness(flow: Tensor, image: Tensor) -> Work:
    # For each axis, an edge's strength takes 3 a channel and its weight 3.
    weights = 2 * (3 * image.numel() + 3 * flow.numel() // 2)
    # For each axis, a weighted penalty takes 4, and its slope and the stencil's adjoint 5.
    return Work(2 * flow.nbytes + image.nbytes, weights + 2 * 9 * flow.numel())


def correlation(a: Tensor, radius: int) -> Work:
    shifts = (2 * radius + 1) ** 2
    volume = a.nbytes // a.shape[1] * shifts
    # A multiply-add for each channel and shift, in the volume and in each of the two gradients.
    forward = Work(2 * a.nbytes + volume, shifts * a.numel())
    backward = Work(4 * a.nbytes + volume, 2 * shifts * a.numel())
    return _both(forward, backward) if a.requires_grad else forward


def _both(forward: Work, backward: Work) -> Work:
    return Work(forward.bytes + backward.bytes, forward.operations + backward.operations)
