"""SSIM in float32, on images that lie far outside its range."""

import functools
import math

import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradients

PADDINGS = pytest.mark.parametrize("padding", ["reflect", "zeros", "valid"])


def pair(height, width):
    """Each plane has an offset of its own. In the second sample the two images' differ too."""
    x = torch.rand(3, 2, height, width)
    y = x + 0.2 * torch.randn_like(x)
    of_x = torch.tensor([[100, 10_000], [-3000, 1000], [0, 0]])[..., None, None]
    of_y = torch.tensor([[100, 10_000], [-2000, 0], [0, 0]])[..., None, None]
    return x + of_x, y + of_y


def assert_right(function, x, y, device):
    """To a thousandth of each plane's largest gradient, against the twin in float64."""
    with fr.use_backend("reference"):
        value = function(x.double(), y.double())
        expected = gradients(function, x.double(), y.double())
    x, y = x.to(device), y.to(device)
    assert function(x, y).dtype == torch.float32
    assert_near(function(x, y), value, 1e-4)
    for ours, exact in zip(gradients(function, x, y), expected, strict=True):
        largest = exact.abs().amax((2, 3), keepdim=True)
        assert_near(ours.cpu() / largest, exact / largest, 1e-3)


@PADDINGS
def test_the_map_is_that_of_the_definition(device, padding):
    x, y = pair(13, 19)
    score = fr.ssim(x.to(device), y.to(device), padding=padding)
    assert_near(score, oracles.ssim(x, y, padding=padding), 1e-4)


@PADDINGS
@pytest.mark.parametrize(("window", "sigma"), [(3, None), (11, 1.5), (17, 3.0)])
def test_values_and_gradients_over_several_tiles(device, padding, window, sigma):
    options = {"window": window, "sigma": sigma, "padding": padding}
    assert_right(functools.partial(fr.ssim, **options), *pair(37, 141), device)
    assert_right(functools.partial(fr.ssim_loss, **options), *pair(37, 141), device)


@PADDINGS
def test_multi_scale(device, padding):
    multi_scale = functools.partial(fr.ms_ssim, window=3, padding=padding)
    assert_right(multi_scale, *pair(48, 71), device)


@pytest.mark.parametrize("junk", [0, math.nan, -1e10])
def test_what_the_mask_hides_does_not_pass_for_the_offset(device, junk):
    x, y = pair(40, 60)
    mask, kept = torch.zeros(2, 3, 1, 40, 60, dtype=torch.bool)
    mask[..., 30:33, 50:54] = kept[..., 25:38, 45:59] = True
    x, y = x.where(kept, junk), y.where(kept, junk)
    assert_right(lambda x, y: fr.ssim_loss(x, y, mask.to(x.device)), x, y, device)


def test_nor_do_the_zeros_of_a_warps_padding(device):
    x, y = pair(40, 60)
    x[..., :3, :] = x[..., :4] = 0
    assert_right(fr.ssim, x, y, device)


def test_an_offset_leaves_the_other_samples_as_they_are(device):
    x, y = (image.to(device) for image in pair(20, 30))
    assert_near(fr.ssim(x, y)[2:], fr.ssim(x[2:], y[2:]).cpu(), 1e-6)
