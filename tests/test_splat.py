import math

import pytest
import torch

import flowrecon as fr
from tests import backends, oracles
from tests.helpers import assert_near, gradcheck, gradients, rand, smooth_at


@pytest.mark.parametrize("size", [(6, 19), (1, 7), (7, 1), (1, 1)])
def test_sum_and_its_gradients(device, size):
    image, flow = rand(2, 3, *size, device=device), smooth_at(2, 2, *size, device=device)
    flow[1] = smooth_at(2, *size, reach=1)
    assert_near(fr.splat(image, flow), oracles.splat(image, flow), 1e-13)
    assert_near(fr.splat(image.float(), flow.float()), oracles.splat(image, flow), 2e-6)
    gradcheck(fr.splat, image, flow)


@pytest.mark.parametrize("mode", ["average", "linear", "softmax"])
def test_averages_and_their_gradients(backend_device, mode):
    image, weight = (rand(2, c, 6, 7, device=backend_device) for c in (3, 1))
    flow = smooth_at(2, 2, 6, 7, device=backend_device)

    def splat(image, flow, weight=None):
        return fr.splat(image, flow, mode=mode, weight=weight)

    share = {"average": weight**0, "linear": weight, "softmax": weight.exp()}[mode]
    mass = oracles.splat(share, flow)
    assert (mass == 0).any()
    inputs = (image, flow) if mode == "average" else (image, flow, weight)
    assert_near(splat(*inputs), (oracles.splat(image * share, flow) / mass).nan_to_num(), 1e-12)
    gradcheck(splat, *inputs)


def test_splat_is_the_adjoint_of_the_warp(device):
    a, b = rand(2, 2, 3, 6, 19, device=device)
    flow = smooth_at(2, 2, 6, 19, device=device)
    warped = fr.resample2d(b, flow, padding="zeros")
    assert_near((fr.splat(a, flow) * b).sum(), (a * warped).sum(), 1e-11)


@pytest.mark.parametrize("wild", [math.nan, math.inf, -3e38])
def test_pixel_with_a_wild_vector_is_lost(device, wild):
    image, flow = torch.rand(1, 2, 6, 19, device=device), torch.zeros(1, 2, 6, 19, device=device)
    flow[0, 1, 2, 3] = wild
    kept = torch.ones_like(image)
    kept[..., 2, 3] = 0
    assert_near(fr.splat(image, flow), image * kept, 0)
    grad_image, grad_flow = gradients(fr.splat, image, flow)
    assert_near(grad_image, kept, 0)
    assert grad_flow.isfinite().all()


@pytest.mark.parametrize("scale", [1.0, 255.0])
def test_softmax_survives_large_weights(backend_device, scale):
    image = scale * torch.tensor([[[[0.25, 0.5, 1.0, 0.75]]]], device=backend_device)
    weight = torch.tensor([[[[1000.0, 960.0, -1000.0, 1000.0]]]], device=backend_device)
    flow = torch.zeros(1, 2, 1, 4, device=backend_device)
    flow[0, 0, 0, 0] = 1

    def splat(image, flow, weight):
        return fr.splat(image, flow, mode="softmax", weight=weight)

    assert_near(splat(image, flow, weight) / scale, [[[[0, 0.25, 1, 0.75]]]], 1e-6)
    grad_image, _, grad_weight = gradients(splat, image, flow, weight)
    assert_near(grad_image, [[[[1, 0, 1, 1]]]], 1e-6)
    assert_near(grad_weight / scale, torch.zeros_like(weight), 1e-6)


def test_half_precision_adds_up_in_float32(device):
    ones = torch.ones(1, 1, 1, 600, dtype=torch.bfloat16, device=device)
    flow = torch.zeros(1, 2, 1, 600, device=device)
    flow[:, 0] = -torch.arange(600)
    # Added in bfloat16, the count would stop at 256.
    assert fr.splat(ones, flow)[0, 0, 0, 0] == 600


def test_bad_call_is_named():
    image, flow = torch.zeros(1, 3, 4, 5), torch.zeros(1, 2, 4, 5)
    with pytest.raises(ValueError, match="needs a weight"):
        fr.splat(image, flow, mode="softmax")
    with pytest.raises(ValueError, match="takes no weight"):
        fr.splat(image, flow, weight=image[:, :1])
    with pytest.raises(ValueError, match=r"weight must have shape \(N, 1, H, W\)"):
        fr.splat(image, flow, mode="linear", weight=image)
    with pytest.raises(ValueError, match="height and width"):
        fr.splat(image, flow[..., :2], mode="average")


def _gradients_of_a_moving_square(backend, dtype, mode, jitter, seed):
    """The ground barely moves, so it leaves next to no weight in the square's wake."""
    generator = torch.Generator().manual_seed(seed)
    image, upstream = torch.rand(2, 1, 3, 32, 45, generator=generator)
    flow = jitter * torch.randn(1, 2, 32, 45, generator=generator)
    flow[:, 0, 8:20, 10:25] += 4.3
    weight = None if mode == "average" else 0.1 + image[:, :1].to(dtype)
    with backends.running_on(backend) as device:
        weight = None if weight is None else weight.to(device)
        found = gradients(
            lambda *args: fr.splat(*args, mode=mode, weight=weight) * upstream.to(device),
            image.to(device, dtype),
            flow.to(device, dtype),
        )
    return [gradient.cpu() for gradient in found]


@pytest.mark.parametrize("mode", ["average", "linear", "softmax"])
@pytest.mark.parametrize("backend", backends.KERNELS)
def test_gradients_beside_a_wake_are_as_exact_as_the_twins(backend, mode):
    ratios = []
    for seed in range(9):
        exact = _gradients_of_a_moving_square("reference", torch.float64, mode, 1e-5, seed)
        twins = _gradients_of_a_moving_square("reference", torch.float32, mode, 1e-5, seed)
        found = _gradients_of_a_moving_square(backend, torch.float32, mode, 1e-5, seed)
        triples = zip(found, twins, exact, strict=True)
        ratios.append([(ours - true).norm() / (twin - true).norm() for ours, twin, true in triples])
    # One pixel's rounding makes most of an error, so a single ratio is a matter of luck.
    assert torch.tensor(ratios).median(0).values.max() < 2


@pytest.mark.parametrize("mode", ["average", "linear", "softmax"])
@pytest.mark.parametrize("backend", backends.ALL)
def test_gradients_stay_finite_however_little_reaches_a_pixel(backend, mode):
    for jitter in (1e-15, 1e-20, 1e-25, 1e-30):
        found = _gradients_of_a_moving_square(backend, torch.float32, mode, jitter, 0)
        assert all(gradient.isfinite().all() for gradient in found), jitter


def test_pixel_that_next_to_nothing_reaches_keeps_its_value(device):
    image = torch.tensor([[[[0.5, 1.0, 2.0]]]], device=device, requires_grad=True)
    flow = torch.zeros(1, 2, 1, 3, device=device)
    flow[0, 0, 0] = torch.tensor([2.0**-110, 1, 0])
    assert_near(fr.splat(image, flow, mode="average"), [[[[0.5, 0.5, 1.5]]]], 0)


def test_tiny_weights_whose_gradient_fits_keep_it(device):
    image, flow = rand(1, 1, 4, 4, device=device).float(), rand(1, 2, 4, 4, device=device).float()
    weight = torch.full_like(image, 1e-32)
    (gradient,) = gradients(lambda x: fr.splat(x, flow, mode="linear", weight=weight), image)
    assert_near(gradient.sum(), 16, 1e-4)
