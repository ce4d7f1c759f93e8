"""RAFT's shapes, symmetries and fit with torch's tools."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import flowrecon as fr
from flowrecon.models import RAFT
from tests.cpu_dataparallel import cpu_data_parallel
from tests.distributed import in_one_process
from tests.helpers import gradients
from tests.models.published import state_dict


def lively(size, **options):
    """A network whose flows are pixels long, so that its lookups matter."""
    return RAFT.from_published(state_dict(f"princeton_{size}"), **{"iterations": 2, **options})


@pytest.fixture(scope="module", params=["small", "large"])
def model(request):
    return lively(request.param, bidirectional=True)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("size", "count"), [("large", 5_257_536), ("small", 990_162)])
def test_each_size_has_the_papers_number_of_parameters(size, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in RAFT(size).parameters()) == count


@pytest.mark.parametrize(
    ("frame", "padding"), [((67, 70), (1, 1, 2, 3)), ((1, 64), (0, 0, 31, 32))]
)
@torch.no_grad()
def test_frames_of_any_size_are_padded_with_their_edge_and_cropped(model, frame, padding):
    clip, (left, _, top, _) = torch.rand(1, 6, *frame), padding
    padded = model(functional.pad(clip, padding, "replicate"))[0]
    expected = [flow[..., top : top + frame[0], left : left + frame[1]] for flow in padded]
    assert len(expected) == 2 and expected[1].abs().mean() > 1
    assert_close(model(clip)[0], expected)


@torch.no_grad()
def test_each_pair_and_direction_is_estimated_as_if_alone_in_training_too(model):
    clip = torch.rand(2, 3, 3, 64, 64)
    clip[0] *= 0.1
    forward, backward = model.train()(clip)
    one_way = copy.copy(model)
    one_way.bidirectional = False
    assert_close([flow[1:] for flow in forward], one_way(clip[1:]))
    assert_close([flow[1:, 2:] for flow in forward], one_way(clip[1:, :, 1:]))
    assert_close([flow[:1, :2] for flow in backward], one_way(clip[:1, :, [1, 0]]))


@torch.no_grad()
def test_batch_norms_follow_the_batch_only_when_asked_to():
    model, clip = RAFT(iterations=1), torch.rand(1, 6, 64, 64)
    mean = model.context_encoder.stem[1].running_mean
    model(clip)
    assert model.training and not mean.any()
    model.context_encoder.train()
    model(clip)
    assert mean.any()


@torch.no_grad()
def test_grey_frames_count_as_three_equal_channels():
    model, clip = lively("small"), torch.rand(1, 1, 2, 30, 40)
    assert_close(model(clip), model(clip.repeat(1, 3, 1, 1, 1)))


def test_an_empty_batch_gives_empty_flows(model):
    assert model(torch.rand(0, 3, 3, 20, 30))[1][-1].shape == (0, 4, 20, 30)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_the_loss_takes_the_iterations_and_reaches_every_parameter(model, dtype):
    model, clip = RAFT(model.size, iterations=2, bidirectional=True), torch.rand(1, 3, 2, 40, 72)
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        flows, backward_flows = model(clip)
    assert {flow.dtype for flow in flows} == {torch.float32}
    report = fr.UnsupervisedLoss.from_recipe("smurf-sintel")(clip, flows, backward_flows)
    assert report.visible.mean() > 0.9
    found = torch.autograd.grad(report.mean(), list(model.parameters()))
    for (name, _), gradient in zip(model.named_parameters(), found, strict=True):
        # An instance norm removes the bias before it.
        assert gradient.isfinite().all() and (gradient.any() or name.endswith("0.bias")), name


def test_no_gradient_passes_from_one_iteration_to_the_flow_before():
    model = lively("small", iterations=3)
    last = model(torch.rand(1, 6, 64, 64))[-1]
    # The bias moves the last flow by 8 pixels, once and not three times.
    (gradient,) = torch.autograd.grad(last[:, 0].mean(), model.flow_head[-1].bias)
    assert_close(gradient, torch.tensor([8.0, 0.0]))


@pytest.mark.parametrize("size", ["small", "large"])
def test_the_frames_gradient_matches_finite_differences(size):
    """This checks torch's own layers too, in the layouts in which the network calls them."""
    model = lively(size, iterations=1).double()
    clip, direction = torch.rand(2, 1, 6, 62, 64, dtype=torch.float64)
    weights = torch.randn(1, 2, 62, 64, dtype=torch.float64)
    (gradient,) = gradients(lambda clip: weights * model(clip)[0], clip)
    with torch.no_grad():
        above, below = (model(clip + step * direction)[0] for step in (1e-9, -1e-9))
    slope = (weights * (above - below)).sum() / 2e-9
    torch.testing.assert_close((gradient * direction).sum(), slope, rtol=1e-4, atol=0)


