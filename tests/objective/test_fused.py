"""When UnsupervisedLoss takes the fused path, and that nothing else can tell."""

import contextlib
from unittest import mock

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import flowrecon as fr
from flowrecon import objective
from flowrecon._native.library import Library
from flowrecon.objective._fused import op, planner
from flowrecon.objective.recipes import RECIPES
from flowrecon.objective.student import StudentPass
from tests import backends
from tests.objective.golden import CASES, Case, assert_matches
from tests.objective.paths import (
    Brightness,
    assert_paths_agree,
    composed,
    launches,
    outcome,
    random_call,
    smooth_call,
)

both_kinds = pytest.mark.parametrize("library", ["native", "emulated"], indirect=True)


@pytest.fixture(autouse=True)
def library(request):
    with backends.running_on(getattr(request, "param", "native")):
        yield


@pytest.fixture
def args():
    return smooth_call((12, 16), [2, 4])


def is_fused(criterion, *args, **keywords):
    with launches() as names:
        criterion(*args, **keywords)
    return "columns" in names


def kernels_of_a_step(criterion, *args):
    with launches() as names:
        criterion(*args).mean().backward()
    return names


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_is_fused(recipe, args):
    with launches() as names:
        fr.UnsupervisedLoss.from_recipe(recipe)(*args).mean().backward()
    assert "score_views" in names
    assert not {"census", "ssim", "gather", "scatter", "photometric", "smoothness"} & set(names)


@pytest.mark.parametrize("library", ["emulated"], indirect=True)
@pytest.mark.parametrize(
    "file",
    ["deepethogram", "arflow_sintel", "smurf_full_warp", *[f for f in CASES if "unflow" in f]],
)
def test_the_cuda_kernels_give_the_golden_values(file):
    case = Case(file)
    loss = case.report().mean()
    assert_matches(loss, case["total"])
    golden = case.series("grad_flow") + case.series("grad_backward")
    found = torch.autograd.grad(loss, case.flows + case.backward)
    for actual, expected in zip(found, golden, strict=True):
        assert_matches(actual, expected)


@pytest.mark.parametrize("file", CASES)
def test_the_composed_path_gives_the_golden_values(file):
    case = Case(file)
    with composed():
        assert_matches(case.report().mean(), case["total"])


@both_kinds
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_fused(dtype):
    args = smooth_call((12, 16), [2, 4], dtype=dtype)
    assert_paths_agree(fr.UnsupervisedLoss(), *args, tolerance=1e-3)


def test_options_may_change_between_calls(args):
    criterion = fr.UnsupervisedLoss()
    census, smooth = criterion.terms["census"], criterion.terms["smooth"]
    losses = [criterion(*args).mean().item()]
    for owner, name, value in [
        (census, "weight", 3.0),
        (census, "window", [5]),
        (census.penalty, "q", 0.7),
        (smooth, "edge", 2),
        (smooth, "penalty", fr.L1()),
        (criterion, "masking", objective.Masking(occlusion=None)),
        (criterion, "shrink", "bilinear"),
        (criterion.reconstructor, "units", "image"),
    ]:
        setattr(owner, name, value)
        assert_paths_agree(criterion, *args)
        losses.append(criterion(*args).mean().item())
    assert len(set(losses)) == len(losses)


def test_a_weight_that_changes_at_each_step_needs_no_new_plan(args):
    criterion = fr.UnsupervisedLoss({"smooth": objective.Smoothness()}, directions=(1, 1))
    once, plans = criterion(*args).mean(), planner.plan.cache_info().misses
    for weight in (0.25, 3.0):
        criterion.terms["smooth"].weight, criterion.directions = weight, (weight, weight)
        torch.testing.assert_close(criterion(*args).mean(), once * weight**2)
    assert planner.plan.cache_info().misses == plans


@pytest.mark.parametrize(
    ("term", "name", "value"),
    [
        ("census", "window", (9,)),
        ("census", "window", (7.0,)),
        ("smooth", "order", 3),
        ("smooth", "edge", -1.0),
    ],
)
def test_an_option_that_was_spoilt_later_is_named(args, term, name, value):
    criterion = fr.UnsupervisedLoss()
    criterion(*args)
    setattr(criterion.terms[term], name, value)
    with pytest.raises((TypeError, ValueError), match=name):
        criterion(*args)


