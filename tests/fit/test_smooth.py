"""The smooth model's accuracy, on frames whose truth comes from a formula or from their makers."""

from statistics import fmean

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames as lab
from benchmarks import lab_pairs
from flowrecon.fit import smooth
from flowrecon.fit.frames import Frames
from flowrecon.fit.pairs import Model, choose_model, fit_pairs
from tests.data import real_file

SIZE = 96, 128


def error(pair, rim=16, **options):
    flow = fr.fit_flow(pair.first, pair.second, **{"motion": "smooth", **options})
    return lab.mean_error(flow, pair.truth, rim)


def swirl(**options):
    return lab.speckle(SIZE, lab.vortex(SIZE, 3, 0.3), **options)


def test_the_defaults_meet_their_targets_on_synthetic_lab_frames():
    targets = {"vortex, clean": 0.02, "vortex, noisy": 0.045, "speckle, wave": 0.02}
    targets |= {"tissue, 400 photons": 0.08, "tissue, 20 photons": 0.23}
    errors = {name: [] for name in targets}
    for seed in range(4):  # one pair's error at 20 photons varies by a fifth
        for name, pair in lab.standard_pairs(seed):
            errors[name].append(error(pair, motion="auto"))
    assert not {name: each for name, each in errors.items() if fmean(each) > targets[name]}


def test_the_defaults_meet_their_targets_on_published_lab_frames():
    def found(pair):
        return pair.error(fr.fit_flow(pair.first, pair.second))

    assert fmean(map(found, lab_pairs.piv(real_file("lab/piv")))) < 0.09
    assert found(lab_pairs.chirp(real_file("lab/dic_chirp"))) < 0.008
    assert found(lab_pairs.plate(real_file("lab/dic_plate"))) < 0.015


@pytest.mark.parametrize("shift", [0.1, 0.25, 0.75])
@pytest.mark.parametrize("noise", [0.0, 0.03])
def test_particles_are_not_pulled_to_any_fraction_of_a_pixel(shift, noise):
    pair = lab.particles((160, 160), lab.shift(shift), noise=noise)
    mean = fr.fit_flow(pair.first, pair.second).mean((1, 2))
    assert mean.tolist() == pytest.approx([shift, 0], abs=0.01)


def test_every_backend_follows_a_swirl(backend_device):
    pair = lab.speckle((48, 56), lab.vortex((48, 56), 2, 0.4), noise=0.003)
    assert error(lab.LabPair(*(each.to(backend_device) for each in pair)), rim=4) < 0.03


@pytest.mark.parametrize("smoothness", [4, 1e15])
def test_affine_motion_is_free_up_to_the_rim(smoothness):
    pair = lab.speckle(SIZE, lab.affine(SIZE, [[0.04, -0.05], [0.03, -0.02]]), noise=0.003)
    flow = fr.fit_flow(pair.first, pair.second, motion="smooth", smoothness=smoothness)
    assert (flow - pair.truth).norm(dim=0).max() < 0.03


def test_more_smoothness_bends_less_and_keeps_most_of_a_curved_motion():
    size = 192, 192
    pair = lab.tissue(size, lab.contraction(size, 1.0, 0.3), photons=200)
    flows = [fr.fit_flow(pair.first, pair.second, smoothness=s) for s in (0.05, 1, 4)]
    bends = [flow.diff(2).square().mean() for flow in flows]
    assert bends[0] > bends[1] > bends[2]
    assert (flows[2] * pair.truth).sum() / pair.truth.square().sum() == pytest.approx(1, abs=0.1)


def test_faint_contraction_adds_up_over_a_recording():
    size = 192, 192
    frames, truth = lab.tissue_sequence(
        size, lab.contraction(size, 0.15, 0.3), range(9), photons=200
    )
    model = choose_model(zip(frames[::2], frames[1::2], strict=False))
    flows = fit_pairs(frames[:-1], frames[1:], model).flow
    assert lab.mean_error(flows.sum(0), truth.sum(0)) < 0.3  # of 1.2 px


@pytest.mark.parametrize("motion", ["auto", "smooth"])
def test_a_still_noisy_scene_stays_still(motion):
    assert error(lab.tissue((192, 192), lab.shift(0), photons=100), motion=motion) < 0.05


def test_a_shift_of_tens_of_pixels_is_found_with_the_swirl_on_it():
    size = 160, 224
    turn, carry = lab.vortex(size, 3, 0.3), lab.shift(31, -17)
    pair = lab.speckle(size, lambda at: turn(at) + carry(at))
    assert error(pair, rim=36) < 0.02
    assert error(pair, rim=0) < 0.5  # where the material leaves the frame, the plate goes on


