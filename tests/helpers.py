"""Inputs and comparisons that the tests of the ops share."""

import functools
import os
import subprocess
import sys

import skimage.data
import torch

from tests.data import ROOT


def seed_torch(seed):
    """Without a GPU, ``torch.manual_seed`` records the call stack, which takes milliseconds."""
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(seed)


def rand(*shape, device="cpu", dtype=torch.float64):
    return torch.rand(shape, dtype=dtype).to(device)


def smooth_at(*shape, device="cpu", reach=3):
    """A float64 flow that ends near no whole or half pixel, where the warp has its kinks."""
    halves = torch.randint(-2 * reach, 2 * reach, shape) + 0.1 + 0.8 * rand(*shape)
    return (halves / 2).to(device)


def assert_near(actual, expected, atol):
    """Compare the values alone, whatever the dtypes and devices."""
    expected = torch.as_tensor(expected, dtype=torch.float64, device="cpu")
    torch.testing.assert_close(
        actual.detach().cpu().double(), expected.detach(), rtol=0, atol=atol, equal_nan=True
    )


def gradients(function, *inputs):
    """The gradients of the result's sum."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return torch.autograd.grad(function(*leaves).sum(), leaves)


def gradcheck(function, *inputs):
    """Against finite differences. Atomics on a GPU add in any order, hence ``nondet_tol``."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    options = {"atol": 1e-7, "rtol": 1e-5, "eps": 1e-7, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(function, leaves, fast_mode=True, **options)


@functools.cache
def motorcycle():
    """Crops of the Middlebury 2014 stereo pair that scikit-image ships, ``(1, 3, 90, 140)``."""
    crops = (image[180:270, 250:390] for image in skimage.data.stereo_motorcycle()[:2])
    return tuple(torch.from_numpy(crop).permute(2, 0, 1)[None] / 255 for crop in crops)


def run_python(*arguments, **environment):
    """What a fresh interpreter prints. A crash there fails the test, and not the whole run."""
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
