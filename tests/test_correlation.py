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


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("radius", "channels", "width"), [(3, 6, 37), (4, 13, 21), (5, 4, 16)])
def test_every_size_of_tile_in_both_layouts(kernel_device, layout, radius, channels, width):
    """Toward the top and the bottom, ever fewer rows of the patch meet the frame."""
    a, b = rand(2, 1, channels, 12, width) - 0.5
    grad = rand(1, (2 * radius + 1) ** 2, 12, width) - 0.5

    def outcome(a, b, grad):
        volume = fr.correlation(a.requires_grad_(), b.requires_grad_(), radius=radius)
        return volume, *torch.autograd.grad(volume, (a, b), grad)

    found = outcome(
        *(t.to(kernel_device, torch.float32, memory_format=layout) for t in (a, b, grad))
    )
    with fr.use_backend("reference"):
        for ours, exact in zip(found, outcome(a, b, grad), strict=True):
            assert_near(ours, exact.detach(), 2e-6)


def test_the_threads_do_not_change_a_bit():
    """One sample is cut into a band for each thread, and the bands cut the tiles differently."""
    a, b = rand(2, 1, 12, 37, 40, dtype=torch.float32) - 0.5
    threads, outcomes = torch.get_num_threads(), []
    try:
        for count in (1, 2, 7):
            torch.set_num_threads(count)
            volume = fr.correlation(a.requires_grad_(), b.requires_grad_())
            outcomes.append([volume, *torch.autograd.grad(volume, (a, b), volume.detach())])
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(outcomes[1:], [outcomes[0]] * 2, rtol=0, atol=0)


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


def test_cosine_counts_a_shorter_vector_as_1e_8_long(backend_device):
    a = torch.tensor([3e-10, 4e-10], device=backend_device).view(1, 2, 1, 1).requires_grad_()
    b = torch.tensor([0.0, 2.0], device=backend_device).view(1, 2, 1, 1)
    cosine = fr.correlation(a, b, radius=0, normalize="cosine")
    assert cosine.item() == pytest.approx(0.04)
    assert torch.autograd.grad(cosine, a)[0].flatten().tolist() == pytest.approx([0, 1e8])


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
