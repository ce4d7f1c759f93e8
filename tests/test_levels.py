"""Dim frames are stretched, and ordinary ones are left exactly as they are."""

import pytest
import torch

import flowrecon as fr
from flowrecon._core.levels import stretch_dim
from flowrecon.training.crops import to_bytes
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
    assert len(to_bytes(*dim)[0].unique()) > 200
    network = fr.models.PWCNet("small")
    torch.nn.init.normal_(network.decoder.head.weight, std=0.1)
    ours, expected = (fr.models.estimate_flow(network, *frames) for frames in (dim, bright))
    unstretched = fr.resize_flow(network(torch.stack(dim, 1)[None])[0], (96, 128))[0]
    assert fr.epe(ours, expected) < 0.1 * fr.epe(unstretched, expected)
