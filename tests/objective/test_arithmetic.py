"""Scaling and adding sums does to their mean what it would do to a number."""

import numpy as np
import pytest
import torch

import flowrecon as fr
from tests.helpers import assert_near, rand


def sums(*shape):
    return fr.WeightedSum(rand(*shape).requires_grad_(), rand(*shape))


def report(rows, *names):
    visible = fr.WeightedSum(rand(rows), torch.ones(rows, dtype=torch.float64))
    return fr.LossReport({name: sums(rows, 2) for name in names}, visible)


PAIRS = {
    "sums": lambda: (sums(3), sums(3, 2)),
    "sums of two batches": lambda: (sums(3), sums(5)),
    "reports": lambda: (report(3, "a", "b"), report(3, "b", "c")),
    "reports of two batches": lambda: (report(3, "a", "b"), report(5, "b", "c")),
}
FORMULAS = {
    "an integer": lambda a, b: 4 * a + b * 2,
    "NumPy and torch": lambda a, b: np.float32(0.5) * a + torch.tensor([3.0]).double() * b,
    "an average": lambda a, b: sum([a, b]) / 2,
}


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("pair", PAIRS)
def test_the_mean_follows_the_formula(pair, formula):
    a, b = PAIRS[pair]()
    found, expected = FORMULAS[formula](a, b), FORMULAS[formula](a.mean(), b.mean()).sum()
    assert type(found) is type(a)
    leaves = [t for t in torch.utils._pytree.tree_leaves((a, b)) if t.requires_grad]
    torch.testing.assert_close(
        *((loss, torch.autograd.grad(loss, leaves)) for loss in (found.mean(), expected))
    )


def test_merged_reports_keep_their_terms_apart_and_pool_what_is_visible():
    a, b = PAIRS["reports of two batches"]()
    found, first, second = (3 * a + b).summary(), a.summary(), b.summary()
    assert list(found) == ["loss", "a", "b", "c", "visible"]
    assert_near(found["b"], 3 * first["b"] + second["b"], 1e-14)
    assert_near(found["visible"], torch.cat((a.visible.total, b.visible.total)).mean(), 1e-14)


def test_arithmetic_compiles():
    def loss(x):
        part = fr.photometric_loss(x, x.flip(3), reduction="batch")
        return (2 * part + part / 4).mean()

    x = rand(2, 1, 3, 4)
    assert_near(torch.compile(loss, fullgraph=True, backend="eager")(x), loss(x), 1e-14)


def test_what_has_no_meaning_is_refused():
    for formula in (lambda a: a + 1.0, lambda a: a + report(3, "a"), lambda a: a * torch.ones(3)):
        with pytest.raises(TypeError, match=r"\.mean\(\) first|single number"):
            formula(sums(3))
    with pytest.raises(TypeError, match="not to a tuple"):
        sums(3) + (1,)  # noqa: RUF005
