"""Frames on their way to a coarse level: averaged by area, or antialiased."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import flowrecon as fr
from flowrecon import backend
from flowrecon._kernels.shrink import SHRINK
from tests.helpers import assert_near, gradcheck, rand

SIZES = [(9, 13), (18, 25), (5, 1), (1, 7), (1, 1), (37, 6), (50, 70)]


@pytest.mark.parametrize("size", SIZES)
def test_box_is_adaptive_pooling(exact_device, size):
    image = rand(2, 3, 37, 50, device=exact_device)
    expected = functional.adaptive_avg_pool2d(image.cpu(), size)
    assert_near(backend.run(SHRINK, image, size, False), expected, 1e-14)
    gradcheck(lambda image: backend.run(SHRINK, image, size, False), image)


@pytest.mark.parametrize("size", SIZES)
def test_triangle_is_pillows_bilinear_filter(exact_device, size):
    image = rand(1, 1, 37, 50, device=exact_device)
    picture = Image.fromarray(image[0, 0].float().cpu().numpy())
    expected = np.array(picture.resize(size[::-1], Image.Resampling.BILINEAR))
    assert_near(backend.run(SHRINK, image, size, True)[0, 0], expected, 2e-7)
    gradcheck(lambda image: backend.run(SHRINK, image, size, True), image)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_level_one_pixel_wide_keeps_a_ramp(backend_device, transposed):
    clip = torch.arange(32.0, device=backend_device)[:, None].expand(1, 3, 2, 32, 4)
    flow = torch.zeros(1, 2, 8, 1, device=backend_device)
    clip, flow = (clip.mT, flow.mT) if transposed else (clip, flow)
    (target,), _, _ = fr.Reconstructor(None, None, antialias=True)(clip.contiguous(), [flow])
    assert_near(target[0, 0].flatten()[1:-1], 4 * torch.arange(1, 7) + 1.5, 1e-5)


def test_a_nan_spreads_only_to_the_pixels_that_it_weighs_in(exact_device):
    image = torch.zeros(1, 1, 7, 7, device=exact_device)
    image[..., 1, 2] = torch.nan
    expected = functional.adaptive_avg_pool2d(image.cpu(), 3)
    assert_near(backend.run(SHRINK, image, (3, 3), False), expected, 0)
