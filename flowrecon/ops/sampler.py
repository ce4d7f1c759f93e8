"""The interface of the spatial-correlation-sampler package, on our cost volume."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.options import OptionsModule
from flowrecon._core.precision import widen
from flowrecon._kernels.correlation import CORRELATION, check_volume

Size = int | Sequence[int]

_OPTIONS = ("kernel_size", "patch_size", "stride", "padding", "dilation", "dilation_patch")


def spatial_correlation_sample(
    input1: Tensor,
    input2: Tensor,
    kernel_size: Size = 1,
    patch_size: Size = 1,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    dilation_patch: Size = 1,
) -> Tensor:
    """Sum the products of a window of ``input1`` and a displaced window of ``input2``.

    Each option is an integer or ``(height, width)``. Both inputs count as 0 outside the frame.

    Args:
        input1: ``(N, C, H, W)``.
        input2: The same shape.
        kernel_size: The window, which moves over the frame as a convolution's does.
        patch_size: The number of displacements. An even one reaches one step further down or
            right than up or left.
        stride: The distance between windows.
        padding: How far outside the frame the first window starts.
        dilation: The distance between a window's taps.
        dilation_patch: The distance between displacements.

    Returns:
        ``(N, patch height, patch width, H', W')``, contiguous and not normalised. ``H'`` and
        ``W'`` are those of the convolution.

    Example:
        >>> a = torch.ones(1, 8, 6, 10)
        >>> volume = fr.spatial_correlation_sample(a, a, kernel_size=3, patch_size=5, stride=2)
        >>> tuple(volume.shape), volume[0, 2, 2, 0, 0].item()
        ((1, 5, 5, 2, 4), 72.0)
    """
    checks.check_pair(input1, input2, ("input1", "input2"))
    kernel, patch, strides, margins, spacing, steps = _pairs(
        kernel_size, patch_size, stride, padding, dilation, dilation_patch
    )
    spans = [spacing[axis] * (kernel[axis] - 1) + 1 for axis in (0, 1)]
    padded = [input1.shape[2 + axis] + 2 * margins[axis] for axis in (0, 1)]
    if spans[0] > padded[0] or spans[1] > padded[1]:
        raise ValueError(
            f"kernel_size={kernel} with dilation={spacing} spans {spans[0]}x{spans[1]} pixels, "
            f"but the padded inputs have only {padded[0]}x{padded[1]}."
        )
    added = padded[0] * padded[1] - input1.shape[2] * input1.shape[3] if any(margins) else 0
    check_volume(0, input1.shape[0] * patch[0] * patch[1] * added)
    dtype = torch.promote_types(input1.dtype, input2.dtype)
    if kernel != (1, 1):
        input1, input2 = widen(input1), widen(input2)

    # Overlapping windows share their products, so each is made once and then summed.
    volume = backend.run(CORRELATION, input1, input2, patch, steps, False)
    if margins != (0, 0):
        volume = functional.pad(volume, (margins[1], margins[1], margins[0], margins[0]))
    volume = _sum_rows(volume, kernel[0], strides[0], spacing[0])
    volume = _sum_rows(volume.mT, kernel[1], strides[1], spacing[1]).mT
    return volume.to(dtype).contiguous().unflatten(1, patch)


class SpatialCorrelationSampler(OptionsModule):
    """:func:`spatial_correlation_sample` with fixed options."""

    def __init__(
        self,
        kernel_size: Size = 1,
        patch_size: Size = 1,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        dilation_patch: Size = 1,
    ) -> None:
        super().__init__()
        given = kernel_size, patch_size, stride, padding, dilation, dilation_patch
        for name, value, pair in zip(_OPTIONS, given, _pairs(*given), strict=True):
            setattr(self, name, pair if checks.items(value) else pair[0])

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return spatial_correlation_sample(input1, input2, *(getattr(self, o) for o in _OPTIONS))


def _pairs(*options: Size) -> list[tuple[int, int]]:
    """Each of ``_OPTIONS`` as ``(height, width)``."""
    pairs = []
    for name, value in zip(_OPTIONS, options, strict=True):
        sides = checks.items(value)
        sides = (value, value) if sides is None else sides
        if len(sides) != 2:
            raise TypeError(f"{name} must be an integer or (height, width), but got {value!r}.")
        least = 0 if name == "padding" else 1
        height, width = (checks.check_integer(name, side, least) for side in sides)
        pairs.append((int(height), int(width)))
    return pairs


def _sum_rows(volume: Tensor, taps: int, stride: int, spacing: int) -> Tensor:
    if taps == stride == 1:
        return volume
    starts = volume.shape[2] - spacing * (taps - 1)
    total = volume[:, :, :starts:stride]
    for top in range(spacing, taps * spacing, spacing):
        total = total + volume[:, :, top : top + starts : stride]
    return total
