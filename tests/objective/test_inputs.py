"""Flows that would be misread are refused, and unknown pixels under the mask do no harm."""

import contextlib
from functools import partial

import pytest
import torch
from torch import nn

import flowrecon as fr
from flowrecon.objective.recipes import RECIPES
from tests.objective.paths import composed, launches, outcome


class Returning(nn.Module):
    def __init__(self, result):
        super().__init__()
        self.result = result

    def forward(self, clip):
        return self.result


def whole_step(clip, flows):
    return fr.SelfSupervised(Returning(flows)).eval()(clip)


CALLS = [
    lambda clip, flows: fr.UnsupervisedLoss()(clip, flows),
    lambda clip, flows: fr.Reconstructor()(clip, flows),
    whole_step,
]


@pytest.mark.parametrize("call", CALLS)
def test_a_tuple_of_two_flows_of_one_shape_names_both_readings(call):
    clip, (a, b) = torch.rand(1, 3, 2, 16, 16), torch.rand(2, 1, 2, 8, 8)
    with pytest.raises(ValueError, match=r"forward and the backward flow, or two iterations"):
        call(clip, (a, b))
    for flows in ((a, b[:, :1]), [a, b[:, :1]], ([a], b[:, :1]), ([a], [b[:, :1]]), (a, [b])):
        with pytest.raises((TypeError, ValueError), match=r"confidence|both directions|a torch\."):
            call(clip, flows)
    for flows in ((a, b[..., :4]), (a, b, a), (a,)):
        torch.testing.assert_close(call(clip, flows), call(clip, list(flows)))


def test_tuples_are_iterations_where_both_directions_are_given():
    clip, (a, b) = torch.rand(1, 3, 2, 16, 16), torch.rand(2, 1, 2, 8, 8)
    expected = fr.UnsupervisedLoss()(clip, [a, b], [-a, -b])
    torch.testing.assert_close(fr.UnsupervisedLoss()(clip, (a, b), (-a, -b)), expected)
    torch.testing.assert_close(whole_step(clip, ((a, b), (-a, -b))).mean(), expected.mean())
    with pytest.raises(ValueError, match="or two iterations"):
        fr.objective.TeacherStudentLoss()(
            (a, b), None, a, b, fr.objective.crop_and_zoom(a, margin=1)
        )


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("frames", "flow"),
    [((128, 128), (136, 136)), ((64, 128), (128, 64)), ((20, 30), (20, 31)), ((8, 16), (16, 8))],
)
def test_a_flow_larger_than_the_frames_is_refused(call, frames, flow):
    clip = torch.rand(1, 3, 2, *frames)
    with pytest.raises(ValueError, match=rf"\[1\] is {flow[0]}x{flow[1]}.*crop that padding"):
        call(clip, [torch.zeros(1, 2, 4, 4), torch.zeros(1, 2, *flow)])
    call(clip, [torch.zeros(1, 2, frames[0], 3), torch.zeros(1, 2, 1, frames[1])])


@pytest.mark.parametrize("size", ["small", "paper"])
def test_our_pwcnet_trains_on_frames_smaller_than_its_levels(size):
    network = fr.models.PWCNet(size)
    for frames in [(1, 1), (3, 70), (7, 5), (15, 17), (65, 12)]:
        clip = torch.rand(1, 3, 2, *frames)
        assert fr.UnsupervisedLoss()(clip, network(clip)).mean().isfinite()