@both_kinds
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("full_size", [False, True])
def test_a_users_term_unfuses_only_itself_and_reads_the_fused_masks(args, full_size, shared):
    terms = {"first": Brightness(0.5, full_size=full_size, levels=(1,) if full_size else (0, 1))}
    terms |= fr.UnsupervisedLoss().terms.items()
    criterion = fr.UnsupervisedLoss(terms, masking=objective.Masking(shared=shared))
    assert_paths_agree(criterion, *args)
    names = kernels_of_a_step(criterion, *args)
    assert names.count("gather") == 2
    # The composed path makes a range mask with a scatter.
    assert not {"census", "smoothness", "scatter"} & set(names)


def test_a_subclass_computes_what_it_says(args):
    class Doubled(objective.Census):
        def forward(self, view):
            return 2 * super().forward(view)

    criterion = fr.UnsupervisedLoss({"plain": objective.Census(), "doubled": Doubled()})
    assert is_fused(criterion, *args)
    found = criterion(*args).summary()
    torch.testing.assert_close(found["doubled"], 2 * found["plain"])


def test_a_hook_unfuses_only_its_term(args):
    criterion, seen = fr.UnsupervisedLoss(), []
    term = criterion.terms["smooth"]
    for register in (term.register_forward_hook, term.register_forward_pre_hook):
        with register(lambda module, *_: seen.append(module)):
            names = kernels_of_a_step(criterion, *args)
        assert seen == [term] * 2
        assert "smoothness" in names and "census" not in names
        seen.clear()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        assert not is_fused(criterion, *args)
    assert seen.count(term) == 2
    assert "smoothness" not in kernels_of_a_step(criterion, *args)
    expected = 3 * criterion(*args).summary()["smooth"]
    term.forward = lambda view: 3 * objective.Smoothness.forward(term, view)
    assert is_fused(criterion, *args)
    torch.testing.assert_close(criterion(*args).summary()["smooth"], expected)


@both_kinds
@pytest.mark.parametrize("options", [{"weight": 0}, {"ramp": (5, 9)}])
def test_a_term_that_does_not_count_unfuses_nothing(args, options):
    term = Brightness(**options)
    term.gain = nn.Parameter(torch.ones(()))
    criterion = fr.UnsupervisedLoss.from_recipe("default", terms={"own": term})
    report = criterion(*args, 2)  # The first call also tries a term that waits for its ramp.
    assert kernels_of_a_step(criterion, *args, 2) == kernels_of_a_step(fr.UnsupervisedLoss(), *args)
    assert report.terms["own"].total.tolist() == [[0], [0]]
    assert report.mean() == fr.UnsupervisedLoss()(*args).mean()
    assert term.gain.grad == 0


def test_a_users_term_compiles_and_exports_to_the_same_report():
    criterion = fr.UnsupervisedLoss({"own": Brightness(0.5), "colour": objective.Photometric()})
    args = smooth_call((12, 16), [2])[:2]
    expected = outcome(criterion, *args)
    compiled = torch.compile(criterion, fullgraph=True, backend="eager")
    torch.testing.assert_close(outcome(compiled, *args), expected)

    class Mean(nn.Module):
        def forward(self, *args):
            return self.criterion(*args).mean()

    mean = Mean()
    mean.criterion = criterion
    torch.testing.assert_close(torch.export.export(mean, args).module()(*args), expected[0].mean())


def test_make_fx_records_a_graph_that_serves_other_inputs(args):
    criterion, others = fr.UnsupervisedLoss(), smooth_call((12, 16), [2, 4])
    graph = make_fx(lambda *args: criterion(*args).mean())(*args)
    assert "_step" not in graph.code
    torch.testing.assert_close(graph(*others), criterion(*others).mean())


def test_a_learnt_setting_leaves_only_its_own_term_composed(args):
    edge = nn.Parameter(torch.tensor(3.0))
    criterion = fr.UnsupervisedLoss.from_recipe("default", terms={"smooth": {"edge": edge}})
    assert_paths_agree(criterion, *args)
    assert torch.autograd.grad(criterion(*args).mean(), edge)[0] < 0


