"""The fused step against the composed path, on every library of kernels."""

import os

import pytest
import torch

import flowrecon as fr
from flowrecon import backend, objective
from flowrecon._kernels.pyramid import PYRAMID, Pyramid
from tests.objective.paths import (
    assert_paths_agree,
    composed,
    launches,
    outcome,
    random_call,
    smooth_call,
)
from tests.ops.cases import Draw

SEEDS = int(os.environ.get("FLOWRECON_SEEDS", "20"))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3)])
def test_paths_agree_on_random_calls(kernel_device, dtype, tolerance):
    for seed in range(SEEDS):
        criterion, args, keywords = random_call(
            2 * seed + (dtype == torch.float32), kernel_device, dtype
        )
        try:
            assert_paths_agree(criterion, *args, tolerance=tolerance, **keywords)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}\n{criterion}") from None


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3)])
def test_paths_agree_across_the_seams_of_tiles(kernel_device, dtype, tolerance):
    gentle = {"penalty": fr.Charbonnier(0.1)}
    terms = {
        "census": [objective.Census(window=window, **gentle) for window in (3, 7)],
        "colour": [objective.Photometric(**gentle), objective.SSIM(window=3)],
        "smooth": [objective.Smoothness(order=order, edge=3.0, **gentle) for order in (1, 2)],
        "diagonals": objective.Smoothness(
            order=2, edge=None, boundary="count", diagonals=True, **gentle
        ),
        "consistency": [objective.Consistency(**gentle), objective.Occluded(**gentle)],
    }
    criterion = fr.UnsupervisedLoss(
        terms, masking=objective.Masking(margin=0.07), directions=(1, 0)
    )
    args = smooth_call((61, 125), [1], kernel_device, dtype, batch=1, channels=1)
    assert_paths_agree(criterion, *args, tolerance=tolerance)


@pytest.mark.parametrize("shrink", ["area", "bilinear"])
def test_paths_agree_on_more_views_than_a_launch_takes(kernel_device, shrink):
    every = {"levels": (0.0, 1.0), "decay": 1.0}
    terms = {"census": objective.Census(window=3, **every), "smooth": objective.Smoothness(**every)}
    args = smooth_call((64, 64), [4, 4, 8, 16, 16, 32, 64, 5], kernel_device, batch=1)
    assert_paths_agree(fr.UnsupervisedLoss(terms, shrink=shrink), *args)


@pytest.mark.parametrize("recipe", ["default", "arflow-warmup", "unflow-kitti"])
def test_threads_change_no_bit(recipe):
    # With more threads than samples, they share the rows of each.
    criterion = fr.UnsupervisedLoss.from_recipe(recipe)
    args, before = (
        smooth_call((96, 160), [1, 2], dtype=torch.float32, batch=1),
        torch.get_num_threads(),
    )
    try:
        found = [torch.set_num_threads(count) or outcome(criterion, *args) for count in (1, 2, 5)]
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


def test_a_term_that_backward_does_not_reach_spreads_no_nan(kernel_device):
    clip, flows, _ = smooth_call((9, 12), [1], kernel_device)
    clip[:, :, :, 4, 5] = torch.nan
    terms = {"census": objective.Census(window=3), "smooth": objective.Smoothness(edge=None)}
    report = fr.UnsupervisedLoss(terms)(clip, flows)
    assert report.terms["census"].total.isnan().all()
    found = torch.autograd.grad(report.terms["smooth"].mean(), flows)
    torch.testing.assert_close(found, torch.autograd.grad(fr.smoothness_loss(flows[0]), flows))


@pytest.mark.parametrize("term", [objective.Photometric, objective.Census, objective.SSIM])
def test_a_nan_under_the_views_own_mask_has_no_effect(kernel_device, term):
    clip, flows, _ = smooth_call((40, 43), [1], kernel_device)
    flows = [(0.1 * flows[0].detach()).requires_grad_()]
    masking = objective.Masking(occlusion=None, margin=0.3)
    criterion = fr.UnsupervisedLoss({"term": term()}, masking=masking)
    results = []
    for value in (0.5, torch.nan):
        clip[..., 2, 3] = value
        loss = criterion(clip, flows).mean()
        results.append((loss, torch.autograd.grad(loss, flows)))
    torch.testing.assert_close(*results, rtol=1e-12, atol=1e-15)


def test_a_hidden_nan_in_a_flow_stays_out_of_the_consistency(kernel_device):
    clip, flows, backward = smooth_call((20, 23), [1], kernel_device)
    masking = objective.Masking(occlusion=None, margin=0.3)
    criterion = fr.UnsupervisedLoss({"consistency": objective.Consistency()}, masking=masking)
    results = []
    for value in (0.5, torch.nan):
        both = [0.1 * side[0].detach() for side in (flows, backward)]
        both[0][..., 1, 2] = value
        loss = criterion(clip, *[[flow.requires_grad_()] for flow in both]).mean()
        results.append((loss, torch.autograd.grad(loss, both)))
    torch.testing.assert_close(*results, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("margin", [0.05, 0.26, 0.49])
def test_paths_agree_on_the_margin_at_any_size(kernel_device, margin):
    masking = objective.Masking(occlusion=None, in_frame=False, margin=margin)
    criterion = fr.UnsupervisedLoss({"colour": objective.Photometric(decay=1)}, masking=masking)
    for size in [(3, 7), (21, 20)]:
        clip = torch.rand(1, 1, 2, *size, dtype=torch.float64, device=kernel_device)
        sizes = [(1, 1), (2, 3), (5, 4), (8, 19), size]
        sizes = [(min(h, size[0]), min(w, size[1])) for h, w in sizes]
        assert_paths_agree(
            criterion, clip, [clip.new_zeros(1, 2, *s).requires_grad_() for s in sizes]
        )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "recipe", ["default", "deepethogram", "arflow-warmup", "smurf-kitti", "unflow-kitti"]
)
def test_cuda_graph_replays_on_new_inputs(recipe):
    criterion = fr.UnsupervisedLoss.from_recipe(recipe)
    clip, flows, backward = smooth_call((32, 48), [1, 2, 4], "cuda")
    args = clip, flows, backward, torch.tensor(0, device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        outcome(criterion, *args)
    with launches() as names, torch.cuda.graph(graph, stream=stream):
        found = outcome(criterion, *args)
    assert "warp_backward_views" in names
    args[3].fill_(30_000)
    for tensor in (clip, *flows, *backward):
        tensor.detach().copy_(tensor.detach().flip(-1))
    graph.replay()
    with torch.cuda.stream(stream), composed():
        torch.cuda.synchronize()
        expected = outcome(criterion, *args)
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected)


def test_pyramid_matches_its_twin(kernel_device):
    for seed in range(SEEDS):
        draw = Draw(seed, kernel_device)
        box, channels = draw.flag(), draw.choice([1, 2, 3, 5])
        strides = draw.choices([1, 2, 4, 8] if box else [1, 2, 4, 16], k=draw.randint(1, 8))
        size = [max(strides) * draw.choice(counts) for counts in ([1, 3], [1, 2, 5, 9])]
        dtype = draw.choice([torch.float32, torch.float64])
        clip = torch.rand(2, channels, 3, *size, dtype=dtype, device=kernel_device)
        order = draw.choice([(0, 1, 2, 3, 4), (0, 2, 1, 3, 4), (0, 1, 2, 4, 3), (0, 4, 2, 3, 1)])
        args = (
            clip.permute(order).contiguous().permute(order),
            strides,
            [draw.flag() for _ in strides],
            box,
        )
        torch.testing.assert_close(backend.run(PYRAMID, *args), Pyramid(*args).twin())
