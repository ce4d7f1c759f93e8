"""Divergence, vorticity and strain, which all follow from a flow's Jacobian."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core.checks import check_flow, check_number, check_two, unbatched
from flowrecon._core.precision import widen

_UNKNOWN = 1e9
# A narrower Gaussian gives a pixel's neighbours next to no weight. Its limit is their difference.
_LEAST_SIGMA = 0.3
_REACH = 4  # sigmas
# Known pixels lie on a line if their variance across it is less than this many square pixels.
_LEAST_VARIANCE = 1e-6


def divergence(flow: Tensor, sigma: float = 0) -> Tensor:
    """``∂u/∂x + ∂v/∂y``, which is positive where things spread. It is differentiable.

    It is exact for an affine flow, up to the rim and at any ``sigma``. Unknown vectors (not finite,
    or with a component of 1e9 or more) take no part. The result is NaN at those, and wherever too
    few known neighbours are left. The pixels' shape does not change it.

    Args:
        flow: ``(N, 2, H, W)`` or ``(2, H, W)``, in pixels.
        sigma: The derivatives are the slopes of a plane that is fitted around each pixel, in a
            Gaussian window with this standard deviation in pixels. Below 0.3 they are central
            differences, which are one-sided at the rim and beside an unknown vector.

    Returns:
        ``(N, 1, H, W)`` or ``(1, H, W)``, in the flow's dtype.

    Example:
        >>> y, x = torch.meshgrid(torch.arange(4.0), torch.arange(6.0), indexing="ij")
        >>> divergence(torch.stack((0.1 * x, 0.2 * y)), sigma=2)[0, 0]
        tensor([0.3000, 0.3000, 0.3000, 0.3000, 0.3000, 0.3000])
    """
    return _field(Jacobian.divergence, flow, sigma, None)


def vorticity(
    flow: Tensor, sigma: float = 0, *, pixel_size: Sequence[float] | None = None
) -> Tensor:
    """``∂v/∂x − ∂u/∂y`` with y down, so a clockwise turn on the screen is positive.

    For a small turn it is twice the angle in radians. The rest is as for `divergence`.

    Args:
        flow: ``(N, 2, H, W)`` or ``(2, H, W)``, in pixels.
        sigma: The width of the window, as for `divergence`.
        pixel_size: A pixel's width and height in any one unit, if it is not square.

    Returns:
        ``(N, 1, H, W)`` or ``(1, H, W)``, in the flow's dtype.

    Example:
        >>> y, x = torch.meshgrid(torch.arange(4.0), torch.arange(6.0), indexing="ij")
        >>> vorticity(torch.stack((-0.01 * y, 0.01 * x)))[:, 0, 0]
        tensor([0.0200])
    """
    return _field(Jacobian.vorticity, flow, sigma, pixel_size)


def strain(flow: Tensor, sigma: float = 0, *, pixel_size: Sequence[float] | None = None) -> Tensor:
    """The Green-Lagrange strain ``(J + Jᵀ + JᵀJ) / 2`` of the flow's Jacobian ``J``.

    A rigid turn has none, however large. Its xy is the tensor's, which is half of the engineering
    shear. The rest is as for `divergence`.

    Args:
        flow: ``(N, 2, H, W)`` or ``(2, H, W)``, in pixels.
        sigma: The width of the window, as for `divergence`.
        pixel_size: A pixel's width and height in any one unit, if it is not square.

    Returns:
        ``(N, 3, H, W)`` or ``(3, H, W)``: xx, yy and xy, in the flow's dtype.

    Example:
        >>> y, x = torch.meshgrid(torch.arange(4.0), torch.arange(6.0), indexing="ij")
        >>> strain(torch.stack((0.1 * x, 0 * y)))[:, 0, 0]
        tensor([0.1050, 0.0000, 0.0000])
    """
    return _field(Jacobian.strain, flow, sigma, pixel_size)


class Jacobian(NamedTuple):
    """A flow's four derivatives, and where they are known. Each is ``(N, 1, H, W)``.

    They are finite everywhere, so that no NaN reaches a gradient.
    """

    ux: Tensor
    uy: Tensor
    vx: Tensor
    vy: Tensor
    known: Tensor

    def divergence(self) -> Tensor:
        return self._masked(self.ux + self.vy)

    def vorticity(self) -> Tensor:
        return self._masked(self.vx - self.uy)

    def strain(self) -> Tensor:
        ux, uy, vx, vy, _ = self
        xx = ux + (ux * ux + vx * vx) / 2
        yy = vy + (uy * uy + vy * vy) / 2
        xy = (uy + vx + ux * uy + vx * vy) / 2
        return self._masked(torch.cat((xx, yy, xy), 1))

    def _masked(self, field: Tensor) -> Tensor:
        return field.where(self.known, math.nan)


def jacobian(flow: Tensor, sigma: float, pixel_size: Sequence[float] | None) -> Jacobian:
    """That of an ``(N, 2, H, W)`` flow, in float32 at least, with one unit along x and y."""
    check_flow("flow", flow)
    sigma = check_number("sigma", sigma, allow_zero=True)
    sides = (1, 1) if pixel_size is None else check_two("pixel_size", pixel_size, "(x, y)")
    width, height = (check_number(f"pixel_size[{i}]", side) for i, side in enumerate(sides))

    flow = widen(flow)
    known = (flow.abs() < _UNKNOWN).all(1, keepdim=True)
    flow = flow.where(known, 0)
    if not flow.numel():
        along_x = along_y = flow
    elif sigma < _LEAST_SIGMA:
        along_x, has_x = _differences(flow, known, 3)
        along_y, has_y = _differences(flow, known, 2)
        known = has_x & has_y
    else:
        along_x, along_y, has_plane = _slopes(flow, known, sigma)
        known = known & has_plane
    (ux, vx), (uy, vy) = along_x.split(1, 1), along_y.split(1, 1)
    return Jacobian(ux, uy * (width / height), vx * (height / width), vy, known)


def _field(
    of: Callable[[Jacobian], Tensor], flow: Tensor, sigma: float, pixel_size: Sequence[float] | None
) -> Tensor:
    if one := unbatched(flow):
        return _field(of, one[0], sigma, pixel_size)[0]
    return of(jacobian(flow, sigma, pixel_size)).to(flow.dtype)


def _differences(flow: Tensor, known: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The mean of the steps to each pixel's known neighbours along ``dim``, and where any is."""
    length = flow.shape[dim]

    def on_both_sides(steps: Tensor) -> Tensor:
        padded = functional.pad(steps, (1, 1) if dim == 3 else (0, 0, 1, 1))
        return padded.narrow(dim, 0, length) + padded.narrow(dim, 1, length)

    linked = known.narrow(dim, 0, length - 1) & known.narrow(dim, 1, length - 1)
    count = on_both_sides(linked.to(flow.dtype))
    return on_both_sides(flow.diff(dim=dim) * linked) / count.clamp(min=1), count > 0


