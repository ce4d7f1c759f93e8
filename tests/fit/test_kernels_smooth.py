"""The ops of the smooth model, against their twins and against independent oracles."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from flowrecon import backend
from flowrecon._kernels import stages
from flowrecon._kernels.smooth import sums
from flowrecon._kernels.smooth.band_pass import BAND_PASS
from flowrecon._kernels.smooth.bends import BENDS
from flowrecon._kernels.smooth.equations import NORMAL_EQUATIONS
from flowrecon._kernels.smooth.misfit import MISFIT
from flowrecon._kernels.smooth.spline import SPLINE
from flowrecon._kernels.smooth.thin_plate import THIN_PLATE

TAPS = [0.3, 0.2, -0.1, 0.1, 0.05, -0.04, 0.03, 0.02, -0.01]
SIZES = [(1, 1), (2, 3), (9, 1), (5, 8), (4, 17), (22, 35)]


def cell_sums(batch, size):
    """Sums as a frame could give them, whose matrices are positive."""
    gx, gy, residual = torch.randn(3, batch, 5, *size)
    terms = gx * gx, gx * gy, gy * gy, gx * residual, gy * residual, gx * gx, residual**2
    return torch.stack([term.sum(1) for term in (*terms, torch.full_like(gx, 3))], 1)


def calls(size):
    images, cells = [torch.rand(2, channels, *size) for channels in (3, 3, 6)], cell_sums(2, size)
    flow, totals = 2 * torch.randn(2, 2, *size), stages.totals(cells)
    wild = torch.where(torch.rand_like(flow) < 0.1, 1e20 * flow, flow)
    wild[0, 0, 0, 0] = torch.nan
    known, grid = (torch.rand(4, 1, *size) > 0.1).float(), torch.randn(2, 2, 3, 5)
    return [
        (BAND_PASS, images[0], TAPS, False),
        (BAND_PASS, images[0].mT, TAPS, True),
        (SPLINE, grid, size, (size[0] + 3, size[1])),
        (SPLINE, flow, (7, 19), (7, 19)),
        (BENDS, flow),
        (NORMAL_EQUATIONS, *images, 0.1 * flow + 1, None, None),
        (NORMAL_EQUATIONS, *images, wild, known, totals / 50),
        (MISFIT, cells, totals, flow, grid, False),
        (MISFIT, cells, totals, flow, flow.flip(1), True),
        (MISFIT, cells[:1], totals[:1], flow[:1], grid, True),
        (THIN_PLATE, cells, totals, flow, None, 0.7, 1, False),
        (THIN_PLATE, cells, totals, flow, torch.rand(2, 1, *size), 0.2, 6, True),
    ]


def run(device, op, *args):
    return backend.run(op, *(a.to(device) if torch.is_tensor(a) else a for a in args)).cpu()


def ramp(size):
    """An affine flow, with the pixel's centre at half-integer coordinates."""
    y, x = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in size), indexing="ij")
    return torch.stack((1 + 2 * x - 3 * y, 0.5 * x + y))[None]


@pytest.mark.parametrize("size", SIZES)
def test_every_op_matches_its_twin(kernel_device, size):
    for op, *args in calls(size):
        expected = op.call(*args).twin()
        atol = 2e-5 * max(expected.abs().max().item(), 1)
        torch.testing.assert_close(run(kernel_device, op, *args), expected, rtol=1e-4, atol=atol)


def test_no_result_depends_on_the_number_of_threads():
    threads, results, chosen = torch.get_num_threads(), [], calls((150, 131))
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append([run("cpu", *call) for call in chosen])
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("index", [0, 2, 4, 6, 8, 10])
def test_each_op_is_well_registered_and_refuses_a_wrong_tensor(index):
    op, *args = calls((5, 6))[index]
    torch.library.opcheck(op.registered, args, test_utils=("test_schema", "test_faketensor"))
    for place in (place for place, arg in enumerate(args) if torch.is_tensor(arg)):
        for wrong in (args[place].double(), args[place][:0], args[place][0]):
            with pytest.raises(ValueError, match="must"):
                op.registered(*args[:place], wrong, *args[place + 1 :])


def test_the_band_pass_is_scipys_filter_less_its_mean(exact_device):
    image = torch.rand(1, 1, 21, 30)
    expected = image[0, 0].numpy()
    for axis in (0, 1):
        expected = ndimage.correlate1d(expected, TAPS[:0:-1] + TAPS, axis, mode="nearest")
    expected = torch.from_numpy(expected)[None, None]
    mean = torch.from_numpy(ndimage.uniform_filter(image[0, 0].numpy(), 17, mode="nearest"))
    torch.testing.assert_close(run(exact_device, BAND_PASS, image, TAPS, False), expected)
    found = run(exact_device, BAND_PASS, image, TAPS, True)
    torch.testing.assert_close(found, torch.cat((expected, image), 1) - mean)


def test_the_spline_is_scipys_inside_and_affine_up_to_the_rim(exact_device):
    grid = torch.randn(1, 1, 6, 7)
    places = np.mgrid[:24, :28] / 4 - 0.375
    expected = ndimage.map_coordinates(grid[0, 0].numpy(), places, order=2, prefilter=False)
    found = run(exact_device, SPLINE, grid, (24, 28), (24, 28))[0, 0]
    torch.testing.assert_close(found[4:-4, 4:-4], torch.from_numpy(expected)[4:-4, 4:-4])
    found = run(exact_device, SPLINE, ramp((2, 5)), (9, 20), (11, 23))
    torch.testing.assert_close(found, ramp((11, 23))[..., :9, :20])


