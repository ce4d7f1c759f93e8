"""What a mask hides has no effect, and a NaN that it does not hide shows."""

import functools
import math

import pytest
import torch

import flowrecon as fr
from tests.helpers import assert_near, smooth_at


def least(error):
    def loss(x, y, mask, **options):
        maps = [error(x, y, reduction="none"), error(x, 0.5 * y, reduction="none")]
        return fr.minimum_loss(maps, mask, **options)

    return loss


LOSSES = {
    "photometric": fr.photometric_loss,
    "power": functools.partial(fr.photometric_loss, penalty=fr.Robust()),
    "own penalty": functools.partial(fr.photometric_loss, penalty=torch.square),
    "census": fr.census_loss,
    "ncc": fr.ncc_loss,
    "ncc, valid": functools.partial(fr.ncc_loss, window=3, padding="valid"),
    "ssim": fr.ssim_loss,
    "ssim, valid": functools.partial(fr.ssim_loss, window=3, sigma=None, padding="valid"),
    "ssim, zeros": functools.partial(fr.ssim_loss, window=7, padding="zeros"),
    "consistency": fr.consistency_loss,
    "distillation": fr.distillation_loss,
    "least photometric": least(fr.photometric_loss),
    "least ssim": least(fr.ssim_loss),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def scene(device, soft=False):
    """Two images, and a mask that hides all within 9 px of (20, 12) and of the last corner."""
    x, y = torch.rand(2, 2, 2, 34, 37).to(device)
    mask = torch.rand(2, 1, 34, 37).to(device) + 0.1
    mask[..., 11:30, 3:22] = mask[..., -10:, -10:] = 0
    return x, y, mask if soft else mask > 0


def spoil(image, junk):
    image = image.clone()
    image[0, 1, 20, 12] = image[1, :, -1, -1] = junk
    return image


def results(function, *inputs):
    """The value, and the gradient of each input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    value = function(*leaves)
    value = value.total if isinstance(value, fr.WeightedSum) else value
    return value, *torch.autograd.grad(value.sum(), leaves, materialize_grads=True)


def assert_same(found, expected):
    for ours, clean in zip(found, expected, strict=True):
        assert clean.isfinite().all()
        assert_near(ours, clean.cpu(), 1e-6 * clean.abs().max().item())


@each_loss
@pytest.mark.parametrize("reduction", ["mean", "sum", "none", "batch"])
def test_a_hidden_pixel_has_no_effect(device, loss, reduction):
    x, y, mask = scene(device, soft=reduction in ("sum", "none"))
    masked = functools.partial(loss, mask=mask, reduction=reduction)
    expected = results(masked, x, y)
    for junk in (math.nan, math.inf, -math.inf):
        assert_same(results(masked, spoil(x, junk), y), expected)
        assert_same(results(masked, x, spoil(y, junk)), expected)
        with torch.no_grad():
            assert_near(loss(spoil(x, junk), spoil(y, junk), mask), loss(x, y, mask).cpu(), 1e-7)


@pytest.mark.parametrize("name", ["photometric", "census", "ncc", "ssim"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("junk", [math.nan, -9999, 1e30])
def test_any_junk_is_hidden_in_any_dtype(device, name, dtype, junk):
    x, y, mask = scene(device)
    x, y, masked = x.to(dtype), y.to(dtype), functools.partial(LOSSES[name], mask=mask)
    assert_same(results(masked, spoil(x, junk), y), results(masked, x, y))


@pytest.mark.parametrize("name", ["photometric", "census", "ncc", "ssim", "least photometric"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["border", "zeros", "reflection"])
def test_a_hidden_pixel_does_not_reach_the_flow(device, name, mode, padding):
    first, second, mask = scene(device)
    flow = smooth_at(2, 2, 34, 37, device=device, reach=1).float()

    def chain(flow, first, second):
        return LOSSES[name](fr.resample2d(second, flow, mode=mode, padding=padding), first, mask)

    expected = results(chain, flow, first, second)
    for junk in (math.nan, math.inf):
        assert_same(results(chain, flow, spoil(first, junk), spoil(second, junk)), expected)
    assert_same(results(chain, spoil(flow, math.nan), first, second), expected)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_at_zero_flow_a_mask_of_the_nan_alone_is_enough(exact_device, mode):
    """The neighbour on its left would take its slope from it, and gets none."""
    ramp = torch.arange(19.0, device=exact_device).repeat(1, 1, 9, 1)
    ramp[..., 4, 9] = math.nan

    def chain(flow):
        warped = fr.resample2d(ramp, flow, mode=mode)
        first = torch.full_like(ramp, -1)
        return fr.photometric_loss(warped, first, ramp.isfinite(), penalty=fr.L1(), reduction="sum")

    value, grad = results(chain, torch.zeros(1, 2, 9, 19, device=exact_device))
    assert_near(value, 9 * 190 - 10, 0)
    # Keys' kernel gives a ramp the slope 0.75 from each of the two neighbours.
    slopes = [1, 0, 0, 1] if mode == "bilinear" else [1.5, 0.75, 0, 0.75]
    assert_near(grad[0, 0, 4, 7:11], slopes, 1e-6)
    assert_near(grad[0, 0, [3, 5], 9], [slopes[0]] * 2, 1e-6)
    assert_near(grad[0, 1], torch.zeros(9, 19), 1e-6)


@each_loss
def test_a_nan_that_is_not_hidden_shows(device, loss):
    x, y, mask = scene(device)
    x[0, 1, 6, 27] = math.nan
    for reduction in ("batch", "none"):
        value, grad, _ = results(functools.partial(loss, mask=mask, reduction=reduction), x, y)
        assert value[0].isnan().any() and value[1].isfinite().all()
        assert grad[1].isfinite().all()
        assert grad[0, 1, 6, 27].isnan()


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_nan_that_the_warp_reads_reaches_the_flow(device, mode):
    _, second, _ = scene(device)
    second[0, 1, 6, 27] = math.nan
    flow = torch.full_like(second, 0.5)
    warped, grad = results(lambda flow: fr.resample2d(second, flow, mode=mode), flow)
    assert warped.isnan().sum() == (4 if mode == "bilinear" else 16)
    assert torch.equal(grad.isnan(), warped.isnan().any(1, keepdim=True).expand_as(grad))


def test_a_learnt_penalty_gets_no_nan_from_a_hidden_pixel(backend_device):
    x, y, mask = scene(backend_device)

    def loss(x, alpha):
        return fr.photometric_loss(x, y, mask, penalty=fr.Charbonnier(alpha=alpha))

    alpha = torch.tensor(0.45, device=backend_device)
    assert_same(results(loss, spoil(x, math.nan), alpha), results(loss, x, alpha))


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_compiled_loss_hides_and_shows_alike(backend):
    first, second, mask = scene("cpu")
    flow = torch.full_like(second, 0.5)

    def chain(flow, second):
        warped = fr.resample2d(second, flow)
        return fr.ssim_loss(warped, first, mask, window=3) + fr.photometric_loss(
            warped, first, mask
        )

    torch.compiler.reset()
    with fr.use_backend(backend):
        compiled = torch.compile(chain, fullgraph=True, backend="aot_eager")
        assert_same(results(compiled, flow, spoil(second, math.nan)), results(chain, flow, second))
        second[0, 1, 6, 27] = math.nan
        assert all(result.isnan().any() for result in results(compiled, flow, second))
