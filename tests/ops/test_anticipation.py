"""On a CPU a summed loss finds its gradient with its value. Nothing else may change for that."""

from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import flowrecon as fr
from flowrecon._native.library import Library

LOSSES = {
    "photometric": lambda x, y: fr.photometric_loss(x, y, penalty=fr.Robust(), reduction="batch"),
    "ncc": lambda x, y: fr.ncc_loss(x, y, reduction="batch"),
    "ssim": lambda x, y: fr.ssim_loss(x, y, reduction="batch"),
    "valid ssim": lambda x, y: fr.ssim_loss(x, y, window=3, padding="valid", reduction="batch"),
    "smoothness": lambda x, y: fr.smoothness_loss(x, y, edge=3.0, reduction="batch"),
}
UPSTREAM = torch.tensor([0.3, -7.0])


@pytest.fixture(params=LOSSES)
def total(request):
    y = torch.rand(2, 2, 21, 37)
    with fr.use_backend("native"):
        yield lambda x: LOSSES[request.param](x, y).total


@pytest.fixture
def x():
    return torch.rand(2, 2, 21, 37, requires_grad=True)


def test_value_and_gradient_take_one_pass(total, x):
    with mock.patch.object(Library, "launch", autospec=True, side_effect=Library.launch) as launch:
        total(x).backward(UPSTREAM)
    assert launch.call_count == 1


def test_value_is_the_one_without_a_gradient(total, x):
    assert torch.equal(total(x), total(x.detach()))


def test_a_retained_graph_repeats_and_leaves_the_first_gradient_alone(total, x):
    value = total(x)
    (first,) = torch.autograd.grad(value, x, UPSTREAM, retain_graph=True)
    kept = first.clone()
    (second,) = torch.autograd.grad(value, x, 2 * UPSTREAM)
    assert torch.equal(first, kept)
    assert torch.equal(second, 2 * kept)


def test_checkpointing_holds_no_gradient_and_gives_the_same_one(total, x):
    value = checkpoint(total, x, use_reentrant=False)
    assert value.grad_fn.finish is None
    expected = torch.autograd.grad(total(x), x, UPSTREAM)
    assert torch.equal(torch.autograd.grad(value, x, UPSTREAM)[0], expected[0])


def test_an_input_changed_before_backward_is_still_noticed(total, x):
    changing = x * 1
    value = total(changing)
    changing.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward(UPSTREAM)
