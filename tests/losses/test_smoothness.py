import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradcheck, gradients, rand


def charbonnier(z):
    return (z * z + 1e-6) ** 0.5


@pytest.mark.parametrize("with_image", [False, True])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("size", [(6, 19), (1, 7), (7, 2), (1, 1)])
def test_loss_and_its_gradient(exact_device, size, order, with_image):
    flow = rand(2, 2, *size, device=exact_device)
    image = 0.02 * rand(2, 3, *size, device=exact_device) if with_image else None
    expected = oracles.smoothness(flow, image, order, 150, charbonnier)
    assert_near(fr.smoothness_loss(flow, image, order=order), expected, 1e-14)
    narrow = flow.float(), image.float() if with_image else None
    assert_near(fr.SmoothnessLoss(order=order)(*narrow), expected, 1e-6)
    gradcheck(lambda flow: fr.smoothness_loss(flow, image, order=order, reduction="none"), flow)


@pytest.mark.parametrize("order", [1, 2])
def test_image_and_edge_get_gradients_if_they_ask(backend_device, order):
    flow, image = (rand(2, c, 4, 7, device=backend_device) for c in (1, 3))
    edge = flow.new_tensor(3.0)
    expected = oracles.smoothness(flow, image, order, 3, charbonnier)
    assert_near(fr.smoothness_loss(flow, image, order=order, edge=edge), expected, 1e-14)
    gradcheck(lambda f, i: fr.smoothness_loss(f, i, order=order, edge=3.0), flow, image)
    gradcheck(lambda f, e: fr.smoothness_loss(f, image, order=order, edge=e), flow, edge)


def test_image_gets_a_zero_gradient_where_no_difference_fits(backend_device):
    flow, image = (rand(2, c, 1, 1, device=backend_device) for c in (2, 3))
    found = gradients(lambda *a: fr.smoothness_loss(a[0], a[1], edge=a[2]), flow, image, flow.sum())
    assert not any(grad.any() for grad in found)


def test_second_order_lets_a_linear_flow_be(exact_device):
    y, x = torch.meshgrid(torch.arange(6.0), torch.arange(19.0), indexing="ij")
    flow = torch.stack((2 * x - y, x + 3 * y))[None].to(exact_device)
    assert fr.smoothness_loss(flow, order=2, penalty=fr.L1()) == 0
    assert_near(fr.smoothness_loss(flow, penalty=fr.L1()), (2 + 1 + 1 + 3) / 4, 1e-6)


def test_bad_call_is_named():
    flow = torch.zeros(1, 2, 4, 6)
    with pytest.raises(ValueError, match=r"image must have the height and width of flow, \(4, 6\)"):
        fr.smoothness_loss(flow, torch.zeros(1, 3, 8, 12))
    with pytest.raises(ValueError, match="order must be one of 1, 2"):
        fr.smoothness_loss(flow, order=3)
    with pytest.raises(ValueError, match="edge must be finite and at least 0"):
        fr.SmoothnessLoss(edge=-1)
