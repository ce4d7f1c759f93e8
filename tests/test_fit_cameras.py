"""fit_flow on frames as microscopes and fixed cameras make them."""

import pytest
import torch

import flowrecon as fr
from tests.test_fit import error, shifted, texture


def cells(shift=0.0, moving=None, peak=200):
    """Gaussian blobs under Poisson noise, and the mask of the first ``moving`` of them."""
    y, x = torch.meshgrid(torch.arange(128.0), torch.arange(160.0), indexing="ij")
    rows, columns = torch.meshgrid(
        torch.arange(16.0, 128, 32), torch.arange(16.0, 160, 32), indexing="ij"
    )
    rows, columns = (c.reshape(-1, 1, 1) + 4 * torch.rand(20, 1, 1) for c in (rows, columns))
    moved = columns.clone()
    moved[:moving] += shift
    blobs = [(-((y - rows) ** 2 + (x - c) ** 2) / 18).exp() for c in (columns, moved)]
    first, second = (torch.poisson(peak * each.sum(0, keepdim=True) + 5) for each in blobs)
    return first, second, blobs[0][:moving].sum(0) > 0.3


def test_still_cells_under_shot_noise_do_not_move():
    first, second, on_cells = cells()
    assert error(fr.fit_flow(first, second), 0, 0)[on_cells].mean() < 0.02


@pytest.mark.parametrize("shift", [0.7, 3.0])
def test_cells_that_move_among_still_ones_are_followed(shift):
    first, second, on_cells = cells(shift, moving=3)
    flow = fr.fit_flow(first, second)
    assert error(flow, shift, 0)[on_cells].mean() < 0.3
    assert error(flow, 0, 0)[80:].mean() < 0.02


def test_a_drift_too_faint_for_any_one_cell_is_not_called_zero():
    first, second, on_cells = cells(0.2)
    assert fr.fit_flow(first, second)[0][on_cells].mean() == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize("channels", [1, 3])
def test_noise_on_plain_grey_is_no_motion(channels):
    first, second = (128 + torch.randn(2, channels, 96, 128)).round()
    assert error(fr.fit_flow(first, second), 0, 0).mean() < 0.05


def test_a_plain_ground_does_not_follow_the_thing_on_it():
    first, second = torch.zeros(2, 3, 128, 160)
    first[:, 48:80, 60:92] = second[:, 48:80, 64:96] = texture(32, 32)
    flow = fr.fit_flow(first, second)
    assert error(flow, 4, 0)[48:80, 60:92].mean() < 0.1
    flow[:, 24:104, 36:120] = 0
    assert not flow.any()


def test_a_hot_pixel_does_not_flatten_the_frames():
    first, second = (1000 * image.clone() for image in shifted(3, -2, 60, 80))
    first[:, 9, 11] = second[:, 9, 11] = 65535
    assert error(fr.fit_flow(first, second), 3, -2).mean() < 0.1


@pytest.mark.parametrize(("height", "width", "shift"), [(32, 512, 6), (64, 960, 24), (8, 700, 9)])
@pytest.mark.parametrize("upright", [False, True])
def test_a_narrow_strip_is_followed_along_its_length(height, width, shift, upright):
    scene = texture(height, width + shift)
    first, second = scene[..., shift:], scene[..., :-shift]
    flow = fr.fit_flow(first.mT, second.mT).mT.flip(0) if upright else fr.fit_flow(first, second)
    assert error(flow, shift, 0).mean() < 0.1
