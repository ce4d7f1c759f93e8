"""The fastest plain-torch forms that we could write, each differentiated by autograd.

Constants are built once and kept, except under ``torch.compile``, which folds them into its graph.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def _kept(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    cached = functools.cache(make)
    return lambda *args: make(*args) if torch.compiler.is_compiling() else cached(*args)


@_kept
def _constant(value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((), value, dtype=dtype, device=device)


@_kept
def _pixels(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    x = torch.arange(width, dtype=dtype, device=device).expand(height, width)
    y = torch.arange(height, dtype=dtype, device=device)[:, None].expand(height, width)
    return torch.stack((x, y))


@_kept
def _pixel_size(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    sizes = [2 / max(width - 1, 1), 2 / max(height - 1, 1)]
    return torch.tensor(sizes, dtype=dtype, device=device).view(2, 1, 1)


@_kept
def _base_grid(*layout: object) -> Tensor:
    return _pixels(*layout) * _pixel_size(*layout) - 1


@_kept
def _gaussian(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    bell = torch.exp(-((torch.arange(11, dtype=dtype, device=device) - 5) ** 2) / (2 * 1.5**2))
    return (bell / bell.sum()).repeat(channels, 1, 1, 1)


def ends(flow: Tensor) -> Tensor:
    """Where each vector ends, in pixels."""
    return flow + _pixels(*flow.shape[2:], flow.dtype, flow.device)


def warp(image: Tensor, flow: Tensor, padding: str = "border", mode: str = "bilinear") -> Tensor:
    """``grid_sample`` after one pass over the flow. A half-precision grid would miss by pixels."""
    layout = (*flow.shape[2:], flow.dtype, flow.device)
    grid = torch.addcmul(_base_grid(*layout), flow, _pixel_size(*layout)).permute(0, 2, 3, 1)
    warped = functional.grid_sample(image.to(flow.dtype), grid, mode, padding, True)
    return warped.to(image.dtype)


def gaussian_blur(maps: Tensor, padding: int = 0) -> Tensor:
    """11x11 with a sigma of 1.5, one axis at a time."""
    groups = maps.shape[1]
    taps = _gaussian(groups, maps.dtype, maps.device)
    maps = functional.conv2d(maps, taps, padding=(0, padding), groups=groups)
    return functional.conv2d(maps, taps.mT, padding=(padding, 0), groups=groups)


def box_by_pooling(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, 1)


def box_by_convolution(maps: Tensor) -> Tensor:
    taps = maps.new_full((maps.shape[1], 1, 3, 3), 1 / 9)
    return functional.conv2d(maps, taps, groups=maps.shape[1])


def mean_ssim(x: Tensor, y: Tensor, blur: Callable[[Tensor], Tensor], fold: bool = True) -> Tensor:
    """From four blurred maps, not the usual five.

    On a CPU, ``fold`` makes every plane a channel of one channels-last image. Torch filters that
    about three times as fast.
    """
    if fold and x.is_cpu:
        x, y = (z.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last) for z in (x, y))
    mean_x, mean_y, product, squares = blur(x), blur(y), blur(x * y), blur((y * y).addcmul_(x, x))
    cross, energy = mean_x * mean_y, (mean_y * mean_y).addcmul_(mean_x, mean_x)
    numerator = (cross + 1e-4 / 2) * (product - cross).add_(9e-4 / 2)
    return 4 * (numerator / ((energy + 1e-4) * (squares - energy).add_(9e-4))).mean()


def box_sums_by_convolution(maps: Tensor, window: int) -> Tensor:
    """The sums under a box wherever it fits, one axis at a time."""
    groups = maps.shape[1]
    ones = maps.new_ones(groups, 1, 1, window)
    return functional.conv2d(functional.conv2d(maps, ones, groups=groups), ones.mT, groups=groups)


def box_sums_by_pooling(maps: Tensor, window: int) -> Tensor:
    rows = functional.avg_pool2d(maps, (1, window), 1, divisor_override=1)
    return functional.avg_pool2d(rows, (window, 1), 1, divisor_override=1)


def box_sums_by_cumsum(maps: Tensor, window: int) -> Tensor:
    maps = functional.pad(maps, (1, 0, 1, 0))
    for dim in (3, 2):
        running, count = maps.cumsum(dim), maps.shape[dim] - window
        maps = running.narrow(dim, window, count) - running.narrow(dim, 0, count)
    return maps


def ncc_loss(
    x: Tensor, y: Tensor, sums: Callable[[Tensor, int], Tensor], fold: bool = True
) -> Tensor:
    """Under a 9x9 box. ``fold`` is that of `mean_ssim`. Centring keeps the digits of float32."""
    if fold and x.is_cpu:
        x, y = (z.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last) for z in (x, y))
    x, y = x - 0.5, y - 0.5
    sum_x, sum_y, share, eps = sums(x, 9), sums(y, 9), -1 / 81, 81e-5
    cross = sums(x * y, 9).addcmul_(sum_x, sum_y, value=share)
    of_x = sums(x * x, 9).addcmul_(sum_x, sum_x, value=share).add_(eps)
    of_y = sums(y * y, 9).addcmul_(sum_y, sum_y, value=share).add_(eps)
    return 1 - (cross.square() / (of_x * of_y)).mean()


def grey(frames: Tensor) -> Tensor:
    """On the scale of 0 to 255."""
    red, green, blue = frames.split(1, 1)
    return (255 * 0.2989 * red).add_(green, alpha=255 * 0.5870).add_(blue, alpha=255 * 0.1140)


def _closeness(step_a: Tensor, step_b: Tensor) -> Tensor:
    """``1 / (0.1 + gap²)``, so that one pair's distance is 1 less a tenth of this."""
    softness, knee = (_constant(value, step_a.dtype, step_a.device) for value in (0.81, 0.1))
    sign_a = step_a * torch.addcmul(softness, step_a, step_a).rsqrt_()
    gap = sign_a - torch.addcmul(softness, step_b, step_b).rsqrt_() * step_b
    return torch.addcmul(knee, gap, gap).reciprocal_()


