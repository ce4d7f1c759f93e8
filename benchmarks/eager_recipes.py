"""Four objectives in plain torch, for the benchmark to time beside flowrecon's.

Each takes a clip ``(N, 3, T, H, W)`` in [0, 1] and lists of flows ``(N*(T-1), 2, h, w)``, finest
first, and returns the loss. They take the short cuts that flowrecon takes: census terms warp one
grey channel, masks are computed without a graph, and levels of weight 0 are skipped.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from . import eager

Flows = Sequence[Tensor]


def _pairs(frames: Tensor) -> tuple[Tensor, Tensor]:
    frames = frames.transpose(1, 2)
    return frames[:, :-1].flatten(0, 1), frames[:, 1:].flatten(0, 1)


def _shrink(frames: Tensor, size: Sequence[int], mode: str) -> Tensor:
    if frames.shape[3:] == size:
        return frames
    planes = functional.interpolate(frames.flatten(1, 2), tuple(size), mode=mode)
    return planes.unflatten(1, frames.shape[1:3])


@torch.no_grad()
def _range_map(ends: Tensor) -> Tensor:
    batch, _, height, width = ends.shape
    # A rim of spare cells takes what lands outside, so that no tap needs a test.
    x, y = ends[:, 0].clamp(-1, width).flatten(1), ends[:, 1].clamp(-1, height).flatten(1)
    left, top = x.floor(), y.floor()
    right, down = x - left, y - top
    stride = width + 3
    index = (top.long() + 1) * stride + left.long() + 1
    counts = ends.new_zeros(batch, (height + 3) * stride)
    for row, share in ((0, 1 - down), (stride, down)):
        part = share * right
        counts.scatter_add_(1, index + row, share - part)
        counts.scatter_add_(1, index + (row + 1), part)
    return counts.view(batch, 1, height + 3, stride)[:, :, 1:-2, 1:-2]


@torch.no_grad()
def _range_mask(ends: Tensor, opposite_ends: Tensor) -> Tensor:
    x, y = ends.split(1, 1)
    inside = (x >= 0) & (x <= ends.shape[3] - 1) & (y >= 0) & (y <= ends.shape[2] - 1)
    return _range_map(opposite_ends).clamp(max=1) * inside


@torch.no_grad()
def _consistency_mask(flow: Tensor, opposite: Tensor) -> Tensor:
    back = eager.warp(opposite, flow, "zeros")
    miss = (flow + back).square().sum(1, keepdim=True)
    lengths = (flow.square() + back.square()).sum(1, keepdim=True)
    return (miss <= 0.01 * lengths + 0.5).to(flow.dtype)


def deepethogram(clip: Tensor, flows: Flows, backward_flows: Flows | None = None) -> Tensor:
    loss = clip.new_zeros(())
    for level, flow in enumerate(flows):
        height, width = flow.shape[2:]
        target, source = _pairs(_shrink(clip, flow.shape[2:], "bilinear"))
        u, v = flow.unbind(1)
        gained = torch.stack((u * (width / (width - 1)), v * (height / (height - 1))), 1)
        warped = eager.warp(source, gained)
        loss = loss + ((target - warped).square() + 1e-8).pow(0.4).mean()
        loss = loss + 1 - eager.mean_ssim(warped, target, partial(eager.gaussian_blur, padding=5))
        if level < 5:
            rough = sum((flow.diff(dim=dim).square() + 1e-14).pow(0.3).sum() for dim in (3, 2))
            flat = 1e-14**0.3 * (1 / height + 1 / width)
            loss = loss + 0.01 * 2**level * (rough / flow.numel() + flat)
    return loss


def arflow_sintel(clip: Tensor, flows: Flows, backward_flows: Flows) -> Tensor:
    grey, frames = eager.grey(clip), _pairs(_shrink(clip, flows[0].shape[2:], "area"))
    sides = (flows, backward_flows)
    masks = [_consistency_mask(sides[side][0], sides[1 - side][0]) for side in (0, 1)]
    loss = clip.new_zeros(())
    for level in range(min(len(flows), 4)):
        size = flows[level].shape[2:]
        grey = _shrink(grey, size, "area")
        pair = _pairs(grey)
        for side in (0, 1):
            mask = functional.interpolate(masks[side], size) if level else masks[side]
            warped = eager.warp(pair[1 - side], sides[side][level])
            distance = eager.census_by_pairs(warped * mask, pair[side] * mask, 1)
            loss = loss + distance.sum() / (9 * mask.sum())
    for side in (0, 1):
        flow = sides[side][0]
        rough = eager.smoothness(flow, frames[side], 10, torch.abs)
        loss = loss + 25 / min(flow.shape[2:]) * rough
    return loss / 2


def _masked_census(
    grey: Tensor, flows: Flows, radius: int, padding: str, mask_eps: float = 0.0
) -> Tensor:
    """The mean over both directions, under the range map."""
    pair, ends = _pairs(grey), [eager.ends(flow) for flow in flows]
    loss = grey.new_zeros(())
    for side in (0, 1):
        mask = _range_mask(ends[side], ends[1 - side])
        eps, mask = mask_eps * mask.numel(), mask[:, :, radius:-radius, radius:-radius]
        warped = eager.warp(pair[1 - side], flows[side], padding)
        distance = eager.census_by_pairs(warped, pair[side], radius)
        loss = loss + ((distance + 0.01).pow(0.4) * mask).sum() / (mask.sum() + eps).clamp(1e-30)
    return loss / 2


def _uflow_smoothness(clip: Tensor, flows: Flows) -> Tensor:
    pair = _pairs(_shrink(clip, flows[0].shape[2:], "area"))
    forward, backward = (
        eager.smoothness(flow, frame) for flow, frame in zip(flows, pair, strict=True)
    )
    return (forward + backward) / 2


def _enlarge(flow: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return flow
    return functional.interpolate(flow * factor, scale_factor=factor, mode="bilinear")


def uflow_sintel(clip: Tensor, flows: Flows, backward_flows: Flows) -> Tensor:
    finest = full = [flows[0], backward_flows[0]]
    while full[0].shape[3] < clip.shape[4]:
        full = [_enlarge(flow, 2) for flow in full]
    census = _masked_census(eager.grey(clip), full, 3, "zeros", mask_eps=1e-6)
    return census + 4 * _uflow_smoothness(clip, finest)


def default(clip: Tensor, flows: Flows, backward_flows: Flows) -> Tensor:
    grey, finest = eager.grey(clip), [flows[0], backward_flows[0]]
    full = [_enlarge(flow, clip.shape[4] // flow.shape[3]) for flow in finest]
    loss = _masked_census(grey, full, 3, "border") + 4 * _uflow_smoothness(clip, finest)
    for level in range(1, len(flows)):
        size = flows[level].shape[2:]
        if min(size) > 2:
            grey = _shrink(grey, size, "area")
            census = _masked_census(grey, [flows[level], backward_flows[level]], 1, "border")
            loss = loss + 0.25 * 0.8 ** (level - 1) * census
    return loss


def brightness(clip: Tensor, flows: Flows, backward_flows: Flows) -> Tensor:
    """The term of a user in docs/objective.md, on the finest flows."""
    finest = flows[0], backward_flows[0]
    pair = _pairs(_shrink(eager.grey(clip), flows[0].shape[2:], "area") / 255)
    ends, loss = [eager.ends(flow) for flow in finest], clip.new_zeros(())
    for side in (0, 1):
        mask = _range_mask(ends[side], ends[1 - side])
        error = eager.warp(pair[1 - side], finest[side], "border") - pair[side]
        loss = loss + ((error.square() + 1e-6).sqrt() * mask).sum() / mask.sum().clamp(1e-30)
    return loss / 2


RECIPES: dict[str, Callable[..., Tensor]] = {
    "deepethogram": deepethogram,
    "arflow-sintel": arflow_sintel,
    "uflow-sintel": uflow_sintel,
    "default": default,
}