def test_what_the_kernels_do_not_take_is_composed(args):
    criterion, (clip, flows, backward) = fr.UnsupervisedLoss(), args
    assert not is_fused(criterion, clip.clone().requires_grad_(), flows)
    assert not is_fused(criterion, clip.float(), flows)
    assert not is_fused(criterion, clip, flows, full_clip=clip, offset=torch.full((2, 2), 0.5))
    with backends.running_on("emulated"):
        torch.use_deterministic_algorithms(True)
        try:
            assert not is_fused(criterion, clip, flows, backward)
            assert_paths_agree(
                fr.UnsupervisedLoss.from_recipe(
                    "arflow-warmup", masking={"occlusion": "consistency"}
                ),
                *args,
            )
            with launches() as names:  # A consistency's gradient is a scatter.
                fr.UnsupervisedLoss.from_recipe("unflow-kitti")(*args).mean().backward()
            assert names.count("consistency_views") == 1
        finally:
            torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("library", ["emulated"], indirect=True)
def test_deterministic_mode_may_begin_between_forward_and_backward(args):
    criterion, flows = fr.UnsupervisedLoss.from_recipe("unflow-kitti"), [*args[1], *args[2]]
    loss = criterion(*args).mean()
    with launches() as usual:
        expected = torch.autograd.grad(loss, flows, retain_graph=True)
    torch.use_deterministic_algorithms(True)
    try:
        with launches() as names:
            found = torch.autograd.grad(loss, flows)
    finally:
        torch.use_deterministic_algorithms(False)
    assert {"consistency_views", "scatter"} & {*usual} and not {"consistency_views", "scatter"} & {
        *names
    }
    torch.testing.assert_close(found, expected)


def test_the_report_holds_tensors_of_its_own(args):
    report = fr.UnsupervisedLoss()(*args)
    expected = 2 * report.mean()
    for total, weight in report.terms.values():
        assert total.is_contiguous()
        assert not weight.requires_grad
        total.mul_(2)
    assert not report.visible.total.requires_grad
    assert report.mean() == expected


@both_kinds
def test_backward_repeats_under_retention_checkpointing_and_the_dispatcher(args):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    # A GPU adds up a range map in any order.
    criterion = fr.UnsupervisedLoss(masking=objective.Masking(occlusion="consistency"))
    leaves, seen = args[1] + args[2], []
    loss = criterion(*args).mean()
    expected = torch.autograd.grad(loss, leaves, retain_graph=True)
    found = [torch.autograd.grad(loss, leaves)]
    loss = checkpoint(lambda: criterion(*args).mean(), use_reentrant=False)
    found.append(torch.autograd.grad(loss, leaves))
    with Watch():
        found.append(torch.autograd.grad(criterion(*args).mean(), leaves))
    assert seen.count("_pyramid") == 1 and seen.count("_step") == 3  # forward, and two groups
    torch.testing.assert_close(found, [expected] * 3, rtol=0, atol=0)


def test_a_flow_changed_before_backward_is_noticed(args):
    flow = args[1][0] * 1
    loss = fr.UnsupervisedLoss()(args[0], [flow]).mean()
    flow.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_step_and_the_mask_may_change_before_backward(args):
    criterion = fr.UnsupervisedLoss(masking=objective.Masking(start=4))
    step, mask = torch.tensor(3), torch.rand(2, 1, 12, 16, dtype=torch.float64)
    first, second = (criterion(*args, step, mask=mask).mean() for _ in range(2))
    expected = torch.autograd.grad(first, args[1])
    step += 1
    mask.zero_()
    torch.testing.assert_close(torch.autograd.grad(second, args[1]), expected)


@both_kinds
def test_frames_and_masks_may_come_from_inference_mode(args):
    with torch.inference_mode():
        clip, mask = args[0].clone(), torch.rand(2, 1, 12, 16, dtype=torch.float64)
    criterion = fr.UnsupervisedLoss.from_recipe("smurf-sintel")
    assert_paths_agree(criterion, clip, *args[1:], mask=mask)


def test_second_derivatives_are_those_of_the_composed_path():
    def curvature(criterion, args, keywords):
        leaves = [flow for flow in args[1] + (args[2] or []) if flow.requires_grad]
        slopes = torch.autograd.grad(criterion(*args, **keywords).mean(), leaves, create_graph=True)
        size = sum(
            (slope * slope).sum() + 0 * leaf.sum()
            for slope, leaf in zip(slopes, leaves, strict=True)
        )
        return slopes, torch.autograd.grad(size, leaves)

    for recipe in ("default", "deepethogram", "arflow-warmup", "unflow-kitti"):
        criterion = fr.UnsupervisedLoss.from_recipe(
            recipe, terms={"coarse": None} if recipe == "default" else {}
        )
        call = criterion, smooth_call((8, 12), [1, 2], batch=1), {}
        found = curvature(*call)
        with composed():
            torch.testing.assert_close(found, curvature(*call), rtol=1e-7, atol=1e-7)