def _slopes(flow: Tensor, known: Tensor, sigma: float) -> tuple[Tensor, Tensor, Tensor]:
    """The slopes along x and y of each pixel's least-squares plane, and where that is defined."""
    # The covariances are small differences of large sums. Apple's GPUs have no float64.
    wide = flow if flow.device.type == "mps" else flow.double()
    of_known, of_flow = _window_sums(known.to(wide.dtype), sigma), _window_sums(wide, sigma)
    weight = of_known(0, 0).where(known, 1)
    x, y = of_known(1, 0) / weight, of_known(0, 1) / weight
    xx = of_known(2, 0) / weight - x * x
    xy = of_known(1, 1) / weight - x * y
    yy = of_known(0, 2) / weight - y * y
    determinant = xx * yy - xy * xy
    has_plane = determinant > _LEAST_VARIANCE * (xx + yy).clamp(min=_LEAST_VARIANCE)
    divisor = (weight * determinant).where(has_plane & known, math.inf)

    total = of_flow(0, 0)
    with_x, with_y = of_flow(1, 0) - x * total, of_flow(0, 1) - y * total
    along_x = ((yy * with_x - xy * with_y) / divisor).to(flow.dtype)
    along_y = ((xx * with_y - xy * with_x) / divisor).to(flow.dtype)
    return along_x, along_y, has_plane


def _window_sums(maps: Tensor, sigma: float) -> Callable[[int, int], Tensor]:
    """A function of ``i`` and ``j`` that sums ``maps · dx^i · dy^j`` over each pixel's window.

    ``dx`` and ``dy`` lead from the pixel to its neighbour. The Fourier transform makes a wide
    window about as cheap as a narrow one.
    """
    height, width = maps.shape[2:]
    radii = [math.ceil(min(_REACH * sigma, side - 1)) for side in (height, width)]
    size = _quick_length(height + radii[0]), _quick_length(width + radii[1])
    spectrum = torch.fft.rfft2(maps, size)

    def taps(axis: int, power: int) -> Tensor:
        offsets = torch.arange(-radii[axis], radii[axis] + 1, device=maps.device)
        lengths, kernel = offsets.to(maps.dtype), maps.new_zeros(size[axis])
        kernel[-offsets] = torch.exp(-0.5 * (lengths / sigma) ** 2) * lengths**power
        return kernel

    def sums(i: int, j: int) -> Tensor:
        window = torch.fft.fft(taps(0, j))[:, None] * torch.fft.rfft(taps(1, i))
        return torch.fft.irfft2(spectrum * window, size)[..., :height, :width]

    return sums


def _quick_length(least: int) -> int:
    """A length from ``least`` on that has only small factors."""
    return min(odd << (math.ceil(least / odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9, 15))
