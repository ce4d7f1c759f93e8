"""Frames of one texture under a known motion, and a quick estimator of shifts."""

import math

import numpy as np
import torch

import flowrecon as fr


def pixels(size):
    rows, columns = (torch.arange(side, dtype=torch.float64) for side in size)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


def texture(at, kind=0):
    """A sum of waves from 5 to 20 px long, which is exact at any places ``(2, H, W)``."""
    draws = torch.from_numpy(np.random.default_rng(kind).random((3, 40, 1, 1)))
    angle, length, phase = math.tau * draws[0], 5 + 15 * draws[1], math.tau * draws[2]
    along = at[0] * angle.cos() + at[1] * angle.sin()
    return (0.5 + (math.tau * along / length + phase).sin().mean(0)).float()[None]


def shifted(shifts, size=(48, 64), kind=0):
    """Frames ``(T, 1, H, W)`` whose content has moved by each (u, v)."""
    moves = torch.tensor(shifts, dtype=torch.float64)[..., None, None]
    return torch.stack([texture(pixels(size) - move, kind) for move in moves])


def saved(folder, frames, name="frames.npy"):
    np.save(folder / name, frames[:, 0].numpy())
    return fr.Recording(folder / name)


def small_shift(first, second):
    """Lucas and Kanade's steps for one vector, which is right only up to about 2 px."""
    first, second = (x.mean(0, keepdim=True)[None].nan_to_num(0.5) for x in (first, second))
    inner, flow = (0, 0, slice(4, -4), slice(4, -4)), torch.zeros(1, 2, *first.shape[2:])
    slopes = np.stack([g[inner].numpy().ravel() for g in torch.gradient(first, dim=(3, 2))], 1)
    for _ in range(5):
        miss = (first - fr.resample2d(second, flow))[inner].numpy().ravel()
        flow += torch.from_numpy(np.linalg.lstsq(slopes, miss, rcond=None)[0]).view(1, 2, 1, 1)
    return flow[0]
