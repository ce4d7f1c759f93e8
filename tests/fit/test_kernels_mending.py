"""The ops against flicker and fixed patterns: each against its twin, and against mathematics."""

import pytest
import torch

from flowrecon._kernels.mending.changes import CHANGES
from flowrecon._kernels.mending.gains import EVEN, GAINS, STEADY, UNEVEN
from flowrecon._kernels.mending.probes import PROBES
from flowrecon._kernels.mending.segments import SEGMENTS
from flowrecon._kernels.mending.unshare import UNSHARE
from flowrecon.backend import run


def moving(size, channels=1, shift=(1, 2)):
    """Two frames ``(2, C, H, W)`` of soft waves in [0.2, 0.8], which move down and to the right."""
    y, x = (torch.arange(size[k]) - torch.tensor([[0], [shift[k]]]) for k in (0, 1))
    turns = 2.4 * torch.arange(24.0).view(-1, 1, 1, 1, 1)
    rates = torch.linspace(0.15, 0.5, 24).view_as(turns)
    along = turns.cos() * x[:, None, None] + turns.sin() * y[:, None, :, None]
    waves = (rates * along + turns**2 + 0.3 * torch.arange(channels)[:, None, None]).sin()
    return 0.5 + 0.3 * (waves.sum(0) / 6).tanh()


def three_lights(size, channels):
    """A steady pair, one whose light falls evenly, and one with a gain for each row."""
    first, second = moving(size, channels)
    rows = 0.3 + 0.7 * (0.618 * torch.arange(size[0]) % 1)[:, None]
    return torch.stack((first, first, first, second, 0.4 * second, rows * second))


def against_twin(op, *args, atol=2e-5):
    ours = run(op, *args)
    torch.testing.assert_close(ours, op.call(*args).twin(), rtol=1e-4, atol=atol, equal_nan=True)
    return ours


@pytest.mark.parametrize("size", [(16, 16), (17, 39), (45, 67), (203, 33)])
@pytest.mark.parametrize(("channels", "gaps"), [(1, False), (3, True)])
def test_the_flicker_ops_match_their_twins(kernel_device, size, channels, gaps):
    images, reach = three_lights(size, channels), size[0] // 4
    images += 0.01 * torch.rand_like(images)
    if gaps:
        images[:3, :, :2] = images[3:, 1, 5:9, :9] = images[:, 0, ::3, ::5] = torch.nan
        images[:, :, -2:, -3:] = 1
    segments = against_twin(SEGMENTS, images.to(kernel_device).mT.contiguous().mT, reach + 1)
    changes = against_twin(CHANGES, segments, reach, atol=2e-3)
    _, kinds = against_twin(GAINS, segments, changes, atol=5e-4)
    if size[1] > 64:
        assert kinds.flatten().tolist() == [STEADY, EVEN, UNEVEN]


def test_the_segments_of_a_ramp(kernel_device):
    ramp = (torch.arange(64.0) / 64).expand(2, 1, 16, 64).to(kernel_device)
    segments = run(SEGMENTS, ramp, 1).cpu()
    starts = torch.arange(0.0, 64, 8)
    mean, square = (starts + 3.5) / 64, ((starts + 3.5) ** 2 + 4) / 64**2
    expected = torch.stack((mean, square, starts / 64, (starts + 7) / 64)).repeat_interleave(2, 0)
    torch.testing.assert_close(segments[0, :, :, 5], expected)
    assert segments[0, :4, :, [0, -1]].isnan().all()


def test_the_texture_tells_the_shift_and_the_contrast_the_gain(kernel_device):
    images = moving((48, 64), shift=(3, 0)) * torch.tensor([1, 0.5]).view(2, 1, 1, 1)
    changes = run(CHANGES, run(SEGMENTS, images.to(kernel_device), 9), 8)[0, :, 0].cpu()
    assert changes[0].argmax() == 8 + 3
    torch.testing.assert_close(changes[:, 11], torch.tensor([1.0, 1, 0, 0, 2]), rtol=0, atol=0.02)


def test_the_gains_undo_the_light_of_a_still_scene(kernel_device):
    images = three_lights((48, 64), 1)
    images[3:] *= images[0] / images[3]
    images = images.to(kernel_device)
    segments = run(SEGMENTS, images, 9)
    maps, _ = run(GAINS, segments, run(CHANGES, segments, 8))
    first, second = (maps[:, :1] * images + maps[:, 1:]).chunk(2)
    assert torch.equal(first[0], images[0])
    torch.testing.assert_close(first, second, rtol=0, atol=2e-3)
    torch.testing.assert_close(first[1:].amax((1, 2, 3)).cpu(), torch.ones(2), rtol=0, atol=2e-3)


@pytest.mark.parametrize(("size", "channels"), [((48, 48), 1), ((67, 85), 3), ((150, 131), 1)])
def test_the_probes_match_their_twin_and_name_the_pattern(kernel_device, size, channels):
    pair = moving(size, channels, (2, 2))
    shapes = (1, 1), size, (1, size[1]), (size[0], 1)
    patterns = torch.stack([0.06 * torch.randn(shape).expand(size) for shape in shapes])
    images = (pair[:, None] + patterns[:, None]).flatten(0, 1).to(kernel_device)
    found, _ = against_twin(PROBES, images, atol=2e-4)
    if min(size) > 100:
        assert found.flatten(1).tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("size", [(1, 1), (9, 2), (3, 17), (19, 67), (40, 33)])
def test_unsharing_matches_its_twin(kernel_device, size):
    images = 0.4 + 0.1 * torch.rand(10, 2, *size, device=kernel_device)
    images[..., 2::7, ::6], images[..., 5::7, 3::6] = 1, 0
    found = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
    out = against_twin(UNSHARE, images, found[..., None, None].to(kernel_device))
    assert torch.equal(out[::5], images[::5])


def test_each_pixel_reaches_only_one_of_the_unshared_frames(kernel_device):
    images = torch.full((2, 1, 12, 20), 0.5, device=kernel_device)
    images[..., 4, 4] = images[..., 4, 13] = 0.52
    images[..., 9, 9] = 1  # a hot pixel, which reaches neither
    found = images.new_tensor([1, 0, 0]).view(1, 3, 1, 1)
    cross = 0.005 * torch.tensor([[0.0, 1, 0], [1, 4, 1], [0, 1, 0]])
    expected = torch.full(images.shape, 0.5)
    expected[0, 0, 3:6, 3:6] += cross
    expected[1, 0, 3:6, 12:15] += cross
    torch.testing.assert_close(run(UNSHARE, images, found).cpu(), expected)