def test_the_twin_gives_the_composed_paths_differentiable_gradients():
    for seed in range(30):
        criterion, args, keywords = random_call(seed, "cpu")
        found = outcome(criterion, *args, create_graph=True, **keywords)[1]
        with composed():
            expected = outcome(criterion, *args, create_graph=True, **keywords)[1]
        torch.testing.assert_close(found, expected, equal_nan=True)


def test_options_may_change_before_a_second_derivative(args):
    criterion = fr.UnsupervisedLoss({"census": objective.Census(window=5, penalty=fr.Robust(0.03))})
    loss = criterion(*args).mean()
    expected = torch.autograd.grad(loss, args[1][0], retain_graph=True)
    criterion.terms["census"].window, criterion.terms["census"].penalty.q = (3,), 0.9
    torch.testing.assert_close(torch.autograd.grad(loss, args[1][0], create_graph=True), expected)


@both_kinds
def test_a_hook_may_hand_back_saved_tensors_in_another_layout(args):
    def spread(tensor):
        return torch.stack((tensor, tensor), -1)[..., 0]

    criterion = fr.UnsupervisedLoss()
    expected = torch.autograd.grad(criterion(*args).mean(), args[1])
    with torch.autograd.graph.saved_tensors_hooks(torch.detach, spread):
        loss = criterion(*args).mean()
    torch.testing.assert_close(torch.autograd.grad(loss, args[1]), expected)


@both_kinds
def test_flows_may_be_negated_lazily(args):
    criterion, flows = fr.UnsupervisedLoss(), args[1]
    lazy = [torch.complex(flow, -flow).conj().imag for flow in flows]
    assert lazy[0].is_neg()
    found, expected = (criterion(args[0], each).mean() for each in (lazy, flows))
    torch.testing.assert_close(*(torch.autograd.grad(loss, flows) for loss in (found, expected)))


@pytest.fixture
def op_calls():
    """The arguments of the op in a step that reads every kind of tensor, as a mode sees them."""

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is op.STEP:
                calls.append(args)
            return func(*args, **(kwargs or {}))

    terms = {"census": objective.Census(), "smooth": objective.Smoothness()}
    terms["consistency"], calls = objective.Consistency(), []
    criterion = fr.UnsupervisedLoss.from_recipe("arflow-warmup", terms=terms, masking={"start": 1})
    clip, flows, backward = smooth_call((6, 8), [1, 2])
    keywords = {"full_clip": clip, "offset": torch.zeros(2, 2).long(), "mask": clip[:, :1, 0] > 0}
    with Record():
        criterion(clip, flows, backward, torch.tensor(3), **keywords).mean().backward()
    assert len(calls) > 1
    return calls


@both_kinds
def test_the_op_refuses_tensors_that_do_not_fit_its_plan(op_calls):
    with launches() as names:
        for tensors, *rest in op_calls:
            for index, tensor in enumerate(tensors):
                for spoilt in (tensor[..., :-1], tensor[None], tensor[1:], tensor.half()):
                    with pytest.raises(ValueError, match="do not fit"):
                        op.STEP([*tensors[:index], spoilt, *tensors[index + 1 :]], *rest)
    assert not names


def test_the_op_refuses_another_library_and_a_plan_that_is_gone(op_calls):
    with backends.running_on("emulated"), pytest.raises(ValueError, match="kernels"):
        op.STEP(*op_calls[0])
    with pytest.raises(ValueError, match="cannot be stored"):
        op.STEP(*op_calls[0][:3], "of another process", [], [])


@pytest.mark.parametrize(
    ("strides", "greys", "box"),
    [
        ([], [], True),
        ([3], [0], True),
        ([0], [0], True),
        ([16], [0], True),
        ([32], [0], False),
        ([2, 4], [0], True),
        ([1] * 9, [0] * 9, True),
    ],
)
def test_the_pyramid_refuses_levels_that_it_cannot_make(strides, greys, box):
    with launches() as names, pytest.raises(ValueError, match=r"stride|power of 2"):
        torch.ops.flowrecon._pyramid(torch.rand(1, 3, 2, 48, 48), strides, greys, box)
    assert not names


