import math

import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.helpers import smooth_at


def moving_square(device):
    """A square that moves 3 pixels right over a still ground, and the strip that it covers."""
    flow, backward = torch.zeros(2, 1, 2, 12, 20, device=device)
    flow[:, 0, 4:8, 5:10], backward[:, 0, 4:8, 8:13] = 3, -3
    visible = torch.ones(1, 1, 12, 20, device=device)
    visible[..., 4:8, 10:13] = 0
    return flow, backward, visible


@pytest.mark.parametrize("method", ["range", "consistency"])
def test_both_methods_find_the_strip_that_a_square_covers(backend_device, method):
    flow, backward, visible = moving_square(backend_device)
    mask = fr.visibility(flow.requires_grad_(), backward.requires_grad_(), method=method)
    assert not mask.requires_grad
    torch.testing.assert_close(mask.float(), visible)


def test_range_map_is_soft_and_stops_at_one(backend_device):
    backward = torch.zeros(1, 2, 1, 3, device=backend_device)
    backward[0, 0, 0, 0] = 0.25
    assert fr.visibility(-backward, backward).flatten().tolist() == [0.75, 1, 1]


@pytest.mark.parametrize("length", [0.0, 5.0, 300.0])
def test_consistency_tolerates_the_published_miss(backend_device, length):
    # The positive root of miss² = 0.01 (length² + (length - miss)²) + 0.5.
    limit = (math.sqrt(1e-4 * length**2 + 0.99 * (0.02 * length**2 + 0.5)) - 0.01 * length) / 0.99
    direction = torch.tensor([0.6, -0.8], device=backend_device).view(1, 2, 1, 1)
    for share in (0.999, 1.001):
        flows = length * direction, (share * limit - length) * direction
        assert fr.visibility(*flows, method="consistency", padding="border").item() == (share < 1)


@pytest.mark.parametrize("padding", ["zeros", "reflection"])
@pytest.mark.parametrize(
    "tolerance", [(0, 4), (0.2, 0), (0.5, 1), (0.999, 0.5), (1, 0), (1.5, 0.1)]
)
def test_tolerance_sets_the_two_constants(backend_device, tolerance, padding):
    flow, backward = (smooth_at(2, 2, 6, 9, reach=2) for _ in range(2))
    back = oracles.resample(backward, flow, padding=padding)
    lengths = (flow.square() + back.square()).sum(1, keepdim=True)
    expected = (flow + back).square().sum(1, keepdim=True) <= tolerance[0] * lengths + tolerance[1]
    flows = flow.to(backend_device), backward.to(backend_device)
    mask = fr.visibility(*flows, method="consistency", padding=padding, tolerance=tolerance)
    assert torch.equal(mask.cpu(), expected)
    assert 0 < expected.sum() < expected.numel()


def test_vectors_that_are_not_finite_are_not_consistent(backend_device):
    flow = torch.zeros(1, 2, 1, 4, device=backend_device)
    flow[0, 0, 0, :3] = torch.tensor([math.nan, math.inf, 3e38])
    mask = fr.visibility(flow, torch.zeros_like(flow), method="consistency")
    assert mask.flatten().tolist() == [False, False, False, True]


def test_confidence_falls_with_the_miss_and_ends_at_the_frame():
    flow = torch.zeros(1, 2, 3, 4, dtype=torch.float64)
    flow[:, 0] = 1
    expected = torch.tensor([math.exp(-1)] * 3 + [0], dtype=torch.float64).expand(1, 1, 3, 4)
    torch.testing.assert_close(fr.objective.confidence(flow, -0.5 * flow, sigma=0.1), expected)


def test_bad_arguments_are_named():
    flow = torch.zeros(2, 2, 3, 4)
    with pytest.raises(ValueError, match="'range', 'consistency', but got 'fb'"):
        fr.visibility(flow, flow, method="fb")
    with pytest.raises(ValueError, match="backward_flow must have the shape of flow"):
        fr.visibility(flow, flow[:1])
    with pytest.raises(TypeError, match=r"tolerance must be \(relative, absolute\)"):
        fr.visibility(flow, flow, tolerance=0.5)
    with pytest.raises(ValueError, match=r"tolerance\[1\] must be finite and at least 0"):
        fr.visibility(flow, flow, tolerance=(0.01, -1))
