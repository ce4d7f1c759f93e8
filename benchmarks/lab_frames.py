"""Synthetic frames of a lab, whose true flow comes from a formula.

A motion is a function from a point's place in the first frame to its displacement. Particles are
drawn at their exact places, and a texture is a continuous function that is read at the exact place
from which each pixel's material came. So the truth owes nothing to any interpolation of a frame.
Each function draws from a generator of its own, and leaves torch's random state alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
Motion = Callable[[Tensor], Tensor]
"""Maps places ``(2, ...)`` to displacements of that shape. Both have x first, and count pixels."""

# Material enters from this far outside the frame.
_MARGIN = 48


class LabPair(NamedTuple):
    """Float32 frames ``(1, H, W)`` in [0, 1], and the true flow ``(2, H, W)``."""

    first: Tensor
    second: Tensor
    truth: Tensor


def shift(right: float, down: float = 0.0) -> Motion:
    """The same displacement everywhere."""
    return lambda at: torch.stack((torch.full_like(at[0], right), torch.full_like(at[1], down)))


def affine(size: Size, matrix: Sequence[Sequence[float]]) -> Motion:
    """A uniform strain or rotation about the centre. ``matrix`` is the flow's 2x2 gradient."""
    return lambda at: torch.tensordot(at.new_tensor(matrix), _from_centre(at, size), 1)


def vortex(size: Size, speed: float = 6.0, core: float = 0.12) -> Motion:
    """A Lamb-Oseen vortex with this top speed, whose ``core`` is a share of the shorter side."""

    def motion(at: Tensor) -> Tensor:
        x, y = _from_centre(at, size) / (core * min(size))
        square = (x * x + y * y).clamp_min(1e-12)
        return torch.stack((-y, x)) * (speed / 0.6382 * -torch.expm1(-square) / square)

    return motion


def contraction(size: Size, mean: float = 0.4, reach: float = 0.2) -> Motion:
    """A pull to the centre, by ``mean`` px on average, which peaks at ``reach`` of each side."""

    def pull(at: Tensor) -> Tensor:
        away = _from_centre(at, size)
        away = torch.stack((away[0] / size[1], away[1] / size[0])) / reach
        return -away * (-0.5 * away.square().sum(0)).exp()

    gain = mean / pull(_pixels(size)).norm(dim=0).mean().clamp_min(1e-12)
    return lambda at: gain * pull(at)


def wave(amplitude: float = 0.5, period: float = 64.0) -> Motion:
    """A compression wave along x."""
    return lambda at: torch.stack((amplitude * (at[0] * math.tau / period).sin(), 0 * at[1]))


def particles(
    size: Size,
    motion: Motion,
    *,
    density: float = 0.05,
    diameter: float = 2.6,
    noise: float = 0.0,
    lost: float = 0.0,
    seed: int = 0,
) -> LabPair:
    """Tracer particles, as in particle image velocimetry.

    Args:
        density: Particles for each pixel.
        diameter: Four standard deviations of a particle's image, in pixels.
        noise: The standard deviation of the sensor's noise.
        lost: The share of the particles that leave the light sheet, and that others replace.
    """
    generator = torch.Generator().manual_seed(seed)
    extent = torch.tensor(size[::-1])[:, None] + 2 * _MARGIN
    count = round(density * extent.prod().item())
    start, fresh = torch.rand(2, 2, count, generator=generator).double() * extent - _MARGIN
    light, chance = torch.rand(2, count, generator=generator)
    end = torch.where(chance < lost, fresh, start + motion(start))
    frames = torch.stack([_spots(size, at, 0.3 + 0.4 * light, diameter / 4) for at in (start, end)])
    frames = 0.1 + frames + noise * torch.randn(frames.shape, generator=generator)
    return _pair(frames, motion)


def speckle(
    size: Size, motion: Motion, *, grain: float = 1.5, noise: float = 0.01, seed: int = 0
) -> LabPair:
    """Sprayed paint, as in digital image correlation. ``grain`` is a blur's width in pixels."""
    generator = torch.Generator().manual_seed(seed)
    paint = 0.5 + 0.35 * _clouds(size, grain, generator).tanh()
    frames = torch.stack([_read(paint, _origins(size, motion, share)) for share in (0, 1)])
    return _pair(frames + noise * torch.randn(frames.shape, generator=generator), motion)


def tissue(
    size: Size, motion: Motion, *, photons: float = 400.0, grain: float = 2.5, seed: int = 0
) -> LabPair:
    """Stained tissue under shot noise, with the arguments of `tissue_sequence`."""
    frames, flows = tissue_sequence(size, motion, (0, 1), photons=photons, grain=grain, seed=seed)
    return LabPair(frames[0], frames[1], flows[0])


