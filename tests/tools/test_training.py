"""What a training loop wraps around a loss."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import flowrecon as fr
from tests.tools.everything import Everything, assert_same, inputs, outcome, total

halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


@halves
def test_autocast_rounds_nothing(backend_device, dtype):
    module, args = Everything().to(backend_device), inputs(backend_device, torch.float32)
    expected = outcome(module, args)
    module.forward = torch.autocast(backend_device.type, dtype)(module.forward)
    assert_same(outcome(module, args), expected, 1e-4 if backend_device.type == "cuda" else 0)


@halves
@pytest.mark.parametrize("half_frames", [False, True])
def test_autocast_with_a_gradient_scaler(backend_device, dtype, half_frames):
    kind = backend_device.type
    module, head = Everything().to(backend_device), nn.Conv2d(2, 2, 1, device=backend_device)
    x, y, flow, back = inputs(backend_device, dtype if half_frames else torch.float32)
    optimizer = torch.optim.SGD(head.parameters(), 1e-3)
    # This scale overflows either type, and the next one does not.
    scaler = torch.amp.GradScaler(kind, init_scale=2.0**127, backoff_factor=2.0**-126)
    start = head.weight.detach().clone()
    for overflows in (True, False):
        optimizer.zero_grad()
        with torch.autocast(kind, dtype):
            predicted = head(flow)
            predicted.retain_grad()
            loss = total(module(x, y, predicted, back))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(head.weight, start) == overflows

    assert predicted.dtype == dtype
    results, gradients = outcome(module, [tensor.float() for tensor in (x, y, predicted, back)])
    rounding = torch.finfo(dtype).eps
    assert_same(loss / total(results), loss.new_ones(()), rounding)
    assert (predicted.grad / 2 - gradients[2]).norm() < 4 * rounding * gradients[2].norm()


def test_channels_last(module, args):
    turned = [arg.contiguous(memory_format=torch.channels_last) for arg in args]
    assert_same(
        outcome(module.to(memory_format=torch.channels_last), turned), outcome(module, args)
    )


def test_inference_mode(module, args):
    with torch.inference_mode():
        results = module(*(arg.clone() for arg in args))
    # Afterwards, so that a tensor cached in inference mode would break the backward.
    assert_same(results, outcome(module, args)[0])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(module, args, reentrant):
    leaves = [arg.clone().requires_grad_() for arg in args]
    checkpoint(lambda *args: total(module(*args)), *leaves, use_reentrant=reentrant).backward()
    found = [leaf.grad for leaf in (*leaves, *module.parameters())]
    assert_same(found, outcome(module, args)[1])


def _described(tree):
    return [(leaf.shape, leaf.dtype) for leaf in torch.utils._pytree.tree_leaves(tree)]


def test_meta_tensors(module, args):
    expected = _described(outcome(module, args))
    with torch.device("meta"):
        built_there = Everything().double()
    assert _described(outcome(built_there, [arg.to("meta") for arg in args])) == expected


def test_fake_tensors(module, args):
    expected = _described(outcome(module, args))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert _described(outcome(module, [mode.from_tensor(arg) for arg in args])) == expected


def _saved(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), _saved])
def test_copies_of_a_module(module, args, clone):
    module.reconstructor.mean.add_(0.1)
    expected, twin = outcome(module, args), clone(module)
    module.reconstructor.mean.zero_()
    assert_same(outcome(twin, args), expected)


def test_a_call_writes_nothing_on_a_module(module, args):
    before = pickle.dumps(module)
    outcome(module, args)
    assert pickle.dumps(module) == before


def test_default_dtype_does_not_leak_into_results(backend_device):
    module, args = Everything().to(backend_device), inputs(backend_device, torch.float32)
    expected = module(*args)
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(module(*args), expected, 1e-5)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture
def _deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_deterministic_algorithms_repeat_bit_for_bit(device, _deterministic):
    # This mode also fills every new tensor with NaN, which shows one that a kernel left unwritten.
    module, args = Everything().to(device), inputs(device, torch.float32)
    first = outcome(module, args)
    assert_same(outcome(module, args), first, 0)
    torch.use_deterministic_algorithms(False)
    assert_same(outcome(module, args), first, 1e-3)


def test_deterministic_scatter_of_many_values_into_one_pixel(device, _deterministic):
    values = torch.randn(1, 1, 40, 70, device=device)
    flow = torch.full((1, 2, 40, 70), 100.0, device=device)
    image = torch.zeros_like(values, requires_grad=True)
    first, *others = (
        torch.autograd.grad(fr.resample2d(image, flow), image, values)[0] for _ in range(3)
    )
    assert all(torch.equal(other, first) for other in others)
    assert_same(first[0, 0, -1, -1], values.sum(), 1e-3)


@pytest.mark.parametrize(("eps", "finite"), [(1e-8, False), (1e-4, True)])
def test_half_precision_weights_need_a_larger_eps_in_adam(eps, finite):
    network = fr.models.PWCNet("small").half()
    clip, optimizer = (
        torch.rand(1, 3, 2, 32, 32).half(),
        torch.optim.Adam(network.parameters(), eps=eps),
    )
    for _ in range(1 + 2 * finite):
        optimizer.zero_grad()
        fr.UnsupervisedLoss()(clip, network(clip)).mean().backward()
        assert all(weight.grad.isfinite().all() for weight in network.parameters())
        optimizer.step()
    assert all(weight.isfinite().all() for weight in network.parameters()) == finite
