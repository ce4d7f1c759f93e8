"""UnsupervisedLoss as a user drives it."""

import gc
import itertools
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional

import flowrecon as fr
from flowrecon import objective
from flowrecon.objective import Masking
from flowrecon.objective.recipes import RECIPES

SIZES = [(14, 22), (7, 11), (4, 6), (1, 1)]
NO_MASK = Masking(occlusion=None, in_frame=False)


def inputs(frames=2, channels=3, dtype=torch.float64, device="cpu", sizes=SIZES):
    clip = 0.02 * torch.rand(2, channels, frames, 28, 44, dtype=dtype, device=device)
    flows, backward = (
        [
            (0.4 * torch.randn(2, 2, frames - 1, *size)).to(device, dtype).requires_grad_()
            for size in sizes
        ]
        for _ in range(2)
    )
    return clip, flows, backward


def loss_of(*args, criterion=None, **keywords):
    criterion = fr.UnsupervisedLoss() if criterion is None else criterion
    return criterion(*args, **keywords).mean()


def test_default_loss_recovers_a_shift_from_zero_flow():
    scene = functional.interpolate(torch.rand(1, 3, 6, 8), (40, 56), mode="bicubic").clamp(0, 1)
    clip = torch.stack((scene[..., 4:36, 4:52], scene[..., 5:37, 2:50]), 2)
    shifts = torch.zeros(2, 1, 2, 1, 1, requires_grad=True)
    criterion, optimizer = fr.UnsupervisedLoss(), torch.optim.Adam([shifts], 0.03, (0.7, 0.99))
    for step in range(35):
        # The loss has a cusp at the answer, around which a constant rate would circle.
        optimizer.param_groups[0]["lr"] = 0.03 * 0.8 ** max(step - 15, 0)
        flows = ([s.expand(1, 2, 8, 12), s.expand(1, 2, 4, 6) / 2] for s in shifts)
        optimizer.zero_grad()
        report = criterion(clip, *flows)
        report.mean().backward()
        optimizer.step()
    expected = torch.tensor([2.0, -1.0, -2.0, 1.0])
    torch.testing.assert_close(4 * shifts.detach().flatten(), expected, rtol=0, atol=0.05)
    assert report.visible.mean() > 0.85


def test_order_of_the_levels_does_not_matter():
    clip, flows, backward = inputs()
    expected = loss_of(clip, flows, backward)
    for order in ([3, 2, 1, 0], [1, 3, 0, 2]):
        assert loss_of(clip, [flows[i] for i in order], [backward[i] for i in order]) == expected


def test_last_iteration_weighs_most():
    clip, (early, late), _ = inputs(sizes=[(28, 44)] * 2)
    criterion = fr.UnsupervisedLoss({"size": objective.Magnitude(decay=0.5)})
    expected = late.abs().mean() + 0.5 * early.abs().mean()
    torch.testing.assert_close(loss_of(clip, [early, late], criterion=criterion), expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_long_clip_in_every_layout_equals_its_pairs(backend_device, channels):
    clip, flows, backward = inputs(4, channels, device=backend_device)
    pairs = torch.stack([clip[n, :, t : t + 2] for n in range(2) for t in range(3)])
    rows = [[flow.transpose(1, 2).flatten(0, 1) for flow in side] for side in (flows, backward)]
    stacked = [[flow.transpose(1, 2).flatten(1, 2) for flow in side] for side in (flows, backward)]
    expected = loss_of(pairs, *rows)
    torch.testing.assert_close(loss_of(clip, flows, backward), expected)
    torch.testing.assert_close(loss_of(clip.transpose(1, 2).flatten(1, 2), *stacked), expected)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_grey_short_cut_equals_the_census_loss_of_the_warped_frame(channels):
    clip, (flow,), _ = inputs(channels=channels, sizes=[(28, 44)])
    warped = fr.resample2d(clip[:, :, 1], flow[:, :, 0])
    expected = fr.census_loss(warped, clip[:, :, 0], fr.in_frame(flow[:, :, 0]))
    torch.testing.assert_close(fr.UnsupervisedLoss()(clip, [flow]).terms["census"].mean(), expected)


@pytest.mark.parametrize("size", [(14, 22), (7, 11), (4, 4), (5, 9), (1, 1)])
def test_frames_shrink_by_area(size):
    clip, (flow,), _ = inputs(sizes=[size])
    first, second = (functional.interpolate(frame, size, mode="area") for frame in clip.unbind(2))
    criterion = fr.UnsupervisedLoss({"l1": objective.Photometric(penalty=fr.L1())})
    expected = (first - second).abs().mean()
    torch.testing.assert_close(loss_of(clip, [0 * flow], criterion=criterion), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_round_nothing_further(backend_device, dtype):
    clip, flows, backward = inputs(dtype=dtype, device=backend_device)
    expected = loss_of(clip.float(), [f.float() for f in flows], [f.float() for f in backward])
    with torch.autocast(backend_device.type, dtype):
        loss = loss_of(clip, flows, backward)
    torch.testing.assert_close(loss, expected, rtol=1e-6, atol=0)
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, flows + backward))


