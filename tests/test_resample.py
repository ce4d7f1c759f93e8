import itertools
import math

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from tests import backends, oracles
from tests.forked import run_script
from tests.helpers import assert_near, gradcheck, gradients, rand, smooth_at

MODES, PADDINGS = ["bilinear", "nearest", "bicubic"], ["border", "zeros", "reflection"]
modes = pytest.mark.parametrize("mode", MODES)
paddings = pytest.mark.parametrize("padding", PADDINGS)


def on_kornia():
    return fr.active_backend() == "kornia"


def constant_flow(like, u, v=0.0):
    flow = torch.empty(len(like), 2, *like.shape[2:], device=like.device)
    flow[:, 0], flow[:, 1] = u, v
    return flow


@modes
@paddings
@pytest.mark.parametrize("size", [(6, 19), (1, 7), (7, 1), (1, 1)])
def test_values_and_gradients_at_any_size(device, size, mode, padding):
    image, flow = rand(2, 3, *size, device=device), smooth_at(2, 2, *size, device=device)
    flow[1] = smooth_at(2, *size, reach=1)

    def warp(image, flow):
        return fr.resample2d(image, flow, mode=mode, padding=padding)

    expected = oracles.resample(image, flow, mode, padding)
    assert_near(warp(image, flow), expected, 1e-13)
    assert_near(warp(image.float(), flow.float()), expected, 5e-6)
    gradcheck(warp, image, flow)


@modes
@paddings
def test_values_and_gradients_are_grid_samples(device, mode, padding):
    # Smooth flow takes whole vectors of pixels, and a wild one crosses several reflections.
    for size in [(9, 53), (3, 4), (2, 3)]:
        image, flow = rand(3, 2, *size, device=device), smooth_at(3, 2, *size, reach=150)
        flow[1], flow[2] = smooth_at(2, *size, reach=1), smooth_at(2, 1, 1)
        weights = rand(3, 2, *size, device=device)

        def warp(image, flow, weights=weights):
            return fr.resample2d(image, flow, mode=mode, padding=padding) * weights.to(image)

        def by_grid(image, flow, weights=weights, size=size):
            y, x = torch.meshgrid(*map(torch.arange, size), indexing="ij")
            grid = torch.stack(
                ((x + flow[:, 0]) / (size[1] - 1), (y + flow[:, 1]) / (size[0] - 1)), 3
            )
            return functional.grid_sample(image, 2 * grid - 1, mode, padding, True) * weights.cpu()

        flow = flow.float().double()
        expected = by_grid(image.cpu(), flow), *gradients(by_grid, image.cpu(), flow)
        for dtype, atol in [(torch.float64, 1e-11), (torch.float32, 1e-5)]:
            args = image.to(dtype), flow.to(device, dtype)
            for ours, exact in zip((warp(*args), *gradients(warp, *args)), expected, strict=True):
                assert_near(
                    ours, exact, atol * max(exact.abs().max(), 1) * (10 if on_kornia() else 1)
                )


@modes
@paddings
@pytest.mark.parametrize("offset", [[[3, 2], [-2, 6]], [[3.0625, 2.0], [-2.0, 5.96875]]])
def test_offset_places_the_flow_in_a_larger_image(device, offset, mode, padding):
    image, flow = rand(2, 2, 10, 14, device=device), smooth_at(2, 2, 5, 7, device=device)
    offset = torch.tensor(offset, device=device)
    out = fr.resample2d(image, flow, mode=mode, padding=padding, offset=offset)
    assert_near(out, oracles.resample(image, flow, mode, padding, offset), 1e-13)


def test_offset_gets_its_gradient(device):
    image, flow = rand(2, 2, 10, 14, device=device), smooth_at(2, 2, 5, 7, device=device)
    offset = torch.tensor([[3.0, 2.0], [1.01, 4.0]], dtype=torch.float64, device=device)
    gradcheck(lambda i, f, o: fr.resample2d(i, f, offset=o), image, flow, offset)


@modes
@paddings
def test_zero_flow_returns_the_image(device, mode, padding):
    image = torch.rand(2, 3, 48, 100, device=device)
    out = fr.resample2d(image, constant_flow(image, 0), mode=mode, padding=padding)
    assert_near(out, image, 1e-5 if on_kornia() else 0)


