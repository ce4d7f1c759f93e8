"""The drop-in gives the numbers of spatial-correlation-sampler."""

import itertools

import numpy as np
import pytest
import torch

import flowrecon as fr
from tests.data import ROOT

# In the package's positional order.
OPTIONS = ("kernel_size", "patch_size", "stride", "padding", "dilation", "dilation_patch")


@pytest.fixture(scope="module")
def golden():
    with np.load(ROOT / "tests" / "golden" / "correlation.npz") as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def by_definition(a, b, kernel, patch, stride, padding, dilation, step):
    height, width = a.shape[2:]
    size = [
        (a.shape[2 + i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1
        for i in (0, 1)
    ]
    out = a.new_zeros(len(a), *patch, *size)
    for i, j, y, x, ky, kx in itertools.product(*map(range, (*patch, *size, *kernel))):
        ay = y * stride[0] - padding[0] + ky * dilation[0]
        ax = x * stride[1] - padding[1] + kx * dilation[1]
        by, bx = ay + (i - (patch[0] - 1) // 2) * step[0], ax + (j - (patch[1] - 1) // 2) * step[1]
        if min(ay, ax, by, bx) >= 0 and max(ay, by) < height and max(ax, bx) < width:
            out[:, i, j, y, x] += (a[:, :, ay, ax] * b[:, :, by, bx]).sum(1)
    return out


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float64, 1e-12), (torch.float32, 1e-6)])
@pytest.mark.parametrize("index", range(8))
def test_values_and_gradients_are_the_packages(device, golden, index, dtype, bound):
    inputs = [golden[f"input{i}"].to(device, dtype, copy=True).requires_grad_() for i in (1, 2)]
    out = fr.spatial_correlation_sample(*inputs, **{o: golden[o][index].tolist() for o in OPTIONS})
    gradients = torch.autograd.grad(out, inputs, golden[f"grad_output_{index}"].to(out))
    for name, actual in zip(
        ("output", "grad_input1", "grad_input2"), (out, *gradients), strict=True
    ):
        expected = golden[f"{name}_{index}"]
        atol = bound * expected.abs().max().item()
        torch.testing.assert_close(actual.cpu(), expected.to(dtype), rtol=0, atol=atol)


@pytest.mark.parametrize("seed", range(12))
def test_other_options_follow_the_definition(seed):
    random = np.random.default_rng(seed)
    options = [tuple(random.integers(name != "padding", 4, 2)) for name in OPTIONS]
    a, b = torch.randn(2, 2, 3, 7, 10, dtype=torch.float64)
    expected = by_definition(a, b, *options)
    torch.testing.assert_close(fr.spatial_correlation_sample(a, b, *options), expected)
    torch.testing.assert_close(fr.SpatialCorrelationSampler(*options)(a, b), expected)


def test_the_defaults_give_a_dot_product():
    a, b = torch.randn(2, 2, 3, 5, 7)
    expected = (a * b).sum(1)[:, None, None]
    torch.testing.assert_close(fr.spatial_correlation_sample(a, b), expected)
    torch.testing.assert_close(fr.SpatialCorrelationSampler()(a, b), expected)


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"kernel_size": 3, "padding": 1}])
def test_the_result_can_be_viewed_and_changed_in_place(backend_device, options):
    a = torch.ones(2, 3, 6, 10, device=backend_device).to(memory_format=torch.channels_last)
    out = fr.spatial_correlation_sample(a.requires_grad_(), a, patch_size=3, **options)
    total = out.sum().item()
    out.view(-1).mul_(2).sum().backward()
    assert a.grad.sum().item() == 4 * total  # a quadratic form at all ones, doubled


def test_windows_are_summed_before_rounding_to_half_precision(backend_device):
    a = torch.tensor([300.0, 300.0, 1.0], device=backend_device).half().view(1, 1, 1, 3)
    b = a * a.new_tensor([1, -1, 1])
    out = fr.spatial_correlation_sample(a, b, kernel_size=(1, 3))
    assert (out.dtype, out.item()) == (torch.float16, 1)


def test_compiles_to_one_graph():
    sampler = fr.SpatialCorrelationSampler(3, (2, 3), 2, 1, (1, 2), 2)
    compiled = torch.compile(sampler, fullgraph=True, dynamic=True, backend="aot_eager")
    a, b = torch.randn(2, 2, 3, 7, 10)
    torch.testing.assert_close(compiled(a, b), sampler(a, b))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"padding": (0, -1)}, ValueError, "padding must be at least 0"),
        ({"patch_size": 2.5}, TypeError, "patch_size must be an integer"),
        ({"dilation_patch": (1, 2, 3)}, TypeError, r"dilation_patch must be .* \(height, width\)"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fr.spatial_correlation_sample(*torch.ones(2, 1, 1, 4, 6), **options)
    with pytest.raises(error, match=message):
        fr.SpatialCorrelationSampler(**options)


def test_bad_inputs_are_named():
    a = torch.ones(1, 1, 4, 6)
    with pytest.raises(ValueError, match=r"spans 5x5 pixels, .* only 4x6"):
        fr.spatial_correlation_sample(a, a, kernel_size=3, dilation=2)
    with pytest.raises(ValueError, match="input2 must have the shape of input1"):
        fr.spatial_correlation_sample(a, a[..., 1:])