@pytest.mark.parametrize("recipe", RECIPES)
def test_empty_mask_and_tiny_levels_give_every_flow_a_finite_gradient(recipe):
    clip, flows, backward = inputs(dtype=torch.float32)
    mask = torch.zeros_like(clip[:, :1], dtype=torch.bool)
    report = fr.UnsupervisedLoss.from_recipe(recipe)(clip, flows, backward, mask=mask)
    summary = report.summary()
    assert all(summary[name] == 0 for name in summary if name not in ("loss", "smooth", "occ"))
    assert all(g.isfinite().all() for g in torch.autograd.grad(report.mean(), flows + backward))


def test_mask_of_each_frame_applies_to_the_direction_that_starts_there():
    clip, flows, backward = inputs()
    mask = torch.ones(2, 1, 2, 28, 44)
    mask[:, :, 1] = 0
    masked = fr.UnsupervisedLoss()(clip, flows, backward, mask=mask)
    forward = fr.UnsupervisedLoss(directions=(0.5, 0))(clip, flows, backward)
    torch.testing.assert_close(masked.terms["census"].mean(), forward.terms["census"].mean())


def test_pixels_that_leave_the_crop_teach_when_the_full_frames_are_given():
    scene = torch.rand(1, 3, 12, 40, dtype=torch.float64)
    full_clip = torch.stack([scene.roll(16 * t, 3) for t in range(3)], 2)
    clip, offset = full_clip[..., 1:11, 4:16], torch.tensor([[4, 1]])
    flow = torch.tensor([16.0, 0.0]).view(1, 2, 1, 1, 1).expand(1, 2, 2, 10, 12)
    criterion = fr.UnsupervisedLoss({"l1": objective.Photometric(penalty=fr.L1())})
    assert criterion(clip, [flow], [-flow]).visible.mean() == 0
    for layout in (full_clip, full_clip.transpose(1, 2).flatten(1, 2)):
        right = criterion(clip, [flow], full_clip=layout, offset=offset)
        assert (right.visible.mean(), right.mean()) == (1, 0)
    assert criterion(clip, [flow + 1], full_clip=full_clip, offset=offset).mean() > 0.2


@pytest.mark.parametrize("as_step", [int, torch.tensor, lambda step: torch.full((2,), step)])
def test_schedules_follow_the_given_step(as_step):
    clip, flows, backward = inputs()
    criterion = fr.UnsupervisedLoss.from_recipe(
        "default", terms={"smooth": {"ramp": (10, 13)}}, masking={"start": 12}
    )
    end = criterion(clip, flows, backward).summary()
    unoccluded = fr.UnsupervisedLoss(masking=Masking(occlusion=None))(clip, flows, backward)
    assert unoccluded.visible.mean() > end["visible"]
    for step, share in ((99, 1), (0, 0), (10, 0), (11, 1 / 3), (12, 2 / 3)):
        summary = criterion(clip, flows, backward, as_step(step)).summary()
        torch.testing.assert_close(summary["smooth"], share * end["smooth"])
        assert summary["visible"] == (end["visible"] if step >= 12 else unoccluded.visible.mean())


