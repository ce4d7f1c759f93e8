"""PWCNet's shapes, symmetries and fit with torch's tools."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn

import flowrecon as fr
from flowrecon.models import PWCNet, pwcnet
from tests.cpu_dataparallel import cpu_data_parallel

SIZES = ["small", "paper"]


def lively(size, **options):
    """A network whose flows are pixels long, so that its warps matter."""
    model = PWCNet(size, **options)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.Conv2d) and module.weight.shape[::2] == (2, 3):
                module.weight *= 20
    return model


@pytest.fixture(scope="module", params=SIZES)
def model(request):
    torch.manual_seed(0)
    return lively(request.param, bidirectional=True)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_the_full_size_has_the_papers_number_of_parameters():
    with torch.device("meta"):
        assert round(sum(p.numel() for p in PWCNet().parameters()), -4) == 8_750_000


@pytest.mark.parametrize(
    ("size", "frame", "finest", "levels"),
    [
        ("small", (1, 1), (4, 4), 3),
        ("small", (37, 50), (12, 16), 3),
        ("paper", (1, 70), (16, 32), 5),
    ],
)
def test_frames_of_any_size_give_a_pyramid(size, frame, finest, levels):
    flows = PWCNet(size, channels=1)(torch.rand(1, 1, 3, *frame))
    assert [f.shape for f in flows] == [(1, 4, *(s >> i for s in finest)) for i in range(levels)]
    assert all(flow.isfinite().all() for flow in flows)


@torch.no_grad()
def test_each_pair_and_direction_is_estimated_as_if_alone(model):
    clip = torch.rand(2, 3, 3, 40, 56)
    clip[0] *= 0.1
    forward, backward = model(clip)
    alone = model(clip[1:, :, 1:])[0]
    assert alone[0].abs().mean() > 0.01
    assert_close([flow[1:, 2:] for flow in forward], alone)
    assert_close([flow[:1, :2] for flow in backward], model(clip[:1, :, [1, 0]])[0])


@torch.no_grad()
def test_stacked_frames_and_one_direction_give_the_same_flows():
    model, clip = lively("small", bidirectional=True), torch.rand(2, 3, 3, 20, 30)
    forward, _ = model(clip)
    model.bidirectional = False
    assert_close(model(clip.transpose(1, 2).flatten(1, 2)), forward)


def test_both_directions_share_one_pass_over_the_frames(model):
    seen = []
    with model.encoder[0].register_forward_hook(lambda _, x, y: seen.append(len(y))):
        model(torch.rand(1, 3, 2, 16, 16))
    assert seen == [2]


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_the_losses_take_the_pyramid_and_reach_every_parameter(model, dtype):
    clip = torch.rand(1, 3, 2, 40, 72)
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        flows, backward_flows = model(clip)
    assert {flow.dtype for flow in flows} == {torch.float32}
    assert fr.Reconstructor()(clip, flows).reconstructions[0].shape[2:] == flows[0].shape[2:]
    loss = fr.UnsupervisedLoss()(clip, flows, backward_flows).mean()
    for gradient in torch.autograd.grad(loss, list(model.parameters())):
        assert gradient.isfinite().all() and gradient.any()


def test_blank_frames_give_finite_gradients():
    model, clip = PWCNet("small"), torch.full((1, 3, 2, 20, 30), 0.5)
    fr.UnsupervisedLoss()(clip, model(clip)).mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_backends_agree(model, backend_device):
    """In float64, which a GPU does not round to TF32."""
    clip = torch.rand(1, 3, 2, 40, 56, dtype=torch.float64)

    def outcome(device):
        network = copy.deepcopy(model).to(device, torch.float64)
        flows = network(clip.to(device))[0]
        loss = sum((flow * flow.detach().sin()).mean() for flow in flows)
        return flows, torch.autograd.grad(loss, list(network.parameters()))

    with fr.use_backend("reference"):
        expected = outcome("cpu")
    found = outcome(backend_device)
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-9, check_device=False)


def test_a_benchmark_can_swap_the_two_ops(model):
    with (
        mock.patch.object(pwcnet, "resample2d", wraps=fr.resample2d) as warp,
        mock.patch.object(pwcnet, "correlation", wraps=fr.correlation) as volume,
    ):
        levels = len(model(torch.rand(1, 3, 2, 16, 16))[0])
    assert (warp.call_count, volume.call_count) == (levels - 1, levels)


def test_data_parallel_gives_the_flows_and_gradients_of_one_device(model):
    clip = torch.rand(3, 3, 2, 20, 30)

    def outcome(network):
        flows = network(clip)
        loss = sum(flow.square().mean() for side in flows for flow in side)
        return flows, torch.autograd.grad(loss, next(model.parameters()))

    expected = outcome(model)
    with cpu_data_parallel(2):
        assert_close(outcome(nn.DataParallel(model)), expected)


@pytest.mark.parametrize(
    "shape", [(1, 3, 8, 8), (1, 7, 8, 8), (1, 3, 1, 8, 8), (1, 2, 3, 8, 8), (1, 6, 0, 8), (6, 8, 8)]
)
def test_a_clip_of_the_wrong_shape_is_named(shape):
    with pytest.raises(ValueError, match=r"clip must be \(N, 3, T, H, W\)"):
        PWCNet("small")(torch.rand(shape))


def test_bytes_and_unknown_sizes_are_refused():
    with pytest.raises(TypeError, match=r"clip\.float\(\) / 255"):
        PWCNet("small")(torch.zeros(1, 6, 8, 8, dtype=torch.uint8))
    with pytest.raises(ValueError, match="size must be one of 'paper', 'small'"):
        PWCNet("large")
