"""A large thing on blank ground does not tear a plate, and yet the ground must rest."""

import math

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames as lab
from flowrecon.fit.pairs import choose_model, fit_pairs
from tests.fit.pictures import clouds, error, generator, noisy

SIZE = 144, 192


def depth(right=0.0):
    """How far each pixel lies inside an ellipse that covers a sixth of the frame."""
    y, x = torch.meshgrid(*(torch.arange(float(side)) for side in SIZE), indexing="ij")
    return 30 - torch.hypot((x - 90 - right) / 1.6, y - 75)


def animal(step, bedding=0.0, walls=False):
    floor = 0.75 + bedding * clouds(1, (0, 0), size=SIZE)
    if walls:
        floor[..., :5, :] = floor[..., -5:, :] = floor[..., :5] = floor[..., -5:] = 0.4
    cover = torch.stack([(2 * depth(right)).sigmoid()[None] for right in (0, step)])
    return noisy(floor.lerp(0.6 * clouds(0, (step, 0), size=SIZE), cover), 0.015)


def cluster(step, photons=100):
    """Bright cells in that ellipse, on neuropil that is a tenth as bright. All of it shifts."""
    y, x = torch.meshgrid(*(torch.arange(float(side)) for side in SIZE), indexing="ij")
    turn, area, light = torch.rand(3, 25, 1, 1, generator=generator(0))
    x = x - 90 - 45 * area.sqrt() * (2 * torch.pi * turn).cos()
    y = y - 75 - 30 * area.sqrt() * (2 * torch.pi * turn).sin()
    distances = torch.stack([torch.hypot(x - by[0], y - by[1]) for by in ((0, 0), step)])
    cells = ((0.4 + 0.6 * light) * (-((distances / 4.5) ** 3)).exp()).sum(1, keepdim=True)
    pair = cells + 0.05 + 0.1 * clouds(3, step, 3, SIZE)
    return torch.poisson(photons * pair, generator(0)) / photons


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    ("step", "options"), [(1, {}), (4, {}), (2, {"bedding": 0.04}), (2, {"walls": True})], ids=str
)
def test_the_floor_around_a_large_animal_rests(step, options, fast):
    flow = fr.fit_flow(*animal(step, **options), fast=fast)
    assert error(flow[:, depth() > 2][..., None], (step, 0)) < 0.1
    assert flow[:, depth() < -12].norm(dim=0).mean() < 0.02 * step


def test_a_recordings_model_rests_the_floor_in_each_pair_of_a_batch():
    model = choose_model([animal(2)])
    assert str(model).endswith("on still ground")
    steps = 0.1, 3
    flows = fit_pairs(*torch.stack([animal(step) for step in steps], 1), model).flow
    for flow, step in zip(flows, steps, strict=True):
        assert error(flow[:, depth() > 2][..., None], (step, 0)) < 0.05
        assert flow[:, depth() < -12].norm(dim=0).mean() < 0.02 * step


def test_the_smooth_model_that_is_asked_for_continues_over_the_floor():
    assert error(fr.fit_flow(*animal(2), motion="smooth"), (2, 0)) < 0.5


def test_a_blank_sky_moves_with_the_landscape_under_it():
    pair = clouds(0, (2, 0), size=SIZE)
    pair[..., :80, :] = 0.8
    assert error(fr.fit_flow(*noisy(pair, 0.015))[:, :80], (2, 0)) < 0.5


def test_a_shadow_does_not_take_the_floor_along():
    shadows = torch.stack([((depth(right + 8) + 10) / 4).sigmoid()[None] for right in (0, 3)])
    flow = fr.fit_flow(*animal(3) * (1 - 0.3 * shadows))
    assert flow[:, depth() < -25].norm(dim=0).mean() < 0.1


@pytest.mark.parametrize("contrast", [0.02, 0.06])
def test_dim_tissue_moves_with_a_bright_patch_of_it(contrast):
    gains = torch.stack([contrast + (2 * depth(right)).sigmoid()[None] for right in (0, 2)])
    pair = noisy(0.5 + gains * (clouds(0, (2, 0), size=SIZE) - 0.5), 0.01)
    assert error(fr.fit_flow(*pair), (2, 0)) < 0.3


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("step", [(1, 0), (-2, 1.5)], ids=str)
def test_dim_neuropil_moves_with_a_bright_cluster_of_cells(step, fast):
    assert error(fr.fit_flow(*cluster(step), fast=fast), step) < 0.3 * math.hypot(*step)


def test_the_pairs_in_which_the_neuropil_shows_its_motion_speak_for_the_recording():
    faint = [cluster(step) for step in ((0.2, 0), (0, -0.2))]
    model = choose_model([*faint, cluster((0, 2))])
    assert model.motion == "smooth" and not model.ground_rests


def test_noisy_tissue_is_no_ground_where_its_motion_is_faint():
    size = 192, 256
    pair = lab.tissue(size, lab.contraction(size, 2, 0.15), photons=20, seed=20)
    model = choose_model([pair[:2]])
    assert model.motion == "smooth" and not model.ground_rests
