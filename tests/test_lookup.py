"""CorrelationPyramid, against RAFT's own numbers and against a loop over the stored volume."""

import math
import pickle
import sys

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import flowrecon as fr
from flowrecon._core.checks import FLOATS
from tests import oracles
from tests.cpu_dataparallel import cpu_data_parallel
from tests.data import ROOT
from tests.helpers import assert_near, gradcheck, gradients, rand, run_python, smooth_at


def lookup(a, b, flow, **options):
    return fr.CorrelationPyramid(a, b, **options)(flow)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float64, 1e-6), (torch.float32, 1e-5)])
@pytest.mark.parametrize("index", [0, 1])
def test_values_and_gradients_are_rafts(exact_device, index, dtype, bound):
    with np.load(ROOT / "tests" / "golden" / "raft_ops.npz") as arrays:
        levels, radius, step = (int(arrays[key][index]) for key in ("num_levels", "radius", "step"))
        golden = {
            key[:-2]: torch.from_numpy(arrays[key]) for key in arrays if key[-1] == str(index)
        }
    names = "fmap1", "fmap2", "coords"
    a, b, coords = inputs = [golden[n].to(exact_device, dtype).requires_grad_() for n in names]
    axes = torch.arange(a.shape[3]), torch.arange(a.shape[2])
    pixels = torch.stack(torch.meshgrid(*axes, indexing="xy")).to(exact_device)
    out = lookup(a, b, coords - pixels, levels=levels, radius=radius)
    found = out[..., ::step, ::step], *torch.autograd.grad(out, inputs, golden["grad_output"].to(a))
    for ours, name in zip(found, ("output", *(f"grad_{n}" for n in names)), strict=True):
        assert_near(ours, golden[name], bound * golden[name].abs().max())


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (7, 1), (3, 5), (6, 11)])
def test_levels_of_one_pixel_or_none_follow_the_same_rule(exact_device, size):
    a, b = rand(2, 2, 3, *size, device=exact_device)
    flow = smooth_at(2, 2, *size, device=exact_device)
    assert_near(lookup(a, b, flow, radius=1), oracles.lookup(a, b, flow, 4, 1), 1e-14)
    gradcheck(lambda *inputs: lookup(*inputs, radius=1), a, b, flow)


