"""Four objectives in plain torch, for the benchmark to time beside flowrecon's.

Each takes a clip ``(N, 3, T, H, W)`` in [0, 1] and lists of flows ``(N*(T-1), 2, h, w)``, finest
first, and returns the loss. They take the short cuts that flowrecon takes: census terms warp one
grey channel, masks are computed without a graph, and levels of weight 0 are skipped.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

Flows = Sequence[Tensor]


def _make_grid(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    x = torch.arange(width, dtype=dtype, device=device).expand(height, width)
    y = torch.arange(height, dtype=dtype, device=device)[:, None].expand(height, width)
    return torch.stack((x, y))


def _make_gaussian(dtype: torch.dtype, device: torch.device) -> Tensor:
    bell = torch.exp(-((torch.arange(11, dtype=dtype, device=device) - 5) ** 2) / (2 * 1.5**2))
    return bell / bell.sum()


_cached_grid, _cached_gaussian = functools.cache(_make_grid), functools.cache(_make_gaussian)


def _ends(flow: Tensor) -> Tensor:
    """Where each vector ends, in pixels."""
    grid = _make_grid if torch.compiler.is_compiling() else _cached_grid
    return flow + grid(flow.shape[2], flow.shape[3], flow.dtype, flow.device)


def _warp(image: Tensor, ends: Tensor, padding: str) -> Tensor:
    x, y = ends.unbind(1)
    height, width = image.shape[2:]
    grid = torch.stack((x * (2 / (width - 1)) - 1, y * (2 / (height - 1)) - 1), -1)
    return functional.grid_sample(image, grid, padding_mode=padding, align_corners=True)


def _pairs(frames: Tensor) -> tuple[Tensor, Tensor]:
    frames = frames.transpose(1, 2)
    return frames[:, :-1].flatten(0, 1), frames[:, 1:].flatten(0, 1)


def _shrink(frames: Tensor, size: Sequence[int], mode: str) -> Tensor:
    if frames.shape[3:] == size:
        return frames
    planes = functional.interpolate(frames.flatten(1, 2), tuple(size), mode=mode)
    return planes.unflatten(1, frames.shape[1:3])


def _grey(frames: Tensor) -> Tensor:
    """On the scale of 0 to 255."""
    red, green, blue = frames.split(1, 1)
    return (255 * 0.2989) * red + (255 * 0.5870) * green + (255 * 0.1140) * blue


def _census(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """The soft Hamming distance, at the pixels whose window fits."""
    height, width = a.shape[2] - 2 * radius, a.shape[3] - 2 * radius

    def signs(image: Tensor, top: int, left: int) -> Tensor:
        centre = image[:, :, radius : radius + height, radius : radius + width]
        step = image[:, :, top : top + height, left : left + width] - centre
        return step * (step * step + 0.81).rsqrt()

    distance = a.new_zeros(a.shape[0], 1, height, width)
    for top in range(2 * radius + 1):
        for left in range(2 * radius + 1):
            if top != radius or left != radius:
                gap = (signs(a, top, left) - signs(b, top, left)).square()
                distance = distance + gap / (gap + 0.1)
    return distance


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
    back = _warp(opposite, _ends(flow), "zeros")
    miss = (flow + back).square().sum(1, keepdim=True)
    lengths = (flow.square() + back.square()).sum(1, keepdim=True)
    return (miss <= 0.01 * lengths + 0.5).to(flow.dtype)


def _smoothness(
    flow: Tensor, image: Tensor, edge: float, penalty: Callable[[Tensor], Tensor]
) -> Tensor:
    """The mean of the two first-order terms."""
    x, y = (
        torch.exp(-edge * image.diff(dim=dim).abs().mean(1, keepdim=True))
        * penalty(flow.diff(dim=dim))
        for dim in (3, 2)
    )
    return (x.mean() + y.mean()) / 2


def _blur(maps: Tensor) -> Tensor:
    gaussian = _make_gaussian if torch.compiler.is_compiling() else _cached_gaussian
    groups = maps.shape[1]
    taps = gaussian(maps.dtype, maps.device).expand(groups, 1, 11)
    maps = functional.conv2d(maps, taps[:, :, None, :], padding=(0, 5), groups=groups)
    return functional.conv2d(maps, taps[:, :, :, None], padding=(5, 0), groups=groups)


def _ssim(target: Tensor, warped: Tensor) -> Tensor:
    # The target's moments need no gradient, so they stay out of the other convolution.
    mean_t, square_t = _blur(torch.cat((target, target * target), 1)).chunk(2, 1)
    maps = torch.cat((warped, warped * warped, warped * target), 1)
    mean_w, square_w, product = _blur(maps).chunk(3, 1)
    cross, energy = mean_t * mean_w, mean_t * mean_t + mean_w * mean_w
    numerator = (2 * cross + 1e-4) * (2 * (product - cross) + 9e-4)
    return numerator / ((energy + 1e-4) * (square_t + square_w - energy + 9e-4))


def deepethogram(clip: Tensor, flows: Flows, backward_flows: Flows | None = None) -> Tensor:
    loss = clip.new_zeros(())
    for level, flow in enumerate(flows):
        height, width = flow.shape[2:]
        target, source = _pairs(_shrink(clip, flow.shape[2:], "bilinear"))
        u, v = flow.unbind(1)
        gained = torch.stack((u * (width / (width - 1)), v * (height / (height - 1))), 1)
        warped = _warp(source, _ends(gained), "border")
        loss = loss + ((target - warped).square() + 1e-8).pow(0.4).mean()
        loss = loss + 1 - _ssim(target, warped).mean()
        if level < 5:
            rough = sum((flow.diff(dim=dim).square() + 1e-14).pow(0.3).sum() for dim in (3, 2))
            flat = 1e-14**0.3 * (1 / height + 1 / width)
            loss = loss + 0.01 * 2**level * (rough / flow.numel() + flat)
    return loss


def arflow_sintel(clip: Tensor, flows: Flows, backward_flows: Flows) -> Tensor:
    grey, frames = _grey(clip), _pairs(_shrink(clip, flows[0].shape[2:], "area"))
    sides = (flows, backward_flows)
    masks = [_consistency_mask(sides[side][0], sides[1 - side][0]) for side in (0, 1)]
    loss = clip.new_zeros(())
    for level in range(min(len(flows), 4)):
        size = flows[level].shape[2:]
        grey = _shrink(grey, size, "area")
        pair = _pairs(grey)
        for side in (0, 1):
            mask = functional.interpolate(masks[side], size) if level else masks[side]
            warped = _warp(pair[1 - side], _ends(sides[side][level]), "border")
            loss = loss + _census(warped * mask, pair[side] * mask, 1).sum() / (9 * mask.sum())
    for side in (0, 1):
        flow = sides[side][0]
        loss = loss + 25 / min(flow.shape[2:]) * _smoothness(flow, frames[side], 10, torch.abs)
    return loss / 2


def _masked_census(
    grey: Tensor, flows: Flows, radius: int, padding: str, mask_eps: float = 0.0
) -> Tensor:
    """The mean over both directions, under the range map."""
    pair, ends = _pairs(grey), [_ends(flow) for flow in flows]
    loss = grey.new_zeros(())
    for side in (0, 1):
        mask = _range_mask(ends[side], ends[1 - side])
        eps, mask = mask_eps * mask.numel(), mask[:, :, radius:-radius, radius:-radius]
        distance = _census(_warp(pair[1 - side], ends[side], padding), pair[side], radius)
        loss = loss + ((distance + 0.01).pow(0.4) * mask).sum() / (mask.sum() + eps).clamp(1e-30)
    return loss / 2


def _uflow_smoothness(clip: Tensor, flows: Flows) -> Tensor:
    pair = _pairs(_shrink(clip, flows[0].shape[2:], "area"))
    forward, backward = (
        _smoothness(flow, frame, 150, lambda z: (z * z + 1e-6).sqrt())
        for flow, frame in zip(flows, pair, strict=True)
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
    census = _masked_census(_grey(clip), full, 3, "zeros", mask_eps=1e-6)
    return census + 4 * _uflow_smoothness(clip, finest)


def default(clip: Tensor, flows: Flows, backward_flows: Flows) -> Tensor:
    grey, finest = _grey(clip), [flows[0], backward_flows[0]]
    full = [_enlarge(flow, clip.shape[4] // flow.shape[3]) for flow in finest]
    loss = _masked_census(grey, full, 3, "border") + 4 * _uflow_smoothness(clip, finest)
    for level in range(1, len(flows)):
        size = flows[level].shape[2:]
        if min(size) > 2:
            grey = _shrink(grey, size, "area")
            census = _masked_census(grey, [flows[level], backward_flows[level]], 1, "border")
            loss = loss + 0.25 * 0.8 ** (level - 1) * census
    return loss


RECIPES: dict[str, Callable[..., Tensor]] = {
    "deepethogram": deepethogram,
    "arflow-sintel": arflow_sintel,
    "uflow-sintel": uflow_sintel,
    "default": default,
}
