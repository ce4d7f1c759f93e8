"""Local NCC, beside its definition in float64."""

import functools
import math

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradcheck, gradients, rand

ncc_map = functools.partial(fr.ncc_loss, reduction="none")


def similar(*shape, device="cpu", dtype=torch.float64):
    x = rand(*shape)
    return x.to(device, dtype), (0.7 * x + 0.3 * rand(*shape)).to(device, dtype)


def assert_matches_definition(x, y, tolerance, share, **options):
    """The map to a tolerance, and each gradient to a share of its largest element."""
    exact = functools.partial(oracles.ncc, **options)
    assert_near(ncc_map(x, y, **options), exact(x, y), tolerance)
    found = gradients(functools.partial(fr.ncc_loss, reduction="sum", **options), x, y)
    for ours, true in zip(found, gradients(exact, x.double(), y.double()), strict=True):
        assert_near(ours, true.cpu(), share * true.abs().max().item())


@pytest.mark.parametrize("padding", ["reflect", "zeros", "valid"])
@pytest.mark.parametrize("window", [3, 5, 7, 9, 11, 15, 17])
def test_each_window_and_padding_matches_the_definition(exact_device, window, padding):
    # The rows span two of CUDA's strips.
    x, y = similar(1, 1, 19, 133, device=exact_device, dtype=torch.float32)
    assert_matches_definition(x, y, 2e-5, 1e-4, window=window, padding=padding)


@pytest.mark.parametrize("size", [(1, 2), (2, 3), (5, 1), (10, 21)])
@pytest.mark.parametrize("window", [9, 41])
def test_float64_is_exact_at_any_size(exact_device, size, window):
    x, y = similar(2, 2, *size, device=exact_device)
    assert_matches_definition(x, y, 1e-11, 1e-8, window=window, data_range=2.0, eps=1e-4)


def test_gradients_match_finite_differences(exact_device):
    gradcheck(functools.partial(ncc_map, window=3), *similar(1, 2, 4, 5, device=exact_device))


def test_on_texture_it_is_one_less_the_square_of_pearsons_r(device):
    x, y = similar(1, 1, 9, 9, device=device)
    r = torch.corrcoef(torch.stack((x.flatten(), y.flatten())))[0, 1].cpu()
    assert_near(fr.ncc_loss(x, y, padding="valid", eps=1e-14), 1 - r**2, 1e-11)


@pytest.mark.parametrize("gain", [3.0, 0.5, -1.0])
def test_a_gain_and_an_offset_cost_nothing(device, gain):
    x = torch.rand(1, 2, 12, 20, device=device)
    values = ncc_map(x, gain * x + 0.1)
    assert values.min() >= 0 and values.max() < 1e-3


@pytest.mark.parametrize("level", [0.0, 0.37, 1.0, 200.3, 9999.7])
def test_a_flat_window_costs_one_and_gives_no_gradient(exact_device, level):
    textured, _ = similar(1, 1, 12, 20, device=exact_device, dtype=torch.float32)
    flat = torch.full_like(textured, level)
    for pair in ((flat, flat), (flat, textured), (textured, flat)):
        assert_near(ncc_map(*pair), torch.ones(1, 1, 12, 20), 1e-4)
        # On texture, the largest gradient of this sum is about 1.
        assert all(grad.abs().max() < 0.02 for grad in gradients(ncc_map, *pair))


def test_rounding_never_passes_for_texture_in_flat_regions_far_apart(exact_device):
    """No one offset suits these steps, and the range that is stated is far too small."""
    levels = 255 * torch.rand(2, 1, 1, 4, 6, device=exact_device)
    x, y = levels.repeat_interleave(10, 3).repeat_interleave(10, 4)
    inside = ncc_map(x, y)[..., 5::10, 5::10]
    assert inside.min() > 0.95 and inside.max() <= 1


def test_faint_texture_at_both_ends_of_the_range(exact_device):
    x, y = similar(1, 1, 20, 40)
    ramp = torch.linspace(0, 0.99, 2).repeat_interleave(20)
    x, y = ((0.01 * image + ramp).to(exact_device, torch.float32) for image in (x, y))
    assert_matches_definition(x, y, 5e-3, 5e-3)