@modes
@paddings
def test_zero_flow_does_not_spread_a_pixel_that_is_not_finite(exact_device, mode, padding):
    image = torch.rand(1, 1, 6, 19, device=exact_device)
    image[0, 0, 2, 3], image[0, 0, 4, 11] = math.nan, math.inf
    out = fr.resample2d(image, constant_flow(image, 0), mode=mode, padding=padding)
    assert_near(out, image, 0)


@paddings
@pytest.mark.parametrize(("mode", "reach"), [("bilinear", 1), ("bicubic", 2)])
def test_a_nan_pixel_spoils_only_what_reads_it(exact_device, mode, reach, padding):
    image = torch.rand(1, 1, 7, 19, device=exact_device)
    image[0, 0, 3, 3] = math.nan
    out = fr.resample2d(image, constant_flow(image, 0.5, 0.5), mode=mode, padding=padding)
    assert out[0, 0, 3 - reach : 3 + reach, 3 - reach : 3 + reach].isnan().all()
    assert out.isnan().sum() == 4 * reach**2


@modes
def test_reflection_repeats_exactly_however_far(exact_device, mode):
    image = torch.rand(1, 1, 6, 19, device=exact_device)

    def warp(u, v):
        flow = constant_flow(image, u, v)
        return fr.resample2d(image, flow, mode=mode, padding="reflection")

    assert_near(warp(18, -5), image.flip(2, 3), 0)
    assert_near(warp(0.25 + 36 * 10**4, -0.25 - 10 * 10**5), warp(0.25, -0.25), 0)
    assert_near(warp(36 * 2**21, 0), image, 0)


def test_nearest_rounds_halves_up(device):
    ramp = torch.arange(7.0, device=device).expand(1, 1, 3, 7)
    below_half = torch.tensor(0.5).nextafter(torch.tensor(0.0)).item()
    for shift, step in [(0.5, 1), (-0.5, 0), (1.5, 2), (-1.5, -1), (below_half, 0)]:
        out = fr.resample2d(ramp, constant_flow(ramp, shift), mode="nearest")
        assert_near(out, (ramp + step).clamp(0, 6), 0)


def check_nan_flow(device, mode, padding):
    image, flow = torch.rand(2, 3, 6, 19, device=device), torch.randn(2, 2, 6, 19, device=device)
    broken = flow.clone()
    broken[0, 0, 2, 3] = broken[1, 1, 5, 18] = math.nan
    lost = broken.isnan().any(1, keepdim=True)

    def warp(image, flow):
        return fr.resample2d(image, flow, mode=mode, padding=padding)

    assert_near(warp(image, broken), warp(image, flow).masked_fill(lost, math.nan), 0)
    expected = gradients(lambda *args: warp(*args).masked_fill(lost, 0), image, flow)
    for ours, exact in zip(gradients(warp, image, broken), expected, strict=True):
        assert_near(ours, exact, 1e-5)


def check_every_backend():
    for name in backends.ALL:
        with backends.running_on(name) as where:
            for how in itertools.product(MODES, PADDINGS):
                check_nan_flow(where, *how)
        print(name)


def test_nan_flow_spoils_its_own_pixel_only():
    # In a process of its own, since this is the input on which grid_sample crashes.
    script = "from tests.test_resample import check_every_backend as check; check()"
    assert run_script(script).split() == backends.ALL


@modes
@paddings
@pytest.mark.parametrize("far", [math.inf, 3e38, 1e10])
def test_huge_flow_lies_outside_the_frame(device, far, mode, padding):
    image = torch.rand(1, 2, 6, 19, device=device)

    def warp(image, flow):
        return fr.resample2d(image, flow, mode=mode, padding=padding)

    for u, v, edge in [
        (far, 0, image[..., -1:]),
        (0, -far, image[..., :1, :]),
        (-far, far, image[..., -1:, :1]),
    ]:
        flow = constant_flow(image, u, v)
        expected = edge.expand_as(image) * (padding != "zeros")
        assert_near(warp(image, flow), expected, 1e-5 if on_kornia() else 0)
        assert all(grad.isfinite().all() for grad in gradients(warp, image, flow))


