"""The scores of the uncertainty, on errors whose order is known."""

import pytest
import torch

from tests.examples.scripts import load


def test_the_scores_and_the_curves_follow_from_the_order_of_the_errors(tmp_path):
    example, errors = load("uncertainty"), torch.arange(1000.0)[torch.randperm(1000)]
    right, reverse = example.score(2 * errors, errors), example.score(999 - errors, errors)
    assert right[:2] == pytest.approx((1, 2)) and reverse[:2] == pytest.approx((-1, 1))
    # The lowest and the highest share s of an even spread have s and 2 - s times its mean.
    kept = 1 - example.REMOVED.double()
    for curve, expected in (
        (right.curve, kept),
        (reverse.curve, 2 - kept),
        (reverse.best_curve, kept),
    ):
        torch.testing.assert_close(curve, expected, atol=0.003, rtol=0)
    example.plot({"right": [right, right]}, tmp_path / "curve.png")
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
