"""The region that follows the largest thing that moves."""

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from flowrecon.motion import Fit, Regions, measure
from tests.motion.animals import FRAMES, Arena, ellipse
from tests.motion.stand_in import threads

FAST = Fit("objects", fast=True)
ARENAS = {
    "a tail, a reflection and an insect": Arena(tail=True, reflection=True, insect=True),
    "bright on dark": Arena(floor=0.1, fur=0.8),
    "blank on bedding": Arena(grain=0, bedding=0.08),
    "small": Arena(radius=2.5),
    "large": Arena(radius=20, step=2.5),
    "at rest for most of the time": Arena(rest=range(6, 36), step=6, tail=True),
    "never out of its place": Arena(step=0.4, rest=range(0)),
    "flicker": Arena(flicker=0.3, bedding=0.04),
    "red on green": Arena(floor=(0.2, 0.6, 0.3), fur=(0.7, 0.35, 0.3)),
    "noisy": Arena(noise=0.06, fur=0.45),
    "half dark and half bright": Arena(floor=0.5, fur=0.9, hood=0.1),
    "the same at rest": Arena(floor=0.5, fur=0.9, hood=0.1, rest=range(6, 36), step=6),
}


@pytest.fixture
def recorded(tmp_path):
    def record(frames):
        tifffile.imwrite(tmp_path / "a.tif", frames, imagej=True, metadata={"axes": "TCYX"})
        return fr.Recording(tmp_path / "a.tif", fps=20, pixel_size="2x3mm")

    return record


def still(first, second):
    return torch.zeros(2, *first.shape[1:])


def centroids(recording):
    """Those of the region's masks, with NaN where there is none."""
    regions = Regions("moving")
    steps = fr.motion.flows(recording, still)
    masks = (mask for step in steps for _, mask in regions.masks(recording, step))
    return np.array([mask.nonzero().double().mean(0).flip(0).tolist() for mask in masks])


@pytest.mark.parametrize("name", ARENAS)
def test_it_gives_the_bodys_velocity_and_its_speed_in_units(recorded, name):
    recording, path = recorded(ARENAS[name].frames()), ARENAS[name].path()
    assert np.hypot(*(centroids(recording) - path[:-1]).T).max() < 1
    rows = list(measure(recording, FAST, regions="moving", stop=21))
    truth = np.diff(path[:21], axis=0)
    assert np.hypot(*(np.array([(row.u, row.v) for row in rows]) - truth).T).max() < 0.6
    true_speed = 20 * np.hypot(*(truth * (2e-3, 3e-3)).T).mean()
    assert np.mean([row.speed_m_s for row in rows]) == pytest.approx(true_speed, rel=0.05)


def test_the_flow_is_followed_where_a_body_stretches(recorded):
    # The body's right end moves by 4 px and its left end stays, so its centroid moves by 2 px.
    frames = np.full((9, 1, 40, 120), 0.8, np.float32)
    for n, (left, right) in enumerate([(10, 30), (10, 34), *((40 + 8 * k,) * 2 for k in range(7))]):
        frames[n, :, 12:28, left : max(right, left + 20)] = 0.1
    flow = torch.zeros(2, 40, 120)
    flow[0, 12:28, 10:30] = (torch.arange(20) + 0.5) / 5
    row = next(measure(recorded(frames), lambda *_: flow, regions="moving"))
    assert (row.u, row.v, row.speed) == pytest.approx((2, 0, 2), abs=0.01)


def test_a_small_fast_animal_that_the_flow_loses_keeps_its_speed(recorded):
    arena = Arena(radius=2.5, step=12, rest=range(10, FRAMES))
    rows = measure(recorded(arena.frames()[:11]), still, regions="moving")
    truth = np.diff(arena.path()[:11], axis=0)
    assert np.array([(row.u, row.v) for row in rows]) == pytest.approx(truth, abs=0.4)


def test_a_change_between_two_like_animals_is_no_leap(recorded):
    arena = Arena(rest=range(0))
    # The lower animal is now a little darker than the upper one, and now a little lighter.
    contrast = 1 + 0.03 * np.cos(np.arange(FRAMES, dtype=np.float32)).reshape(-1, 1, 1, 1)
    upper = arena.frames()[..., 32:80, :]
    recording = recorded(np.concatenate((upper, 0.75 + contrast * (upper - 0.75)), 2))
    assert np.abs(np.diff(centroids(recording)[:16, 1])).max() > 40
    speeds = np.array([row.speed for row in measure(recording, FAST, regions="moving", stop=16)])
    assert speeds == pytest.approx(np.hypot(*np.diff(arena.path()[:16], axis=0).T), abs=0.6)


