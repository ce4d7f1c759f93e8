import pytest
import skimage.data
import torch
from skimage.metrics import structural_similarity

import flowrecon as fr
from tests import oracles
from tests.data import real_file
from tests.helpers import assert_near, gradcheck, gradients, motorcycle, rand


@pytest.fixture(params=["motorcycle", "RubberWhale"])
def real_pair(request):
    if request.param == "motorcycle":
        return motorcycle()
    paths = (real_file(f"middlebury/{request.param}/frame{t}.png") for t in (10, 11))
    return tuple(fr.read_image(path)[None, :, 150:210, 200:290] for path in paths)


@pytest.mark.parametrize("padding", ["reflect", "zeros", "valid"])
@pytest.mark.parametrize(("window", "sigma"), [(3, None), (11, 1.5), (15, 4.0), (17, None)])
def test_map_and_its_gradients(exact_device, window, sigma, padding):
    x, y = 255 * rand(2, 2, 2, 18, 21, device=exact_device)
    options = {"window": window, "sigma": sigma, "padding": padding, "data_range": 255}
    expected = oracles.ssim(x, y, **options)
    assert_near(fr.ssim(x, y, **options), expected, 1e-12)
    assert_near(fr.ssim_loss(x.float(), y.float(), **options), (1 - expected.mean()) / 2, 1e-6)
    gradcheck(lambda x, y: fr.ssim(x, y, **options), x, y)


@pytest.mark.parametrize("padding", ["reflect", "zeros"])
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (2, 3), (7, 1), (6, 5)])
def test_level_smaller_than_the_window_is_defined_by_the_padding(exact_device, size, padding):
    x, y = rand(2, 2, 1, *size, device=exact_device)
    assert_near(fr.ssim(x, y, padding=padding), oracles.ssim(x, y, padding=padding), 1e-11)
    gradcheck(lambda x, y: fr.ssim(x, y, padding=padding), x, y)
    with pytest.raises(ValueError, match=f"11x11, but they are {size[0]}x{size[1]}"):
        fr.ssim(x, y, padding="valid")


def test_valid_padding_masks_each_window_by_its_centre(exact_device):
    x, y = rand(2, 2, 3, 9, 12, device=exact_device)
    mask = rand(2, 1, 9, 12, device=exact_device)
    loss, kept = (1 - oracles.ssim(x, y, 5, padding="valid")) / 2, mask[..., 2:-2, 2:-2].cpu()
    expected = (loss * kept).sum() / (3 * kept.sum())
    assert_near(fr.SSIMLoss(window=5, padding="valid")(x, y, mask), expected, 1e-13)


def test_real_images_score_as_in_scikit_image_and_kornia(exact_device, real_pair):
    import kornia

    x, y = (image.double() for image in real_pair)
    pair = [image.to(exact_device) for image in real_pair]
    published = structural_similarity(
        x[0].numpy(),
        y[0].numpy(),
        channel_axis=0,
        data_range=1,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    assert_near(fr.ssim(*pair, padding="valid").mean(), published, 1e-6)
    expected = kornia.metrics.ssim(x, y, 11, eps=0)
    assert_near(fr.ssim(*pair).mean(), expected.mean(), 1e-6)
    assert_near(fr.ssim(x.to(exact_device), y.to(exact_device)), expected, 1e-10)


@pytest.mark.parametrize("options", [{}, {"window": 3, "sigma": None}])
def test_float32_gradients_on_real_images(exact_device, real_pair, options):
    def loss(x, y):
        return fr.ssim_loss(x, y, **options)

    with fr.use_backend("reference"):
        expected = gradients(loss, *(image.double() for image in real_pair))
    actual = gradients(loss, *(image.to(exact_device) for image in real_pair))
    for ours, exact in zip(actual, expected, strict=True):
        assert_near(ours, exact, 1e-4 * exact.abs().max())


def test_constants_a_thousandth_apart(exact_device):
    x = torch.linspace(0, 0.999, 38, device=exact_device).view(-1, 1, 1, 1).expand(-1, 1, 6, 13)
    y = x + 0.001
    a, b = x.double(), y.double()
    score = fr.ssim(x, y)
    assert score.max() <= 1
    assert_near(score, (2 * a * b + 1e-4) / (a * a + b * b + 1e-4), 1e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_faint_texture_survives_autocast(device, dtype):
    x, y = 0.9 + 0.01 * torch.randn(2, 1, 1, 24, 36, device=device)
    with torch.autocast(device.type, dtype):
        score = fr.ssim(x, y).mean()
    assert 0.8 < score < 0.86
    assert_near(score, oracles.ssim(x, y).mean(), 1e-5)


def test_score_does_not_depend_on_the_rest_of_the_batch(backend_device):
    x, y = rand(2, 2, 1, 12, 18, device=backend_device)
    x[1] *= 255
    assert_near(fr.ssim(x, y)[:1], fr.ssim(x[:1], y[:1]), 1e-13)
    assert_near(fr.ms_ssim(x, y)[:1], fr.ms_ssim(x[:1], y[:1]), 1e-13)


def test_multi_scale_matches_pytorch_msssim(backend_device):
    import pytorch_msssim

    images = skimage.data.stereo_motorcycle()[:2]
    x, y = (torch.from_numpy(i[:176, :192]).permute(2, 0, 1)[None] / 255 for i in images)
    line = torch.exp(-0.5 * (torch.arange(-5, 6, dtype=torch.float64) / 1.5) ** 2)
    window = (line / line.sum()).repeat(3, 1, 1, 1)
    expected = pytorch_msssim.ms_ssim(x.double(), y.double(), 1, False, win=window)
    assert expected > 0.1
    actual = fr.ms_ssim(x.to(backend_device), y.to(backend_device), padding="valid")
    assert_near(actual, expected, 1e-6)


def test_multi_scale_gradients_at_odd_sizes(exact_device):
    x = rand(2, 2, 11, 14, device=exact_device)
    gradcheck(fr.ms_ssim, x, x + 0.2 * rand(2, 2, 11, 14, device=exact_device))


def test_multi_scale_of_opposite_images_is_finite_and_teaches(exact_device):
    x = torch.rand(1, 1, 24, 36, device=exact_device)
    before = fr.ms_ssim(x, 1 - x)
    (grad,) = gradients(lambda y: fr.ms_ssim(x, y), 1 - x)
    assert grad.isfinite().all()
    assert 0 < before < fr.ms_ssim(x, 1 - x + 0.01 * grad / grad.abs().max())


@pytest.mark.parametrize("function", [fr.ssim, fr.ssim_loss, fr.ms_ssim])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": 4}, ValueError, "window must be odd"),
        ({"window": 3.0}, TypeError, "window must be an integer"),
        ({"sigma": 0}, ValueError, "sigma must be finite and above 0"),
        ({"padding": "same"}, ValueError, "padding must be one of"),
        ({"padding": "valid"}, ValueError, "they are 8x12"),
        ({"data_range": torch.tensor(1.0)}, TypeError, "data_range must be a Python number"),
        ({"x": torch.zeros(1, 3, 8, 12).byte()}, TypeError, r"x.float\(\) / 255"),
    ],
)
def test_bad_call_is_named(function, options, error, message):
    image = torch.zeros(1, 3, 8, 12)
    with pytest.raises(error, match=message):
        function(**{"x": image, "y": image, **options})
