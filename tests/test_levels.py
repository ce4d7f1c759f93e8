"""Dim frames are stretched, and ordinary ones are left exactly as they are."""

import pytest
import torch

import flowrecon as fr
from flowrecon._core import levels
from flowrecon._core.levels import stretch_dim
from flowrecon.training.crops import prepared
from tests.examples.scripts import load


@pytest.fixture(scope="module")
def pair():
    clip = load("frame_pairs").panning_clip(2, (96, 128))
    return ((clip - clip.min()) / (clip.max() - clip.min()))[None]


def test_ordinary_and_flat_frames_stay(pair):
    for frames in (pair, 0.2 + 0.5 * pair, 1.1 * pair - 0.05, torch.full_like(pair, 0.01)):
        assert torch.equal(stretch_dim(frames), frames)


@pytest.mark.parametrize(
    ("gain", "floor"), [(4095 / 65535, 0), (400 / 65535, 0.002), (0.25, 0.6), (4000, -900)]
)
@pytest.mark.parametrize("strays", [False, True])
def test_any_other_range_becomes_the_full_one(pair, gain, floor, strays):
    frames, usual = floor + gain * pair, torch.ones_like(pair, dtype=torch.bool)
    if strays:
        frames[..., 10, 20], frames[..., 40, 7] = max(1, 9 * gain), min(0, 9 * floor)
        usual[..., 10, 20] = usual[..., 40, 7] = False
    batch = stretch_dim(torch.cat((frames, pair)))
    assert torch.equal(batch[1:], pair)
    assert (batch[:1] - pair)[usual].abs().max() < 0.03


def test_a_small_bright_thing_is_not_taken_for_a_stray():
    frames = 0.001 * torch.rand(1, 2, 300, 300)
    frames[..., 50:53, 60:63], frames[..., 90:93, 60:63] = 0.06, 0.03
    assert stretch_dim(frames)[0, 0, 91, 61] == pytest.approx(0.5, abs=0.01)


def test_twelve_bits_train_and_apply_as_frames_stretched_by_hand(pair):
    bright = pair[0].unbind(1)
    dim = [(frame * 4095).round() / 65535 for frame in bright]
    assert len(prepared(*dim)[0].unique()) > 200
    network = fr.models.PWCNet("small")
    torch.nn.init.normal_(network.decoder.head.weight, std=0.1)
    ours, expected = (fr.models.estimate_flow(network, *frames) for frames in (dim, bright))
    unstretched = fr.resize_flow(network(torch.stack(dim, 1)[None])[0], (96, 128))[0]
    assert fr.epe(ours, expected) < 0.1 * fr.epe(unstretched, expected)


def test_unknown_samples_take_no_part(pair):
    frames = 0.002 + pair / 100
    frames[..., 1, :9, :], frames[..., 0, 50:54, 50:54] = torch.nan, torch.inf
    stretched, known = stretch_dim(frames), frames.isfinite()
    assert torch.equal(stretched.isnan(), frames.isnan())
    assert (stretched - pair)[known].abs().max() < 0.03
    assert stretch_dim(torch.full_like(pair, torch.nan)).isnan().all()


@pytest.mark.parametrize("mark", ["spot", "halo", "strokes", "counter", "box"])
def test_a_saturated_spot_or_a_stamp_leaves_the_stretch_as_it_was(pair, mark):
    clean = (10_000 * (mark == "box") + 100 + 264 * pair).round() / 65535
    frames = clean.clone()
    if mark == "halo":
        frames[..., 4:10, 4:10] = 0.2
    if mark == "box":
        frames[..., :12, :48] = 0
    if mark in ("spot", "halo"):
        frames[..., 6:8, 6:8] = 1
    else:
        for left in range(4, 44, 5):
            frames[:, :, 0, 2:10, left : left + 2] = 1
            frames[:, :, 1, 2:10, left + 2 * (mark == "counter") :][..., :2] = 1
    assert (stretch_dim(frames) - stretch_dim(clean))[..., 16:, :].abs().max() < 0.03
    assert len(prepared(*frames[0].unbind(1))[0].unique()) > 200


def test_a_stamp_on_dim_bytes_does_not_hide_that_they_are_dim(pair):
    frames = (10 + 30 * pair[0]).byte()
    frames[..., :4, :40] = 255
    assert prepared(*frames.unbind(1))[0][:, 10:].max() > 200


@pytest.mark.parametrize("size", [(100, 100), (301, 700)])
def test_a_still_spot_on_noise_is_a_stamp_in_frames_of_any_size(size):
    frames = 0.002 + 0.004 * torch.rand(1, 2, *size)
    frames[..., 31:33, 43:45] = 1
    assert stretch_dim(frames).median() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("size", [(100, 100), (600, 700)])
@pytest.mark.parametrize("step", [1, 9])
def test_a_saturated_animal_on_a_blank_ground_is_no_stamp(step, size):
    frames = 0.02 + 0.01 * torch.rand(1, 2, *size)
    frames[0, 0, 40:48, 40:48] = frames[0, 1, 40:48, 40 + step : 48 + step] = 1
    assert torch.equal(stretch_dim(frames), frames)


def random_sample(pair):
    """A texture, noise or a blank ground, in few or many levels, with patches of any level."""

    def below(limit):
        return int(torch.randint(limit, ()))

    size = [2 + below(side) for side in [(4, 4), (60, 60), (60, 60), (300, 600)][below(4)]]
    texture = torch.nn.functional.interpolate(pair[0, :, :2], size, mode="bilinear")[0]
    sample = [texture, texture**8, torch.rand(2, *size), torch.zeros(2, *size)][below(4)]
    sample = (sample * 30).round() / 30 if below(2) else sample
    for _ in range(below(4)):
        top, left, side = below(size[0]), below(size[1]), 1 + below(1 + min(size) // 2)
        sample[below(2) :, top : top + side, left : left + side] = below(17) - 8
    return sample


def test_the_short_way_on_a_cpu_gives_exactly_the_levels_of_the_general_one(pair):
    short = 0
    for _ in range(200):
        sample = random_sample(pair)
        if found := levels._plain_extremes(sample):
            assert found == tuple(end.item() for end in levels._any_extremes(sample[None]))
            short += 1
    assert 50 < short < 190 and levels._plain_extremes(pair[0].flatten(0, 1))