def test_it_is_unknown_while_the_animal_is_away_and_unknown_pixels_do_no_harm(recorded):
    arena = Arena(absent=range(28))
    frames = 4000 * arena.frames() - 2500
    frames[:, :, :10], frames[::3, :, :, :8], frames[5] = np.nan, np.nan, np.nan
    found = centroids(recorded(frames))
    assert np.isnan(found[:28]).all()
    assert found[28:] == pytest.approx(arena.path()[28:-1], abs=1)


def test_nothing_is_found_in_an_empty_arena_or_before_a_camera_that_moves(recorded):
    assert np.isnan(centroids(recorded(Arena(absent=range(FRAMES)).frames()))).all()
    scene = Arena(bedding=0.1, absent=range(1)).frames()[0]
    pan = np.stack([scene[..., 3 * n : 3 * n + 80] for n in range(20)])
    assert np.isnan(centroids(recorded(pan))).all()


def test_the_body_is_found_though_only_its_tail_leaves_its_place(recorded):
    arena = Arena(step=0.4, rest=range(0), tail=True)
    assert centroids(recorded(arena.frames())) == pytest.approx(arena.path()[:-1], abs=1)


def test_a_dark_object_beside_a_dark_animal_stays_background(recorded):
    arena = Arena(rest=range(6, 36), step=6)
    frames = arena.frames()
    frames[..., 10:40, 50:90] = arena.fur
    assert centroids(recorded(frames)) == pytest.approx(arena.path()[:-1], abs=1)


def test_large_frames_are_searched_at_a_smaller_size(recorded, monkeypatch):
    monkeypatch.setattr("flowrecon.motion.moving._MOST_PIXELS", 2000)
    arena = Arena(radius=12)
    assert centroids(recorded(arena.frames())) == pytest.approx(arena.path()[:-1], abs=1.5)


def test_no_row_depends_on_the_range_or_on_the_threads(recorded):
    recording = recorded(Arena(rest=range(6, 36), step=6).frames())
    with threads(1):
        whole = list(measure(recording, FAST, regions="moving", stop=14))
    with threads(3):
        assert list(measure(recording, FAST, regions="moving", start=8, stop=14)) == whole[8:]


@pytest.mark.parametrize("pairing", [{"gap": 3}, {"gap": 8}, {"reference": 0}])
def test_a_body_that_turns_between_the_two_frames_keeps_its_shift(recorded, pairing):
    """It is half dark and half bright, so no shift carries it onto its turned self."""
    angles, (y, x) = 0.35 * np.arange(14), np.indices((100, 120))
    path = np.stack((60 + 32 * np.sin(angles), 50 - 32 * np.cos(angles)), 1)
    frames = np.random.default_rng(0).normal(0.5, 0.005, (len(path), 1, *x.shape))
    for frame, angle, (left, top) in zip(frames, angles, path, strict=True):
        place = (x - left + 1j * (y - top)) * np.exp(-1j * angle)
        frame += ellipse(place.real, place.imag, 6) * 0.4 * np.clip(place.real, -1, 1)
    rows = list(measure(recorded(frames.astype(np.float32)), FAST, regions="moving", **pairing))
    gap = pairing.get("gap")
    truth = path[gap:] - path[:-gap] if gap else path[1:] - path[0]
    assert np.array([(row.u, row.v) for row in rows]) == pytest.approx(truth, abs=0.7)


@pytest.mark.parametrize(
    ("pairing", "unknown"),
    [({}, [2, 3, 4]), ({"gap": 2}, [1, 2, 3, 4]), ({"reference": 0}, [3, 4])],
)
@pytest.mark.parametrize("insect", [False, True])
def test_a_body_that_is_gone_in_the_second_frame_has_no_shift(recorded, pairing, unknown, insect):
    recording = recorded(Arena(absent=range(3, 5), insect=insect).frames())
    rows = list(measure(recording, FAST, regions="moving", stop=7, **pairing))
    # Where the animal is away in the first frame, the insect is the largest thing.
    judged = [row for row in rows if not insect or "reference" in pairing or row.frame < 3]
    assert [np.isnan(row.speed) for row in judged] == [row.frame in unknown for row in judged]