def tissue_sequence(
    size: Size,
    motion: Motion,
    shares: Sequence[float],
    *,
    photons: float = 400.0,
    grain: float = 2.5,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Frames ``(T, 1, H, W)`` of stained tissue, and the flows ``(T - 1, 2, H, W)`` to the next.

    Args:
        shares: For each frame, the multiple of ``motion`` by which the tissue has moved from rest.
            With ``range(T)`` it moves steadily.
        photons: The mean count of a pixel with the brightest stain, whose value is 0.8.
        grain: The size of the finest structures, as a blur's width in pixels.
    """
    generator = torch.Generator().manual_seed(seed)
    fibres, cells, patches = (_clouds(size, k * grain, generator) for k in (1, 2.5, 10))
    stain = (0.4 * fibres + 0.45 * cells + 0.4 * patches).sigmoid()
    origins = [_origins(size, motion, share) for share in shares]
    counts = torch.poisson(photons * torch.stack([_read(stain, at) for at in origins]), generator)
    steps = zip(origins, shares, shares[1:], strict=False)
    flows = torch.stack([(after - before) * motion(at) for at, before, after in steps])
    return (counts * (0.8 / photons)).clamp(0, 1).float()[:, None], flows.float()


def standard_pairs(seed: int = 0) -> Iterator[tuple[str, LabPair]]:
    """The pairs of the manual's table, by name."""
    size = 256, 256
    yield "vortex, clean", particles(size, vortex(size), seed=seed)
    yield "vortex, noisy", particles(size, vortex(size), noise=0.05, lost=0.15, seed=seed)
    for photons in (400, 20):
        pair = tissue(size, contraction(size), photons=photons, seed=seed)
        yield f"tissue, {photons} photons", pair
    yield "speckle, wave", speckle(size, wave(), seed=seed)


def mean_error(flow: Tensor, truth: Tensor, rim: int = 16) -> float:
    """The mean end-point error of a flow ``(..., 2, H, W)``, without a rim of that many pixels."""
    height, width = truth.shape[-2:]
    return (flow - truth)[..., rim : height - rim, rim : width - rim].norm(dim=-3).mean().item()


def _pair(frames: Tensor, motion: Motion) -> LabPair:
    first, second = frames.clamp(0, 1).float()[:, None]
    return LabPair(first, second, motion(_pixels((frames.shape[1], frames.shape[2]))).float())


def _pixels(size: Size) -> Tensor:
    rows, columns = (torch.arange(side, dtype=torch.float64) for side in size)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


def _from_centre(at: Tensor, size: Size) -> Tensor:
    return torch.stack((at[0] - (size[1] - 1) / 2, at[1] - (size[0] - 1) / 2))


def _origins(size: Size, motion: Motion, share: float) -> Tensor:
    """Where each pixel's material was at rest. The iteration converges for strains below 1."""
    at = pixels = _pixels(size)
    for _ in range(100):
        at, before = pixels - share * motion(at), at
        if (at - before).abs().max() < 1e-5:
            return at
    raise ValueError("This motion strains the material too much to be inverted.")


def _spots(size: Size, centres: Tensor, light: Tensor, sigma: float) -> Tensor:
    """A sum of Gaussian spots."""
    reach = math.ceil(4 * sigma)
    near = centres.round()[..., None] + torch.arange(-reach, reach + 1)
    sides = torch.tensor(size[::-1])[:, None, None]
    profiles = (-0.5 * ((near - centres[..., None]) / sigma) ** 2).exp()
    across, down = profiles * ((near >= 0) & (near < sides))
    columns, rows = near.long() % sides
    values = (light[:, None] * down)[:, :, None] * across[:, None]
    places = rows[:, :, None] * size[1] + columns[:, None]
    return values.new_zeros(size).put_(places, values, accumulate=True)


def _clouds(size: Size, sigma: float, generator: torch.Generator) -> Tensor:
    """Blurred noise of variance 1 over the frame and its margin, with two knots to a pixel."""
    height, width = (2 * (side + 2 * _MARGIN) for side in size)
    squares = torch.fft.fftfreq(height)[:, None] ** 2 + torch.fft.rfftfreq(width) ** 2
    spectrum = torch.fft.rfft2(torch.randn(height, width, generator=generator))
    field = torch.fft.irfft2(spectrum * (-8 * (math.pi * sigma) ** 2 * squares).exp())
    return (field / field.std()).double()


def _read(texture: Tensor, at: Tensor) -> Tensor:
    """The texture at these places. It is defined to be bilinear between its knots."""
    grid = 4 * (at.permute(1, 2, 0) + _MARGIN) / at.new_tensor(texture.shape[::-1]) - 1
    return functional.grid_sample(
        texture[None, None], grid[None], padding_mode="reflection", align_corners=False
    )[0, 0]