@pytest.mark.parametrize("padding", ["reflect", "valid"])
@pytest.mark.parametrize("offset", [1.0, 3.0, 100.0, -10_000.0])
def test_float32_is_right_with_an_offset_in_each_plane(exact_device, offset, padding):
    x, y = similar(2, 2, 20, 30)
    offsets = offset * torch.tensor([[1.0, 0.3], [0.0, 0.0]]).view(2, 2, 1, 1)
    x, y = (x + offsets).to(exact_device).float(), (y - offsets.flip(1)).to(exact_device).float()
    assert_matches_definition(x, y, 1e-4, 1e-3, padding=padding)


@pytest.mark.parametrize("scale", [1e-8, 255.0, 65535.0, 1e12])
def test_data_range_makes_the_scale_irrelevant(exact_device, scale):
    x, y = similar(1, 1, 12, 20, device=exact_device, dtype=torch.float32)
    assert_matches_definition(scale * x, scale * y, 2e-5, 1e-4, data_range=scale)


@pytest.mark.parametrize("wild", [math.nan, math.inf])
@pytest.mark.parametrize("offset", [0.0, 1000.0])
@pytest.mark.parametrize("side", [0, 1])
def test_a_gap_spoils_only_its_windows_and_a_mask_hides_those(exact_device, wild, offset, side):
    clean = [image.float() + offset for image in similar(1, 1, 22, 30, device=exact_device)]
    holed = [image.clone() for image in clean]
    holed[side][0, 0, 10, 13] = wild
    known = functional.max_pool2d((~holed[side].isfinite()).float(), 9, 1, 4) == 0
    assert torch.equal(ncc_map(*holed).isfinite(), known)
    masked = functools.partial(fr.ncc_loss, mask=known, reduction="sum")
    found = [(masked(*pair), *gradients(masked, *pair)) for pair in (holed, clean)]
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(device, dtype):
    x, y = similar(1, 2, 10, 20, device=device, dtype=dtype)
    with torch.autocast(device.type, dtype):
        values = ncc_map(x, y)
    assert values.dtype == torch.float32
    assert_near(values, oracles.ncc(x, y), 2e-5)


@pytest.mark.parametrize("padding", ["reflect", "valid"])
def test_results_do_not_depend_on_the_threads(kernel_device, padding):
    x, y = similar(1, 1, 71, 150, device=kernel_device, dtype=torch.float32)
    threads, found, loss = torch.get_num_threads(), [], functools.partial(ncc_map, padding=padding)
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            found.append((loss(x, y), *gradients(loss, x, y)))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


def test_the_module_passes_its_options_on():
    x, y, mask = *similar(2, 1, 9, 12), rand(2, 1, 9, 12)
    options = {"window": 5, "padding": "zeros", "data_range": 2.0, "eps": 1e-3}
    expected = (mask * oracles.ncc(x, y, **options)).sum()
    assert_near(fr.NCCLoss(reduction="sum", **options)(x, y, mask), expected, 1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 8}, "window must be odd"),
        ({"window": 1}, "window must be at least 3"),
        ({"padding": "same"}, "padding"),
        ({"eps": 0.0}, "eps must be finite and above 0"),
        ({"eps": 1e-40}, "must lie between"),
        ({"data_range": 1e17}, "data_range must be at most"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fr.ncc_loss(*similar(1, 1, 9, 9), **options)
    with pytest.raises(ValueError, match=message):
        fr.NCCLoss(**options)


@pytest.mark.parametrize("padding", ["reflect", "valid"])
def test_the_term_scores_the_warped_frame_under_the_mask(backend_device, padding):
    first, second = similar(2, 3, 12, 16, device=backend_device)
    flow, mask = 0.5 * torch.ones_like(first[:, :2]), torch.zeros_like(first[:, :1])
    mask[..., 1:-2, 3:-2] = 1
    term = fr.objective.NCC(2.0, window=5, padding=padding, eps=1e-3)
    report = fr.UnsupervisedLoss({"ncc": term})(torch.stack((first, second), 2), [flow], mask=mask)
    values = oracles.ncc(fr.resample2d(second, flow), first, 5, padding, eps=1e-3)
    weights = (mask[..., 2:-2, 2:-2] if padding == "valid" else mask).cpu()
    assert_near(report.mean(), 2 * (values * weights).sum() / (3 * weights.sum()), 1e-10)


def test_a_level_too_small_for_a_valid_window_adds_nothing():
    clip, flow = torch.stack(similar(1, 3, 8, 16), 2), rand(1, 2, 8, 16).requires_grad_()
    loss = fr.UnsupervisedLoss({"ncc": fr.objective.NCC(padding="valid")})(clip, [flow]).mean()
    assert loss == 0 and not torch.autograd.grad(loss, flow)[0].any()
