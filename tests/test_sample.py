"""Sampling at absolute positions, and the flows that are made from others."""

import math

import pytest
import skimage.data
import torch
from torch.nn import functional

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradcheck, gradients, rand, smooth_at


def pixels(height, width):
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack((x, y)).double()


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["border", "zeros", "reflection"])
def test_values_and_gradients_at_positions_of_another_size(device, mode, padding):
    image, positions = rand(2, 2, 7, 6, device=device), smooth_at(2, 2, 3, 19, reach=6) + 3

    def read(image, positions):
        return fr.sample(image, positions, mode=mode, padding=padding)

    expected = oracles.resample(image, positions - pixels(3, 19), mode, padding)
    assert_near(read(image, positions.to(device)), expected, 1e-13)
    gradcheck(read, image, positions.to(device))


@pytest.mark.parametrize("size", [(1031, 1), (1, 1000), (260, 3), (3, 260)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0)])
def test_lists_of_positions_in_any_shape_and_layout(device, size, order):
    def laid_out(tensor):
        stored = tensor.to(device).permute(order).contiguous()
        return stored.permute(*(order.index(axis) for axis in range(4)))

    image, positions, weights = rand(2, 3, 5, 5), smooth_at(2, 2, *size) + 2, rand(2, 3, *size)

    def by_grid(image, positions):
        grid = positions.permute(0, 2, 3, 1) / 2 - 1
        return functional.grid_sample(image, grid, "bilinear", "border", True) * weights

    def read(image, positions):
        return fr.sample(image, positions).mul_(laid_out(weights))

    args = laid_out(image), laid_out(positions)
    expected = by_grid(image, positions), *gradients(by_grid, image, positions)
    for ours, exact in zip((read(*args), *gradients(read, *args)), expected, strict=True):
        assert_near(ours, exact, 1e-11)


def test_precision_does_not_depend_on_the_place_in_a_long_list(device):
    ramp = torch.arange(3.0, device=device).expand(1, 1, 2, 3)
    positions = torch.rand(1, 2, 1, 20_000, device=device)
    assert_near(fr.sample(ramp, positions), positions[:, :1].cpu(), 1e-6)


def test_wild_positions_follow_the_warps_rules(device):
    image = torch.arange(1.0, 7, device=device).view(1, 1, 2, 3)
    positions = torch.tensor([[[[math.nan, math.inf, -1e10]], [[0, 3e38, 0]]]], device=device)
    assert_near(fr.sample(image, positions).flatten(), [math.nan, 6, 1], 1e-6)
    assert_near(fr.sample(image, positions, padding="zeros").flatten(), [math.nan, 0, 0], 0)
    assert all(grad.isfinite().all() for grad in gradients(fr.sample, image, positions))


def test_no_positions_give_no_values(device):
    image, positions = torch.rand(2, 3, 4, 5, device=device), torch.rand(2, 2, 1, 0, device=device)
    assert fr.sample(image, positions).shape == (2, 3, 1, 0)
    assert not gradients(fr.sample, image, positions)[0].any()


def test_composed_affine_flows_are_the_flow_of_the_product(backend_device):
    def flow_of(matrix):
        moved = torch.einsum("ij,jhw->ihw", matrix[:2, :2], pixels(9, 14)) + matrix[:2, 2:, None]
        return (moved - pixels(9, 14))[None].to(backend_device)

    first = torch.tensor([[0.8, 0.1, 0.7], [-0.05, 0.7, 1.2], [0, 0, 1]], dtype=torch.float64)
    second = torch.tensor([[1.1, -0.3, 2], [0.2, 0.9, -3], [0, 0, 1]], dtype=torch.float64)
    assert fr.in_frame(flow_of(first)).all()
    composed = fr.compose_flows(flow_of(first), flow_of(second))
    assert_near(composed, flow_of(second @ first).cpu(), 1e-13)


def test_composition_outside_the_frame_and_in_any_dtype(backend_device):
    first, second = (smooth_at(2, 2, 5, 7, device=backend_device) for _ in range(2))
    gradcheck(fr.compose_flows, first, second)
    narrow = second.bfloat16()
    assert_near(
        fr.compose_flows(first, narrow), first.cpu() + oracles.resample(narrow, first), 1e-13
    )
    rounded_once = fr.compose_flows(first.bfloat16().float(), narrow.float()).bfloat16()
    assert torch.equal(fr.compose_flows(first.bfloat16(), narrow), rounded_once)


def test_true_disparity_warps_the_right_view_onto_the_left():
    left, right, disparity = map(torch.from_numpy, skimage.data.stereo_motorcycle())
    left, right = (view.permute(2, 0, 1)[None] / 255 for view in (left, right))
    flow = fr.disparity_to_flow(disparity[None, None])
    assert_near(flow[0], torch.stack((-disparity, torch.zeros_like(disparity))), 0)
    miss = (fr.resample2d(right, flow) - left).abs().mean(1, keepdim=True)[fr.in_frame(flow)]
    assert miss.mean() < 0.25 * (right - left).abs().mean()


IMAGE, FLOW = torch.zeros(2, 3, 4, 5), torch.zeros(2, 2, 4, 5)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (fr.sample, (IMAGE, FLOW[:1]), "positions must have the batch size of image"),
        (fr.sample, (IMAGE, FLOW.permute(0, 2, 3, 1)), r"positions must .* Use \.permute"),
        (fr.sample, (IMAGE, FLOW.long()), r"Convert it with positions\.float"),
        (fr.sample, (IMAGE[..., :0], FLOW), "image must have pixels to sample"),
        (fr.compose_flows, (FLOW, FLOW[..., :3]), "second must have the shape of first"),
        (fr.compose_flows, (FLOW, IMAGE), r"second must have shape \(N, 2, H, W\)"),
        (fr.disparity_to_flow, (FLOW,), r"disparity must have shape \(N, 1, H, W\)"),
    ],
)
def test_bad_call_is_named(function, args, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(*args)
