"""The labels that a run takes from fit_flow, the crops that carry them, and their loss."""

import numpy as np
import pytest
import torch
from torch import nn

import flowrecon as fr
from benchmarks.training_recordings import known_recording
from flowrecon.training import labelled_crops, labels
from flowrecon.training.crops import prepared
from flowrecon.training.imitation import Imitation
from flowrecon.training.labelled_crops import LabelledCrops, pasted
from flowrecon.training.labels import Labeller, label_of
from flowrecon.training.loader import Share, batches
from flowrecon.training.pairs import Pairs
from flowrecon.training.sampler import Sampler


def ramps(height, width, u, v):
    """A pair whose red and green are x and y, so any mistake in a label shows in the warp."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    frames = (torch.stack((x - t * u, y - t * v, 0 * x)) / 1000 + 0.3 for t in (0, 1))
    return *frames, torch.tensor([u, v, 0.5]).view(3, 1, 1).expand(3, height, width)


def misses(clip):
    """In thousandths, how far the label's warp is from the first frame, where it stays inside."""
    flow = clip[None, :2, 2]
    miss = (fr.resample2d(clip[None, :, 1], flow) - clip[:, 0]).abs().amax(1)
    return 1000 * miss[fr.in_frame(flow)[0]]


@pytest.mark.parametrize("frame", [(150, 210), (32, 48), (20, 25)])
@pytest.mark.parametrize("motion", [(2.5, -1.0), (-11.0, 6.0)])
def test_a_crops_label_is_its_flow_however_it_is_shrunk_shifted_and_mirrored(
    monkeypatch, frame, motion
):
    monkeypatch.setattr(labelled_crops, "_PASTED", 0)
    pair = ramps(*frame, *motion)
    crops = LabelledCrops(lambda *_: pair, (32, 48), 0)
    clips = [crops[index] for index in range(40)]
    assert all(clip.shape == (3, 3, 32, 48) and misses(clip).median() < 0.1 for clip in clips)
    assert len({tuple(clip[:2, 2, 0, 0].sign().tolist()) for clip in clips}) >= 4
    torch.testing.assert_close(clips[7][2, 2], torch.full((32, 48), 0.5))
    assert torch.equal(crops[7], clips[7]) and pair[2][0, 0, 0] == motion[0]


def test_the_second_crop_follows_motion_that_would_leave_the_first(monkeypatch):
    monkeypatch.setattr(labelled_crops, "_PASTED", 0)
    pair = ramps(400, 600, 70.0, 0.0)
    crops = LabelledCrops(lambda *_: pair, (32, 32), 0)
    assert np.median([fr.in_frame(crops[i][None, :2, 2]).float().mean() for i in range(20)]) > 0.7


@pytest.mark.parametrize("seed", range(4))
def test_a_pasted_object_and_its_outline_move_as_its_label_says(seed):
    floor = torch.zeros(3, 3, 64, 80)
    floor[:, :2] = 0.9
    other = torch.stack(ramps(64, 80, 3.0, -2.0), 1)
    clip = pasted(floor, other, np.random.default_rng(seed))
    is_object = clip[0, 2] != 0
    assert clip[:, 2, is_object].T.unique(dim=0).tolist() == [[3, -2, 0.5]]
    assert (clip[0, 0, is_object] < 0.7).all() and not clip[:, 2, ~is_object].any()
    is_covered = (clip[0, :2] < 0.9).float()
    torch.testing.assert_close(is_covered[0, 2:, :-3], is_covered[1, :-2, 3:])


@pytest.mark.parametrize("seed", range(2))
def test_the_floor_beside_an_animal_does_not_teach_the_animals_motion(seed):
    recording = known_recording("animal", seed, length=2)
    label = label_of(*prepared(*recording.frames))
    error = (label[:2] - recording.flows[0]).norm(dim=0)
    floor, animal = (recording.regions[name][0, 0] for name in ("floor", "animal"))
    taught = (error * label[2])[floor].sum() / label[2][floor].sum()
    assert taught < 0.4 * error[floor].mean() and label[2][animal].median() > 0.5


def test_a_cut_teaches_nothing():
    first, second = (known_recording("natural", seed, length=2).frames[0] for seed in (0, 1))
    assert not label_of(first, second)[2].any()


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_frame_teaches_nothing_and_is_finite(lost):
    pair = torch.rand(2, 3, 32, 32)
    pair[lost] = torch.nan
    label = label_of(*pair)
    assert label.isfinite().all() and not label[2].any()


def test_unknown_pixels_have_no_weight_and_the_others_keep_their_flow():
    recording = known_recording("particles", size=(64, 64), length=2)
    recording.frames[0, :, 20:30, 20:30] = torch.nan
    label = label_of(*prepared(*recording.frames))
    assert label.isfinite().all() and not label[2, 20:30, 20:30].any()
    assert label[2, 40:].median() > 0.5 and fr.epe(label[:2, 40:], recording.flows[0, :, 40:]) < 0.2


@pytest.mark.parametrize(("kept", "fits"), [(0, 6), (1, 4), (2, 2)])
def test_labels_are_kept_while_there_is_room(tmp_path, monkeypatch, kept, fits):
    folder, fitted = known_recording("particles", size=(48, 48), length=3).write(tmp_path), []
    monkeypatch.setattr(labels, "_KEPT_BYTES", kept * 48 * 48 * labels.LABEL_BYTES)
    monkeypatch.setattr(labels, "label_of", lambda *pair: fitted.append(1) or label_of(*pair))
    labeller = Labeller(Pairs(fr.datasets.Recordings(folder)))
    read = [labeller.read(index % 2)[2] for index in range(6)]
    assert len(fitted) == fits and torch.equal(read[1], read[5]) and not torch.equal(*read[:2])


@pytest.mark.parametrize("kind", ["animal", "particles"])
def test_workers_fit_the_same_labels_as_the_run_itself(tmp_path, kind):
    pairs = Pairs(fr.datasets.Recordings(known_recording(kind, length=2).write(tmp_path)))
    plan = {"seed": 0, "steps": 2, "batch": 2, "crop": (32, 32), "recipe": "fit"}
    own, theirs = (
        torch.cat(list(batches(LabelledCrops(sampler, (32, 32), 0), Share(2), range(2), workers)))
        for workers, sampler in ((0, Sampler(pairs, plan)), (2, Sampler(pairs, plan)))
    )
    assert own[:, :2, 2].any() and torch.equal(own, theirs)


def test_each_level_is_charged_in_its_own_pixels_where_the_label_has_weight():
    class Still(nn.Module):
        def forward(self, clip):
            return [torch.zeros(1, 2, 4, 8), torch.zeros(1, 2, 16, 16)]

    labelled = torch.zeros(1, 3, 3, 16, 16)
    labelled[0, :, 2] = torch.tensor([6.0, 16.0, 0.25]).view(3, 1, 1)
    expected = (6**2 + 16**2) ** 0.4 + 0.8 * 5**0.8
    assert Imitation(Still())(labelled, 0, None).mean().item() == pytest.approx(expected, 1e-4)
    labelled[0, 2, 2] = 0
    assert Imitation(Still())(labelled, 0, None).mean() == 0
