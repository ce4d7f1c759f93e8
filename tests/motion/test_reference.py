"""Flows from a reference, and the tracks that follow from them."""

import math

import numpy as np
import pytest
import torch

import flowrecon as fr
from flowrecon.motion.following.warping import spline_warp
from tests.motion.scenes import pixels, saved, shifted, small_shift, texture
from tests.motion.stand_in import threads


def errors(steps, truth):
    """Each step's mean error over the pixels that stay within the frame."""
    found = {}
    for step in steps:
        true = truth(step.second).float().expand_as(step.flow)
        found[step.second] = (step.flow - true).norm(dim=0)[fr.in_frame(true[None])[0, 0]].mean()
    return found


def vector(u, v=0.0):
    return torch.tensor([u, v]).view(2, 1, 1)


def test_the_spline_reads_a_picture_between_its_pixels_without_a_bias():
    at, flow = pixels((30, 41)), vector(0.25, -1.7).expand(1, 2, 30, 41)
    warped, truth = spline_warp(texture(at)[None], flow), texture(at + flow[0])
    assert (warped - truth)[..., 6:-6, 6:-6].abs().max() < 1e-3
    torch.testing.assert_close(spline_warp(truth[None], 0 * flow)[0], truth)


@pytest.mark.parametrize("reference", [0, 18, 21])
def test_a_chain_reaches_beyond_the_estimator_on_both_sides_of_the_reference(tmp_path, reference):
    recording = saved(tmp_path, shifted([(0.9 * k, -0.3 * k) for k in range(22)]))
    steps = list(fr.motion.flows(recording, small_shift, reference=reference))
    assert [(s.first, s.second) for s in steps] == [
        (reference, k) for k in range(22) if k != reference
    ]
    assert max(errors(steps, lambda k: (k - reference) * vector(0.9, -0.3)).values()) < 0.1


def test_the_reference_corrects_the_drift_of_a_biased_estimator(tmp_path):
    """Its chain alone would end 3 px short."""
    recording = saved(tmp_path, shifted([(k, 0) for k in range(16)]))
    steps = fr.motion.flows(recording, lambda *pair: 0.8 * small_shift(*pair), reference=0)
    assert max(errors(steps, vector).values()) < 0.15


def test_the_chain_holds_where_nothing_is_left_of_the_reference(tmp_path):
    moves = [(0.5 * k, 0) for k in range(21)]
    old, new = (shifted(moves, kind=kind) - 0.5 for kind in (0, 1))
    turn = torch.linspace(0, math.pi / 2, 21).view(-1, 1, 1, 1)
    recording = saved(tmp_path, 0.5 + turn.cos() * old + turn.sin() * new)
    *_, last = fr.motion.flows(recording, small_shift, reference=0)
    frames = list(recording)
    chain = sum(map(small_shift, frames, frames[1:]))
    assert (chain - vector(10.0)).norm(dim=0).max() < 1
    assert errors([last], lambda k: chain)[20] < 0.3
    assert last.visible[..., :50].all() and not last.visible[..., 55:].any()


def test_a_quarter_turn_that_bleaches_to_a_fifth_is_followed(tmp_path):
    at = pixels((64, 64)) - 31.5

    def turned(angle):
        cos, sin = math.cos(angle), math.sin(angle)
        return torch.stack((cos * at[0] - sin * at[1], sin * at[0] + cos * at[1]))

    frames = torch.stack([texture(turned(-k * math.pi / 40)) * 0.923**k for k in range(21)])
    steps = fr.motion.flows(saved(tmp_path, frames), fr.motion.Fit("smooth"), reference=0)
    assert max(errors(steps, lambda k: turned(k * math.pi / 40) - at).values()) < 0.1


@pytest.mark.parametrize("motion", ["objects", "smooth"])
def test_a_hidden_point_is_marked_and_found_again(tmp_path, motion):
    frames = shifted([(0.5 * k, 0.25 * k) for k in range(12)], (64, 96))
    for k in range(2, 8):  # a bar passes over the first point, which it hides in frame 4 and 5
        frames[k, :, 12:44, 12 * k - 24 : 12 * k] = 0.95
    frames[9] = 0
    points = torch.tensor([[39.0, 26.0], [70.0, 56.0], [93.2, 10.0]])
    positions, visible = fr.motion.track(saved(tmp_path, frames), points, fr.motion.Fit(motion))
    assert not visible[[4, 5], 0].any() and visible[[0, 1, 2, 7, 8, 10, 11], 0].all()
    assert visible[:, 1].tolist() == [k != 9 for k in range(12)]
    assert visible[:4, 2].all() and not visible[6:, 2].any()
    truth = points + torch.arange(12.0).view(-1, 1, 1) * torch.tensor([0.5, 0.25])
    misses = (positions - truth).norm(dim=2)
    assert misses[visible].max() < 0.5 and misses[-1, :2].max() < 0.15 and misses[4:6, 0].max() < 2


def test_a_frame_of_another_scene_is_marked_and_bridged(tmp_path):
    frames = shifted([(0.5 * k, 0) for k in range(6)])
    frames[3] = shifted([(0, 0)], kind=1)
    steps = list(fr.motion.flows(saved(tmp_path, frames), small_shift, reference=0))
    assert [step.second for step in steps if step.unrelated] == [3]
    assert errors(steps, lambda k: vector(0.5 * k))[5] < 0.1