def test_learnt_settings_register_and_get_gradients_even_while_their_term_waits():
    q, edge = nn.Parameter(torch.tensor(0.4)), nn.Parameter(torch.tensor(100.0))
    terms = {"census": {"penalty": fr.Robust(q=q)}, "smooth": {"edge": edge, "ramp": (5, 9)}}
    criterion = fr.UnsupervisedLoss.from_recipe("default", terms=terms)
    assert set(criterion.parameters()) == {q, edge}
    for step in (0, 9):
        loss = loss_of(*inputs(), step, criterion=criterion)
        of_q, of_edge = torch.autograd.grad(loss, (q, edge))
        assert of_q > 0
        assert of_edge < 0 if step else of_edge == 0


def test_gradients_to_flows_and_frames_are_right():
    clip = torch.rand(1, 3, 2, 8, 8, dtype=torch.float64, requires_grad=True)
    flows = [torch.rand(1, 2, n, n, dtype=torch.float64, requires_grad=True) for n in (4, 3)]
    criterion = fr.UnsupervisedLoss.from_recipe(
        "default", masking=NO_MASK, terms={"smooth": {"edge": 2}}
    )
    assert torch.autograd.gradcheck(
        lambda clip, *flows: criterion(clip, flows).mean(), (clip, *flows), eps=1e-8, fast_mode=True
    )


def test_overrides_change_one_thing_and_leave_the_recipe_alone():
    args = inputs()
    before = fr.UnsupervisedLoss.from_recipe("unflow-kitti")(*args).summary()
    terms = {"smooth": {"weight": 6}, "occ": None, "size": objective.Magnitude()}
    changed = fr.UnsupervisedLoss.from_recipe("unflow-kitti", terms=terms)
    after = changed(*args).summary()
    assert list(after) == ["loss", "census", "smooth", "fb", "size", "visible"]
    assert after["census"] == before["census"]
    torch.testing.assert_close(after["smooth"], 2 * before["smooth"])
    changed.terms["census"].penalty.eps = 1.0
    assert fr.UnsupervisedLoss.from_recipe("unflow-kitti")(*args).summary() == before


@pytest.mark.parametrize("recipe", RECIPES)
def test_pickles(recipe):
    criterion, args = fr.UnsupervisedLoss.from_recipe(recipe), inputs()
    copy = pickle.loads(pickle.dumps(criterion))
    assert copy(*args).mean() == criterion(*args).mean()


@pytest.mark.parametrize("recipe", ["deepethogram", "arflow-warmup", "smurf-kitti"])
def test_reads_no_value_on_the_host(recipe):
    # A meta tensor has no values to wait for.
    args = inputs(device="meta", sizes=SIZES[1:2])
    report = fr.UnsupervisedLoss.from_recipe(recipe)(*args, torch.tensor(3))
    assert report.mean().shape == report.summary()["visible"].shape == ()


@pytest.mark.parametrize("recipe", RECIPES)
def test_empty_batch_gives_zero(recipe):
    clip, flows, backward = inputs()
    empty = clip[:0], [flow[:0] for flow in flows], [flow[:0] for flow in backward]
    loss = fr.UnsupervisedLoss.from_recipe(recipe)(*empty).mean()
    assert loss == 0
    assert loss.requires_grad


def test_shared_mask_is_subsampled_to_levels_of_any_size():
    class Keeper(objective.Term):
        def forward(self, view):
            masks.append(view.mask)
            return fr.WeightedSum(view.visible, view.visible)

    masks = []
    masking = Masking(shared=True)
    fr.UnsupervisedLoss({"x": Keeper(decay=1)}, masking=masking, directions=(1, 0))(*inputs())
    assert [mask.shape[2:] for mask in masks] == SIZES
    for mask in masks[1:]:
        assert torch.equal(mask, functional.interpolate(masks[0], mask.shape[2:], mode="nearest"))


def test_a_call_keeps_no_tensor_alive():
    class Watcher(objective.Photometric):
        def forward(self, view):
            seen.append(weakref.ref(view.warped))
            return super().forward(view)

    seen = []
    gc.disable()
    try:
        fr.UnsupervisedLoss({"watcher": Watcher()})(*inputs()).mean().backward()
        assert [reference() for reference in seen] == [None, None]
    finally:
        gc.enable()


