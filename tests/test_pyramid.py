import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradcheck, rand


@pytest.mark.parametrize("size", [(18, 20), (3, 25), (6, 10), (1, 1), (12, 20)])
def test_resized_flow_is_read_at_half_pixel_centres_and_scaled_per_axis(size):
    flow = rand(2, 2, 6, 10)
    y, x = torch.meshgrid(*(torch.arange(n, dtype=torch.float64) for n in size), indexing="ij")
    ratio = torch.tensor([size[1] / 10, size[0] / 6], dtype=torch.float64).view(2, 1, 1)
    grid = torch.stack((x, y))
    to_source = ((grid + 0.5) / ratio - 0.5 - grid).expand(2, -1, -1, -1)
    assert_near(fr.resize_flow(flow, size), oracles.resample(flow, to_source) * ratio, 1e-13)
    gradcheck(lambda flow: fr.resize_flow(flow, size), flow)


def test_half_precision_flow_is_rounded_once():
    flow = torch.randn(1, 2, 6, 10).bfloat16()
    expected = fr.resize_flow(flow.float(), (7, 23)).bfloat16()
    assert torch.equal(fr.resize_flow(flow, (7, 23)), expected)


@pytest.mark.parametrize(
    ("units", "size", "u", "v"),
    [
        ("level", (16, 48), 1, 1),
        ("image", (16, 96), 1 / 2, 1 / 4),
        ("pwcnet", (16, 48), 5, 5),
        ("pwcnet", (1, 3), 1 / 3.2, 1 / 3.2),
        ("deepethogram", (5, 8), 8 / 7, 5 / 4),
        ("deepethogram", (1, 3), 3 / 2, 1),
    ],
)
def test_units(units, size, u, v):
    pixels = fr.to_pixels(torch.ones(2, 2, *size, dtype=torch.float64), (64, 192), units)
    assert_near(pixels[1, :, -1, -1], [u, v], 1e-14)


def test_bad_call_is_named():
    flow = torch.zeros(1, 2, 4, 6)
    with pytest.raises(TypeError, match=r"size must be \(height, width\)"):
        fr.resize_flow(flow, 8)
    with pytest.raises(TypeError, match=r"size\[1\] must be an integer"):
        fr.resize_flow(flow, (8, 12.0))
    with pytest.raises(ValueError, match="pixels to resize"):
        fr.resize_flow(flow[..., :0], (8, 12))
    with pytest.raises(ValueError, match="units must be one of"):
        fr.to_pixels(flow, (8, 12), "pixels")


@pytest.mark.parametrize("size", [(1, 1), (3, 4100), (97, 333), (260, 1001)])
def test_large_and_uneven_resizes_agree_with_torch(kernel_device, size):
    flow = torch.rand(1, 2, 130, 1000, device=kernel_device, requires_grad=True)
    scale = torch.tensor([size[1] / 1000, size[0] / 130], device=kernel_device).view(1, 2, 1, 1)
    expected = torch.nn.functional.interpolate(flow * scale, size, mode="bilinear")
    found, grad = fr.resize_flow(flow, size), torch.rand_like(expected)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(out, flow, grad) for out in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_flow_may_change_in_place_after_it_is_resized(exact_device):
    leaf = torch.rand(1, 2, 3, 5, device=exact_device, requires_grad=True)
    flow = leaf * 1
    resized = fr.resize_flow(flow, (18, 30))
    flow += 1
    resized.sum().backward()
    torch.testing.assert_close(leaf.grad, torch.full_like(leaf, 6.0 * 36))


def test_a_hole_spreads_only_to_the_pixels_that_it_weighs_in(kernel_device):
    flow = torch.zeros(1, 2, 3, 3, device=kernel_device)
    flow[..., 1, 1] = torch.nan
    expected = torch.zeros(1, 2, 3, 6, dtype=torch.bool, device=kernel_device)
    expected[..., 1, 1:5] = True
    assert torch.equal(fr.resize_flow(flow, (3, 6)).isnan(), expected)
    assert torch.equal(fr.resize_flow(flow, (6, 3)).isnan(), expected.mT)
