"""Divergence, vorticity and strain, against closed forms and NumPy's own fits."""

import math

import numpy as np
import pytest
import torch

import flowrecon as fr

FUNCTIONS = fr.divergence, fr.vorticity, fr.strain
MATRIX = torch.tensor([[0.03, -0.2], [0.11, -0.07]], dtype=torch.float64)


def affine(matrix, height=13, width=22, shift=(40.0, -7.0)):
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    flow = torch.einsum("ij,jhw->ihw", matrix, torch.stack((x, y)).double())
    return (flow + torch.tensor(shift).view(2, 1, 1))[None]


def fields(flow, sigma=0, **options):
    others = (function(flow, sigma, **options) for function in FUNCTIONS[1:])
    return torch.cat((fr.divergence(flow, sigma), *others), -3)


def expected(matrix):
    deformation = torch.eye(2) + matrix
    green = (deformation.T @ deformation - torch.eye(2)) / 2
    values = matrix.trace(), matrix[1, 0] - matrix[0, 1], green[0, 0], green[1, 1], green[0, 1]
    return torch.stack(values).view(1, 5, 1, 1)


@pytest.mark.parametrize("size", [(2, 2), (3, 37), (13, 22)])
@pytest.mark.parametrize("sigma", [0, 1e-9, 0.3, 1, 4.5, 100, 1e300])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-5)])
def test_an_affine_flow_is_exact_up_to_the_rim(size, sigma, dtype, tolerance):
    found = fields(affine(MATRIX, *size).to(dtype), sigma)
    assert found.shape == (1, 5, *size) and found.dtype == dtype
    assert (found - expected(MATRIX)).abs().max() < tolerance


@pytest.mark.parametrize("sigma", [0, 2])
@pytest.mark.parametrize("pixel", [(1, 1), (0.5e-6, 2e-6)])
def test_a_rigid_turn_has_no_strain_whatever_the_pixels_shape(sigma, pixel):
    cos, sin = math.cos(0.7), math.sin(0.7)
    turn = torch.tensor([[cos - 1, -sin], [sin, cos - 1]], dtype=torch.float64)
    sides = torch.tensor(pixel, dtype=torch.float64).diag()
    found = fields(affine(sides.inverse() @ turn @ sides), sigma, pixel_size=pixel)
    right = torch.tensor([2 * cos - 2, 2 * sin, 0, 0, 0], dtype=torch.float64).view(5, 1, 1)
    assert (found - right).abs().max() < 1e-9


def test_without_a_window_they_are_numpys_differences():
    flow = torch.randn(3, 2, 7, 10, dtype=torch.float64)
    along_y, along_x = np.gradient(flow.numpy(), axis=(2, 3))
    np.testing.assert_allclose(fr.divergence(flow)[:, 0], along_x[:, 0] + along_y[:, 1], atol=1e-12)
    np.testing.assert_allclose(fr.vorticity(flow)[:, 0], along_x[:, 1] - along_y[:, 0], atol=1e-12)


def test_with_a_window_they_are_those_of_a_weighted_plane():
    flow = torch.randn(2, 9, 12, dtype=torch.float64)
    flow[:, 3:5, 4:8] = math.nan
    found = fields(flow, sigma=3)
    y, x = np.nonzero(flow[0].isfinite().numpy())
    for row, column in zip(y, x, strict=True):
        root = np.exp(-((x - column) ** 2 + (y - row) ** 2) / (4 * 3**2))[:, None]
        design = np.stack((x, y, np.ones_like(x)), 1)
        plane = np.linalg.lstsq(root * design, root * flow[:, y, x].T.numpy(), rcond=None)[0]
        right = expected(torch.from_numpy(plane[:2].T)).flatten()
        torch.testing.assert_close(found[:, row, column], right)


@pytest.mark.parametrize("sigma", [0, 0.5, 5])
@pytest.mark.parametrize("value", [math.nan, math.inf, 1e10])
def test_unknown_vectors_take_no_part_in_values_or_gradients(sigma, value):
    flow = affine(MATRIX)
    unknown = torch.zeros(13, 22, dtype=torch.bool)
    unknown[4:8, 5:9] = unknown[:, -2:] = unknown[10, 14] = True
    flow[0, 1][unknown] = value
    found = fields(flow.requires_grad_(), sigma)
    assert torch.equal(found.isnan(), unknown.expand_as(found))
    assert (found - expected(MATRIX))[..., ~unknown].abs().max() < 1e-9
    found.square().nanmean().backward()
    assert flow.grad.isfinite().all() and flow.grad.any() and not flow.grad[..., unknown].any()


@pytest.mark.parametrize("sigma", [0, 0.4, 3, 1000])
def test_vectors_on_one_line_have_no_derivatives(sigma):
    flow = affine(MATRIX)
    for known in (torch.eye(13, 22), torch.arange(13)[:, None] == 4, torch.zeros(1)):
        assert fields(flow.where(known.bool(), math.nan), sigma).isnan().all()
    assert fields(flow[..., :1], sigma).isnan().all()


@pytest.mark.parametrize("sigma", [0, 1.5])
def test_the_gradients_are_right(sigma):
    flow = torch.randn(2, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: fields(x, sigma, pixel_size=(2, 3)), flow, fast_mode=True
    )


@pytest.mark.parametrize("sigma", [0, 2])
def test_narrow_types_and_autocast_lose_only_the_results_rounding(sigma):
    flow = torch.randn(2, 2, 6, 9).bfloat16()
    right = fields(flow.float(), sigma)
    assert torch.equal(fields(flow, sigma), right.bfloat16())
    with torch.autocast("cpu"):
        assert torch.equal(fields(flow.float(), sigma), right)
    assert fields(flow[:0], sigma).shape == (0, 5, 6, 9)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"flow": torch.zeros(1, 4, 5, 2)}, ValueError, "permute"),
        ({"flow": torch.zeros(1, 2, 4, 5).long()}, TypeError, "float"),
        ({"sigma": -1}, ValueError, "sigma"),
        ({"sigma": math.nan}, ValueError, "sigma"),
        ({"pixel_size": 2}, TypeError, "pixel_size"),
        ({"pixel_size": (1, 0)}, ValueError, "pixel_size"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, cause):
    with pytest.raises(error, match=cause):
        fr.strain(**{"flow": torch.zeros(1, 2, 4, 5), **arguments})
