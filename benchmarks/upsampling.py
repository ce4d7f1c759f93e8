"""Convex upsampling by 8, from an eighth of the frames' size, with gradients to flow and logits."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr

from .case import Case, Contestant, Problem, Setting, Work, compiled, ours


def _neighbours(flow: Tensor) -> Tensor:
    """``(N, 2, 9, h, w)``, in fine pixels."""
    return functional.unfold(8 * flow, 3, padding=1).view(len(flow), 2, 9, *flow.shape[2:])


def by_unfolding(flow: Tensor, logits: Tensor) -> Tensor:
    """The usual form, which stores each weight's product with each component."""
    weights = logits.unflatten(1, (1, 9, 64)).softmax(2)
    blocks = (weights * _neighbours(flow)[:, :, :, None]).sum(2)
    return functional.pixel_shuffle(blocks.flatten(1, 2), 8)


def by_products(flow: Tensor, logits: Tensor) -> Tensor:
    """A small matrix product for each coarse pixel, which suits logits with their channels last."""
    batch, _, height, width = flow.shape
    weights = logits.permute(0, 2, 3, 1).unflatten(3, (9, 64)).softmax(3)
    blocks = _neighbours(flow).permute(0, 3, 4, 1, 2).contiguous() @ weights
    fine = blocks.unflatten(4, (8, 8)).permute(0, 3, 1, 4, 2, 5)
    return fine.reshape(batch, 2, 8 * height, 8 * width)


def _work(flow: Tensor, logits: Tensor) -> Work:
    # For each logit: the maximum, a difference, the exponential and the sum; then u and v.
    moved, operations = logits.nbytes + 65 * flow.nbytes, (4 + 2) * logits.numel()
    if logits.requires_grad:
        # The weights again; the pull 2, its mean 1 and the gradient 3; the two shares.
        moved += 2 * logits.nbytes + 66 * flow.nbytes
        operations += (4 + 6 + 2) * logits.numel()
    return Work(moved, operations)


def _build(setting: Setting, backward: bool, layout: torch.memory_format) -> Problem:
    batch, _, height, width = setting.frames
    flow, logits = (torch.randn(batch, c, height // 8, width // 8) for c in (2, 576))
    flow = flow.to(setting.device).requires_grad_(backward)
    logits = logits.to(setting.device, memory_format=layout).requires_grad_(backward)
    contestants = [
        ours(fr.upsample_flow),
        Contestant("unfold", "eager", by_unfolding),
        Contestant("matmul", "eager", by_products),
        *compiled(by_unfolding, setting),
    ]
    return Problem((flow, logits), contestants, _work(flow, logits))


CASES = [
    Case(
        f"upsampling/{name}{'gradients' if backward else 'forward'}",
        f"Convex upsampling{title}{'' if backward else ', forward'}",
        partial(_build, backward=backward, layout=layout),
        memory=backward,
    )
    for name, title, layout in (
        ("", "", torch.contiguous_format),
        ("channels-last-", ", channels last", torch.channels_last),
    )
    for backward in (False, True)
]