def beside_the_twin(device, shape, flow, dtype=torch.float32, **options):
    """The costs and the three gradients, which must be the twin's in float64."""
    inputs = [t.to(device, dtype) for t in (*torch.randn(2, *shape), flow)]
    out = lookup(*(t.requires_grad_() for t in inputs), **options)
    grad = torch.randn_like(out)
    found = out, *torch.autograd.grad(out, inputs, grad)
    with fr.use_backend("reference"):
        inputs = [t.detach().cpu().double().requires_grad_() for t in inputs]
        out = lookup(*inputs, **options)
    expected = out, *torch.autograd.grad(out, inputs, grad.to(out))
    for ours, exact in zip(found, expected, strict=True):
        assert ours.dtype == dtype
        bound = 1e-13 if dtype == torch.float64 else 2e-6 + torch.finfo(dtype).eps
        assert_near(ours, exact, bound * exact.nan_to_num().abs().max().item())
    return found


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("channels", [128, 300])  # one chunk of a warp's, and one and a bit
def test_wide_features_in_each_dtype(kernel_device, dtype, channels):
    flow = 2 * torch.randn(1, 2, 5, 9)
    beside_the_twin(kernel_device, (1, channels, 5, 9), flow, dtype, levels=2, radius=2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_largest_radius(kernel_device, dtype):
    flow = 6 * torch.randn(1, 2, 3, 30)
    beside_the_twin(kernel_device, (1, 3, 3, 30), flow, dtype, levels=2, radius=12)


@pytest.mark.parametrize("spread", [0.3, 30])
@pytest.mark.parametrize("deterministic", [False, True])
def test_frame_of_many_tiles(kernel_device, spread, deterministic):
    flow = spread * torch.randn(1, 2, 26, 37)
    flow[..., 11:, 14:] += 9  # a tear, across groups of pixels
    torch.use_deterministic_algorithms(deterministic)
    try:
        beside_the_twin(kernel_device, (1, 4, 26, 37), flow, radius=1)
    finally:
        torch.use_deterministic_algorithms(False)


def test_every_pixel_may_point_at_one_place(kernel_device):
    axes = torch.meshgrid(torch.arange(19), torch.arange(10), indexing="xy")
    beside_the_twin(kernel_device, (1, 4, 10, 19), 3.5 - torch.stack(axes)[None], radius=1)


def test_nan_stays_at_its_pixel_and_a_far_flow_finds_nothing(exact_device):
    flow = torch.randn(1, 2, 5, 9)
    flow[0, 1, 2, 3] = math.nan
    flow[0, 0, 1, :5] = torch.tensor([math.inf, -math.inf, 3e38, -1e10, 2.0**31])
    out, *grads = beside_the_twin(exact_device, (1, 3, 5, 9), flow, levels=3, radius=1)
    assert out[0, :, 2, 3].isnan().all() and out.isnan().sum() == out.shape[1]
    assert not out[0, :, 1, :5].any()
    assert all(grad.isfinite().all() for grad in grads)


def test_a_fraction_keeps_its_precision_on_a_wide_map(exact_device):
    # Alternating columns, where an error in the position is twice that in the cost.
    b = (-1.0) ** torch.arange(4100, device=exact_device).view(1, 1, 1, -1)
    flow = torch.zeros(1, 2, 1, 4100, device=exact_device)
    flow[:, 0] = 0.1
    out = lookup(torch.ones_like(b), b, flow, levels=1, radius=0)
    assert_near(out[..., :-1], 0.8 * b[..., :-1].cpu(), 1e-6)


def test_gradient_at_zero_flow_is_the_right_hand_one(exact_device):
    b = torch.tensor([10.0, 11, 13, 16], device=exact_device).view(1, 1, 1, 4)
    flow = torch.zeros(1, 2, 1, 4, device=exact_device)
    (grad,) = gradients(lambda flow: lookup(torch.ones_like(b), b, flow, levels=1, radius=0), flow)
    assert grad[0, :, 0].tolist() == [[1, 2, 3, -16], [-10, -11, -13, -16]]


@pytest.mark.parametrize("shape", [(0, 3, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0)])
def test_no_samples_or_no_pixels(backend_device, shape):
    a = torch.rand(shape, device=backend_device)
    assert lookup(a, a, a[:, :2]).shape == (shape[0], 324, *shape[2:])
    assert [grad.shape for grad in gradients(lookup, a, a, a[:, :2])[:2]] == [shape] * 2


def test_half_features_under_autocast_keep_the_flows_precision(backend_device):
    a, b = torch.randn(2, 1, 8, 3, 600, device=backend_device).bfloat16()
    flow = 200 + torch.rand(1, 2, 3, 600, device=backend_device)
    flow[:, 1] -= 200
    with torch.autocast(backend_device.type, torch.bfloat16):
        out = lookup(a, b, flow, levels=2, radius=1)
    assert torch.equal(out, lookup(a.float(), b.float(), flow, levels=2, radius=1).bfloat16())


def test_the_features_may_change_afterwards(backend_device):
    a, b = torch.rand(2, 1, 4, 5, 16, device=backend_device).permute(0, 1, 4, 2, 3)
    pyramid, flow = fr.CorrelationPyramid(a, b), a[:, :2].clone()
    expected = pyramid(flow)
    a.zero_(), b.zero_()
    assert torch.equal(pyramid(flow), expected)


def _one_pass(costs, features, flows):
    return torch.autograd.grad(sum(cost.sum() for cost in costs()), features)


def _after_other_passes(costs, features, flows):
    first, second, third = (cost.sum() for cost in costs())
    torch.autograd.grad(first + second, flows[:2], retain_graph=True)  # never reaches the features
    early = torch.autograd.grad(first + third, features, retain_graph=True)
    return list(map(torch.add, early, torch.autograd.grad(second, features)))


def _after_a_failed_pass(costs, features, flows):
    found = list(costs())
    loss, hook = sum(cost.sum() for cost in found), found[0].register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss.backward(retain_graph=True)
    hook.remove()
    return torch.autograd.grad(loss, features)


def _with_the_twin_between(costs, features, flows):
    found = costs()
    first = next(found)
    with fr.use_backend("reference"):
        second = next(found)
    return torch.autograd.grad((first + second + next(found)).sum(), features)


def _with_lookups_after_a_pass(costs, features, flows):
    found = costs()
    early = torch.autograd.grad(next(found).sum(), features, retain_graph=True)
    return list(map(torch.add, early, _one_pass(lambda: found, features, flows)))


def _with_hooks_that_keep_and_replace(costs, features, flows):
    found, log = list(costs()), []

    def scrub(grads, _):
        log.extend((grad, grad.flatten()) for grad in grads if grad is not None)
        return tuple(grad if grad is None else grad.nan_to_num() for grad in grads)

    for cost in found:
        cost.grad_fn.register_hook(scrub)
    return _one_pass(lambda: found, features, flows)


@pytest.mark.parametrize(
    "differentiate",
    [
        _one_pass,
        _after_other_passes,
        _after_a_failed_pass,
        _with_the_twin_between,
        _with_lookups_after_a_pass,
        _with_hooks_that_keep_and_replace,
    ],
)
@pytest.mark.parametrize("checkpointed", [False, True])
def test_gradients_of_several_lookups_add_up(kernel_device, differentiate, checkpointed):
    features = [rand(1, 3, 5, 6, device=kernel_device).requires_grad_() for _ in "ab"]
    flows = [smooth_at(1, 2, 5, 6, device=kernel_device).requires_grad_() for _ in range(3)]

    def costs():
        pyramid = fr.CorrelationPyramid(*features, levels=2, radius=1)
        for flow in flows:
            # A recomputation would run on another backend than the first time.
            again = checkpointed and fr.active_backend() == "native"
            yield checkpoint(pyramid, flow, use_reentrant=False) if again else pyramid(flow)

    with fr.use_backend("reference"):
        expected = _one_pass(costs, features, flows)
    with fr.use_backend("native"):
        torch.testing.assert_close(differentiate(costs, features, flows), expected)


@pytest.mark.parametrize("logged", [False, True])
def test_a_gradient_penalty_between_lookups(kernel_device, logged):
    features = [rand(1, 3, 5, 6, device=kernel_device).requires_grad_() for _ in "ab"]
    flows, log = [smooth_at(1, 2, 5, 6, device=kernel_device) for _ in range(3)], []

    def differentiate(backend):
        with fr.use_backend(backend):
            pyramid = fr.CorrelationPyramid(*features, levels=2, radius=1)
            first = pyramid(flows[0])
            slopes = torch.autograd.grad(first.square().sum(), features, create_graph=True)
            costs = [first, *map(pyramid, flows[1:])]
        for cost in costs if logged else ():
            cost.grad_fn.register_hook(lambda grads, _: log.append(grads))
        return torch.autograd.grad(sum(t.square().sum() for t in (*slopes, *costs)), features)

    torch.testing.assert_close(differentiate("native"), differentiate("reference"))


def test_each_replica_has_its_own_gradient():
    class Network(torch.nn.Module):
        def forward(self, a, b, flow):
            pyramid = fr.CorrelationPyramid(a, b, levels=2, radius=1)
            return pyramid(flow) * pyramid(-flow)

    inputs = *rand(2, 3, 4, 5, 6), smooth_at(3, 2, 5, 6)
    with cpu_data_parallel(2, check_devices=False):
        found = gradients(torch.nn.DataParallel(Network()), *inputs)
    with fr.use_backend("reference"):
        torch.testing.assert_close(found, gradients(Network(), *inputs))


def test_backward_refuses_a_flow_that_was_edited(kernel_device):
    a = rand(1, 2, 5, 6, device=kernel_device).requires_grad_()
    flow = torch.zeros_like(a)
    with fr.use_backend("native"):
        costs = lookup(a, a, flow)
    flow += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        costs.sum().backward()


@pytest.mark.parametrize("learning", [False, True])
def test_a_pyramid_may_be_pickled(learning):
    a, flow = rand(1, 3, 5, 6).requires_grad_(learning), smooth_at(1, 2, 5, 6)
    pyramid = fr.CorrelationPyramid(a, a)
    assert torch.equal(pickle.loads(pickle.dumps(pyramid))(flow), pyramid(flow))


@pytest.mark.parametrize(("has_use_count", "count"), [(True, 1), (False, 12)])
def test_twelve_lookups_allocate_one_gradient(kernel_device, monkeypatch, has_use_count, count):
    if not has_use_count:  # as if torch had dropped that private name
        monkeypatch.setattr("flowrecon._native.torch_state._has_use_count", False)
    a = torch.rand(1, 16, 5, 6, device=kernel_device, requires_grad=True)
    with fr.use_backend("native"):
        pyramid = fr.CorrelationPyramid(a, a)
        loss = sum(pyramid(torch.randn(1, 2, 5, 6).to(a)).sum() for _ in range(12))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        loss.backward()
    assert [event.name for event in profile.events()].count("aten::new_zeros") == count


def test_the_twin_holds_no_volume(monkeypatch):
    monkeypatch.setattr("flowrecon._kernels.lookup._BLOCK", 10_000)
    a, b = torch.randn(2, 1, 4, 24, 30)
    inputs, saved = (a.requires_grad_(), b, torch.randn(1, 2, 24, 30)), {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with fr.use_backend("reference"), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
        out = lookup(*inputs, levels=1, radius=1)
    assert sum(saved.values()) < (24 * 30) ** 2  # a quarter of the volume's bytes
    torch.testing.assert_close(out, lookup(*inputs, levels=1, radius=1))


class Lookup(torch.nn.Module):
    def forward(self, a, b, flow):
        return lookup(a, b, flow, radius=0)


def test_onnx_with_a_level_that_has_no_pixel():
    import onnxruntime

    a, b, flow = *torch.randn(2, 2, 3, 5, 11), 3 * torch.randn(2, 2, 5, 11)
    model = torch.onnx.export(Lookup().eval(), (a, b, flow), dynamo=True, verbose=False).model_proto
    flow[0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -1e10])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (found,) = session.run(None, {"a": a.numpy(), "b": b.numpy(), "flow": flow.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), Lookup()(a, b, flow), equal_nan=True)


@pytest.mark.huge
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's units")
def test_features_of_a_4k_frame_run_in_under_2_gb():
    script = """
import resource, torch, flowrecon as fr
a, b = (torch.randn(1, 256, 270, 480).requires_grad_() for _ in "ab")
pyramid = fr.CorrelationPyramid(a, b)
sum(pyramid(torch.rand(1, 2, 270, 480)).sum() for _ in range(12)).backward()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    assert 1024 * int(run_python("-c", script, FLOWRECON_BACKEND="native")) < 2e9


FEATURES = torch.zeros(2, 3, 4, 5)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": FEATURES[:1]}, ValueError, "b must have the shape of a"),
        ({"a": FEATURES.byte()}, TypeError, "a must be float16.*Convert it"),
        ({"a": FEATURES[:, :0], "b": FEATURES[:, :0]}, ValueError, "a must have a channel"),
        ({"flow": FEATURES[:1, :2]}, ValueError, "flow must have the batch size of the features"),
        ({"flow": FEATURES[:, :2].mT}, ValueError, "flow must have the height and width"),
        ({"flow": FEATURES}, ValueError, r"flow must have shape \(N, 2, H, W\)"),
        ({"flow": FEATURES[:, :2].to("meta")}, ValueError, "flow must be on the device"),
        ({"levels": 0}, ValueError, "levels must be at least 1"),
        ({"radius": 13}, ValueError, "radius must be at most 12"),
        ({"radius": 2.0}, TypeError, "radius must be an integer"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        lookup(**{"a": FEATURES, "b": FEATURES, "flow": FEATURES[:, :2], **changes})
