"""Keeps a flow only where the frames speak for it, since a fit finds motion in noise too."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core.grey import grey
from flowrecon.fit._search import comparable
from flowrecon.fit.filters import blur, box_mean, halve, taps, widest
from flowrecon.ops.warp import in_frame, resample2d

# Evidence is gathered in cells of 4x4 pixels, and every radius here counts cells.
# For a window's radius, the gain that a fit may reach on noise alone. Twice that is sure evidence.
_CHANCE = {1: 0.6, 4: 0.18}
# The error before the blur has more independent samples, so it steadies the estimate of the noise.
_SHARP_SHARE = 0.3
# A squared difference below this is rounding.
_ROUNDING = 1e-7
# A plain patch between moving ones moves with them, and so does a margin around them.
_CLOSING, _MARGIN = 8, 2
# The whole scene moves if this share of it does, or if it drifts by this many standard errors.
_MOST, _DRIFT = (0.45, 0.7), (4.0, 5.0)


def where_evident(pair: Tensor, flow: Tensor, usable: Tensor | None) -> Tensor:
    """``flow``, but 0 in the parts of a still scene that it explains no better than 0 does."""
    sharp = grey(pair)
    soft = blur(blur(sharp, 0.25), 0.25)
    inside = in_frame(flow).float()
    # Zero flow is compared too, so a pixel counts only if both frames have it.
    counted = torch.ones_like(inside) if usable is None else usable[:1] * usable[1:]
    if usable is not None:
        inside *= counted * comparable(flow, usable)
    padded = functional.pad(_evidence(sharp, soft, flow * inside, counted), (_CLOSING,) * 4)
    moving = _narrowest(widest(padded, _CLOSING), _CLOSING)
    moving = moving[..., _CLOSING:-_CLOSING, _CLOSING:-_CLOSING]
    most = _ramp(
        moving.mean() / inside.mean().clamp_min(0.5 * counted.mean()).clamp_min(1e-9), *_MOST
    )
    kept = widest(moving, _MARGIN)
    kept = kept.clamp_min(torch.maximum(most, _ramp(_drift(soft, 1 - kept, counted), *_DRIFT)))
    kept = functional.interpolate(kept, scale_factor=4, mode="bilinear")
    return (flow * kept[..., : flow.shape[2], : flow.shape[3]]).add_(0.0)  # no negative zeros


def _evidence(sharp: Tensor, soft: Tensor, flow: Tensor, counted: Tensor) -> Tensor:
    """From 0 to 1 for each cell: how surely the flow lowers the error by more than chance."""
    first, second = torch.cat((soft, sharp), 1).split(1)
    errors = torch.cat((second[:, :1], resample2d(second, flow, mode="bicubic")), 1)
    errors -= torch.cat((first[:, :1], first), 1)
    errors *= counted
    sums = torch.cat([halve(halve(e)) for e in (counted, errors, errors**2)], 1)
    evidence = torch.zeros_like(sums[:, :1])
    for radius, chance in _CHANCE.items():
        window = box_mean(functional.pad(sums, (radius,) * 4), radius)
        window = window[..., radius:-radius, radius:-radius]
        means, squares = (window[:, 1:] / window[:, :1].clamp_min(1e-9)).chunk(2, 1)
        # Variances, because a change of brightness is no evidence for or against motion.
        still, left, left_sharp = (squares - means**2).clamp_min_(0).split(1, 1)
        gain = (still - left) / (left + _SHARP_SHARE * left_sharp + _ROUNDING)
        sure = _ramp(gain, chance, 2 * chance)
        # A wide window must not carry evidence out over a plain ground.
        evidence = torch.maximum(evidence, _narrowest(sure, radius - 1))
    return evidence


def _drift(frames: Tensor, weight: Tensor, counted: Tensor) -> Tensor:
    """By how many standard errors the weighted cells shift together, however faintly each does."""
    total = frames.sum(0, keepdim=True)
    (left, _, right), (above, _, below) = taps(total, 3, 1), taps(total, 2, 1)
    gradients = torch.cat((right - left, below - above), 1).mul_(frames.diff(dim=0) * counted)
    # Blocks of 8x8 pixels are as good as independent.
    gradients = halve(halve(halve(gradients)).mul_(weight)).flatten(2)
    return (gradients.sum(2).square() / gradients.square().sum(2).clamp_min(1e-20)).sum().sqrt()


def _narrowest(field: Tensor, radius: int) -> Tensor:
    return -widest(-field, radius)


def _ramp(value: Tensor, low: float, high: float) -> Tensor:
    return ((value - low) / (high - low)).clamp_(0, 1)