def test_bicubic_keeps_its_precision_on_a_wide_image(exact_device):
    image = torch.rand(1, 1, 2, 4096, device=exact_device)
    flow = constant_flow(image, torch.rand(2, 4096))
    options = {"mode": "bicubic", "padding": "reflection"}
    with fr.use_backend("kornia"):
        exact = fr.resample2d(image.double(), flow.double(), **options)
    assert_near(fr.resample2d(image, flow, **options), exact, 1e-6)


def test_fraction_keeps_its_precision_on_a_wide_image(device):
    image = torch.rand(1, 1, 2, 4096, device=device)
    flow = constant_flow(image, torch.rand(2, 4096))
    exact = torch.lerp(
        image[..., :-1].double(), image[..., 1:].double(), flow[:, :1, :, :-1].double()
    )
    # grid_sample's coordinates are float32: three roundings of up to 2^-13 pixels each.
    assert_near(fr.resample2d(image, flow)[..., :-1], exact, 5e-4 if on_kornia() else 1e-6)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rounds_the_result_only(device, dtype, autocast):
    image = torch.rand(1, 1, 2, 1024, device=device).to(dtype)
    flow = constant_flow(image, torch.rand(2, 1024)).to(dtype)
    with torch.autocast(device.type, dtype, enabled=autocast):
        out = fr.resample2d(image, flow)
    assert out.dtype == dtype
    exact = torch.lerp(
        image[..., :-1].double(), image[..., 1:].double(), flow[:, :1, :, :-1].double()
    )
    # Half a step of the numbers between 1/2 and 1.
    assert_near(out[..., :-1], exact, torch.finfo(dtype).eps / 4 + (2e-4 if on_kornia() else 1e-6))


def test_gradient_at_zero_flow_is_the_right_hand_one(exact_device):
    image = torch.rand(1, 1, 48, 100, device=exact_device)
    (grad,) = gradients(lambda flow: fr.resample2d(image, flow), constant_flow(image, 0))
    assert_near(grad[:, :1, :, :-1], image.diff(dim=3), 1e-7)
    assert_near(grad[:, 1:, :-1], image.diff(dim=2), 1e-7)


def test_kornia_gradient_at_zero_flow_is_one_of_the_two():
    image = torch.rand(1, 1, 48, 100)
    with fr.use_backend("kornia"):
        (grad,) = gradients(lambda flow: fr.resample2d(image, flow), constant_flow(image, 0))
    slopes, inner = image.diff(dim=3), grad[:, :1, :, 1:-1]
    miss = torch.minimum((inner - slopes[..., 1:]).abs(), (inner - slopes[..., :-1]).abs())
    assert miss.max() < 1e-4


@pytest.mark.parametrize(("padding", "last"), [("border", 0), ("zeros", -14)])
def test_gradient_in_the_first_and_last_column(device, padding, last):
    ramp = torch.arange(10.0, 15, device=device).expand(1, 1, 3, 5)
    (grad,) = gradients(lambda f: fr.resample2d(ramp, f, padding=padding), constant_flow(ramp, 0))
    assert_near(grad[0, 0, 1], [1, 1, 1, 1, last], 1e-5)


def test_reflected_gradient_at_a_whole_pixel_is_the_right_hand_one(exact_device):
    ramp = torch.arange(10.0, 15, device=exact_device).expand(1, 1, 3, 5)
    for u, slopes in [(0, [1, 1, 1, 1, -1]), (-4, [-1, -1, -1, -1, 1])]:
        flow = constant_flow(ramp, u)
        (grad,) = gradients(lambda flow: fr.resample2d(ramp, flow, padding="reflection"), flow)
        assert_near(grad[0, 0, 1], slopes, 0)


def test_result_has_the_images_dtype_and_layout(kernel_device):
    image = torch.rand(2, 3, 6, 19, device=kernel_device).half()
    image = image.contiguous(memory_format=torch.channels_last)
    out = fr.resample2d(image, constant_flow(image, 0))
    assert out.dtype == torch.float16
    assert out.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("shape", [(0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0)])
def test_empty_tensors_pass_through(device, shape):
    image = torch.rand(shape, device=device)
    flow = constant_flow(image, 0.5)
    assert fr.resample2d(image, flow).shape == shape
    assert_near(gradients(fr.resample2d, image, flow)[1], torch.zeros_like(flow), 0)


