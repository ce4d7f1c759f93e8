"""The choice between the models, and of the smooth model's strength."""

import json
from itertools import islice

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames as lab
from benchmarks import natural_pairs
from flowrecon.fit.pairs import Model, choose_model
from tests.data import real_file

SIZE = 128, 160


def discs(places, radius):
    """How much of each pixel the discs at these (x, y) cover."""
    y, x = torch.meshgrid(*(torch.arange(float(side)) for side in SIZE), indexing="ij")
    covers = [(2 * (radius - torch.hypot(x - px, y - py))).sigmoid() for px, py in places]
    return torch.stack(covers).amax(0, keepdim=True)


def noisy(*frames, noise=0.01):
    return tuple(frame + noise * torch.randn_like(frame) for frame in frames)


def animal(step, radius=4, texture=0.1):
    floor = 0.6 + texture * lab.speckle(SIZE, lab.shift(0), noise=0).first
    return noisy(*(floor.lerp(floor * 0, discs([(x, 48)], radius)) for x in (54, 54 + step)))


def beat(mean=1.0, seed=0, photons=400):
    return lab.tissue(SIZE, lab.contraction(SIZE, mean), seed=seed, photons=photons)[:2]


def cut():
    return beat(seed=5)[0], beat(seed=6)[0]


def blank():
    return torch.zeros(1, *SIZE), torch.zeros(1, *SIZE)


def test_a_model_survives_json_and_reads_well():
    model = choose_model([beat()])
    assert Model(**json.loads(json.dumps(model._asdict()))) == model
    assert str(Model("smooth", 12.0, 0.62)) == "smooth (length 12 px, blur 0.62 px)"
    assert str(Model("objects")) == "objects"


@pytest.mark.parametrize(
    "options", [{"step": 8}, {"step": 1, "radius": 7}, {"step": 4, "texture": 0}], ids=str
)
def test_a_small_animal_is_an_object(options):
    assert choose_model([animal(**options)]).motion == "objects"


@pytest.mark.parametrize("drift", [0, 1.5])
def test_a_few_cells_that_move_among_others_are_objects(drift):
    places = [(x + 7 * (y % 3), y) for x in range(12, 150, 26) for y in range(14, 120, 25)]
    moved = [(x + drift + 1.2 * (k in (7, 18)), y) for k, (x, y) in enumerate(places)]
    assert choose_model([noisy(discs(places, 5), discs(moved, 5))]).motion == "objects"


def test_two_layers_that_slide_apart_are_objects():
    left, right = (lab.speckle(SIZE, lab.shift(0, v), seed=seed) for seed, v in enumerate((2, -2)))
    frames = (torch.cat((left[k][..., :75], right[k][..., 75:]), 2) for k in (0, 1))
    assert choose_model([tuple(frames)]).motion == "objects"


def test_every_natural_pair_has_objects():
    pairs = natural_pairs.pairs(real_file("middlebury").parent)
    chosen = {p.name: choose_model([(p.first, p.second)]).motion for p in pairs}
    assert len(chosen) == 15 and set(chosen.values()) == {"objects"}, chosen


@pytest.mark.parametrize(
    ("name", "motion"),
    [
        ("video/openfield_mouse/m3v1mp4.mp4", "objects"),
        ("video/mirror_mouse/test_vid.mp4", "objects"),
        ("lab/cardiac/beating_crop.tif", "smooth"),
        ("lab/two_photon/example.tif", "smooth"),
    ],
)
def test_real_recordings_get_their_model(name, motion):
    frames = list(islice(fr.read_frames(real_file(name)), 20))
    assert choose_model(zip(frames[::6], frames[1::6], strict=True)).motion == motion


def test_noise_calls_for_more_length_and_blur_and_detail_for_less_length():
    bright, dim = (choose_model([beat(photons=count)]) for count in (4000, 60))
    assert dim.length > 1.3 * bright.length and dim.blur > 2 * bright.blur
    slow, fine = (choose_model([lab.speckle(SIZE, lab.wave(0.3, p))[:2]]) for p in (160, 32))
    assert slow.length > 2 * fine.length > 0


def test_still_pairs_blanks_and_cuts_have_no_say():
    others = [beat(0.0), blank(), cut(), beat(0.0, seed=1)]
    assert choose_model([*others, pair := beat()]) == choose_model([pair]) != Model("objects")
    assert choose_model([*others, animal(6)]).motion == "objects"


def test_one_odd_pair_does_not_outvote_a_recording():
    assert choose_model([*(beat(seed=k) for k in range(5)), animal(6)]).motion == "smooth"


@pytest.mark.parametrize("pairs", [[], [blank()], [beat(0.0)]], ids=["none", "blank", "still"])
def test_without_motion_only_the_caller_can_ask_for_smooth(pairs):
    assert choose_model(pairs) == Model("objects")
    model = choose_model(pairs, "smooth")
    assert model.motion == "smooth" and model.length > 0
