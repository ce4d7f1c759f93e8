"""What small random calls do not reach: the seams and interiors of tiles, and each variant."""

import math
from functools import partial

import pytest
import torch

import flowrecon as fr
from flowrecon._core.checks import FLOATS
from tests.helpers import assert_near, gradients, rand
from tests.ops import cases


def beside_the_twin(function, *inputs):
    """Pairs of the value, and of each gradient, with the twin's in float64."""

    def results(tensors):
        value = function(*tensors)
        weights = torch.linspace(0.5, 1, value.numel()).view(value.shape).bfloat16().to(value)
        return value, *gradients(lambda *leaves: function(*leaves) * weights, *tensors)

    found = results(inputs)
    with fr.use_backend("reference"):
        return zip(found, results([tensor.double() for tensor in inputs]), strict=True)


def assert_matches_twin(function, *inputs):
    for ours, exact in beside_the_twin(function, *inputs):
        working = 1e-11 if ours.dtype == torch.float64 else 1e-4
        assert_near(ours, exact.cpu(), (working + torch.finfo(ours.dtype).eps) * exact.abs().max())


@pytest.mark.parametrize("name", cases.CASES)
def test_random_calls_that_span_several_tiles(kernel_device, name, monkeypatch):
    # The first of each is for empty tensors.
    monkeypatch.setattr(cases, "WIDTHS", [0, 109, 131, 250])
    monkeypatch.setattr(cases, "HEIGHTS", [0, 33, 50, 67])
    for seed in range(6):
        cases.assert_matches_twin(name, seed, kernel_device)


@pytest.mark.parametrize("padding", ["reflect", "zeros", "valid"])
@pytest.mark.parametrize("window", range(1, 16, 2))
def test_each_ssim_window_across_strips(kernel_device, window, padding):
    x, y = torch.rand(2, 1, 1, 45, 135, device=kernel_device)
    assert_matches_twin(lambda x, y: fr.ssim(x, y, window=window, padding=padding), x, y)


@pytest.mark.parametrize("function", [fr.ssim, fr.census_distance])
def test_tallest_strips(kernel_device, function):
    # Enough planes that the emulated device has no need to cut the strips shorter.
    x, y = 0.5 + 0.03 * torch.rand(2, 16, 1, 235, 9, device=kernel_device)
    assert_matches_twin(function, x, y)


@pytest.mark.parametrize("padding", ["border", "zeros"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_warp_with_several_rows_to_a_thread(kernel_device, dtype, padding):
    image = torch.rand(2, 4, 141, 125, device=kernel_device).to(dtype)
    flow = 3 * torch.randn(2, 2, 141, 125, device=kernel_device)
    assert_matches_twin(
        lambda image, flow: fr.resample2d(image, flow, padding=padding), image, flow
    )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("function", [fr.resample2d, fr.sample])
def test_reflection_with_several_rows_to_a_thread(kernel_device, function, mode):
    image = torch.rand(2, 1, 141, 125, device=kernel_device)
    flow = 20 * torch.randn(2, 2, 141, 125, device=kernel_device)
    assert_matches_twin(partial(function, mode=mode, padding="reflection"), image, flow)


@pytest.mark.parametrize("function", [fr.resample2d, fr.splat, partial(fr.sample, mode="bicubic")])
def test_warp_of_a_sample_that_32_bits_cannot_span(kernel_device, function):
    # Memory that is never touched costs nothing on a CPU.
    memory = torch.empty(2**31 + 128, dtype=torch.float16, device=kernel_device)
    image = memory.as_strided((1, 2, 5, 7), (0, 2**31 + 16, 7, 1)).copy_(torch.rand(2, 5, 7))
    assert_matches_twin(function, image, torch.randn(1, 2, 5, 7, device=kernel_device))


@pytest.mark.parametrize("function", [fr.photometric_loss, fr.ssim_loss])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mask_dtype", [*FLOATS, torch.bool])
def test_a_mask_has_a_dtype_of_its_own(kernel_device, function, dtype, mask_dtype):
    x, y = rand(2, 2, 2, 11, 13, device=kernel_device, dtype=dtype)
    mask = (rand(2, 1, 11, 13, device=kernel_device) - 0.3).relu().to(mask_dtype)
    assert_matches_twin(lambda x, y: function(x, y, mask, reduction="none"), x, y)


@pytest.mark.parametrize(("radius", "dilation"), [(4, 1), (5, 1), (6, 2), (2, 9)])
def test_cost_volume_in_several_groups_of_displacements(kernel_device, radius, dilation):
    a, b = torch.randn(2, 1, 11, 35, 41, device=kernel_device)
    assert_matches_twin(lambda a, b: fr.correlation(a, b, radius=radius, dilation=dilation), a, b)


LOCAL = {
    **{f"ssim{w}": lambda x, y, w=w: fr.ssim(x, y, window=w) for w in (1, 5, 9, 13)},
    "valid": lambda x, y: fr.ssim(x, y, window=5, padding="valid"),
    "zeros": lambda x, y: fr.ssim(x, y, window=5, padding="zeros"),
    "census": lambda x, y: fr.census_distance(x, y, window=5),
    "photometric": lambda x, y: fr.photometric_loss(x, y, reduction="none"),
    "smoothness": lambda x, y: fr.smoothness_loss(x + 0 * y, order=2, reduction="none"),
}


@pytest.mark.parametrize("name", LOCAL)
def test_a_nan_reaches_as_far_as_in_the_twin(kernel_device, name):
    x, y = torch.rand(2, 1, 1, 37, 45, device=kernel_device)
    x[0, 0, 0, 0] = x[0, 0, 16, 29] = x[0, 0, -1, -1] = math.nan
    for ours, exact in beside_the_twin(LOCAL[name], x, y):
        assert torch.equal(ours.isnan(), exact.isnan())


def test_an_infinity_in_the_last_row_sums_to_infinity(kernel_device):
    x = rand(1, 1, 5, 7, device=kernel_device, dtype=torch.float32)
    x[..., -1, -1] = math.inf
    assert fr.photometric_loss(x, torch.zeros_like(x)) == math.inf
    assert fr.smoothness_loss(x) == math.inf


def test_a_row_outside_the_frame_adds_nothing_to_the_cost_volume(kernel_device):
    a = torch.full((1, 2, 1, 5), math.nan, device=kernel_device)
    b = torch.ones_like(a)
    assert not fr.correlation(a, b, radius=1)[:, [0, 1, 2, 6, 7, 8]].any()
    weights = torch.full((9, 1, 1), math.nan, device=kernel_device)
    weights[3:6] = 1
    found = gradients(lambda a, b: fr.correlation(a, b, radius=1) * weights, b, b)
    assert all(grad.isfinite().all() for grad in found)
