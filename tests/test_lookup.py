"""CorrelationPyramid, against RAFT's own numbers and against a loop over the stored volume."""

import numpy as np
import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.data import ROOT
from tests.helpers import assert_near, gradcheck, rand, smooth_at


def lookup(a, b, flow, **options):
    return fr.CorrelationPyramid(a, b, **options)(flow)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float64, 1e-6), (torch.float32, 1e-5)])
@pytest.mark.parametrize("index", [0, 1])
def test_values_and_gradients_are_rafts(exact_device, index, dtype, bound):
    with np.load(ROOT / "tests" / "golden" / "lookup.npz") as arrays:
        levels, radius, step = (int(arrays[key][index]) for key in ("num_levels", "radius", "step"))
        golden = {
            key[:-2]: torch.from_numpy(arrays[key]) for key in arrays if key[-1] == str(index)
        }
    names = "fmap1", "fmap2", "coords"
    a, b, coords = inputs = [golden[n].to(exact_device, dtype).requires_grad_() for n in names]
    axes = torch.arange(a.shape[3]), torch.arange(a.shape[2])
    pixels = torch.stack(torch.meshgrid(*axes, indexing="xy")).to(exact_device)
    out = lookup(a, b, coords - pixels, levels=levels, radius=radius)
    found = out[..., ::step, ::step], *torch.autograd.grad(out, inputs, golden["grad_output"].to(a))
    for ours, name in zip(found, ("output", *(f"grad_{n}" for n in names)), strict=True):
        assert_near(ours, golden[name], bound * golden[name].abs().max())


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (7, 1), (3, 5), (6, 11)])
def test_levels_of_one_pixel_or_none_follow_the_same_rule(exact_device, size):
    a, b = rand(2, 2, 3, *size, device=exact_device)
    flow = smooth_at(2, 2, *size, device=exact_device)
    assert_near(lookup(a, b, flow, radius=1), oracles.lookup(a, b, flow, 4, 1), 1e-14)
    gradcheck(lambda *inputs: lookup(*inputs, radius=1), a, b, flow)
