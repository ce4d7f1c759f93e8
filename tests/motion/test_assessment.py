"""`assess` predicts errors that the tests know from a formula or from a data set's truth."""

import math

import numpy as np
import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames, natural_pairs
from flowrecon.fit.pairs import Fitted, Model
from flowrecon.motion import Estimator, Fit, assess
from flowrecon.motion.assessment import crops, pilot
from flowrecon.motion.assessment.deformation import moved
from flowrecon.motion.assessment.exposures import Exposures
from flowrecon.motion.assessment.interpolation import pixel_places, warped
from tests.data import real_file
from tests.motion.scenes import shifted

SIZE = 120, 136
MODELS, FAST = {"objects": Fit("objects"), "smooth": Fit("smooth")}, Fit(fast=True)
MIDDLEBURY = "frame10.png", "frame11.png", "flow10.flo"
SINTEL = "clean/frame_0002.png", "clean/frame_0003.png", "flow/frame_0002.flo"


@pytest.fixture
def saved(tmp_path):
    """Makes a recording of grey frames ``(1, H, W)``."""

    def save(*frames):
        np.save(
            path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", torch.cat(frames).numpy()
        )
        return fr.Recording(path, pages="time")

    return save


def still(first, second):
    return torch.zeros(2, *first.shape[1:])


def waves(at):
    x, y = at
    return (0.5 + 0.2 * (0.9 * x + 0.3 * y).sin() + 0.2 * (0.2 * x - 1.3 * y).cos())[None, None]


def drifting(shares, size=(48, 64)):
    """Tissue that lies so many pixels to the right in each frame."""
    return lab_frames.tissue_sequence(size, lab_frames.shift(1), shares, photons=4000, grain=1)[0]


def assert_predicts(recording, error_of, estimators):
    found = assess(recording, estimators)
    true = {n: error_of(next(fr.motion.flows(recording, e)).flow) for n, e in estimators.items()}
    for name, error in true.items():
        assert error / 2 < found[name].error < 2 * error, name
    assert sorted(found, key=lambda name: found[name].error) == sorted(true, key=true.get)


def test_fine_waves_are_read_between_pixels():
    places, flow = pixel_places(30, 37), 4 * torch.rand(1, 2, 30, 37) - 2
    miss = warped(waves(places), flow) - waves(places + flow[0])
    assert miss[..., 6:-6, 6:-6].abs().max() < 0.002  # bilinear weights miss by 0.05


def test_a_picture_follows_a_flow_that_strains_it():
    places, centre = pixel_places(40, 50), torch.tensor([25.0, 20.0])[:, None, None]
    found = moved(waves(places), 0.2 * (places - centre)[None])
    assert (found - waves(centre + (places - centre) / 1.2)).abs().max() < 0.003


def test_a_moving_thing_hides_the_floor_and_leaves_no_copy_behind():
    image, flow = torch.full((1, 1, 40, 60), 0.2), torch.zeros(1, 2, 40, 60)
    image[..., 15:25, 20:30], flow[:, 0, 15:25, 20:30] = 0.9, -7
    found = moved(image, flow)[0, 0]
    torch.testing.assert_close(found[15:25, 13:23], torch.full((10, 10), 0.9))
    torch.testing.assert_close(found[15:25, 23:30], torch.full((10, 7), 0.2))


def test_exposures_have_independent_noise_that_grows_with_the_brightness():
    scene = torch.full((1, 1, 100, 200), 20.0)
    scene[..., 100:] = 320
    real = torch.poisson(scene), torch.poisson(scene)
    drawn = Exposures(*real, torch.zeros(1, 2, 100, 200)).drawn(torch.Generator())
    for half, photons in ((slice(0, 100), 20), (slice(100, 200), 320)):
        covariance = torch.stack([(x - scene)[..., half].flatten() for x in drawn]).cov()
        torch.testing.assert_close(covariance / photons, torch.eye(2), rtol=0, atol=0.1)
    # The difference that an alignment could have fitted is gone.
    differences = torch.stack([(a - b).flatten() for a, b in (real, drawn)])
    assert differences.corrcoef()[0, 1].abs() < 0.2


def test_exposures_keep_a_change_of_light():
    scene = waves(pixel_places(40, 50))
    first, second = Exposures(scene, scene / 2, torch.zeros(1, 2, 40, 50)).drawn(torch.Generator())
    torch.testing.assert_close((first, second), (scene, scene / 2), rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["particles", "lost particles", "tissue", "dim tissue"])
