"""The fall back on the background's motion, for flows that are wrong in known ways."""

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames
from flowrecon.cli.demo import motorcycle
from flowrecon.fit.pairs import settled
from tests.data import real_file
from tests.test_fit import error, texture


def fallen_back(first, second, flow):
    return settled(first[None], second[None], flow[None]).flow[0]


def nonsense(height, width, size):
    return size * 4 * (texture(height, width, 2) - 0.5)


def disc(size, x, radius):
    rows, columns = (torch.arange(float(side)) for side in size)
    return (2 * (radius - torch.hypot(rows[:, None] - size[0] / 2, columns - x))).sigmoid()[None]


def animal_on_a_floor():
    fur, frames = texture(160, 203, 1) - 0.3, []
    for shift in (0, 3):
        floor = 0.7 + 0.01 * torch.randn(1, 160, 200)
        frames.append(floor.lerp(fur[..., 3 - shift :][..., :200], disc((160, 200), 90 + shift, 6)))
    return *frames, disc((160, 200), 90, 6)[0] > 0.5, disc((160, 200), 91, 20)[0] < 0.5


@pytest.mark.parametrize("size", [0, 30])
def test_a_blank_floor_rests_whatever_the_estimator_said(size):
    first, second, animal, floor = animal_on_a_floor()
    flow = nonsense(160, 200, size) * floor
    flow[0] += 3
    flow = fallen_back(first, second, flow)
    assert error(flow, 3, 0)[animal].mean() < 0.01
    assert error(flow, 0, 0)[floor].mean() < 0.01


def test_rafts_flow_on_a_blank_floor_comes_to_rest():
    first, second, animal, floor = animal_on_a_floor()
    network = fr.models.RAFT.from_published(real_file("weights/raft-small.pth"))
    rough = fr.models.estimate_flow(network, first.expand(3, -1, -1), second.expand(3, -1, -1))
    flow = fallen_back(first, second, rough)
    assert error(flow, 0, 0)[floor].mean() < 0.02
    assert error(flow, 3, 0)[animal].mean() < error(rough, 3, 0)[animal].mean() + 0.1


def test_a_blank_region_moves_with_the_camera():
    scene = texture(130, 170, 1)
    scene[:, 30:100, 40:130] = 0.5
    first, second = (x + 0.01 * torch.randn_like(x) for x in (scene[:, 2:, 4:], scene[:, :-2, :-4]))
    flow = torch.tensor([4.0, 2]).view(2, 1, 1).repeat(1, 128, 166)
    flow[:, 40:90, 50:115] = nonsense(50, 65, 20)
    assert error(fallen_back(first, second, flow), 4, 2)[40:90, 50:115].mean() < 0.1


@pytest.mark.parametrize("contrast", [0, 0.5])
def test_the_inside_of_a_large_plain_thing_keeps_its_flow(contrast):
    size, floor = (200, 260), 0.7 + contrast * (texture(200, 260, 1) - 0.5)
    before, after = disc(size, 120, 50), disc(size, 124, 50)
    first, second = (floor * (1 - x) + 0.005 * torch.randn(1, *size) for x in (before, after))
    flow = torch.cat((4.0 * (before > 0.5), 0 * before))
    assert error(fallen_back(first, second, flow), 4, 0)[before[0] > 0.5].mean() < 0.2


def test_a_small_fast_disc_keeps_its_flow():
    size, floor = (96, 128), 0.6 + 0.1 * texture(96, 128, 1)
    before, after = disc(size, 54, 3), disc(size, 62, 3)
    first, second = (floor * (1 - x) + 0.004 * torch.randn(1, *size) for x in (before, after))
    flow = torch.cat((8.0 * (before > 0.2), 0 * before))
    assert error(fallen_back(first, second, flow), 8, 0)[before[0] > 0.7].mean() < 0.1


def test_slow_motion_under_noise_is_not_zeroed():
    size = 256, 256
    first, second, truth = lab_frames.tissue(size, lab_frames.contraction(size, 0.15), photons=1000)
    flow = fallen_back(first, second, nonsense(*size, 1))
    assert (flow * truth).sum() > 0.5 * truth.square().sum()


@pytest.mark.parametrize("light", [1, 0.25])
def test_a_scene_with_depth_keeps_every_vector_in_any_light(light):
    first, second = motorcycle()[:2]
    flow = fr.fit_flow(first, second, motion="objects", fast=True) + 0.01
    assert torch.equal(fallen_back(first, light * second, flow), flow)
