import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradcheck, gradients, rand


@pytest.mark.parametrize(
    ("size", "radius", "dilation"),
    [((6, 19), 2, 1), ((6, 7), 1, 3), ((3, 6), 4, 1), ((1, 1), 1, 1), ((3, 6), 0, 1)],
)
def test_volume_and_its_gradients(exact_device, size, radius, dilation):
    a, b = rand(2, 2, 5, *size, device=exact_device) - 0.5

    def volume(a, b):
        return fr.correlation(a, b, radius=radius, dilation=dilation)

    expected = oracles.correlation(a, b, radius, dilation) / 5
    assert_near(volume(a, b), expected, 1e-14)
    assert_near(volume(a.float(), b.float()), expected, 1e-7)
    gradcheck(volume, a, b)


def test_sum_and_cosine(backend_device):
    a, b = rand(2, 2, 5, 6, 7, device=backend_device) - 0.5
    summed = fr.correlation(a, b, radius=1, normalize="sum")
    assert_near(summed, oracles.correlation(a, b, 1, 1), 1e-14)

    def cosine(a, b):
        return fr.correlation(a, b, radius=1, normalize="cosine")

    units = (features / features.norm(dim=1, keepdim=True) for features in (a, b))
    assert_near(cosine(a, b), oracles.correlation(*units, 1, 1), 1e-14)
    gradcheck(cosine, a, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_cosine_of_a_zero_vector_is_zero_and_has_no_gradient(backend_device, dtype):
    a, b = rand(2, 1, 5, 3, 6, device=backend_device, dtype=dtype)
    a[..., 1, 2] = 0
    volume = fr.correlation(a, b, radius=1, normalize="cosine")
    grad, _ = gradients(lambda a, b: fr.correlation(a, b, radius=1, normalize="cosine"), a, b)
    assert volume.dtype == dtype
    assert not volume[..., 1, 2].any()
    assert not grad[..., 1, 2].any()
    assert grad.isfinite().all()


def test_half_precision_adds_up_in_float32(exact_device):
    features = torch.full((1, 64, 2, 3), 100.0, dtype=torch.float16, device=exact_device)
    # The sum, 640,000, is past float16's largest number.
    assert_near(fr.correlation(features, features, radius=0), torch.full((1, 1, 2, 3), 1e4), 0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"radius": -1}, ValueError, "radius must be at least 0"),
        ({"radius": 1.5}, TypeError, "radius must be an integer"),
        ({"dilation": 0}, ValueError, "dilation must be at least 1"),
        ({"dilation": 2**23}, ValueError, "limit is 16,777,216"),
        ({"normalize": True}, ValueError, "normalize must be one of"),
        ({"b": torch.zeros(1, 4, 3, 3)}, ValueError, "b must have the shape of a"),
    ],
)
def test_bad_call_is_named(options, error, message):
    features = torch.zeros(2, 4, 3, 3)
    with pytest.raises(error, match=message):
        fr.correlation(**{"a": features, "b": features, **options})
