"""The fill from the frame before, on rendered clips whose true flow is known."""

import pytest
import torch

import flowrecon as fr
from benchmarks.layered_scenes import layered_clip
from flowrecon.cli.demo import motorcycle
from flowrecon.fit.frame_before import with_frame_before
from flowrecon.fit.pairs import Fitted, fit_pairs
from tests.test_fit import texture


def clips(count, **options):
    photos = [motorcycle()[0], motorcycle()[0].flip(0, 1)]
    made = [layered_clip(photos, (128, 160), speed=5, seed=n, **options) for n in range(count)]
    return map(torch.stack, zip(*made, strict=True))


def both_flows(frames):
    earlier, first, second = frames.unbind(1)
    before, now = fit_pairs(earlier, first, "objects"), fit_pairs(first, second, "objects")
    return now.flow, with_frame_before(now, before, first, second).flow


def test_the_rendered_flow_warps_the_third_frame_onto_the_second():
    frames, truth, hidden = clips(2, noise=0)
    miss = (fr.resample2d(frames[:, 2], truth, mode="bicubic") - frames[:, 1]).abs().mean(1, True)
    assert miss[~hidden].median() < 0.005 and miss[hidden].median() > 0.05


@pytest.mark.parametrize("change", [0.1, 1.5])
def test_hidden_pixels_gain_and_the_others_lose_nothing(change):
    frames, truth, hidden = clips(6, change=change)
    two, three = both_flows(frames)
    assert fr.epe(three, truth, hidden).mean() < 0.95 * fr.epe(two, truth, hidden).mean()
    assert fr.epe(three, truth, ~hidden).mean() < 1.01 * fr.epe(two, truth, ~hidden).mean()


def test_the_frame_before_a_cut_changes_nothing():
    frames, _, _ = clips(1)
    frames[0, 0] = texture(128, 160)
    assert torch.equal(*both_flows(frames))


def test_unknown_pixels_stay_unknown_and_spread_nowhere():
    frames, _, _ = clips(1)
    frames[:, 0, :, 40:50] = frames[:, 1, :, :, :6] = frames[:, 2, :, 100:] = torch.nan
    two, three = both_flows(frames)
    assert torch.equal(three.isnan(), two.isnan())
    assert (three - two).nan_to_num().any()


def test_a_blank_floor_does_not_take_an_animals_flow():
    frames, fur = 0.7 + 0.01 * torch.randn(1, 3, 1, 64, 96), texture(48, 40, 1) - 0.3
    for time in range(3):
        frames[0, time, :, 8:56, 10 + 3 * time : 50 + 3 * time] = fur
    two, three = both_flows(frames)
    assert three[..., 70:].norm(dim=1).mean() < two[..., 70:].norm(dim=1).mean() + 0.01


def test_a_model_without_hidden_things_is_left_alone():
    now, frames = Fitted(torch.rand(1, 2, 8, 8)), torch.rand(2, 1, 3, 8, 8)
    assert with_frame_before(now, now, *frames) is now