def test_no_flow_depends_on_the_range_the_threads_or_what_is_skipped(tmp_path):
    frames = shifted([(0.7 * k, 0.2 * k) for k in range(6)], (150, 230))
    recording = saved(tmp_path, frames + 0.02 * torch.randn_like(frames))

    def flows(count=1, **options):
        with threads(count):
            steps = fr.motion.flows(
                recording, fr.motion.Fit("objects", fast=True), reference=2, **options
            )
            return {step.second: step.flow for step in steps if not step.skipped}

    whole = flows()
    parts = flows(3), flows(start=5), flows(stop=1), flows(skip=lambda k: k in (1, 3))
    assert [list(part) for part in parts] == [[0, 1, 3, 4, 5], [5], [0], [0, 4, 5]]
    assert all(torch.equal(flow, whole[k]) for part in parts for k, flow in part.items())


@pytest.mark.parametrize("scale", [1, 0.5])
def test_unknown_pixels_have_no_flow_and_mislead_no_other(tmp_path, scale):
    frames = shifted([(k, 0) for k in range(5)], (64, 96))
    frames[0, :, :5], frames[2, :, :, :9], frames[3] = math.nan, math.nan, math.nan
    steps = list(fr.motion.flows(saved(tmp_path, frames), reference=0, scale=scale))
    assert steps.pop(2).flow.isnan().all()
    for step in steps:
        assert step.flow[:, :5].isnan().all() and not step.visible[:, :5].any()
        assert (step.flow[:, 5:] - vector(step.second)).norm(dim=0).mean() < 0.15


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (5, 3)])
def test_tiny_and_blank_frames_do_not_move(tmp_path, size):
    for index in range(3):
        fr.write_image(tmp_path / f"{index}.png", torch.zeros(1, *size))
    positions, visible = fr.motion.track(tmp_path, [(0, 0)], reference=1)
    assert not positions.any() and visible.all()


def test_bad_arguments_are_named(tmp_path):
    recording = saved(tmp_path, shifted([(0, 0)] * 3))
    with pytest.raises(ValueError, match=r"no frame 3 .* the last is 2"):
        fr.motion.flows(recording, reference=3)
    with pytest.raises(ValueError, match="a gap or a reference"):
        fr.motion.flows(recording, reference=0, gap=2)
    for points in ([], [1, 2], [[1, 2, 3]], "points.csv"):
        with pytest.raises(ValueError, match=r"shape \(P, 2\)"):
            fr.motion.track(recording, points)
    for point in ((10, 60), (-1, 3), (math.nan, 3)):
        with pytest.raises(ValueError, match="64 wide and 48 high"):
            fr.motion.track(recording, [point])


def test_a_point_stays_on_an_object_that_crosses_a_textured_floor(tmp_path):
    frames = shifted([(0, 0)] * 12, (64, 112))
    body = shifted([(5 * k, 0) for k in range(12)], (64, 112), kind=1)
    for k in range(12):
        box = k, 0, slice(20, 44), slice(6 + 5 * k, 30 + 5 * k)
        frames[box] = body[box]
    positions, visible = fr.motion.track(saved(tmp_path, frames), [(18, 32), (48, 32)])
    assert (positions[:, 0, 0] - (18 + 5 * torch.arange(12))).abs().max() < 0.3
    # In frame 5 the second point is 7 px behind the edge, where the mark may still lag.
    assert visible[:, 0].all() and not visible[6:8, 1].any() and visible[-1, 1]
    assert (positions[-1, 1] - torch.tensor([48, 32])).norm() < 0.3


def test_the_direct_match_mends_a_failed_step_on_a_texture_as_fine_as_noise(tmp_path):
    scene = torch.rand(1, 48, 70)
    frames = torch.stack([scene[..., left : left + 64] for left in (4, 3, 0)])

    def estimate(first, second):
        """Finds whole shifts, but only from the first frame."""
        misses = [(first - second.roll(-u, 2)).square().mean() for u in range(6)]
        u = torch.stack(misses).argmin() * torch.equal(first, frames[0])
        return vector(float(u)).expand(2, 48, 64)

    positions, _ = fr.motion.track(saved(tmp_path, frames), [(20, 10)], estimate)
    assert positions[:, 0, 0].tolist() == pytest.approx([20, 21, 24], abs=0.01)


def test_a_point_does_not_leap_to_a_spot_that_looks_like_its_own(tmp_path):
    """Another spot may lie on the pixels more as the reference's did, and so match it better."""
    draws = torch.from_numpy(np.random.default_rng(3).uniform(-1, 1, (2, 6, 2)))
    starts = torch.tensor([(x, y) for y in (30, 95) for x in (30, 80, 130)]) + 4 * draws[0]
    truth = starts + 1.3 * draws[1] * torch.arange(14).view(-1, 1, 1)
    squares = (pixels((128, 160)) - truth[..., None, None]).square().sum(2)
    frames = 0.1 + 0.7 * (-squares / (2 * 3**2)).exp().sum(1, keepdim=True).float()
    recording = saved(tmp_path, frames + 0.01 * torch.randn_like(frames))
    positions, visible = fr.motion.track(recording, starts)
    assert (positions - truth).abs().max() < 1 and visible.all()


def test_a_point_stays_where_it_was_in_a_lost_frame(tmp_path):
    frames = torch.stack(list(shifted([(k, 0) for k in range(6)])))
    frames[4] = torch.nan
    positions, visible = fr.motion.track(saved(tmp_path, frames), [(20, 15)], small_shift)
    assert positions[:, 0, 0].tolist() == pytest.approx([20, 21, 22, 23, 23, 25], abs=0.15)
    assert visible[:, 0].tolist() == [True] * 4 + [False, True]
