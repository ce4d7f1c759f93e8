"""LKNet's equations, shapes and symmetries."""

import math

import pytest
import torch

from flowrecon.models import LKNet, load_checkpoint, save_checkpoint
from flowrecon.models._proposals import WINDOWS, Pair, around, lucas_kanade, mismatch
from tests.cpu_dataparallel import cpu_data_parallel
from tests.models.test_pwcnet import assert_close


def lively(**options):
    """A network that weighs its proposals unequally, and takes whole steps."""
    model = LKNet(**options)
    with torch.no_grad():
        for stage in (model.coarse, *model.fine):
            stage.gain.fill_(0.2)
            stage.head.weight.normal_(std=0.1)
    return model


def waves(size, u=0.0, v=0.0):
    """A smooth picture that has moved by (u, v), from a formula."""
    y, x = torch.arange(size[0])[:, None] - v, torch.arange(size[1]) - u
    parts = (torch.sin(0.5 * (x * math.cos(k) + y * math.sin(k)) + k * k) for k in range(6))
    return (0.5 + 0.07 * sum(parts))[None, None]


@pytest.mark.parametrize("size", [(64, 80), (61, 75)])
@pytest.mark.parametrize("start", [(0.0, 0.0), (2.0, -1.5)])
def test_every_window_steps_to_a_small_shift_in_the_flows_own_pixels(size, start):
    half = [(side + 1) // 2 for side in size]
    zoom = torch.tensor([size[1] / half[1], size[0] / half[0]])
    start, rest = torch.tensor(start), torch.tensor([0.2, -0.1])
    pair = Pair(waves(size), waves(size, *(start + rest) * zoom))
    steps, _ = lucas_kanade(pair, start.view(1, 2, 1, 1).expand(1, 2, *half))
    assert steps.shape == (1, 2 * len(WINDOWS), 2, *half)
    medians = steps[0, :, :, 6:-6, 6:-6].flatten(2).median(2).values
    torch.testing.assert_close(medians, rest.expand_as(medians), rtol=0, atol=0.025)


def test_a_change_of_brightness_is_no_motion():
    steps, _ = lucas_kanade(
        Pair(waves((40, 40)), waves((40, 40)) + 0.015), torch.zeros(1, 2, 20, 20)
    )
    assert steps.abs().max() < 1e-4


def test_blank_frames_leave_the_flow_as_it_is():
    blank = torch.full((1, 1, 24, 24), 0.5)
    steps, cues = lucas_kanade(Pair(blank, blank), torch.randn(1, 2, 12, 12))
    assert steps.abs().max() < 1e-3 and cues.isfinite().all()


def test_the_neighbours_lie_above_below_left_and_right():
    numbers = torch.arange(35.0).view(1, 1, 5, 7)
    assert around(numbers, 2)[0, :, 0, 2, 3].tolist() == [3, 31, 15, 19]
    assert around(numbers, 2)[0, :, 0, 0, 0].tolist() == [0, 14, 0, 2]


def test_the_true_flow_has_the_least_mismatch_in_each_pair():
    pair = Pair(waves((20, 20)).repeat(2, 1, 1, 1), torch.cat([waves((20, 20), u) for u in (2, 0)]))
    flows = torch.zeros(2, 3, 2, 20, 20)
    flows[:, :, 0] = torch.arange(3.0).view(3, 1, 1)
    assert mismatch(pair, flows)[..., 10, 10].argmin(1).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("frame", "sizes"),
    [
        ((1, 1), [(1, 1), (1, 1)]),
        ((2, 70), [(1, 35), (1, 18)]),
        ((45, 101), [(23, 51), (12, 26), (6, 13)]),
    ],
)
def test_frames_of_any_size_give_a_pyramid(frame, sizes):
    flows = lively(channels=2)(torch.rand(1, 2, 3, *frame))
    assert [flow.shape for flow in flows] == [(1, 4, *size) for size in sizes]
    assert all(flow.isfinite().all() for flow in flows)


def test_a_new_network_gives_zero_flow():
    assert not any(flow.any() for flow in LKNet()(torch.rand(1, 3, 2, 48, 48)))


@torch.no_grad()
def test_each_pair_and_direction_is_estimated_as_if_alone():
    model, clip = lively(bidirectional=True).double(), torch.rand(2, 3, 3, 40, 56).double()
    forward, backward = model(clip)
    alone = model(clip[1:, :, 1:])[0]
    assert alone[0].abs().mean() > 0.01
    assert_close([flow[1:, 2:] for flow in forward], alone)
    assert_close([flow[:1, :2] for flow in backward], model(clip[:1, :, [1, 0]])[0])


def test_the_finest_flow_reaches_every_weight_even_on_tiny_frames():
    model = lively()
    model(torch.rand(1, 3, 2, 16, 16))[0].square().mean().backward()
    assert all(w.grad.any() and w.grad.isfinite().all() for w in model.parameters())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_cast", [False, True])
def test_half_precision_keeps_the_flow_in_float32(dtype, is_cast):
    model = lively(channels=1)
    clip = torch.stack((waves((48, 48)), waves((48, 48), 1.5, 0.5)), 2).to(dtype)
    expected = model(clip.float())[0]
    with torch.autocast("cpu", dtype, enabled=not is_cast):
        flow = model.to(dtype)(clip)[0] if is_cast else model(clip.float())[0]
    assert flow.dtype == torch.float32 and (flow - expected).abs().mean() < 0.01


def test_a_checkpoint_brings_it_back(tmp_path):
    model, clip = lively(channels=1), torch.rand(1, 1, 2, 24, 24)
    save_checkpoint(tmp_path / "net.pt", model)
    assert torch.equal(load_checkpoint(tmp_path / "net.pt")[0](clip)[0], model(clip)[0])


def test_data_parallel_gives_the_flows_and_gradients_of_one_device():
    model, clip = lively().double(), torch.rand(3, 3, 2, 24, 30).double()

    def outcome(network):
        flows = network(clip)
        return flows, torch.autograd.grad(flows[0].square().mean(), list(model.parameters()))

    expected = outcome(model)
    with cpu_data_parallel(2):
        assert_close(outcome(torch.nn.DataParallel(model)), expected)
