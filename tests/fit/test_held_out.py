"""The held-out score, and the two traps that it must avoid."""

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames as lab
from flowrecon.fit.held_out import held_out_score
from flowrecon.fit.pairs import Model, fit_pairs


def constant(u, v):
    return lambda first, second: (
        torch.tensor([u, v]).view(1, 2, 1, 1).expand(len(first), 2, *first.shape[2:])
    )


def test_a_flow_that_fits_the_noise_warps_better_but_scores_worse():
    size = 160, 160
    first, second, truth = (x[None] for x in lab.tissue(size, lab.contraction(size), photons=100))

    def estimator(length):
        return lambda a, b: fit_pairs(a, b, Model("smooth", length, 0.3), initial=truth).flow

    rough, sound = estimator(0.7), estimator(16.0)
    flows = [estimate(first, second) for estimate in (rough, sound)]
    assert lab.mean_error(flows[0], truth) > 3 * lab.mean_error(flows[1], truth)
    warped = [(fr.resample2d(second, flow) - first).square().mean() for flow in flows]
    assert warped[0] < warped[1]
    assert held_out_score(rough, first, second) > held_out_score(sound, first, second)


def test_half_a_pixel_earns_nothing_on_noise():
    first, second = torch.randn(2, 1, 1, 500, 500)
    whole, half = (held_out_score(constant(u, u), first, second) for u in (0.0, 0.5))
    # Bilinear interpolation would lower the score by three eighths.
    assert half.item() == pytest.approx(whole.item(), rel=0.03)


def test_the_score_reads_no_pixel_of_the_first_frame_that_the_estimator_saw():
    first, second = torch.rand(2, 2, 3, 40, 45)
    second[..., :8, :8], second[..., -8:, -8:] = 0, 1  # so that both stretch alike
    seen = []

    def spy(a, b):
        seen.append(~a.isnan())
        return constant(0.3, 0.0)(a, b)

    scores = held_out_score(spy, first, second)
    assert scores.shape == (2,) and 0.7 < seen[0].float().mean() < 0.9
    torch.testing.assert_close(held_out_score(spy, first.where(~seen[0], 0.5), second), scores)


def test_the_true_shift_scores_best():
    first, second, _ = (x[None] for x in lab.speckle((90, 90), lab.shift(0.3, 1)))
    scores = [held_out_score(constant(u, 1.0), first, second) for u in (0.2, 0.3, 0.4)]
    assert scores[0] > scores[1] < scores[2]
