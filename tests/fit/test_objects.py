"""The model of objects, by default and in the fast mode."""

import pytest
import torch

import flowrecon as fr
from tests.test_fit import error, shifted, texture


def running_disc(width, u, v, level):
    """Frames of a disc over a faint, still and noisy floor, and the disc's pixels in the first."""
    y, x = torch.meshgrid(torch.arange(96.0), torch.arange(128.0), indexing="ij")
    floor, (left, top) = 150 + 30 * texture(96, 128, 1), 50 + 4 * torch.rand(2)
    distances = [torch.hypot(x - left - k * u, y - top - k * v) for k in (0, 1)]
    discs = [torch.sigmoid(width - 2 * distance) for distance in distances]
    first, second = (floor + disc * (level - floor) + torch.randn(96, 128) for disc in discs)
    return first, second, discs[0] > 0.7


@pytest.mark.parametrize(("width", "u", "v"), [(6, 8, 0), (6, -7, 9), (8, 20, -10), (10, 30, 0)])
@pytest.mark.parametrize("level", [30, 250])
@pytest.mark.parametrize("fast", [False, True])
def test_a_small_animal_that_outruns_its_size_is_followed(width, u, v, level, fast):
    first, second, disc = running_disc(width, u, v, level)
    flow = fr.fit_flow(first, second, fast=fast)
    # At half the size, the disc's rim is a blend with the floor.
    assert error(flow, u, v)[disc].median() < (width / 2 if fast else 0.5)
    assert error(flow, 0, 0)[80:].mean() < 0.02


def test_the_fast_mode_follows_a_thing_that_moves_further_than_its_size():
    first, thing = texture(240, 320), texture(80, 80)
    second = first.clone()
    first[:, 30:110, 20:100] = second[:, 75:155, 141:221] = thing
    flow = fr.fit_flow(first, second, motion="objects", fast=True)
    assert error(flow, 121, 45)[40:100, 30:90].median() < 0.3
    assert error(flow, 0, 0).median() < 0.1


def test_fewer_than_one_spot_in_a_hundred_is_taken_for_its_twin():
    y, x = torch.meshgrid(torch.arange(128), torch.arange(160), indexing="ij")
    grid = torch.cartesian_prod(torch.tensor([30.0, 80, 130]), torch.tensor([30.0, 95]))

    def frame(places, width):
        spots = sum((-((x - a) ** 2 + (y - b) ** 2) / (2 * width**2)).exp() for a, b in places)
        return 0.1 + 0.7 * spots + 0.01 * torch.randn(1, 128, 160)

    leaps = 0
    for width in [2, 3, 4] * 50:
        places, steps = grid + 16 * torch.rand(6, 2) - 8, 2.6 * torch.rand(6, 2) - 1.3
        flow = fr.fit_flow(frame(places, width), frame(places + steps, width), motion="objects")
        columns, rows = places.round().long().T
        leaps += ((flow[:, rows, columns].T - steps).norm(dim=1) > 5).sum()
    assert leaps < 0.01 * 900


def test_refining_reaches_a_flow_that_is_four_pixels_off():
    first, second = shifted(4, -2, 96, 128)
    flow = fr.fit_flow(first, second, motion="objects", initial=torch.zeros(2, 96, 128))
    assert error(flow, 4, -2).median() < 0.1


@pytest.mark.parametrize("smoothness", [1, 4, 30])
def test_more_smoothness_does_not_slow_a_motion(smoothness):
    kx, ky, phase = torch.randn(3, 40, 1, 1)
    y, x = torch.meshgrid(torch.arange(96.0), torch.arange(128.0), indexing="ij")
    first, second = ((0.5 * (kx * (x - u) + ky * y) + 9 * phase).sin().sum(0) for u in (0, 0.6))
    first, second = (frame + 0.5 * torch.randn(1, 96, 128) for frame in (first, second))
    flow = fr.fit_flow(first, second, motion="objects", smoothness=smoothness)
    assert flow[0].mean() == pytest.approx(0.6, rel=0.05)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("refines", [False, True])
def test_threads_and_batches_change_no_bit_of_a_fit(fast, refines):
    first, second = map(
        torch.stack, zip(shifted(4, 1, 150, 90), shifted(-2, 3, 150, 90), strict=True)
    )
    initial = torch.ones(2, 2, 150, 90) if refines else None

    def fitted(threads, pairs):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            given = None if initial is None else initial[pairs]
            return fr.fit_flow(
                first[pairs], second[pairs], motion="objects", fast=fast, initial=given
            )
        finally:
            torch.set_num_threads(before)

    assert torch.equal(fitted(5, slice(None))[1], fitted(1, 1))
