"""Brings frames to the smaller size at which flow is estimated, and the results back."""

import math

import torch
from torch import Tensor

from flowrecon.ops.pyramid import resize, scale_flow
from flowrecon.ops.unknown import known_pixels

Size = tuple[int, int]


def size_of(maps: Tensor, scale: float = 1.0) -> Size:
    height, width = (max(round(side * scale), 1) for side in maps.shape[-2:])
    return height, width


def resized(maps: Tensor, size: Size) -> Tensor:
    """``(N, C, H, W)`` at another size. A pixel is NaN only if all that it covers is."""
    if size == size_of(maps):
        return maps
    shrinks = math.prod(size) < maps.shape[2:].numel()
    plain = resize(maps, size, antialias=shrinks)
    if plain.is_cpu and not plain.sum().isnan():
        return plain
    known = known_pixels(maps)
    sums = resize(maps.masked_fill(known == 0, 0), size, antialias=shrinks)
    return torch.where(plain.isnan(), sums / resize(known, size, antialias=shrinks), plain)


def resized_flow(flow: Tensor, size: Size) -> Tensor:
    """The same for a flow, whose vectors are then in pixels of the new size."""
    return scale_flow(resized(flow, size), size[1] / flow.shape[3], size[0] / flow.shape[2])


def resized_lengths(lengths: Tensor, size: Size) -> Tensor:
    """The same for a map of lengths."""
    if size == size_of(lengths):
        return lengths
    return resized(lengths * math.sqrt(math.prod(size) / lengths.shape[2:].numel()), size)
