import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradcheck, gradients, motorcycle, rand


@pytest.mark.parametrize("window", [3, 5, 7])
@pytest.mark.parametrize("shape", [(2, 3, 9, 19), (2, 1, 2, 3), (1, 2, 1, 1)])
def test_distance_and_its_gradients(exact_device, shape, window):
    # A few grey levels above black, where neither a step nor the padding saturates.
    x, y = 0.02 * rand(2, *shape, device=exact_device)
    expected = oracles.census(x, y, window)
    assert_near(fr.census_distance(x, y, window=window), expected, 1e-11)
    assert_near(fr.census_distance(x.float(), y.float(), window=window), expected, 1e-3)
    gradcheck(lambda x, y: fr.census_distance(x / 50, y / 50, window=window), 50 * x, 50 * y)


@pytest.mark.parametrize("window", [3, 7])
def test_loss_leaves_out_the_rim(exact_device, window):
    x, y = rand(2, 2, 3, 9, 12, device=exact_device)
    mask, rim = rand(2, 1, 9, 12, device=exact_device), window // 2
    inner = (..., slice(rim, -rim), slice(rim, -rim))
    penalties, kept = (oracles.census(x, y, window)[inner] + 0.01) ** 0.4, mask[inner].cpu()
    assert_near(fr.census_loss(x, y, window=window), penalties.mean(), 1e-12)
    expected = (penalties * kept).sum() / kept.sum()
    assert_near(fr.CensusLoss(window=window)(x, y, mask), expected, 1e-12)


@pytest.mark.parametrize("size", [(6, 19), (19, 6), (1, 1)])
def test_level_that_is_all_rim_costs_nothing(exact_device, size):
    x, y = torch.rand(2, 1, 3, *size, device=exact_device)
    assert fr.census_loss(x, y) == 0
    assert not any(grad.any() for grad in gradients(fr.census_loss, x, y))


def test_brightness_does_not_matter(backend_device):
    x = rand(1, 3, 9, 12, device=backend_device)
    assert_near(fr.census_loss(x, x + 0.2), 0.01**0.4, 1e-12)


def test_float32_gradients_on_real_images(exact_device):
    pair = [image[..., :40, :70] for image in motorcycle()]
    with fr.use_backend("reference"):
        expected = gradients(fr.census_loss, *(image.double() for image in pair))
    actual = gradients(fr.census_loss, *(image.to(exact_device) for image in pair))
    for ours, exact in zip(actual, expected, strict=True):
        assert_near(ours, exact, 1e-4 * exact.abs().max())


def test_bad_call_is_named():
    image = torch.zeros(1, 3, 8, 12)
    with pytest.raises(ValueError, match="window must be one of 3, 5, 7"):
        fr.CensusLoss(window=9)
    with pytest.raises(ValueError, match="at least one channel"):
        fr.census_loss(image[:, :0], image[:, :0])


@pytest.mark.parametrize("window", [3, 5, 7])
def test_equal_images_are_exactly_alike(exact_device, window):
    image = torch.rand(2, 3, 9, 33, device=exact_device)
    assert not fr.census_distance(image, image, window=window).any()
