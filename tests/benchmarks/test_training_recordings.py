"""The recordings that training is scored on, against their own frames."""

import pytest
import torch
from scipy.ndimage import gaussian_filter

import flowrecon as fr
from benchmarks.training_recordings import NAMES, SINTEL, known_recording
from tests.data import real_file

MADE = [name for name in NAMES if name not in SINTEL]


@pytest.mark.parametrize("name", ["tissue-400", "particles", "animal", "natural"])
def test_the_truth_matches_the_frames_better_than_flows_near_it(name):
    frames, flows, regions = known_recording(name, 3, (96, 112), 12)
    within = next(iter(regions.values()))
    # Interpolation evens out noise, which would favour vectors that end between pixels.
    frames = torch.from_numpy(gaussian_filter(frames.numpy(), 1.5, axes=(2, 3)))

    def miss(guess):
        return (
            (fr.resample2d(frames[1:], guess, mode="bicubic") - frames[:-1])
            .abs()
            .mean(1, True)[within]
            .mean()
        )

    right, down = 0.5 * torch.eye(2).view(2, 2, 1, 1)
    others = [flows + right, flows - right, flows + down, flows - down, 0.5 * flows, 1.5 * flows]
    assert miss(flows) < min(map(miss, others))


@pytest.mark.parametrize("name", MADE)
def test_a_longer_recording_begins_with_a_shorter_one_and_the_seed_matters(name):
    short, long, other = (
        known_recording(name, s, (48, 64), n) for s, n in ((0, 2), (0, 3), (1, 2))
    )
    assert torch.equal(short.frames, long.frames[:2]) and torch.equal(short.flows, long.flows[:1])
    assert not torch.equal(short.flows, other.flows)


def test_dim_tissue_differs_only_by_its_shot_noise():
    bright, dim = (known_recording(f"tissue-{photons}", 1, (48, 64), 4) for photons in (400, 20))
    variance = bright.frames.mean().item() * 0.8 * (1 / 400 + 1 / 20)
    assert (bright.frames - dim.frames).var().item() == pytest.approx(variance, rel=0.1)
    assert torch.equal(bright.flows, dim.flows)


def test_the_animal_runs_three_pixels_a_frame_and_stays_in_view():
    recording = known_recording("animal", 0, (60, 80), 200)
    assert recording.errors(0 * recording.flows) == pytest.approx({"animal": 3, "floor": 0})
    areas = recording.regions["animal"].sum((1, 2, 3))
    assert (areas / (torch.pi * 6**2) - 1).abs().max() < 0.1


def test_written_frames_are_the_same_frames(tmp_path):
    recording = known_recording("tissue-400", 0, (48, 64), 4)
    paths = sorted(recording.write(tmp_path, 1, 3).iterdir())
    torch.testing.assert_close(torch.stack(list(map(fr.read_image, paths))), recording.frames[1:3])


def test_sintel_is_scored_only_on_the_pair_that_has_a_truth():
    truth = real_file("sintel/alley_1/flow/frame_0002.flo")
    recording = known_recording("alley_1", data=truth.parents[3])
    flows = torch.full_like(recording.flows, 100)
    flows[1] = fr.read_flow(truth)[0] + torch.tensor([3.0, 4]).view(2, 1, 1)
    assert recording.errors(flows) == pytest.approx({"all": 5})