def test_the_errors_on_lab_frames_are_predicted_in_their_order(saved, kind):
    vortex, contraction = lab_frames.vortex(SIZE, 3, 0.2), lab_frames.contraction(SIZE, 1)
    first, second, truth = {
        "particles": lambda: lab_frames.particles(SIZE, vortex, noise=0.02),
        "lost particles": lambda: lab_frames.particles(SIZE, vortex, noise=0.02, lost=0.3),
        "tissue": lambda: lab_frames.tissue(SIZE, contraction, photons=1000),
        "dim tissue": lambda: lab_frames.tissue(SIZE, contraction, photons=100),
    }[kind]()
    assert_predicts(
        saved(first, second), lambda flow: lab_frames.mean_error(flow, truth, 0), MODELS
    )


@pytest.mark.parametrize(
    ("folder", "names", "estimators"),
    [
        ("middlebury/RubberWhale", MIDDLEBURY, {"fit": Fit(), "fast": FAST}),
        ("middlebury/Dimetrodon", MIDDLEBURY, MODELS | {"fast": FAST}),
        ("sintel/market_5", SINTEL, MODELS),  # where the plate follows a shadow
    ],
)
def test_the_errors_on_natural_frames_are_predicted_in_their_order(folder, names, estimators):
    paths = [real_file(folder) / name for name in names]
    assert_predicts(fr.Recording(paths[:2]), natural_pairs.read_pair("", *paths).error, estimators)


def shaded(frames, centres):
    """Frames ``(T, 1, H, W)`` under a soft band of shadow, which lies at these columns."""
    columns = torch.arange(frames.shape[3]) - torch.tensor(centres).view(-1, 1, 1, 1)
    return frames * (1 - 0.7 * (-((columns / 12) ** 2)).exp())


def test_a_method_that_only_the_real_frames_mislead_has_its_real_error(saved):
    frames = shifted([(0, 0), (2, 0)])

    def misled(first, second):
        is_real = torch.equal(first, frames[0])
        return still(first, second) + torch.tensor([-3.0 if is_real else 2.0, 0.0])[:, None, None]

    found = assess(saved(*frames), {"misled": misled})["misled"]
    assert (found.error, found.bias) == pytest.approx((5, 1), abs=0.1)


def test_the_real_frames_take_at_most_half_of_a_replicas_error_away(saved):
    frames = shifted([(0, 0), (2, 0)])

    def lucky(first, second):
        is_real = torch.equal(first, frames[0])
        return still(first, second) + torch.tensor([2.0 if is_real else 6.0, 0.0])[:, None, None]

    assert assess(saved(*frames), {"lucky": lucky})["lucky"].error == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("fit_is_right", [False, True])
def test_the_pilot_follows_the_ground_and_not_its_shadow(monkeypatch, fit_is_right):
    first, second = shaded(shifted([(0, 0), (4, 0)], (48, 96)), [52, 44]).split(1)
    ground, shadow = (torch.tensor([u, 0.0]).view(1, 2, 1, 1).repeat(1, 1, 48, 96) for u in (4, -8))
    own, other = (ground, shadow) if fit_is_right else (shadow, ground)
    monkeypatch.setattr(
        pilot, "fit_pairs", lambda *_, initial: Fitted(own if initial is None else initial)
    )
    _, flow = pilot.chosen_pilot(first, second, Model("smooth"), {still: other})
    assert torch.equal(flow, ground)


def test_a_method_is_not_blamed_for_a_small_thing_that_the_fit_misses(saved, monkeypatch):
    frames, animal = shifted([(0, 0)] * 2, SIZE), shifted([(0, 0)], (12, 12), kind=1)[0] / 2
    frames[0, :, 50:62, 40:52] = frames[1, :, 50:62, 48:60] = animal
    frames += 0.01 * torch.randn_like(frames)

    def blind_without_a_start(first, second, model, initial):
        return Fitted(still(first[0], second[0])[None] if initial is None else initial)

    def finder(first, second):
        return fr.fit_flow(first, second, motion="objects")

    monkeypatch.setattr(pilot, "fit_pairs", blind_without_a_start)
    found = assess(saved(*frames), {"zero": still, "finder": finder})
    assert 0.5 < found["zero"].error / (8 * 12 * 12 / math.prod(SIZE)) < 2
    assert found["finder"].error < found["zero"].error


@pytest.mark.parametrize("gap", [1, 2])
def test_a_constant_flow_has_the_error_and_the_bias_of_its_formula(saved, gap):
    def constant(first, second):
        return still(first, second) + torch.tensor([5.0, 0.0])[:, None, None]

    found = assess(saved(*drifting([0, 1.5, 3])), {"five": constant, "zero": still}, gap=gap)
    speed = 1.5 * gap
    for name, miss in (("five", 5 - speed), ("zero", -speed)):
        error, bias, seconds, known = found[name]
        assert (error, bias, known) == pytest.approx((abs(miss), miss, speed), abs=0.1)
        assert seconds > 0