@both_kinds
@pytest.mark.parametrize("spoilt", ["tensors", "integers", "reals"])
def test_the_kernels_refuse_records_of_another_layout(args, spoilt):
    def launch(library, name, tensors, outputs, numbers, *rest):
        if name == "columns":
            tensors = tensors[: -1 if spoilt == "tensors" else None]
            numbers = (
                numbers[0],
                numbers[1] - (spoilt == "integers"),
                numbers[2],
                numbers[3] - (spoilt == "reals"),
            )
        return real(library, name, tensors, outputs, numbers, *rest)

    real = Library.launch
    with mock.patch.object(Library, "launch", launch), pytest.raises(RuntimeError, match="match"):
        fr.UnsupervisedLoss({"smooth": objective.Smoothness()})(*args)


def test_a_flow_without_a_term_gets_zeros(args):
    criterion = fr.UnsupervisedLoss({"census": objective.Census()}, directions=(1, 0))
    best, *others = outcome(criterion, *args)[1]
    assert is_fused(criterion, *args)
    assert not any(gradient.any() for gradient in others)
    assert best.shape == args[1][0].shape


def leaves(*sizes):
    return [torch.rand(1, 2, *size, requires_grad=True) for size in sizes]


@both_kinds
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_nan_in_a_smoothness_of_its_own_stays_out_of_other_terms(create_graph):
    clip, flows = torch.rand(1, 3, 2, 16, 24), leaves((8, 12), (4, 6))
    clip[0, 0, 0, 7, 9] = torch.nan
    report = fr.UnsupervisedLoss()(clip, flows)
    assert report.terms["smooth"].mean().isnan()
    options = {"create_graph": create_graph, "materialize_grads": True}
    assert not torch.autograd.grad(report.terms["coarse"].mean(), flows, **options)[0].any()


def one_after_another(criterion, args, keywords, order):
    """The leaves' gradients after each term's backward, until one meets a graph that was freed."""
    clip, flows, backward, step = args
    sides = [
        [f.detach().requires_grad_(f.requires_grad) for f in side or ()]
        for side in (flows, backward)
    ]
    # A product frees what it saved, so each of these can go through backward once.
    flows, backward = ([leaf * torch.ones_like(leaf) for leaf in side] or None for side in sides)
    found = []
    for term in list(criterion(clip, flows, backward, step, **keywords).terms.values())[::order]:
        try:
            if term.total.requires_grad:
                term.mean().backward()
        except RuntimeError as error:
            assert "a second time" in str(error)
            break
        grads = [leaf.grad for side in sides for leaf in side]
        found.append([grad if grad is None else grad.clone() for grad in grads])
    return found


@both_kinds
def test_each_term_reaches_the_flows_that_it_reaches_when_composed():
    several = 0
    for seed in range(16):
        criterion, args, keywords = random_call(seed, "cpu")
        terms = [term for term in criterion.modules() if isinstance(term, objective.Term)]
        for place, term in enumerate(terms if seed % 4 else ()):
            term.levels, term.decay = (0.0,) * (place % len(args[1])) + (1.0,), 0.0
        call = criterion, args, keywords, (-1) ** seed
        with composed():
            expected = one_after_another(*call)
        found = one_after_another(*call)[: len(expected)]
        torch.testing.assert_close(found, expected, equal_nan=True)
        several += len(expected) > 1
    assert several > 3


@both_kinds
@pytest.mark.parametrize("units", ["level", "image", "deepethogram"])
@pytest.mark.parametrize("full_size", [False, True])
def test_terms_may_go_through_backward_one_after_another(units, full_size):
    terms = {"census": {"full_size": full_size}, "smooth": {"raw": True}}
    criterion = fr.UnsupervisedLoss.from_recipe("default", terms=terms, units=units)
    clip, flows = torch.rand(1, 3, 2, 16, 24), leaves((8, 12), (4, 6))
    for name, term in criterion(clip, flows).terms.items():
        term.mean().backward()
        assert (flows[1].grad is None) == (name == "census")
    expected = torch.autograd.grad(criterion(clip, flows).mean(), flows)
    torch.testing.assert_close([flow.grad for flow in flows], list(expected))


