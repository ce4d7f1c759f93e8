"""Pairs ``(2, 1, H, W)`` in about [0, 1] whose second frame is the first one, shifted exactly."""

import math

import torch

SIZE = 96, 128


def generator(seed):
    return torch.Generator().manual_seed(seed)


def clouds(seed, shift, blur=1.5, size=SIZE):
    """Blurred noise, shifted by its Fourier series."""
    height, width = (side + 32 for side in size)
    y, x = torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)
    noise = torch.fft.rfft2(torch.randn(height, width, generator=generator(seed)))
    noise = noise * (-2 * (math.pi * blur) ** 2 * (x * x + y * y)).exp()
    turn = (-2j * math.pi * (shift[0] * x + shift[1] * y)).exp()
    pair = torch.fft.irfft2(torch.stack((noise, noise * turn)))[:, None, 16:-16, 16:-16]
    return (pair - pair.min()) / (pair.max() - pair.min())


def cells(seed, shift, sigma=3.0, size=SIZE):
    """Gaussian spots, which cover about half of a black ground."""
    count = round(0.044 * size[0] * size[1] / sigma**2)
    y, x, light = torch.rand(3, count, 1, generator=generator(seed))
    frames = []
    for right, down in ((0, 0), shift):
        rows, columns = (
            (-((torch.arange(side) - (at * (side + 20) - 10 + by)) ** 2) / (2 * sigma**2)).exp()
            for side, at, by in zip(size, (y, x), (down, right), strict=True)
        )
        frames.append(((0.4 + 0.6 * light) * rows).T @ columns)
    return torch.stack(frames)[:, None]


def noisy(pair, deviation, seed=0):
    return pair + deviation * torch.randn(pair.shape, generator=generator(1000 + seed))


def error(flow, shift):
    """The mean end-point error of the known vectors."""
    return (flow - torch.tensor(shift).view(2, 1, 1)).norm(dim=0).nanmean().item()
