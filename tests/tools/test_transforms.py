"""torch.func, forward mode and double backward, against finite differences and plain backward."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

from tests.tools.everything import PARTS, Everything, assert_same, inputs, outcome, total

STEP = 1e-7


def slope(function, args, directions):
    ahead, behind = (
        function(*(arg + step * d for arg, d in zip(args, directions, strict=True)))
        for step in (STEP, -STEP)
    )
    return torch.utils._pytree.tree_map(lambda a, b: (a - b) / (2 * STEP), ahead, behind)


@pytest.fixture
def smooth(backend_device):
    """All but the visibility mask, which moves with the flows and is a constant by definition."""
    return Everything([name for name in PARTS if name != "visibility"]).to(backend_device).double()


@pytest.fixture
def directions(args):
    return tuple(map(torch.randn_like, args))


def test_backward(smooth, args, directions):
    gradients = outcome(smooth, args)[1]
    along = sum((g * d).sum() for g, d in zip(gradients, directions, strict=False))
    assert_same(along, slope(lambda *args: total(smooth(*args)), args, directions), 1e-6)


@pytest.mark.parametrize("in_dims", [(0, 0, 0, 0), (None, None, 0, None), (0, None, None, None)])
def test_vmap(module, backend_device, in_dims):
    first, second = inputs(backend_device), inputs(backend_device)
    second = [a if dim is None else b for a, b, dim in zip(first, second, in_dims, strict=True)]
    both = [
        a if dim is None else torch.stack((a, b))
        for a, b, dim in zip(first, second, in_dims, strict=True)
    ]
    one, other = module(*first), module(*second)
    expected = {name: torch.stack((one[name], other[name])) for name in one}
    assert_same(torch.vmap(module, in_dims)(*both), expected)


def test_grad(module, args):
    found = func.grad(lambda *args: total(module(*args)), (0, 1, 2, 3))(*args)
    assert_same(found, outcome(module, args)[1][:4])


def test_per_sample_gradients(module, args):
    def loss(*sample):
        return total(module(*(tensor[None] for tensor in sample)))

    found = torch.vmap(func.grad(loss, 2))(*args)
    assert_same(found[1:], outcome(module, [arg[1:] for arg in args])[1][2])


def test_jvp(smooth, args, directions):
    assert_same(func.jvp(smooth, args, directions)[1], slope(smooth, args, directions), 1e-6)


def test_dual_tensors(smooth, args, directions):
    with forward_ad.dual_level():
        results = smooth(*map(forward_ad.make_dual, args, directions))
        found = {name: forward_ad.unpack_dual(dual).tangent for name, dual in results.items()}
    assert_same(found, slope(smooth, args, directions), 1e-6)


@pytest.mark.parametrize(
    "jacobian",
    [
        func.jacrev,
        func.jacfwd,
        lambda f: lambda at: torch.autograd.functional.jacobian(f, at, vectorize=True),
    ],
    ids=["jacrev", "jacfwd", "batched-gradients"],
)
def test_jacobian(smooth, args, directions, jacobian):
    def scores(steps):
        moved = (arg + step * d for arg, step, d in zip(args, steps, directions, strict=True))
        return torch.stack([total({name: result}) for name, result in smooth(*moved).items()])

    origin = args[0].new_zeros(4)
    expected = torch.stack([slope(scores, [origin], [axis]) for axis in (origin + 1).diag()], 1)
    assert expected.abs().amax(1).min() > 1e-3
    assert_same(jacobian(scores)(origin), expected, 1e-5)


@pytest.mark.parametrize("name", [name for name in PARTS if name != "visibility"])
def test_double_backward(backend_device, args, directions, name):
    part = Everything([name]).to(backend_device).double()

    def gradients(*args):
        args = [arg if arg.requires_grad else arg.clone().requires_grad_() for arg in args]
        # Squared, so that even a linear op has a second derivative.
        loss = total({name: part(*args)[name].square()})
        return torch.autograd.grad(loss, args, create_graph=True, materialize_grads=True)

    leaves = [arg.clone().requires_grad_() for arg in args]
    along = sum((g * d).sum() for g, d in zip(gradients(*leaves), directions, strict=True))
    found = torch.cat(torch.autograd.grad(along, leaves, materialize_grads=True), 1)
    expected = torch.cat(slope(gradients, args, directions), 1)
    scale = expected.abs().max()
    assert_same(found / scale, expected / scale, 1e-5)
