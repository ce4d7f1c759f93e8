"""Rendered scenes: their truth against their own frames, and their options."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.utils.data import DataLoader, Subset

import flowrecon as fr
from flowrecon.datasets import Rendered

SIZE = 64, 80
CLEAN = {"light": 0, "noise": 0}


def warped(image, flow):
    """SciPy's quintic spline, which is far more exact than the renderer's own sampling."""
    places = np.indices(flow.shape[1:]) + flow.flip(0).double().numpy()
    planes = [ndimage.map_coordinates(plane, places, order=5) for plane in image.double().numpy()]
    return torch.from_numpy(np.stack(planes))


def away_from_edges(flow, occlusions, pixels=4):
    jumps = sum(np.abs(np.gradient(flow.numpy(), axis=axis)).sum(0) for axis in (1, 2))
    return ndimage.binary_erosion((jumps < 0.3) & ~occlusions[0].numpy(), iterations=pixels)


@pytest.mark.parametrize("speed", [0.3, 5])
@pytest.mark.parametrize("late", [False, True])
def test_the_frames_move_by_their_truth_to_a_hundredth_of_a_pixel(speed, late):
    length = 10**7 if late else 2
    pairs = Rendered(8, SIZE, length=length, speed=speed, objects=0, **CLEAN)
    for scene in range(8):
        clip, truth, _, occlusions, _ = pairs[(scene + 1) * (length - 1) - 1]
        first, rebuilt = clip[:, 0].double(), warped(clip[:, 1], truth)
        inner = away_from_edges(truth, occlusions, 8)
        slopes = torch.stack(torch.gradient(first, dim=(2, 1)), -1)[:, inner].flatten(0, 1)
        misses = (first - rebuilt)[:, inner].flatten()
        assert torch.linalg.lstsq(slopes, misses[:, None]).solution.norm() < 0.01
        assert misses.square().mean().sqrt() < 1 / 255


@pytest.mark.parametrize("speed", [3, 12])
def test_each_visible_pixel_is_found_again_and_hidden_ones_are_not(speed):
    seen, lost = [], []
    pairs = Rendered(3, (96, 128), length=4, speed=speed, **CLEAN)
    for frames, flows, hidden, outside in map(pairs.scene, range(3)):
        assert torch.equal(outside, ~fr.in_frame(flows)) and not (hidden & outside).any()
        for time, flow in enumerate(flows):
            miss = (warped(frames[time + 1], flow) - frames[time]).abs().amax(0)
            seen.append(miss[away_from_edges(flow, hidden[time] | outside[time])])
            lost.append(miss[hidden[time, 0]])
    assert torch.cat(seen).quantile(0.99) < 0.01 and torch.cat(lost).quantile(0.1) > 0.02


def test_outlines_move_by_fractions_of_a_pixel():
    """On plain layers only the outlines show. Hard edges would jump by a whole contrast."""
    pairs = Rendered(4, SIZE, speed=0.05, textures=torch.ones(3, 1, 1), **CLEAN)
    for clip, *_ in pairs:
        assert 0 < clip.diff(dim=1).abs().max() < 0.2 * clip.diff(dim=3).abs().max()


def test_the_speed_and_its_change_are_as_stated():
    scenes = Rendered(100, (32, 32), length=3, speed=2, change=0.3, objects=0, **CLEAN)
    steps = torch.stack([scenes.scene(index).flows[:, :, 16, 16] for index in range(100)])
    assert steps.square().sum(2).mean().sqrt() == pytest.approx(2, rel=0.15)
    assert steps.diff(dim=1).square().sum(2).mean().sqrt() == pytest.approx(0.6, rel=0.25)


def test_a_scene_stays_crowded_however_long_it_lasts():
    pairs = Rendered(1, SIZE, length=10**6, speed=2, change=0, **CLEAN)
    shares = [
        pairs[time].occlusions[:, 8:-8, 8:-8].float().mean() for time in range(0, 10**6 - 1, 10**5)
    ]
    assert np.median(shares) > 0.01


def test_noise_and_light_have_their_strength_and_change_nothing_else():
    options = {"length": 200, "objects": 0, "speed": 0, "textures": torch.full((1, 4, 4), 0.5)}
    plain, noisy, lit = (
        Rendered(1, (12, 16), **options, **CLEAN | change).scene(0).frames
        for change in ({}, {"noise": 0.02}, {"light": 0.1})
    )
    assert (noisy - plain).std() == pytest.approx(0.02, rel=0.03)
    assert (lit / plain).log().std() == pytest.approx(0.1 * 2**0.5, rel=0.15)


def test_a_pair_depends_only_on_the_seed_and_its_place():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    pair = Rendered(2, SIZE, length=3)[3]
    try:
        torch.set_num_threads(threads + 1)
        scene = Rendered(5, SIZE, length=4).scene(1)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(pair.clip.transpose(0, 1), scene.frames[1:3])
    assert torch.equal(pair.truth, scene.flows[1]) and pair.valid.all()
    assert torch.equal(pair.occlusions, scene.hidden[1] | scene.out_of_frame[1])
    assert torch.equal(torch.get_rng_state(), state)
    other = Rendered(2, SIZE, length=3, textures=torch.ones(1, 2, 2), **CLEAN)[3]
    assert torch.equal(other.truth, pair.truth)
    assert not torch.equal(Rendered(2, SIZE, length=3, seed=1)[3].truth, pair.truth)


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (33, 7)])
@pytest.mark.parametrize("speed", [0, 10_000])
def test_any_size_and_speed_can_be_rendered_and_stacked(size, speed):
    (batch,) = DataLoader(Rendered(2, size, speed=speed, objects=1), batch_size=2)
    assert batch.clip.shape == (2, 3, 2, *size) and batch.truth.shape == (2, 2, *size)
    assert batch.clip.min() >= 0 and batch.clip.max() <= 1 and batch.truth.isfinite().all()
    assert batch.truth.any() == batch.occlusions.all() == bool(speed)


@pytest.mark.parametrize("threads", [1, 2])
def test_evaluate_scores_each_kind_of_pixel(threads):
    pairs, before = Rendered(2, SIZE, length=3), torch.get_num_threads()

    def estimator(first, second):
        return (second - first)[:2] * 10

    try:
        torch.set_num_threads(threads)
        scores = fr.evaluate(estimator, Subset(pairs, [3, 2]))["rendered"]
    finally:
        torch.set_num_threads(before)
    frames, flows, hidden, outside = pairs.scene(1)
    errors = (frames.diff(dim=0)[:, :2] * 10 - flows).norm(dim=1, keepdim=True)
    masks = {"hidden": hidden, "out_of_frame": outside, "matched": ~(hidden | outside)}
    assert scores["pairs"] == 2 and scores["epe"] == pytest.approx(errors.mean().item(), rel=1e-5)
    for name, mask in masks.items():
        assert scores[f"epe_{name}"] == pytest.approx(errors[mask].mean().item(), rel=1e-5)


def test_evaluate_refuses_a_flow_with_holes():
    with pytest.raises(ValueError, match="NaN at 5,120 pixels of scene_0000/frame_0000"):
        fr.evaluate(lambda first, second: first[:2] * torch.nan, Rendered(1, SIZE))


def test_textures_may_be_files_folders_or_tensors(tmp_path):
    images = [torch.randint(256, (1, 20, 30)) / 255 for _ in range(2)]
    for index, image in enumerate(images):
        fr.write_image(tmp_path / f"{index}.png", image)
    expected = Rendered(1, SIZE, textures=images)[0].clip
    assert len(expected) == 1
    for textures in (tmp_path, str(tmp_path / "*.png"), [tmp_path / "0.png", images[1]]):
        torch.testing.assert_close(Rendered(1, SIZE, textures=textures)[0].clip, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenes": 0}, "scenes must be at least 1"),
        ({"length": 1}, "length must be at least 2"),
        ({"size": 64}, "size must be"),
        ({"speed": -1}, "speed must be finite and at least 0"),
        ({"noise": 5}, "noise must be at most 1"),
        ({"textures": []}, "holds no picture"),
        ({"textures": torch.ones(8, 8, 3)}, r"shape \(1, H, W\)"),
        ({"textures": torch.full((3, 8, 8), 255.0)}, r"must lie in \[0, 1\]"),
        ({"textures": [np.ones((3, 8, 8))]}, "must be a str or a Path"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Rendered(**options)