def test_the_bends_of_a_quadric_are_its_squared_second_derivatives(exact_device):
    y, x = torch.meshgrid(torch.arange(9.0), torch.arange(12.0), indexing="ij")
    found = run(exact_device, BENDS, torch.stack((x * x + 3 * x * y, 2 * y * y - x))[None])
    torch.testing.assert_close(found[..., 3:-3, 3:-3], torch.full((1, 1, 3, 6), 4 + 2 * 9 + 16.0))


def test_the_residual_is_that_of_scipys_quintic_spline(exact_device):
    first, coefficients = torch.rand(2, 1, 1, 28, 32)
    flow = 0.9 * torch.rand(1, 2, 28, 32) - 0.45
    known = torch.zeros(2, 1, 28, 32)
    known[0, :, 8:16, 12:20] = known[1] = 1  # so small that each window holds all of it
    places = np.mgrid[:28, :32] + flow[0].flip(0).numpy()
    warped = ndimage.map_coordinates(coefficients[0, 0].numpy(), places, order=5, prefilter=False)
    residual = (torch.from_numpy(warped) - first[0, 0])[8:16, 12:20]
    residual -= residual.mean()
    guide = 2 * torch.arange(32.0) - 3 * torch.arange(28.0)[:, None]
    found = run(
        exact_device,
        NORMAL_EQUATIONS,
        first,
        coefficients,
        guide.expand(1, 2, -1, -1),
        flow,
        known,
        None,
    )
    total, squares = (r.view(2, 4, 2, 4).sum((1, 3)) for r in (residual, residual**2))
    ones = torch.full_like(total, 16)
    expected = torch.stack((4 * ones, -6 * ones, 9 * ones, -2 * total, 3 * total, squares, ones))
    inner = found[0, [0, 1, 2, 3, 4, 6, 7], 2:4, 3:5]
    torch.testing.assert_close(inner, expected, rtol=1e-4, atol=1e-4)
    assert found[0, sums.COUNT].sum() == 64


def test_the_misfit_vanishes_at_the_flow_that_meets_the_equations(exact_device):
    size = 6, 9
    cells, truth, start = (
        cell_sums(1, size).repeat(2, 1, 1, 1),
        ramp(size),
        torch.randn(1, 2, *size),
    )
    change = truth - start
    cells[:, 3:5] = cells[:, :2] * change[:, :1] + cells[:, 1:3] * change[:, 1:]
    cells[:, sums.SLOPE] = cells[:, sums.XX] + cells[:, sums.YY]
    arguments = (
        cells,
        stages.totals(cells),
        start.repeat(2, 1, 1, 1),
        ramp((3, 4)).repeat(2, 1, 1, 1),
    )
    whole, folds = (run(exact_device, MISFIT, *arguments, flag) for flag in (False, True))
    assert whole[:, 3:].abs().max() < 1e-4
    # One fold sees each cell and the other scores it. Its squares fall by change J change.
    assert torch.equal(folds[:, 0] > 0, folds[:, 5].flip(0) < 0)
    assert (folds[0, 0] > 0).diff(dim=0).all() and (folds[0, 0] > 0).diff(dim=1).all()
    pushed = whole[0, :2] * change[0, :1] + whole[0, 1:3] * change[0, 1:]
    torch.testing.assert_close(
        folds[:, 5].sum(0), -(change[0] * pushed).sum(0), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("adapts", [False, True])
def test_the_plate_ends_where_its_energy_has_no_gradient(exact_device, adapts):
    size, stiffness = (5, 9), 0.3
    cells, start, bends = cell_sums(1, size), torch.randn(1, 2, *size), torch.rand(1, 1, *size)
    arguments = cells, stages.totals(cells), start, bends if adapts else None, stiffness, 40, False
    flow = start
    for _ in range(4):  # each call starts from the last, with the equations moved there
        du, dv = (flow - start).split(1, 1)
        moved = cells.clone()
        moved[:, 3:5] -= cells[:, :2] * du + cells[:, 1:3] * dv
        flow = run(exact_device, THIN_PLATE, moved, arguments[1], flow, *arguments[3:])
    flow.requires_grad_()
    (du, dv), (xx, xy, yy, bx, by, _, _, count) = (flow - start)[0], cells[0]
    misfit = xx * du * du + 2 * xy * du * dv + yy * dv * dv - 2 * (bx * du + by * dv)
    k = stiffness * (1.25 / (bends / bends.mean() + 0.25) if adapts else torch.ones_like(bends))
    corners = (k[..., 1:, 1:] + k[..., :-1, 1:] + k[..., 1:, :-1] + k[..., :-1, :-1]) / 4
    energy = misfit.sum() * count.sum() / 8 / (xx + yy).sum()
    energy += (k[..., 1:-1, :] * flow.diff(2, 2) ** 2).sum() + (
        k[..., 1:-1] * flow.diff(2, 3) ** 2
    ).sum()
    energy += 2 * (corners * flow.diff(1, 2).diff(1, 3) ** 2).sum()
    assert torch.autograd.grad(energy, flow)[0].abs().max() < 5e-3