def masked_call(device="cpu"):
    whole = 0.4 + 0.03 * torch.rand(2, 3, 2, 36, 54, dtype=torch.float64, device=device)
    sizes = [(32, 48), (16, 24), (8, 12), (3, 5), (1, 1)]
    sides = [
        [whole.new_empty(2, 2, *size).normal_().requires_grad_() for size in sizes] for _ in "fb"
    ]
    mask = torch.ones(2, 1, 32, 48, dtype=torch.bool, device=device)
    mask[..., :3] = mask[0, :, 8:24, 16:36] = False
    return whole, sides, mask


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("uncropped", [False, True])
@pytest.mark.parametrize("path", [contextlib.nullcontext, composed])
def test_unknown_values_under_the_mask_have_no_effect(backend_device, recipe, uncropped, path):
    whole, sides, mask = masked_call(backend_device)

    def filled(value, **options):
        full_clip = whole.clone()
        clip = full_clip[..., 2:34, 4:52]
        clip.masked_fill_(~mask[:, :, None], value)
        full_clip[..., :4] = value
        crop = {"full_clip": full_clip, "offset": mask.new_tensor([[4, 2]] * 2, dtype=torch.int64)}
        criterion = fr.UnsupervisedLoss.from_recipe(recipe, **options).to(backend_device)
        with path():
            return outcome(criterion, clip, *sides, mask=mask, **crop if uncropped else {})

    expected = filled(0)
    assert all(gradient.isfinite().all() for gradient in expected[1])
    for value in (torch.nan, torch.inf, -torch.inf, -9999):
        torch.testing.assert_close(filled(value), expected, rtol=1e-12, atol=1e-12)
    clamped = filled(torch.inf, mean=0, std=1, clamp=True)
    torch.testing.assert_close(clamped, expected, rtol=1e-12, atol=1e-12)


def test_a_nan_deep_under_the_mask_leaves_the_comparison_as_it_was():
    whole, (flows, _), mask = masked_call()
    clip, flows = whole[..., :32, :48].clone(), [0.5 * flows[0].tanh()]
    criterion = fr.UnsupervisedLoss.from_recipe("default", terms={"smooth": {"edge": None}})
    expected = outcome(criterion, clip, flows, mask=mask)
    clip[0, 1, :, 16, 26] = torch.nan
    with launches() as names:
        torch.testing.assert_close(outcome(criterion, clip, flows, mask=mask), expected)
    assert "columns" in names

    clip.requires_grad_()
    compiled = torch.compile(criterion, fullgraph=True, backend="eager")
    for module in (criterion, compiled):
        loss = module(clip, [flows[0].detach()], mask=mask).mean()
        torch.testing.assert_close(loss, expected[0].mean())
        assert torch.autograd.grad(loss, clip)[0].isfinite().all()


def test_a_nan_that_the_mask_shows_still_shows():
    whole, sides, mask = masked_call()
    whole[1, :, :, 16, 26] = torch.nan
    assert fr.UnsupervisedLoss()(whole[..., :32, :48], *sides, mask=mask).mean().isnan()


def test_sums_say_how_to_become_a_tensor():
    report = fr.UnsupervisedLoss()(torch.rand(1, 3, 2, 8, 8), [torch.zeros(1, 2, 8, 8)])
    for sums in (report, report.terms["census"]):
        for name, cure in [
            ("backward", r"backward\(\)"),
            ("item", r"item\(\)"),
            ("shape", "shape"),
        ]:
            with pytest.raises(AttributeError, match=rf"write \.mean\(\)\.{cure}\.$"):
                getattr(sums, name)
        with pytest.raises(AttributeError, match="no attribute 'sumary'"):
            sums.sumary()
        for other in (torch.ones(()), 0.5):
            with pytest.raises(TypeError, match=r"Take its \.mean\(\) first"):
                other + sums


class Subclassed(fr.models.PWCNet):
    pass


@pytest.mark.parametrize("wrap", [lambda network: network, partial(torch.compile, backend="eager")])
def test_our_networks_get_their_channels_first_in_any_wrapper(wrap):
    network, clip, seen = Subclassed("small"), torch.rand(1, 3, 3, 16, 16), []
    network.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    fr.SelfSupervised(wrap(network), loss={"layout": "NTCHW"}).eval()(clip)
    assert torch.equal(seen[0], clip.transpose(1, 2))