def test_motion_that_a_fit_misses_is_learnt_from_a_method_that_finds_it(saved, monkeypatch):
    def lost_without_a_start(first, second, model, initial):
        return Fitted(4 * torch.randn(1, 2, *first.shape[2:]) if initial is None else initial)

    def finder(first, second):
        return fr.fit_flow(first, second, fast=True)

    monkeypatch.setattr(pilot, "fit_pairs", lost_without_a_start)
    found = assess(saved(*drifting([0, 3])), {"zero": still, "finder": finder})
    assert found["finder"].error < 0.3 and found["zero"].error == pytest.approx(3, abs=0.3)


def test_a_result_does_not_depend_on_other_fits_or_on_torchs_seed(saved):
    recording, state = saved(*drifting([0, 1, 3])), torch.get_rng_state()
    alone = assess(recording, {"it": Fit(fast=True)})["it"]
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(7)
    assert assess(recording, {"other": Fit("objects"), "it": Fit(fast=True)})["it"][:2] == alone[:2]


def test_an_estimator_of_three_frames_gets_a_frame_before_with_another_speed(saved):
    speeds = []

    class Three(Estimator):
        window = 3

        def __call__(self, clips):
            frames = clips[0].transpose(0, 1)
            flows = fr.fit_flow(frames[:-1], frames[1:], fast=True)
            speeds.append([round(flow[0].median().item()) for flow in flows])
            return flows[-1:]

    assert assess(saved(*drifting([0, 1, 4])), {"three": Three()})["three"].error < 0.3
    assert [each for each in speeds if len(each) == 2] == [[1, 3]] * 2  # real, and replicated


def test_a_few_crops_stand_for_large_frames_with_one_small_animal(saved, monkeypatch):
    for name, value in {"_WHOLE": 0, "_SIDE": 48, "_MARGIN": 8}.items():
        monkeypatch.setattr(crops, name, value)
    frames, animal, sizes = drifting([0, 0], (192, 240)), drifting([0, 0], (30, 30))[0] / 2, []
    frames[0, :, 57:87, 150:180] = frames[1, :, 57:87, 156:186] = animal

    def watching(first, second):
        sizes.append(first.numel())
        return still(first, second)

    found = assess(saved(*frames), {"zero": watching})["zero"]
    assert max(sizes) < 192 * 240 / 5
    assert 0.5 < found.error / (6 * 30 * 30 / (192 * 240)) < 2


def test_unknown_pixels_stay_unknown_and_do_not_count(saved):
    frames, shares = drifting([0, 2]), []
    frames[..., :16] = math.nan

    def watching(first, second):
        shares.extend(frame.isnan().float().mean().item() for frame in (first, second))
        return still(first, second)

    found = assess(saved(*frames), {"fit": Fit(), "zero": watching})
    assert set(shares) == {0.25}
    assert found["fit"].error < 0.2 and found["zero"].error == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("size", [(1, 7), (3, 40), (20, 30)])
def test_blank_frames_have_no_motion_to_miss(saved, size):
    found = assess(saved(*torch.full((2, 1, *size), 0.5)))
    assert {name: each.error for name, each in found.items()} == pytest.approx(
        dict.fromkeys(("fit", "fast", "objects", "smooth"), 0), abs=1e-3
    )


def test_a_cut_is_left_out_with_a_warning_and_only_cuts_are_refused(saved):
    frames, other = drifting([0, 2], SIZE), drifting([0, 0], SIZE)[0].flip(1, 2)
    with pytest.warns(UserWarning, match="1 of the 2 sampled pairs"):
        found = assess(saved(*frames, other), {"zero": still})
    assert found["zero"].error == pytest.approx(2, abs=0.1)
    with pytest.raises(ValueError, match="share nothing"):
        assess(saved(frames[0], other))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"estimators": [Fit()]}, TypeError, "estimators must be a dict"),
        ({"estimators": {}}, ValueError, "estimators is empty"),
        ({"estimators": {"a": "fit"}}, TypeError, "estimator must be a network"),
        ({"gap": 2}, ValueError, "no pair of frames"),
        ({"scale": 2}, ValueError, "scale must be at most 1"),
        ({"progress": 1}, TypeError, "progress must be a function"),
    ],
)
def test_bad_arguments_are_named(saved, options, error, message):
    with pytest.raises(error, match=message):
        assess(saved(*torch.rand(2, 1, 8, 8)), **options)
