"""A change of the light is undone, and nothing else is taken for one."""

import math

import pytest
import torch

import flowrecon as fr
from flowrecon.fit.flicker import without_flicker
from tests.data import real_file
from tests.fit.pictures import SIZE, cells, clouds, error, generator, noisy

ROWS = torch.arange(SIZE[0])[:, None] * 1.0


def bands(phase):
    return 0.625 + 0.375 * (ROWS * math.tau / 37 + phase).sin()


LIGHTS = {
    "dimmer": (1, 0.7),
    "a quarter": (1, 0.25),
    "four times": (0.25, 1),
    "ramp": (1, 1 - 0.75 * ROWS / SIZE[0]),
    "bands": (bands(0), 1),
    "bands in both": (bands(1), bands(3)),
    "each row": tuple(0.25 + 0.75 * torch.rand(2, SIZE[0], 1, generator=generator(0))),
}


def lit(pair, light):
    return torch.stack([frame * gain for frame, gain in zip(pair, LIGHTS[light], strict=True)])


def is_left_alone(pair):
    pair = (pair - pair.min()) / (pair.max() - pair.min())
    return torch.equal(without_flicker(pair.clone()), pair)


@pytest.mark.parametrize("light", LIGHTS)
@pytest.mark.parametrize(
    ("blur", "shift", "offset", "options"),
    [
        (0.7, (2, 0), 0, {"motion": "objects"}),
        (1.5, (3, -2), 0.3, {}),
        (1.5, (-4, 1), 0, {"motion": "objects", "fast": True}),
        (4, (1.4, 2.3), 0.1, {"motion": "smooth"}),
    ],
)
def test_flicker_leaves_the_flow(light, blur, shift, offset, options):
    pair = noisy(offset + lit(clouds(len(light), shift, blur), light), 0.002)
    assert error(fr.fit_flow(*pair, **options), shift) < 0.1


@pytest.mark.parametrize("light", ["dimmer", "a quarter", "four times", "ramp", "bands"])
def test_cells_on_a_black_ground(light):
    pair = noisy(0.2 + lit(cells(len(light), (2, 1)), light), 0.002)
    assert error(fr.fit_flow(*pair, motion="objects"), (2, 1)) < 0.2


@pytest.mark.parametrize("light", ["a quarter", "bands in both"])
@pytest.mark.parametrize("channels", [2, 3])
def test_colours_and_stains_with_unknown_pixels(light, channels):
    pair = lit(torch.cat([0.2 * c + clouds(c, (2, 1)) for c in range(channels)], 1), light)
    pair[1, :, :3] = pair[0, :, 40:60, :30] = pair[:, 0, ::9, ::7] = torch.nan
    assert error(fr.fit_flow(*pair, motion="objects"), (2, 1)) < 0.1


@pytest.mark.parametrize("light", ["a quarter", "bands", "bands in both"])
@pytest.mark.parametrize("texture", [0, 0.2])
def test_an_animal_moves_and_its_floor_does_not(light, texture):
    x = torch.arange(SIZE[1])
    discs = torch.stack([(9 - torch.hypot(x - 50 - d, ROWS - 40 - d)).sigmoid() for d in (0, 3)])
    floor = 0.6 + texture * clouds(0, (0, 0))
    flow = fr.fit_flow(
        *noisy(lit(floor.lerp(0.3 * clouds(1, (3, 3)), discs[:, None]), light), 1e-3)
    )
    # Under bands, the rows that the animal crosses tell the level of no light only roughly.
    assert error(flow[:, 36:45, 46:55], (3, 3)) < (0.8 if "bands" in light else 0.2)
    assert error(flow[..., 80:], (0, 0)) < 0.05


@pytest.mark.parametrize("light", ["a quarter", "ramp"])
def test_a_natural_pair_keeps_its_accuracy(light):
    folder = real_file("middlebury/RubberWhale")
    pair = torch.stack([fr.read_image(folder / f"frame{n}.png") for n in (10, 11)])
    truth, valid = (x[None, :, 200:296, 100:356] for x in fr.read_flow(folder / "flow10.flo"))
    pair = pair[..., 200:296, 100:356]
    assert is_left_alone(pair)
    steady, flickering = (
        fr.epe(fr.fit_flow(*frames, motion="objects")[None], truth, valid)
        for frames in (pair, lit(pair, light))
    )
    assert flickering < 1.25 * steady


@pytest.mark.parametrize("shift", [(0, 0), (0.3, 0.4), (3, -2), (-9, 6)])
def test_moving_textures_are_left_alone(shift):
    for seed in range(3):
        assert all(is_left_alone(noisy(clouds(seed, shift, blur), 0.01)) for blur in (0.5, 2, 5))
        assert is_left_alone(noisy(cells(seed, shift), 0.01))


@pytest.mark.parametrize("down", [-7, 0.5, 2.5, 12])
@pytest.mark.parametrize("texture", [0, 0.05, 0.5])
def test_stripes_and_horizons_that_move_are_left_alone(down, texture):
    y = torch.stack((ROWS, ROWS - down))[:, None]
    for profile in ((y / 5).sin(), (y / 2).sin(), (y - 50).sigmoid(), (y - 50).sigmoid() + y / 200):
        assert is_left_alone(noisy(profile + texture * clouds(0, (1, down)), 0.003))


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("shape", [(20, 20), (96, 30), (15, 128)])
def test_an_animal_that_enters_a_blank_scene_is_left_alone(level, shape):
    pair = torch.full((2, 1, *SIZE), 0.6)
    pair[1, :, : shape[0], : shape[1]] = level
    assert is_left_alone(noisy(pair, 0.01))


def test_each_pair_of_a_batch_is_mended_on_its_own():
    pairs = [clouds(0, (2, 1)), lit(clouds(1, (2, 1)), "dimmer"), lit(clouds(2, (0, 2)), "bands")]
    together = without_flicker(torch.stack(pairs, 1).flatten(0, 1))
    for n, pair in enumerate(pairs):
        assert torch.equal(together[n::3], without_flicker(pair.clone()))