IMAGE, FLOW = torch.zeros(2, 3, 4, 5), torch.zeros(2, 2, 4, 5)


@pytest.mark.parametrize(
    ("image", "flow", "options", "error", "message"),
    [
        (IMAGE, FLOW[:1], {}, ValueError, "batch size of image, 2, but has 1"),
        (IMAGE, FLOW[..., :3], {}, ValueError, r"height and width of image, \(4, 5\)"),
        (IMAGE.byte(), FLOW, {}, TypeError, r"image.float\(\) / 255"),
        (IMAGE[0], FLOW, {}, ValueError, r"image must have shape \(N, C, H, W\)"),
        (IMAGE.numpy(), FLOW, {}, TypeError, "image must be a torch.Tensor, but got ndarray"),
        (IMAGE, FLOW.permute(0, 2, 3, 1), {}, ValueError, r"permute\(0, 3, 1, 2\)"),
        (IMAGE, FLOW.to("meta"), {}, ValueError, "flow must be on the device of image"),
        (IMAGE, FLOW, {"mode": "cubic"}, ValueError, "mode must be one of"),
        (IMAGE, FLOW, {"padding": "reflect"}, ValueError, "padding must be one of"),
        (IMAGE, FLOW, {"offset": (1, 2)}, TypeError, "offset must be a torch.Tensor"),
        (IMAGE, FLOW, {"offset": torch.zeros(2)}, ValueError, r"offset must have shape \(2, 2\)"),
        (IMAGE[..., :0], FLOW, {"offset": torch.zeros(2, 2)}, ValueError, "pixels to sample"),
    ],
)
def test_bad_call_is_named(backend_device, image, flow, options, error, message):
    with pytest.raises(error, match=message):
        fr.resample2d(image, flow, **options)


@pytest.mark.parametrize("size", [(1, 2**24 + 1), (2**16, 2**15)])
def test_frame_past_the_size_limit_is_refused(backend_device, size):
    pixel = torch.zeros(1, 2, 1, 1, device=backend_device).expand(1, 2, *size)
    with pytest.raises(ValueError, match="16,777,216 pixels a side and 2,147,483,647 pixels"):
        fr.resample2d(pixel, pixel)


@pytest.mark.parametrize(("bilinear", "mode"), [(True, "bilinear"), (False, "nearest")])
def test_module_is_called_like_flownet2s(backend_device, bilinear, mode):
    image = rand(1, 3, 4, 7, device=backend_device)
    flow = smooth_at(1, 2, 4, 7, device=backend_device)
    assert_near(fr.Resample2d(1, bilinear)(image, flow), oracles.resample(image, flow, mode), 1e-13)
    with pytest.raises(ValueError, match="kernel_size"):
        fr.Resample2d(kernel_size=3)
    with pytest.raises(TypeError, match="bilinear is a flag"):
        fr.Resample2d(1, "bicubic")


def test_in_frame_is_where_no_padding_is_read():
    flow, offset = smooth_at(2, 2, 5, 7), torch.tensor([[3, 0], [-1, 4]])
    for size, options in [((5, 7), {}), ((8, 11), {"size": (8, 11), "offset": offset})]:
        ones = torch.ones(2, 1, *size)
        seen = oracles.resample(ones, flow, padding="zeros", offset=options.get("offset"))
        assert torch.equal(fr.in_frame(flow, **options), seen > 1 - 1e-9)


def test_in_frame_includes_the_edge_and_nothing_past_it():
    flow = torch.zeros(6, 2, 1, 4096)
    flow[:, 0, 0, -1] = torch.tensor([0, -4095, 1e-6, -4095.001, math.nan, math.inf])
    assert fr.in_frame(flow)[:, 0, 0, -1].tolist() == [True, True, False, False, False, False]
    assert fr.in_frame(torch.zeros(1, 2, 3, 1000, dtype=torch.bfloat16)).all()


def test_a_float64_flow_is_rounded_to_the_images_precision(exact_device):
    image = torch.arange(4.0, device=exact_device).view(1, 1, 1, 4)
    flow = torch.zeros(1, 2, 1, 4, dtype=torch.float64, device=exact_device)
    flow[:, 0] = 0.5 - 1e-12
    assert fr.resample2d(image, flow, mode="nearest").flatten().tolist() == [1, 2, 3, 3]
