"""The ops that judge and mend a flow, against their twins and against mathematics."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional

import flowrecon as fr
from flowrecon._kernels.frame_before import FILL_HIDDEN, ROUND_TRIPS
from flowrecon._kernels.stages import totals
from flowrecon._kernels.uncertainty.background import BACKGROUND
from flowrecon._kernels.uncertainty.cell_errors import CELL_ERRORS
from flowrecon._kernels.uncertainty.evidence import EVIDENCE
from flowrecon._kernels.uncertainty.fall_back import FALL_BACK
from flowrecon._kernels.uncertainty.light import LIGHT
from flowrecon._kernels.uncertainty.pixel_errors import PIXEL_ERRORS
from flowrecon._kernels.uncertainty.residuals import CELL_SQUARE, RESIDUALS
from flowrecon.backend import run
from tests.helpers import assert_near

OPS = {
    "residuals": RESIDUALS,
    "affine residuals": RESIDUALS,
    "light": LIGHT,
    "background": BACKGROUND,
    "evidence": EVIDENCE,
    "fall back": FALL_BACK,
    "cell errors": CELL_ERRORS,
    "pixel errors": PIXEL_ERRORS,
    "round trips": ROUND_TRIPS,
    "fill hidden": FILL_HIDDEN,
}
# In pixels and in cells, these lie below, at and past a vector and a GPU's tile.
SIZES = [(1, 1), (9, 2), (2, 17), (7, 64), (13, 69), (50, 139)]


def waves(size, flow=None):
    """A texture that is known at any place. ``flow`` says where each pixel reads it."""
    y, x = torch.meshgrid(*(torch.arange(float(side)) for side in size), indexing="ij")
    x, y = (x, y) if flow is None else (x + flow[0], y + flow[1])
    kx, ky, phase = torch.randn(3, 20, 1, 1, generator=torch.Generator().manual_seed(0))
    return 0.5 + 0.04 * (0.4 * (kx * x + ky * y) + 9 * phase).sin().sum(0)[None, None]


def constant(size, u, v):
    return torch.tensor([float(u), float(v)]).view(1, 2, 1, 1).repeat(1, 1, *size)


def arguments(name, device, size):
    """Two pairs with a thing that has a plain middle. One drifts faintly, and the other pans."""
    truth = torch.cat((constant(size, 0.05, 0), constant(size, 2, -1)))
    truth[:, 0, size[0] // 4 : size[0] // 2 + 8, size[1] // 4 : size[1] // 2] = -3
    greys = torch.cat([waves(size, flow) for flow in truth] + [waves(size)] * 2)
    greys[..., size[0] // 4 + 4 : size[0] // 2 + 4, size[1] // 4 + 6 : size[1] // 2 - 9] = 0.5
    greys += 0.02 * torch.randn_like(greys)
    flow, known = truth + 0.1 * torch.randn_like(truth), (torch.rand_like(greys) > 0.02).float()
    flow[..., -3:, :5] = 500
    moved = RESIDUALS.call(greys, known, flow, None).twin()
    affine, noise = BACKGROUND.call(moved, size).twin()
    still = RESIDUALS.call(greys, known, affine, None).twin()
    cells = torch.rand_like(moved[:, :4])
    sums = torch.tensor([[4.0, 10, 0, 0], [1.5, 10, 0, 0]]).view(2, 4, 1, 1)
    small = functional.interpolate(-truth / 2, [(side + 1) // 2 for side in size])
    colors, holed = greys * torch.rand(1, 3, 1, 1), flow.masked_fill(known[:2] == 0, torch.nan)
    trips = ROUND_TRIPS.call(colors, holed, small, small).twin()
    args = {
        "residuals": (greys, known, flow, torch.rand(2, 1, 1, 1)),
        "light": (greys * torch.tensor([1, 0.5, 0.3, 1]).view(4, 1, 1, 1), flow),
        "affine residuals": (greys, None, torch.randn(2, 6, 1, 1), None),
        "background": (moved, size),
        "evidence": (moved, still, affine, noise, size),
        "fall back": (flow.clamp(-9, 9), cells, sums, affine),
        "cell errors": (moved,),
        "pixel errors": (
            cells[:, :3],
            sums[:, [0, 1, 1]] * torch.tensor([1, 0.6, 1]).view(3, 1, 1),
            size,
        ),
        "round trips": (colors, holed, small, small[..., ::2, ::2]),
        "fill hidden": (colors, holed, trips, holed.flip(0), torch.full((2, 1, 1, 1), 0.01)),
    }[name]
    return [x.to(device) if torch.is_tensor(x) else x for x in args]


def listed(result):
    return result if isinstance(result, list) else [result]


@pytest.mark.parametrize("name", OPS)
def test_any_size_matches_the_twin(kernel_device, name):
    for size in SIZES:
        args = arguments(name, kernel_device, size)
        found, expected = run(OPS[name], *args), OPS[name].call(*args).twin()
        for ours, twin in zip(listed(found), listed(expected), strict=True):
            rounding = 1e-6 if "residuals" in name else 2e-3
            torch.testing.assert_close(ours, twin, rtol=1e-3, atol=rounding, equal_nan=True)


@pytest.mark.parametrize("name", OPS)
def test_threads_change_no_bit(kernel_device, name):
    size = (300, 20) if name in ("round trips", "fill hidden") else (700, 70)
    args, threads = arguments(name, kernel_device, size), torch.get_num_threads()
    results = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(run(OPS[name], *args))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", OPS)
def test_a_tensor_of_another_shape_is_refused(name):
    args = arguments(name, "cpu", (13, 17))
    for index in (index for index, x in enumerate(args) if torch.is_tensor(x)):
        wrong = args[index].repeat(3, 2, 2, 2)
        with pytest.raises(ValueError, match="must"):
            run(OPS[name], *args[:index], wrong, *args[index + 1 :])


def test_the_residual_is_that_of_scipys_spline(exact_device):
    greys, flow = torch.rand(2, 1, 24, 72), constant((24, 72), 1.3, -0.8)
    sums = run(RESIDUALS, greys.to(exact_device), None, flow.to(exact_device), None)
    y, x = np.mgrid[0.5:24:2, 0.5:72:2]
    first, second = (
        ndimage.map_coordinates(grey[0].numpy(), at, prefilter=False, mode="nearest")
        for grey, at in zip(greys, ((y, x), (y - 0.8, x + 1.3)), strict=True)
    )
    squares = ((second - first) ** 2).reshape(6, 2, 18, 2).mean((1, 3))
    assert_near(sums[0, CELL_SQUARE, 1:, :-1], squares[1:, :-1], 1e-6)


def test_the_light_is_the_ratio_of_the_contrasts(exact_device):
    size = 40, 50
    greys = torch.cat((waves(size, (7, -3)), 0.2 + 0.5 * waves(size))).to(exact_device)
    assert_near(run(LIGHT, greys, constant(size, 7, -3).to(exact_device)).sum(), 2, 0.01)


def test_the_background_is_the_affine_motion_of_most_of_the_texture(exact_device):
    size = 96, 128
    y, x = torch.meshgrid(*((torch.arange(n) + 0.5) * 2 / n - 1 for n in size), indexing="ij")
    flow = torch.stack((3 + x - 0.5 * y, -2 + 0.25 * x + 1.5 * y))
    flow[:, 20:60, 30:90] = -6
    greys = torch.cat((waves(size, flow), waves(size))).to(exact_device)
    sums = run(RESIDUALS, greys, None, flow[None].to(exact_device), None)
    assert_near(run(BACKGROUND, sums, size)[0].flatten(), [3, 1, -0.5, -2, 0.25, 1.5], 0.02)


def test_a_drift_is_measured_whatever_the_flow_says(exact_device):
    size = 96, 128
    greys = torch.cat((waves(size, (0.06, -0.04)), waves(size))) + 0.02 * torch.randn(2, 1, *size)
    greys, zero = greys.to(exact_device), torch.zeros(1, 6, 1, 1, device=exact_device)
    moved, still = (run(RESIDUALS, greys, None, x, None) for x in (zero + 2, zero))
    cells = run(EVIDENCE, moved, still, zero, zero[:, :1] + 1e-3, size)
    assert_near(cells.mean((0, 2, 3))[[0, 2, 3]], [0, 0.06, -0.04], 0.02)


def test_a_common_offset_is_the_error_of_every_pixel(exact_device):
    size = 64, 80
    greys = torch.cat((waves(size, (2, 1)), waves(size))).to(exact_device)
    flow = constant(size, 2.3, 0.6).to(exact_device)
    cells = run(CELL_ERRORS, run(RESIDUALS, greys, None, flow, None))
    assert_near(run(PIXEL_ERRORS, cells, totals(cells), size).median(), 0.5, 0.05)


def test_falling_back_blends_the_flow_with_the_affine_motion_and_the_drift(exact_device):
    flow, cells = torch.rand(1, 2, 8, 40), torch.zeros(1, 4, 2, 10)
    cells[:, 0, :, :5], cells[:, 3] = 1, 0.25
    affine, sums = torch.tensor([1.0, 20, 0, 0, 0, 0]).view(1, 6, 1, 1), torch.zeros(1, 4, 1, 1)
    found = run(FALL_BACK, *(x.to(exact_device) for x in (flow, cells, sums, affine)))
    assert_near(found[..., :20], flow[..., :20], 0)
    assert_near(found[0, 0, 0, 21:], torch.arange(21, 40) - 18.5, 1e-5)
    assert_near(found[0, 1, :, 21:], torch.full((8, 19), 0.25), 1e-6)


def test_the_round_trips_are_those_of_the_public_warp(exact_device):
    images, flow = torch.rand(2, 3, 12, 40), torch.rand(1, 2, 12, 40)
    backward, past = constant((6, 10), -0.25, 1), torch.rand(1, 2, 3, 20)
    trips = run(ROUND_TRIPS, *(x.to(exact_device) for x in (images, flow, backward, past)))
    miss = (flow + constant((12, 40), -1, 2)).norm(dim=1, keepdim=True)
    mismatch = (fr.resample2d(images[1:], flow) - images[:1]).abs().mean(1, keepdim=True)
    expected = torch.cat((fr.resize_flow(past, (12, 40)), miss, mismatch), 1)
    assert_near(trips[..., :-1, :-1], expected[..., :-1, :-1], 1e-4)


def test_a_hidden_strip_takes_the_present_flow_of_the_side_whose_past_it_shares(exact_device):
    flow, trips = constant((8, 48), 1, 0), torch.zeros(1, 4, 8, 48)
    flow[:, 0, :, :28] = 6  # a thing of 24 columns, and 4 that it will cover
    trips[:, 0, :, :24], trips[:, 2, :, 24:28] = -9, 20
    args = torch.zeros(2, 1, 8, 48), flow, trips, torch.zeros_like(flow), torch.ones(1, 1, 1, 1)
    found = run(FILL_HIDDEN, *(x.to(exact_device) for x in args))
    flow[:, 0, :, 24:] = 1
    assert_near(found, flow, 0.05)
