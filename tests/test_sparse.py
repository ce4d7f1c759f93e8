"""A sparse flow through a resize or a transform: unknown pixels take no part."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon.objective import PairTransform, crop_and_zoom, random_affine
from tests.data import real_file
from tests.helpers import assert_near, gradcheck, rand


def resized(size):
    return lambda flow, valid: fr.resize_sparse_flow(flow, valid, size)


def turned(flow, valid):
    return random_affine(flow, generator=torch.Generator().manual_seed(1)).sparse_flow(flow, valid)


every_way = pytest.mark.parametrize("move", [resized((13, 31)), resized((4, 5)), turned])


def sparse(device="cpu"):
    return rand(2, 2, 7, 10, device=device), rand(2, 1, 7, 10, device=device) < 0.3


@pytest.mark.parametrize("size", [(13, 31), (4, 5), (7, 10), (1, 1)])
def test_resize_is_the_weighted_mean_of_the_known_neighbours(backend_device, size):
    flow, valid = sparse()
    expected, known = torch.zeros(2, 2, *size).double(), torch.zeros(2, 1, *size).bool()
    gain = torch.tensor([size[1] / 10, size[0] / 7], dtype=torch.float64)
    for n, i, j in itertools.product(range(2), *map(range, size)):
        y, x = (i + 0.5) * 7 / size[0] - 0.5, (j + 0.5) * 10 / size[1] - 0.5
        down = 1 - (torch.arange(7.0).double() - min(max(y, 0), 6)).abs()
        along = 1 - (torch.arange(10.0).double() - min(max(x, 0), 9)).abs()
        weights = down.relu()[:, None] * along.relu() * valid[n, 0]
        if weights.sum() >= 0.249:
            known[n, 0, i, j] = True
            expected[n, :, i, j] = gain * (weights * flow[n]).sum((1, 2)) / weights.sum()
    actual = fr.resize_sparse_flow(flow.to(backend_device), valid.to(backend_device), size)
    assert torch.equal(actual[1].cpu(), known)
    assert_near(actual[0], expected, 1e-13)


def test_halving_keeps_every_label():
    valid = rand(2, 1, 12, 20) < 0.1
    flow, known = fr.resize_sparse_flow(torch.full((2, 2, 12, 20), 6.0), valid, (6, 10))
    assert torch.equal(known, functional.max_pool2d(valid.float(), 2).bool())
    assert_near(flow, 3.0 * known.expand_as(flow), 1e-6)


@every_way
@pytest.mark.parametrize("junk", [math.nan, math.inf, 1e9])
def test_unknown_pixels_change_nothing_and_get_no_gradient(move, junk):
    flow, valid = sparse()
    spoilt = flow.masked_fill(~valid, junk).requires_grad_()
    moved, known = move(spoilt, valid.float())
    torch.testing.assert_close((moved, known), move(flow, valid), rtol=0, atol=0)
    assert known.any()
    assert not moved.masked_fill(known, 0).any()
    (grad,) = torch.autograd.grad(moved.sum(), spoilt)
    assert grad.isfinite().all()
    assert not grad.masked_fill(valid, 0).any()


@every_way
def test_gradient_and_half_precision(move):
    flow, valid = sparse()
    gradcheck(lambda flow: move(flow, valid)[0], flow)
    narrow = flow.bfloat16()
    assert torch.equal(move(narrow, valid)[0], move(narrow.float(), valid)[0].bfloat16())


def test_a_flow_known_everywhere_moves_as_a_dense_one():
    flow, valid = rand(2, 2, 7, 10), torch.ones(2, 1, 7, 10, dtype=torch.bool)
    assert_near(
        fr.resize_sparse_flow(flow, valid, (9, 23))[0], fr.resize_flow(flow, (9, 23)), 1e-13
    )
    transform = PairTransform(*(torch.eye(2, 3) + 0.3 * rand(2, 2, 2, 3)))
    moved, known = transform.sparse_flow(flow, valid)
    assert torch.equal(known, transform.mask(valid))
    assert 0 < known.sum() < known.numel()
    assert_near(moved, transform.flow(flow) * known, 1e-13)


def test_a_steady_motion_survives_any_holes_exactly():
    flow = torch.tensor([3.0, -5.0]).double().view(1, 2, 1, 1).expand(4, 2, 20, 30)
    valid, transform = rand(4, 1, 20, 30) < 0.2, random_affine(flow)
    moved, known = transform.sparse_flow(flow * valid, valid)
    assert known.float().mean() > 0.2
    assert_near(moved, transform.flow(flow) * known, 1e-12)


def test_a_zoom_keeps_kittis_labels_and_their_values():
    flow, valid = (t[None] for t in fr.read_flow(real_file("kitti/2012_000045/flow10.png")))
    transform = crop_and_zoom(flow, margin=40)
    moved, known = transform.sparse_flow(flow, valid)
    assert known.float().mean() >= valid[..., 40:-40, 40:-40].float().mean()
    # The yardstick is the nearest label, which blends nothing.
    grid = functional.affine_grid(transform.first.float(), flow.shape, align_corners=False)
    both = functional.grid_sample(torch.cat((flow, valid), 1), grid, "nearest", "border", False)
    nearest = both[:, :2] / transform.first[0].diagonal().float().view(2, 1, 1)
    assert known[both[:, 2:] > 0].all()
    assert fr.epe(moved, nearest, both[:, 2:] > 0) < 0.05


def test_bad_arguments_are_named():
    flow, valid = sparse()
    for move in (resized((4, 5)), turned):
        with pytest.raises(ValueError, match=r"valid must have shape \(2, 1, 7, 10\)"):
            move(flow, valid[:, 0])
        with pytest.raises(TypeError, match=r"valid must be a torch\.Tensor"):
            move(flow, None)
    with pytest.raises(ValueError, match=r"size\[0\] must be at least 1"):
        fr.resize_sparse_flow(flow, valid, (0, 5))
