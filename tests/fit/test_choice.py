"""The choice between the models, and of the smooth model's strength."""

import json
from itertools import islice
from statistics import median

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from benchmarks import lab_frames as lab
from benchmarks import natural_pairs
from flowrecon.fit.choice import Vote, agreed
from flowrecon.fit.pairs import Model, choose_model
from flowrecon.fit.smooth.strength import Scores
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


def test_the_choice_uses_no_op_that_deterministic_mode_refuses_on_cuda():
    with torch.profiler.profile(record_shapes=True) as profile:
        fr.fit_flow(*beat())
    # Only the median of a whole tensor, which has one argument, gives no indices.
    calls = {(event.name, len(event.input_shapes) > 1) for event in profile.events()}
    assert ("aten::topk", True) in calls
    assert not calls & {(f"aten::{name}", True) for name in ("median", "nanmedian", "kthvalue")}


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


def eddy(at):
    """A vortex of 3 px with a radius of 14 px, in fluid that is otherwise at rest."""
    x, y = (at[0] - 100) / 14, (at[1] - 90) / 14
    return 4.95 * torch.stack((-y, x)) * (-0.5 * (x * x + y * y)).exp()


@pytest.mark.parametrize("lost", [0, 0.15])
def test_an_eddy_in_still_fluid_is_no_object(lost):
    pair = lab.particles((192, 192), eddy, noise=0.01, lost=lost)
    assert choose_model([pair[:2]]).motion == "smooth"


def test_large_particles_that_are_lost_neither_tear_nor_shorten_the_plate():
    size, options = (192, 192), {"density": 0.02, "diameter": 5.5, "noise": 0.01, "lost": 0.1}
    pairs = [lab.particles(size, lab.vortex(size, 4, 0.2), seed=k, **options) for k in range(5)]
    errors = [lab.mean_error(fr.fit_flow(*pair[:2]), pair.truth) for pair in pairs]
    assert median(errors) < 0.08, errors


def still_fibres():
    """Noise slides freely along fibres, so a plate fits much of it."""
    fibres = torch.randn(1, 196, 224)
    for _ in range(2):
        fibres = functional.avg_pool2d(fibres, (3, 17), 1)
    return tuple(torch.poisson((40 + 150 * fibres).clamp_min(1).expand(2, -1, -1, -1)))


@pytest.mark.parametrize("motion", ["auto", "smooth"])
def test_still_fibres_mostly_stay_still(motion):
    speeds = [fr.fit_flow(*still_fibres(), motion=motion).norm(dim=0).mean() for _ in range(10)]
    # About one pair in five is still taken to move, by 0.1 px.
    assert sum(speed < 0.05 for speed in speeds) >= 4, speeds


def test_faint_motion_adds_up_over_pairs_but_the_noise_of_a_still_scene_does_not():
    def chosen(*gains):
        votes = [Vote(False, 1.2, Scores({24.0: 1.0}, gain), at_rest) for gain, at_rest in gains]
        return agreed(votes, "auto").motion

    # Measured on stained tissue at 20 photons, which rests, and then contracts by 0.15 px a frame.
    assert chosen((11, -28), (16, 4), (-3, -19), (24, 7), (3, -22), (-3, -7)) == "objects"
    assert chosen((17, 15), (19, -11), (22, -9), (18, 18), (16, 5), (5, 3)) == "smooth"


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