def test_compiles_whole_and_not_again_for_each_step():
    graphs = []

    def backend(graph, example_inputs):
        graphs.append(graph)
        return graph

    criterion = fr.UnsupervisedLoss.from_recipe(
        "default", terms={"smooth": {"ramp": (4, 8)}}, masking={"start": 6}
    )
    compiled = torch.compile(criterion, fullgraph=True, backend=backend)
    clip, flows, backward = inputs(sizes=[(7, 11), (14, 22)])
    for step in range(2, 11):
        losses = [loss_of(clip, flows, backward, step, criterion=c) for c in (compiled, criterion)]
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(*(torch.autograd.grad(loss, flows) for loss in losses))
    assert len(graphs) <= 2


@pytest.mark.parametrize("recipe", ["deepethogram", "arflow-warmup", "smurf-kitti", "unflow-kitti"])
def test_recipes_compile_whole(recipe):
    criterion, args = fr.UnsupervisedLoss.from_recipe(recipe), inputs(sizes=SIZES[:2])
    torch.compiler.reset()
    compiled = torch.compile(lambda *a: criterion(*a).mean(), fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*args), criterion(*args).mean())


@pytest.mark.parametrize(
    ("name", "overrides", "error", "message"),
    [
        ("uflow", {}, ValueError, "'uflow-sintel'.*'unflow-kitti', but got 'uflow'"),
        ("default", {"smooth": 2}, TypeError, "'terms'.*but got 'smooth'"),
        ("default", {"terms": {"smoth": None}}, ValueError, "no term 'smoth'.*'smooth'"),
        ("default", {"terms": {"smooth": {"oder": 2}}}, TypeError, "'smooth'.*'oder'"),
        ("default", {"terms": {"smooth": {"weight": -1}}}, ValueError, "'smooth'.*weight"),
        ("default", {"terms": {"smooth": {"ramp": (9, 3)}}}, ValueError, "last step"),
        ("default", {"terms": {"census": {"window": (7, 4)}}}, ValueError, "window"),
        ("default", {"terms": {"smooth": 2.0}}, TypeError, "must be a Term"),
        ("default", {"terms": {"visible": objective.Census()}}, ValueError, "name"),
        ("default", {"masking": {"method": "range"}}, ValueError, "'occlusion'.*'method'"),
        ("default", {"masking": {"occlusion": "fb"}}, ValueError, "'consistency'.*'fb'"),
        ("default", {"directions": (0, 0)}, ValueError, "directions"),
        ("deepethogram", {"terms": {"ssim": {"window": 7}}}, ValueError, "taps=None"),
        ("arflow-warmup", {"terms": {"photometric": {"weight": 2}}}, ValueError, "new list"),
    ],
)
def test_bad_option_is_named(name, overrides, error, message):
    with pytest.raises(error, match=message):
        fr.UnsupervisedLoss.from_recipe(name, **overrides)


def test_bad_call_is_named():
    class Scalar(objective.Term):
        def forward(self, view):
            return view.flow.mean()

    clip, flows, backward = inputs()
    default, offset = fr.UnsupervisedLoss(), torch.zeros(2, 2)
    calls = {
        "backward_flows must have the sizes": lambda: default(clip, flows, backward[::-1]),
        "flows must be a list": lambda: default(clip, flows[0]),
        r"clip.float\(\) / 255": lambda: default(clip.byte(), flows),
        "step must be an integer": lambda: default(clip, flows, step=0.5),
        "mask must have shape": lambda: default(clip, flows, mask=clip),
        "full_clip is None": lambda: default(clip, flows, offset=offset),
        "at least 28x44": lambda: default(clip, flows, full_clip=clip[..., 1:], offset=offset),
        "directions=None": lambda: fr.UnsupervisedLoss.from_recipe("uflow-sintel")(clip, flows),
        "must return a WeightedSum": lambda: fr.UnsupervisedLoss({"x": Scalar()})(clip, flows),
        "Consistency term needs": lambda: fr.UnsupervisedLoss({"x": objective.Consistency()})(
            clip, flows
        ),
    }
    for message, call in calls.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_summary_adds_up_to_the_loss():
    for recipe, both in itertools.product(("default", "deepethogram"), (False, True)):
        report = fr.UnsupervisedLoss.from_recipe(recipe)(*inputs()[: 2 + both])
        summary = report.summary()
        torch.testing.assert_close(summary["loss"], report.mean())
        torch.testing.assert_close(sum(summary[name] for name in report.terms), report.mean())
        assert not any(value.requires_grad for value in summary.values())
