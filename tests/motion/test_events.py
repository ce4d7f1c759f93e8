"""Brief motion that the evenly spread pairs miss still has a say in the model."""

import numpy as np
import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames
from flowrecon.motion import Fit, flows
from flowrecon.motion.events import eventful_pairs
from flowrecon.motion.following.matcher import Matcher
from flowrecon.motion.windows import spread_pairs

SIZE, DRIFT, EVENT = (96, 128), 0.05, 10


def movie(folder, frames, **options):
    np.save(path := folder / "movie.npy", frames[:, 0].numpy())
    return fr.Recording(path, **options)


def firsts(pairs):
    return [pair[0].index for pair in pairs]


@pytest.fixture(params=["searched", "too long to search"])
def event_found_or_missed(request, monkeypatch):
    """The search reads only a part of a long recording, which need not have the event."""
    if request.param != "searched":
        monkeypatch.setattr("flowrecon.motion.events._runs", lambda *_: [range(EVENT - 2)])


@pytest.mark.usefixtures("event_found_or_missed")
@pytest.mark.parametrize("motion", ["auto", "smooth"])
def test_one_beat_of_a_drifting_tissue_is_not_erased(tmp_path, motion):
    drift, beat = lab_frames.shift(DRIFT), lab_frames.wave(0.6, 40)

    def frame(index):
        def moved(at):
            return index * drift(at) + (index > EVENT) * beat(at)

        return lab_frames.speckle(SIZE, moved, noise=0)

    pairs = [frame(index) for index in range(26)]
    frames = torch.stack([pair[1] for pair in pairs])
    recording = movie(tmp_path, frames + 0.01 * torch.randn_like(frames))
    assert EVENT not in firsts(spread_pairs(recording))
    (step,) = flows(recording, Fit(motion), start=EVENT, stop=EVENT + 2)
    truth = pairs[EVENT + 1][2] - pairs[EVENT][2]
    assert lab_frames.mean_error(step.flow, truth) < 0.3 * lab_frames.mean_error(0 * truth, truth)


@pytest.mark.parametrize(("gap", "pairs"), [(1, "consecutive"), (2, "consecutive"), (1, "double")])
def test_only_a_pair_that_stands_out_is_an_event(tmp_path, gap, pairs):
    frames = 0.5 + 0.02 * torch.randn(60, 1, 48, 64)
    frames[..., :3] = torch.nan
    assert not list(eventful_pairs(movie(tmp_path, frames, pairs=pairs), gap))
    frames[23:, :, 20:26, 20:26] += 0.3
    recording = movie(tmp_path, frames, pairs=pairs)
    found = firsts(eventful_pairs(recording, gap))
    assert sorted(found[:gap]) == list(range(23 - gap, 23))
    assert found[gap:] == firsts(spread_pairs(recording, gap))


def test_the_search_reads_a_bounded_part_of_a_long_recording(tmp_path, monkeypatch):
    recording, read = movie(tmp_path, torch.zeros(3000, 1, 6, 8)), []
    monkeypatch.setattr("flowrecon.motion.events.change_of", lambda pair: read.append(pair) or 0)
    assert not list(eventful_pairs(recording))
    assert firsts(read) == [k for start in range(199, 3000, 600) for k in range(start, start + 200)]


@pytest.mark.usefixtures("event_found_or_missed")
def test_a_brief_visitor_to_a_drifting_scene_keeps_its_speed(tmp_path):
    grounds = [lab_frames.speckle(SIZE, lab_frames.shift(k * DRIFT), noise=0)[1] for k in range(36)]
    frames, visitor = torch.stack(grounds), lab_frames.speckle((28, 28), lab_frames.shift(0))[0]
    for step in range(5):
        frames[EVENT + 2 + step, :, 30:58, 30 + 3 * step :][..., :28] = 0.5 * visitor
    recording = movie(tmp_path, frames + 0.01 * torch.randn_like(frames))
    assert not {*range(EVENT + 1, EVENT + 7)} & {*firsts(spread_pairs(recording))}
    (step,) = flows(recording, start=EVENT + 3, stop=EVENT + 5)
    assert step.flow[0, 34:54, 37:57].median().item() == pytest.approx(3, abs=0.3)


@pytest.mark.usefixtures("event_found_or_missed")
def test_a_beat_that_returns_is_not_erased_from_a_reference_a_track_or_a_still_movie(tmp_path):
    drift, beat = lab_frames.shift(DRIFT / 5), lab_frames.wave(0.6, 40)

    def frame(index):
        def moved(at):
            return index * drift(at) + (index == EVENT) * beat(at)

        return lab_frames.speckle(SIZE, moved, noise=0)

    pairs = [frame(index) for index in range(26)]
    frames, truth = torch.stack([pair[1] for pair in pairs]), pairs[EVENT][2]
    recording = movie(tmp_path, frames + 0.01 * torch.randn_like(frames))
    assert not {EVENT - 1, EVENT} & {*firsts(spread_pairs(recording))}
    truth = truth - pairs[EVENT - 1][2]
    options = {"reference": EVENT - 1, "start": EVENT - 1, "stop": EVENT + 1}
    (step,) = flows(recording, **options)
    assert lab_frames.mean_error(step.flow, truth) < 0.3 * lab_frames.mean_error(0 * truth, truth)
    points = [(x, y) for x in range(20, 100, 10) for y in range(20, 80, 10)]
    shifts = fr.motion.track(recording, points, **options).positions.diff(dim=0)[0]
    expected = torch.stack([truth[:, y, x] for x, y in points])
    assert (shifts - expected).abs().mean() < 0.3 * expected.abs().mean()
    for reference in ({"reference": EVENT - 1}, {"average": 3}):
        still = fr.motion.stabilize(recording, start=EVENT - 3, stop=EVENT + 1, **reference)
        *_, before, during = still
        assert (during - before).std() < 0.5 * (recording[EVENT] - recording[EVENT - 1]).std()


def test_each_frame_adapts_the_far_model_once(tmp_path, monkeypatch):
    """At an event, that is a whole choice of a model."""
    adapted = []
    monkeypatch.setattr(Matcher, "adapted", lambda self, *fs: adapted.append(fs[2].index) or self)
    frames = torch.rand(1, 1, 24, 32).repeat(4, 1, 1, 1)
    list(flows(movie(tmp_path, frames), lambda *_: torch.zeros(2, 24, 32), reference=0))
    assert adapted == [1, 2, 3]