def test_backends_agree(backend_device):
    """In float64, which a GPU does not round to TF32."""
    model, clip = lively("large").double(), torch.rand(1, 3, 2, 40, 56, dtype=torch.float64)

    def outcome(device):
        network = copy.deepcopy(model).to(device)
        flows = network(clip.to(device))
        loss = sum((flow * flow.detach().sin()).mean() for flow in flows)
        wanted = network.feature_encoder.head.weight, network.logits_head[-1].weight
        return flows, torch.autograd.grad(loss, wanted)

    with fr.use_backend("reference"):
        expected = outcome("cpu")
    found = outcome(backend_device)
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-9, check_device=False)


def test_data_parallel_gives_the_flows_and_gradients_of_one_device():
    model, clip = lively("large", iterations=1).train(), torch.rand(3, 3, 2, 20, 30)

    def outcome(network):
        flows = network(clip)
        return flows, torch.autograd.grad(flows[0].square().mean(), model.gru[0].context.bias)

    expected = outcome(model)
    with cpu_data_parallel(2):
        assert_close(outcome(nn.DataParallel(model)), expected)


def test_ddp_takes_two_steps_of_two_forward_passes_each(tmp_path):
    """As a teacher and a student make. DDP rewrites the buffers, and wants every gradient."""

    def check(rank):
        model = nn.parallel.DistributedDataParallel(RAFT(iterations=1))
        for clips in torch.rand(2, 2, 1, 6, 16, 16):
            sum(model(clip)[0].square().mean() for clip in clips).backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
        assert fr.models.estimate_flow(model, *torch.rand(2, 3, 8, 9)).shape == (2, 8, 9)

    in_one_process(check, tmp_path)


@torch.no_grad()
def test_pickles_and_runs_in_half_precision():
    model, clip = lively("small", iterations=1), torch.rand(1, 6, 64, 64)
    (flow,) = pickle.loads(pickle.dumps(model)).bfloat16()(clip.bfloat16())
    assert flow.dtype == torch.float32
    assert (flow - model(clip)[0]).abs().mean() < 0.05 * flow.abs().mean()


def test_bad_clips_and_options_are_named():
    model = RAFT("small")
    with pytest.raises(ValueError, match=r"pass clip\.transpose\(1, 2\)"):
        model(torch.rand(1, 2, 3, 8, 8))
    with pytest.raises(TypeError, match=r"clip\.float\(\) / 255"):
        model(torch.zeros(1, 6, 8, 8, dtype=torch.uint8))
    with pytest.raises(ValueError, match="size must be one of 'large', 'small'"):
        RAFT("paper")
    model.iterations = 0
    with pytest.raises(ValueError, match="iterations must be at least 1"):
        model(torch.rand(1, 6, 8, 8))


@pytest.mark.parametrize("size", [(67, 70), (20, 30), (5, 9)])
@torch.no_grad()
def test_a_network_that_corrects_nothing_returns_its_starting_flow(size):
    model = RAFT("small", iterations=1, bidirectional=True)
    model.flow_head[-1].weight.zero_()
    clip, vectors = torch.rand(2, 3, 3, 67, 70), torch.randn(2, 2, 4, 1, 1)
    ratios = torch.tensor([70 / size[1], 67 / size[0]] * 2).view(4, 1, 1)
    forward, backward = vectors.expand(-1, -1, -1, *size)
    expected = [[flow] for flow in (ratios * vectors).expand(-1, -1, -1, 67, 70)]
    assert_close(model(clip, initial=([forward], [backward])), expected)
    assert_close(model(clip, initial=forward), (expected[0], [0 * expected[1][0]]))
    assert not model(clip, initial=forward * torch.nan)[0][0].any()
    with pytest.raises(ValueError, match=r"initial\[0\] has shape"):
        model(clip, initial=forward[:1, :3])