def census_by_offsets(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """The soft Hamming distance of grey images, at the pixels whose window fits: the usual loop."""
    height, width = a.shape[2] - 2 * radius, a.shape[3] - 2 * radius

    def crops(top: int, left: int) -> list[Tensor]:
        return [image[:, :, top : top + height, left : left + width] for image in (a, b)]

    centre_a, centre_b = crops(radius, radius)
    total = a.new_zeros(centre_a.shape)
    for top in range(2 * radius + 1):
        for left in range(2 * radius + 1):
            if top != radius or left != radius:
                other_a, other_b = crops(top, left)
                total += _closeness(other_a - centre_a, other_b - centre_b)
    return 4 * radius * (radius + 1) - 0.1 * total


def census_by_pairs(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """The same in half the work, by our kernel's trick: both pixels of a pair share its distance.

    The rows are laid end to end. What wraps round lands in the rim, which is cut off.
    """
    height, width = a.shape[2:]
    reach = radius * width + radius
    length = height * width - reach
    a, b = a.flatten(2), b.flatten(2)
    centre_a, centre_b = a[..., :length], b[..., :length]
    own, others = a.new_zeros(centre_a.shape), a.new_zeros(*a.shape[:2], length - reach)
    for down in range(radius + 1):
        for right in range(-radius if down else 1, radius + 1):
            shift = down * width + right
            there = slice(shift, shift + length)
            closeness = _closeness(a[..., there] - centre_a, b[..., there] - centre_b)
            own += closeness
            others += closeness[..., reach - shift : length - shift]
    rows = functional.pad(own[..., reach:] + others, (0, 2 * radius)).unflatten(2, (-1, width))
    return 4 * radius * (radius + 1) - 0.1 * rows[..., : width - 2 * radius]


def charbonnier(z: Tensor) -> Tensor:
    return torch.addcmul(_constant(1e-6, z.dtype, z.device), z, z).sqrt_()


def smoothness(
    flow: Tensor,
    image: Tensor,
    edge: float = 150.0,
    penalty: Callable[[Tensor], Tensor] = charbonnier,
) -> Tensor:
    """The mean of the two first-order terms."""
    x, y = (
        image.diff(dim=dim).abs_().sum(1, keepdim=True).mul_(-edge / image.shape[1]).exp_()
        * penalty(flow.diff(dim=dim))
        for dim in (3, 2)
    )
    return (x.mean() + y.mean()) / 2


def correlation_by_shifts(a: Tensor, b: Tensor, radius: int = 4) -> Tensor:
    channels, height, width = a.shape[1:]
    a, padded = a / channels, functional.pad(b, (radius,) * 4)
    scores = [
        (a * padded[:, :, top : top + height, left : left + width]).sum(1)
        for top in range(2 * radius + 1)
        for left in range(2 * radius + 1)
    ]
    return torch.stack(scores, 1)


def correlation_by_rows(a: Tensor, b: Tensor, radius: int = 4) -> Tensor:
    """Multiplies whole rows as matrices, and keeps the band of the product that is wanted."""
    channels, height, width = a.shape[1:]
    rows = (a / channels).permute(2, 0, 3, 1).contiguous()
    others = functional.pad(b, (radius,) * 4).permute(2, 0, 1, 3).contiguous()
    bands = []
    for top in range(2 * radius + 1):
        # Read back in rows that are one longer, the diagonals stand in columns.
        products = functional.pad((rows @ others[top : top + height]).flatten(2), (0, width))
        bands.append(products.unflatten(2, (width, -1))[..., : 2 * radius + 1])
    return torch.cat(bands, 3).permute(1, 3, 0, 2).contiguous()