@both_kinds
def test_only_a_terms_own_flows_must_stay_as_they_are_until_its_backward():
    criterion = fr.UnsupervisedLoss(masking=objective.Masking(shared=True))
    clip, flows = torch.rand(1, 3, 2, 16, 24), leaves((8, 12), (4, 6))
    expected = torch.autograd.grad(criterion(clip, flows).terms["coarse"].mean(), flows[1])
    terms = criterion(clip, flows).terms
    terms["census"].mean().backward()
    flows[0].detach().add_(30)
    for create_graph in (True, False):
        found = torch.autograd.grad(terms["coarse"].mean(), flows[1], create_graph=create_graph)
        torch.testing.assert_close(found, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        terms["smooth"].mean().backward()


@both_kinds
@pytest.mark.parametrize("name", ["census", "ssim", "smooth"])
def test_a_factor_of_zero_does_not_hide_a_nan(name):
    terms = {
        "census": objective.Census(),
        "ssim": objective.SSIM(),
        "smooth": objective.Smoothness(),
    }
    clip, flows = torch.rand(1, 3, 2, 16, 24), leaves((16, 24))
    clip[0, 0, 0, 7, 9] = torch.nan
    (0 * fr.UnsupervisedLoss(terms)(clip, flows).terms[name].total.sum()).backward()
    assert flows[0].grad[0, :, 7, 9].isnan().all()


@both_kinds
def test_a_level_that_no_term_reads_may_change_and_may_be_the_only_one_to_learn():
    best, (leaf,) = torch.rand(1, 2, 8, 12), leaves((4, 6))
    idle, criterion = leaf * 1, fr.UnsupervisedLoss({"colour": objective.Photometric()})
    loss = criterion(torch.rand(1, 3, 2, 16, 24), [best, idle]).mean()
    idle.mul_(2)
    for create_graph in (True, False):
        assert not torch.autograd.grad(loss, leaf, create_graph=create_graph)[0].any()


@both_kinds
@pytest.mark.parametrize("length", [1e21, -3e38])
def test_a_huge_vector_is_not_consistent(length):
    flow, criterion = torch.zeros(1, 2, 16, 24), fr.UnsupervisedLoss.from_recipe("arflow-sintel")
    flow[0, 0, 3, 3] = length
    criterion.directions = 1.0, 0.0
    report = criterion(torch.rand(1, 3, 2, 16, 24), [flow], [torch.zeros_like(flow)])
    assert report.visible.mean().item() == pytest.approx(1 - 1 / (16 * 24))


def test_directions_may_be_set_to_tensors(args):
    criterion = fr.UnsupervisedLoss(directions=(0.25, 0.75))
    expected = criterion(*args).mean()
    criterion.directions = torch.tensor(0.25), torch.tensor(0.75)
    torch.testing.assert_close(criterion(*args).mean(), expected)


@both_kinds
def test_a_flow_that_only_a_mask_reads_may_change_before_backward():
    clip, flows = torch.rand(1, 3, 2, 16, 24), leaves((8, 12), (4, 6))
    back, criterion = [-flow.detach() for flow in flows], fr.UnsupervisedLoss(directions=(1, 0))
    expected = torch.autograd.grad(criterion(clip, flows, back).mean(), flows)
    with launches() as names:
        loss = criterion(clip, flows, back).mean()
    assert "columns" in names
    for flow in back:
        flow.zero_()
    torch.testing.assert_close(torch.autograd.grad(loss, flows), expected)


def test_a_students_term_does_not_choose_the_size_of_the_visible_share(args):
    terms = {"colour": objective.Photometric()}
    criterion = fr.UnsupervisedLoss(terms | {"doubt": objective.Uncertainty()})
    assert_paths_agree(criterion, *args, student=StudentPass())
    found = criterion(*args, student=StudentPass()).visible
    torch.testing.assert_close(found, fr.UnsupervisedLoss(terms)(*args).visible, rtol=0, atol=0)


def test_extras_make_no_built_in_term_reach_a_flow_that_it_does_not_read(args):
    terms = {"fine": objective.Photometric(), "coarse": objective.Census(levels=(0.0, 1.0))}
    criterion, (clip, flows, backward) = fr.UnsupervisedLoss(terms), args
    for path in contextlib.nullcontext(), composed():
        with path:
            report = criterion(clip, flows, backward, extras={"map": clip})
        fine, coarse = torch.autograd.grad(report.terms["fine"].mean(), flows, allow_unused=True)
        assert fine.any() and coarse is None


@both_kinds
@pytest.mark.parametrize("flag", [None, "yes", 0.5])
def test_in_frame_may_be_anything_that_is_true_or_false(args, flag):
    assert_paths_agree(fr.UnsupervisedLoss(masking=objective.Masking(in_frame=flag)), *args)


def test_a_padding_that_was_spoilt_later_is_named(args):
    criterion = fr.UnsupervisedLoss()
    criterion.reconstructor.padding = "zero"
    with pytest.raises(ValueError, match="padding"):
        criterion(*args)
