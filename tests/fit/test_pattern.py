"""A sensor's fixed pattern does not hold the flow back, and a still floor is not taken for one."""

import pytest
import torch

import flowrecon as fr
from flowrecon.fit.pattern import without_pattern
from tests.fit.pictures import SIZE, cells, clouds, error, generator, noisy

KINDS = ["offsets", "gains", "columns", "rows", "hot pixels"]


def recorded(pair, kind, strength, seed=0):
    """In counts, with a deviation of ``strength`` for the pattern, and of 1 for the noise."""
    pattern = strength * torch.randn(pair.shape[2:], generator=generator(500 + seed))
    counts = {
        "offsets": 100 * pair + pattern,
        "gains": (100 * pair + 100) * (1 + pattern / 100),
        "columns": 100 * pair + pattern[:1],
        "rows": 100 * pair + pattern[:, :1],
        "hot pixels": 100 * pair + 30 * strength * (pattern > 2.5 * strength),
    }[kind]
    return noisy(counts, 1, seed)


def stretched(pair):
    return (pair - pair.min()) / (pair.max() - pair.min())


def is_left_alone(pair):
    return torch.equal(without_pattern(stretched(pair)), stretched(pair))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("sigma", "size", "shift", "strength", "options", "within"),
    [
        (3, (96, 128), (3, 1), 2, {}, 0.2),
        (3, (64, 80), (-2, 2), 5, {"motion": "objects"}, 0.3),
        (3, (96, 128), (0.4, -0.5), 2, {"motion": "objects"}, 0.1),
        (3, (96, 128), (0.4, -0.5), 3, {"motion": "smooth"}, 0.15),
        (6, (150, 200), (2, -3), 2, {"motion": "objects", "fast": True}, 0.3),
    ],
)
def test_a_pattern_does_not_hold_the_flow(kind, sigma, size, shift, strength, options, within):
    pair = recorded(cells(len(kind), shift, sigma, size), kind, strength, len(kind))
    assert not is_left_alone(pair)
    assert error(fr.fit_flow(*pair, **options), shift) < within


def test_a_pattern_under_flicker_with_unknown_pixels():
    pair = recorded(clouds(0, (1, 1), 4) * torch.tensor([1, 0.5]).view(2, 1, 1, 1), "offsets", 2)
    pair[0, :, :4] = torch.nan
    assert error(fr.fit_flow(*pair, motion="objects"), (1, 1)) < 0.3


@pytest.mark.parametrize("shift", [(0, 0), (0.1, 0), (0.3, 0.4), (1, 0), (-6, 3)])
def test_detail_that_moves_along_is_left_alone(shift):
    for seed, blur in enumerate((0.3, 0.7, 1.5, 4)):
        assert is_left_alone(noisy(clouds(seed, shift, blur), 0.01))
        assert is_left_alone(clouds(seed, shift, blur) + clouds(9, shift, 5))


@pytest.mark.parametrize(
    ("count", "radius", "rim"), [(1, 12, 0.5), (1, 30, 0.5), (1, 20, 4), (12, 6, 1)]
)
@pytest.mark.parametrize("speed", [0.5, 2, 6])
def test_a_fine_floor_under_moving_things_is_left_alone(count, radius, rim, speed):
    y, x = torch.arange(SIZE[0])[:, None], torch.arange(SIZE[1])
    places = 48 + (count > 1) * (torch.rand(2, count, 1, 1, generator=generator(0)) * 110 - 45)
    away = torch.stack([torch.hypot(x - places[0] - by, y - places[1]) for by in (0, speed)])
    things = ((radius - away) / rim).sigmoid().amax(1, keepdim=True)
    for contrast in (0.1, 0.6):
        floor = 0.3 + contrast * torch.rand(SIZE, generator=generator(1))
        assert is_left_alone(noisy(floor * (1 - things) + 0.1 * things, 0.003))


def test_each_pair_of_a_batch_is_mended_on_its_own():
    pairs = [stretched(recorded(cells(0, (2, 2)), kind, 3)) for kind in KINDS] + [clouds(0, (1, 0))]
    together = without_pattern(torch.stack(pairs, 1).flatten(0, 1))
    for n, pair in enumerate(pairs):
        assert torch.equal(together[n :: len(pairs)], without_pattern(pair))