@pytest.mark.parametrize("fast", [False, True])
def test_particles_are_followed_far_although_some_are_lost(fast):
    pair = lab.particles((256, 256), lab.shift(27, 13), noise=0.05, lost=0.15)
    assert error(pair, fast=fast) < 0.02


def test_a_change_of_gain_and_offset_costs_little():
    pair = swirl()
    dimmed = pair._replace(second=0.3 * pair.second + 0.2 + torch.linspace(0, 0.1, SIZE[1]))
    assert error(dimmed) < 2 * error(pair) < 0.04


def test_a_blank_second_frame_gives_no_wild_flow():
    first = torch.rand(16, 1, 40, 52)
    second = torch.rand(16, 1, 1, 1).expand_as(first)
    for model in "smooth", Model("smooth", 6.0, 0.5):
        assert fit_pairs(first, second, model).flow.abs().max() < 100


def test_progress_ends_at_1_for_an_empty_batch():
    shares = []
    fr.fit_flow(*torch.empty(2, 0, 1, 8, 8), progress=shares.append)
    assert shares == [1]


def test_unknown_borders_and_pixels_play_no_part():
    first, second, truth = (each.clone() for each in swirl())
    first[:, :3] = second[:, :7] = second[..., -9:] = second[:, 40:48, 30:38] = torch.nan
    first[:, 50::9, ::7] = torch.nan
    flow = fr.fit_flow(first, second, motion="smooth")
    assert torch.equal(flow.isnan(), first.isnan().expand(2, -1, -1))
    distances = (flow - truth).norm(dim=0)
    assert distances.nanmean() < 0.03 and distances[3:12].mean() < 0.08


@pytest.mark.parametrize("channels", [2, 3, 5])
def test_each_channel_adds_its_evidence(channels):
    pairs = [swirl(seed=seed, noise=0.05) for seed in range(channels)]
    first, second = (torch.cat([pair[k] for pair in pairs]) for k in (0, 1))
    assert error(lab.LabPair(first, second, pairs[0].truth)) < 0.95 * fmean(map(error, pairs))


def test_a_given_flow_picks_among_the_matches_of_a_grid():
    y, x = torch.meshgrid(torch.arange(64.0), torch.arange(80.0), indexing="ij")
    first, second = ((((x - u) * torch.pi / 5).sin() + (y / 2).sin())[None] for u in (0, 1.3))
    for start in (1.0, 11.0):
        initial = torch.stack((torch.full_like(x, start), 0 * x))
        flow = fr.fit_flow(first, second, motion="smooth", initial=initial)
        assert (flow - initial).mean((1, 2)).tolist() == pytest.approx([0.3, 0], abs=0.01)


def test_more_steps_recover_from_a_worse_start():
    first, second, truth = (each[None] for each in swirl())
    model = Model("smooth", 6.0, 0.5)
    few, many = (fit_pairs(first, second, model, initial=0.3 * truth, steps=n) for n in (1, 60))
    assert lab.mean_error(many.flow, truth) < min(0.04, lab.mean_error(few.flow, truth) / 2)


def test_the_fast_mode_is_nearly_as_good():
    assert error(swirl(), fast=True) < 0.025


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 3), (4, 4), (5, 300), (13, 7)])
@pytest.mark.parametrize("guess", [None, 1e30])
@pytest.mark.parametrize("smoothness", [1e-30, 1])
def test_any_size_gives_a_finite_flow(size, guess, smoothness):
    options = {"initial": guess and guess * torch.randn(2, *size), "smoothness": smoothness}
    flow = fr.fit_flow(*torch.rand(2, 2, *size), motion="smooth", steps=2, **options)
    assert flow.shape == (2, *size) and flow.isfinite().all()


@pytest.mark.parametrize("model", ["auto", Model("smooth", 6.0, 0.5)], ids=str)
def test_the_batch_and_the_threads_change_nothing(model):
    size = 180, 200
    pairs = [lab.speckle(size, lab.wave(), seed=1), lab.particles(size, lab.vortex(size, 2))]
    first, second, _ = map(torch.stack, zip(*pairs, strict=True))
    threads, shares = torch.get_num_threads(), []
    try:
        torch.set_num_threads(3)
        together = fit_pairs(first, second, model, progress=shares.append).flow
        torch.set_num_threads(1)
        alone = [fit_pairs(first[n, None], second[n, None], model).flow for n in range(2)]
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(together, torch.cat(alone))
    assert shares == sorted(set(shares)) and shares[-1] == 1


def test_a_given_model_reads_no_value_on_the_host():
    images, known, start = (
        torch.empty(n, c, 20, 24, device="meta") for n, c in ((4, 3), (4, 1), (2, 2))
    )
    descent = smooth.started(Frames(images, known), start, 6.0, 0.5)
    assert smooth.finished(descent, 2, lambda share: None).shape == start.shape
