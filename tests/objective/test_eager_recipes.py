"""The benchmark's plain-torch peers compute what they stand beside."""

import pytest
import torch

from benchmarks.eager_recipes import RECIPES
from tests.objective.golden import Case, assert_matches


def gradients(loss, case):
    return torch.autograd.grad(loss, case.flows + case.backward, materialize_grads=True)


@pytest.mark.parametrize("file", ["deepethogram", "arflow_sintel", "uflow_sintel"])
def test_eager_recipe_matches_the_published_code(file):
    case = Case(file)
    loss = RECIPES[case.recipe](case["frames"].double() / 255, case.flows, case.backward)
    assert_matches(loss, case["total"])
    golden = case.series("grad_flow") + case.series("grad_backward")
    for actual, expected in zip(gradients(loss, case), golden, strict=True):
        # DeepEthogram's rounded window, which the peer leaves exact, moves them by 1.5e-6.
        assert_matches(actual, expected, 1e-5 if file == "deepethogram" else 1e-6)


@pytest.mark.parametrize("file", ["arflow_sintel", "unflow_chairs"])
def test_default_loss_matches_its_independent_twin(file):
    case = Case(file)
    ours = case.report("default").mean()
    theirs = RECIPES["default"](case.clip, case.flows, case.backward)
    assert_matches(ours, theirs.detach(), 1e-10)
    for actual, expected in zip(gradients(ours, case), gradients(theirs, case), strict=True):
        assert_matches(actual, expected, 1e-8)
