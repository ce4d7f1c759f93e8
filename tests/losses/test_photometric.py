import pytest
import torch

import flowrecon as fr
from tests.helpers import assert_near, gradcheck, gradients, motorcycle, rand

PENALTIES = {
    "l1": (fr.L1(), abs),
    "charbonnier": (fr.Charbonnier(), lambda z: (z * z + 1e-6) ** 0.5),
    "generalised": (fr.Charbonnier(0.1, 0.45), lambda z: (z * z + 0.01) ** 0.45),
    "square": (fr.Charbonnier(0, 1), lambda z: z * z),
    "robust": (fr.Robust(), lambda z: (abs(z) + 0.01) ** 0.4),
    "one-sided function": (torch.relu, lambda z: max(z, 0)),
}


@pytest.mark.parametrize("name", PENALTIES)
def test_map_and_its_gradients(exact_device, name):
    penalty, formula = PENALTIES[name]
    x, y = rand(2, 2, 3, 3, 19, device=exact_device)
    expected = (x - y).cpu().apply_(formula)
    assert_near(fr.photometric_loss(x, y, penalty=penalty, reduction="none"), expected, 1e-14)
    assert_near(fr.PhotometricLoss(penalty=penalty)(x.float(), y.float()), expected.mean(), 3e-7)
    gradcheck(lambda x, y: fr.photometric_loss(x, y, penalty=penalty, reduction="none"), x, y)


@pytest.mark.parametrize("penalty", [fr.L1(), fr.Charbonnier(0), fr.Robust(0), fr.Robust()])
def test_equal_frames_have_no_gradient_even_without_an_eps(exact_device, penalty):
    x = torch.rand(1, 1, 3, 19, device=exact_device)
    (grad,) = gradients(lambda y: fr.photometric_loss(x, y, penalty=penalty), x)
    assert_near(grad, torch.zeros_like(x), 0)


@pytest.mark.parametrize("penalty", [fr.Charbonnier(), fr.Charbonnier(alpha=0.45), fr.Robust()])
def test_float32_gradients_on_real_images(exact_device, penalty):
    x, y = motorcycle()
    (exact,) = gradients(lambda x: penalty(x - y.double()).mean(), x.double())
    x, y = x.to(exact_device), y.to(exact_device)
    (ours,) = gradients(lambda x: fr.photometric_loss(x, y, penalty=penalty), x)
    assert_near(ours, exact, 1e-4 * exact.abs().max())


def test_float16_mask_sums_past_its_own_range(exact_device):
    x = torch.zeros(1, 1, 200, 400, dtype=torch.float16, device=exact_device)
    total, weight = fr.photometric_loss(x, x + 1, x + 1, penalty=fr.L1(), reduction="batch")
    assert total == weight == 80_000


def test_one_tensor_as_both_images_and_one_computed_from_the_other(backend_device):
    x = rand(1, 2, 3, 7, device=backend_device).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: fr.photometric_loss(x, x * x), x, fast_mode=True)
    (grad,) = torch.autograd.grad(
        fr.photometric_loss(x, x * x, penalty=fr.L1()), x, create_graph=True
    )
    assert_near(grad, (1 - 2 * x.detach()) / x.numel(), 1e-15)


def test_a_very_wide_row_loses_no_digits(kernel_device):
    x = torch.full((1, 1, 1, 2**20), 0.1, device=kernel_device)
    loss = fr.photometric_loss(x, torch.zeros_like(x), penalty=fr.L1())
    assert loss.item() == pytest.approx(0.1, rel=2e-6)
