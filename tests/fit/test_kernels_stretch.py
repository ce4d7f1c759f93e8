"""The stretch of a pair to [0, 1]: against its twin, and against levels that are known."""

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon._kernels.stretch import INFINITE, NAN, STRETCH
from flowrecon.backend import run
from flowrecon.fit.frames import prepared


def below(limit):
    return int(torch.randint(limit, ()))


def random_pair(channels, size):
    """A texture, noise or a blank ground, in few or many levels, with patches of any level."""
    texture = functional.interpolate(torch.rand(2, channels, 5, 5), size, mode="bilinear")
    noise = torch.randn_like(texture)
    pair = [texture, texture**8, noise, noise**3, 0 * texture][below(5)]
    pair = (pair * 30).round() / 30 if below(2) else pair
    for _ in range(below(4)):
        top, left, side = below(size[0]), below(size[1]), 1 + below(2 + min(size) // 4)
        level = [torch.nan, 300, -300, 300, below(17) - 8][below(5)]
        pair[below(2) :, :, top : top + side, left : left + side] = level
    return pair


# Cells have 1, 2 and 3 pixels a side, and the last ones hold one pixel or more.
@pytest.mark.parametrize(
    ("size", "count"),
    [
        *[(size, 12) for size in [(1, 1), (9, 1), (1, 15), (2, 2), (19, 67), (60, 41)]],
        *[(size, 4) for size in [(257, 260), (70, 1001), (301, 902)]],
    ],
)
def test_any_frames_match_the_twin(kernel_device, size, count):
    channels = 3 if size[0] < 20 else 1
    pairs = torch.stack([random_pair(channels, size) for _ in range(count)], 1)
    images, found = run(STRETCH, *pairs.to(kernel_device))
    expected_images, expected = STRETCH.call(*pairs).twin()
    assert torch.equal(found.cpu(), expected)
    torch.testing.assert_close(images.cpu(), expected_images, rtol=0, atol=1e-6, equal_nan=True)


def test_a_thousandth_of_the_pixels_are_strays(kernel_device):
    pair = torch.zeros(2, 1, 1, 100, 100)
    pair[0, ..., 10, :90:3] = torch.randperm(30) + 1.0
    pair[1, ..., 99, :90:3] = -1.0 - 1e-6 * torch.arange(30)
    # Of 20,000 pixels, 20 may lie beyond each end.
    low, high = 2 * run(STRETCH, *pair.to(kernel_device))[1][0, :2].cpu()
    assert high == 10 and low == pair[1, 0, 0, 99, 27]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("textured", "shift", "is_stamp"), [(False, 0, True), (False, 1, False), (True, 9, True)]
)
def test_a_stamp_stands_still_or_lies_on_a_texture(kernel_device, textured, shift, is_stamp, sign):
    pair = torch.rand(2, 1, 1, 260, 270)
    if textured:
        pair = torch.linspace(0, 1, 270).expand_as(pair).clone()
    pair[0, ..., 40:48, 40:48] = pair[1, ..., 40:48, 40 + shift : 48 + shift] = 50
    low, high = 2 * run(STRETCH, *(sign * pair).to(kernel_device))[1][0, :2].cpu()
    assert (high - low).item() == pytest.approx(1 if is_stamp else 50, abs=0.02)


@pytest.mark.parametrize("lines", [2, 3])
def test_frames_whose_even_lines_are_unknown_keep_their_range(kernel_device, lines):
    pair = 3 + 2 * torch.rand(2, 1, 1, 260, 270)  # whose cells have 2 pixels a side
    pair.transpose(lines + 1, 4)[..., ::2] = torch.nan
    for _, found in run(STRETCH, *pair.to(kernel_device)), STRETCH.call(*pair).twin():
        assert (2 * found[0, :2]).tolist() == pytest.approx([3, 5], abs=0.01)


@pytest.mark.parametrize("size", [(1, 1), (5, 9), (257, 259)])
def test_a_fault_in_the_last_pixel_is_reported_for_its_frame(kernel_device, size):
    first, second = torch.rand(2, 3, 1, *size)
    first[0, 0, -1, -1] = second[1, 0, 0, 0] = torch.nan
    second[1, 0, -1, -1], first[2, 0, -1, -1] = -torch.inf, torch.inf
    found = run(STRETCH, first.to(kernel_device), second.to(kernel_device))[1]
    assert found[:, 2:].tolist() == [[NAN, 0], [0, INFINITE], [INFINITE, 0]]


def test_the_largest_numbers_do_not_overflow(kernel_device):
    frame = torch.tensor([-3e38, 0, 3e38]).repeat_interleave(4).expand(1, 1, 4, 12)
    images = run(STRETCH, *[frame.to(kernel_device)] * 2)[0]
    assert images[0, 0, 0, ::4].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_fit_flow_names_the_frame_with_an_infinity(channels, dtype):
    for index, name in enumerate(("first", "second")):
        frames = torch.rand(2, 2, channels, 9, 11).to(dtype)
        frames[:, :, 0, 0, 0], frames[index, 1, -1, 4, 5] = torch.nan, -torch.inf
        with pytest.raises(ValueError, match=f"{name} must be finite"):
            fr.fit_flow(*frames)


def test_an_infinity_that_is_let_through_hides_no_nan():
    first, second = torch.rand(2, 1, 1, 9, 11)
    first[..., 4, 5] = torch.inf
    assert prepared(first, second).known is None
    first[..., 2, 2] = torch.nan
    images, known = prepared(first, second)
    assert images.isfinite().all() and (known == 0).nonzero().tolist() == [[0, 0, 2, 2]]
