"""estimate_flow gives each network's best flow, in the frames' size and pixels."""

import pytest
import torch
from torch import nn

import flowrecon as fr
from flowrecon.models import RAFT, PWCNet, estimate_flow
from tests.models import test_pwcnet, test_raft
from tests.models.test_pwcnet import assert_close


@pytest.fixture(scope="module", params=[test_pwcnet, test_raft], ids=["PWCNet", "RAFT"])
def model(request):
    torch.manual_seed(0)
    return request.param.lively("small", bidirectional=True)


def test_an_infinite_pixel_counts_as_white_or_black(model):
    clipped = torch.rand(2, 3, 20, 30)
    clipped[0, :, 5, 5], clipped[1, :, 9, 9] = 1, 0
    frames = clipped.clone()
    frames[0, :, 5, 5], frames[1, :, 9, 9] = torch.inf, -torch.inf
    assert_close(estimate_flow(model, *frames), estimate_flow(model, *clipped))


@pytest.mark.parametrize("size", [(1, 1), (37, 70)])
def test_the_best_flow_comes_in_the_frames_size_batched_or_not(model, size):
    clip = torch.rand(2, 3, 2, *size)
    flows = model(clip)[0]
    expected = flows[-1] if isinstance(model, RAFT) else fr.resize_flow(flows[0], size)
    flow = estimate_flow(model, *clip.unbind(2))
    assert flow.is_contiguous() and not flow.requires_grad
    assert_close(flow, expected)
    assert_close(estimate_flow(model, *clip[1].unbind(1)), expected[1])


def test_grey_frames_and_other_dtypes_are_converted(model):
    first, second = torch.rand(2, 1, 20, 30).half()
    expected = estimate_flow(model, first.float().repeat(3, 1, 1), second.float().repeat(3, 1, 1))
    assert_close(estimate_flow(model, first, second.double().repeat(3, 1, 1)), expected)


def test_a_grey_network_sees_the_luma_of_colour_frames():
    model, frames = test_pwcnet.lively("small", channels=1), torch.rand(2, 3, 20, 30)
    luma = (frames * torch.tensor([0.2989, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
    assert_close(estimate_flow(model, *frames), estimate_flow(model, *luma))


def test_wrappers_are_looked_through_and_hooks_still_run(model):
    frames = torch.rand(2, 3, 20, 30)
    expected = 2 * estimate_flow(model, *frames)
    with model.register_forward_hook(lambda module, clip, flows: [2 * flow for flow in flows]):
        wrapped = torch.compile(nn.DataParallel(model), backend="eager")
        assert_close(estimate_flow(wrapped, *frames), expected)


def test_a_forward_that_is_bound_to_the_object_gives_the_same_flow(model, monkeypatch):
    frames = torch.rand(2, 3, 20, 30)
    expected = estimate_flow(model, *frames)
    monkeypatch.setitem(vars(model), "forward", model.forward)
    assert_close(estimate_flow(model, *frames), expected)


def test_the_network_is_left_as_it_was_and_upsamples_once():
    model, calls = RAFT(iterations=2, bidirectional=True), []
    model.context_encoder.train()
    model.gru.eval()
    modes = [layer.training for layer in model.modules()]
    model.logits_head.register_forward_hook(lambda module, state, logits: calls.append(len(logits)))
    estimate_flow(model, *torch.rand(2, 3, 8, 8))
    assert calls == [1] and not model.context_encoder.stem[1].running_mean.any()
    assert [layer.training for layer in model.modules()] == modes
    assert [len(flows) for flows in model(torch.rand(1, 6, 8, 8))] == [2, 2]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((8, 9), (8, 9), r"first must have shape \(C, H, W\)"),
        ((3, 8, 9), (3, 0, 9), "second must .* above 0"),
        ((3, 8, 9), (3, 9, 8), "height and width of first"),
        ((3, 8, 9), (1, 3, 8, 9), "the batch size"),
        ((8, 9, 3), (8, 9, 3), r"8 channels .*first\.movedim"),
        ((2, 8, 9), (4, 8, 9), "the 2 channels of first"),
    ],
)
def test_frames_of_the_wrong_shape_are_named(first, second, message):
    with pytest.raises(ValueError, match=message):
        estimate_flow(PWCNet("small"), torch.rand(first), torch.rand(second))


def test_bytes_are_refused():
    frames = torch.zeros(2, 3, 8, 9)
    with pytest.raises(TypeError, match=r"first\.float\(\) / 255"):
        estimate_flow(PWCNet("small"), *frames.byte())


def test_a_refusal_names_the_cure(tmp_path):
    class RAFT(torch.nn.Module):
        """Another project's, which has torchvision's first key."""

        def forward(self, first, second):
            return first

        def state_dict(self):
            return {"feature_encoder.convnormrelu.0.weight": torch.zeros(32, 3, 7, 7)}

    frames, ours = torch.rand(2, 3, 8, 8), fr.models.PWCNet("small")
    for model, cure in [
        (RAFT(), r"got the RAFT of .*RAFT\.from_published\(model\.state_dict\(\)\)"),
        (RAFT().state_dict(), r"RAFT\.from_published"),
        (fr.SelfSupervised(ours), r"as model\.network"),
        ((ours, {}), "first of the two results"),
        ("best.pt", "load_checkpoint"),
    ]:
        with pytest.raises(TypeError, match=cure):
            fr.models.estimate_flow(model, *frames)
        with pytest.raises(TypeError, match=cure):
            fr.models.save_checkpoint(tmp_path / "net.pt", model)
    with pytest.raises(TypeError, match=r"a PWCNet or a RAFT, but got Conv2d\. For any other"):
        fr.models.save_checkpoint(tmp_path / "net.pt", nn.Conv2d(6, 2, 1))
