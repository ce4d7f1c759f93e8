from pathlib import Path

import pytest

from flowrecon.training.verdict import verdict


def said(start, best, fit, step=40, is_held_out=True):
    scores = {"start": start, "best": best, "fit": fit}
    return verdict(scores, Path("best.pt"), step, False, is_held_out)


def test_it_gives_the_means_and_the_spreads():
    assert said([1.0, 2.0, 3.0], [0.3, 0.5, 0.7], [0.1, 0.2, 0.3]).splitlines() == [
        "The held-out score estimates the error in pixels, with its spread over 3 pairs:",
        "2.000 +/- 1.000 before, 0.500 +/- 0.200 after, and 0.200 +/- 0.100 for fit_flow.",
        "The run paid: the score fell by 1.500 +/- 0.800, or 75%.",
        "fit_flow is still better on these frames, by 0.300 +/- 0.100, and needs no training.",
        "best.pt holds step 40, which scored best.",
    ]


@pytest.mark.parametrize(
    ("start", "best", "expected"),
    [
        ([1.0, 5.0, 9.0], [0.9, 4.9, 8.9], "The run paid"),  # pairs are compared with themselves
        ([1.0, 1.0, 1.0], [0.5, 1.2, 1.1], "may not have paid"),
        ([1.0] * 5 + [20.0], [0.9] * 5 + [10.0], "The run paid"),
        ([2.0] * 8, [1.995] * 8, "The run changed little"),
        ([1.0], [0.5], "One pair cannot show"),
    ],
)
def test_a_gain_counts_if_the_pairs_agree_on_it(start, best, expected):
    assert expected in said(start, best, best)


@pytest.mark.parametrize(
    ("best", "expected"),
    [
        ([0.5, 0.6], "The network is better than fit_flow on these frames, by 0.450"),
        ([1.05, 1.06], "cannot tell"),
        ([0.8, 2.0], "cannot tell"),
    ],
)
def test_only_a_clear_lead_decides_between_the_network_and_the_fit(best, expected):
    assert expected in said([3.0, 3.0], best, [1.0, 1.0])


def test_it_owns_up_to_no_gain_and_to_pairs_that_were_trained_on():
    kept = said([1.0, 2.0], [1.0, 2.0], [0.1, 0.2], step=0)
    assert "did not improve" in kept and "paid" not in kept
    assert "may flatter" in said([2.0], [1.0], [1.0], is_held_out=False)
    assert "may flatter" not in said([2.0], [1.0], [1.0])
