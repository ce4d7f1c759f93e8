"""SSIM in its difference form."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._reference.loss import weigh
from flowrecon._reference.precision import working_dtype


def crop(mask: Tensor | None, rim: int) -> Tensor | None:
    return mask if mask is None or rim == 0 else mask[:, :, rim:-rim, rim:-rim]


def _mirror(image: Tensor, dim: int, radius: int) -> Tensor:
    """Reflect about the edge pixels, as often as it takes."""
    size = image.shape[dim]
    period = 2 * size - 2 if size > 1 else 1
    phase = torch.arange(-radius, size + radius, device=image.device).remainder(period)
    return image.index_select(dim, torch.minimum(phase, period - phase))


def _pad(image: Tensor, radius: int, padding: str) -> Tensor:
    if padding == "reflect":
        return _mirror(_mirror(image, 2, radius), 3, radius)
    return functional.pad(image, (radius,) * 4) if padding == "zeros" else image


def _blur(maps: Tensor, taps: Sequence[float]) -> Tensor:
    groups = maps.shape[1]
    # Channels-last would go to cuDNN, which may round to TF32.
    maps = maps.contiguous() if maps.is_cuda else maps
    # Filled in place: a copy from the host would wait for the GPU, and cannot be captured.
    window = torch.stack([maps.new_full((), tap) for tap in taps]).expand(groups, 1, -1)
    # Autocast would round the moments to 8 bits, and their differences to noise.
    with torch.autocast("cpu" if maps.is_meta else maps.device.type, enabled=False):
        maps = functional.conv2d(maps, window[:, :, :, None], groups=groups)
        return functional.conv2d(maps, window[:, :, None, :], groups=groups)


def ssim(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    taps: Sequence[float],
    padding: str,
    data_range: float,
    luminance: bool,
    as_loss: bool,
    reduce: bool,
) -> tuple[Tensor, Tensor]:
    dtype, radius = working_dtype(x, y), len(taps) // 2
    x, y = x.to(dtype), y.to(dtype)
    rim = radius if padding == "valid" else 0
    if 0 in x.shape[1:]:
        return weigh((x - y)[:, :, 2 * rim :, 2 * rim :], crop(mask, rim), reduce)
    # With s = x + y and d = x - y, 1 - SSIM is a product of ratios that cannot be negative.
    # Centring s keeps the digits of its variance, which float64 has to spare.
    centre = 0.0 if dtype == torch.float64 else data_range
    s, d = _pad(x + y, radius, padding) - centre, _pad(x - y, radius, padding)
    mean_s, mean_d, square_s, square_d = _blur(torch.cat((s, d, s * s, d * d), 1), taps).chunk(4, 1)
    var_s = (square_s - mean_s * mean_s).clamp(min=0)
    var_d = (square_d - mean_d * mean_d).clamp(min=0)
    score = 1 - var_d / ((var_s + var_d) / 2 + (0.03 * data_range) ** 2)
    if luminance:
        energy = ((mean_s + centre) ** 2 + mean_d**2) / 2
        score = score * (1 - mean_d**2 / (energy + (0.01 * data_range) ** 2))
    return weigh((1 - score) / 2 if as_loss else score, crop(mask, rim), reduce)
