"""The held-out score follows the true error, which comes from the formulas that made the frames."""

import math

import pytest
import torch
from torch import nn

import flowrecon as fr
from benchmarks import lab_frames
from benchmarks.study import rank_correlation
from benchmarks.training_recordings import known_recording
from flowrecon.fit.choice import Model
from flowrecon.fit.pairs import choose_model, fit_pairs
from flowrecon.training.score import Scorer
from flowrecon.training.validation import Validation

SIZE = 128, 160


def scorer_of(first, second, trained=None):
    return Scorer(first[None], second[None], choose_model([(first, second)]), trained)


def fixed(scorer, flow):
    """The score of an estimator that gives this flow whatever the noise."""
    return scorer(flow[None], flow[None])


def constant(u, v, size=SIZE):
    return torch.tensor([float(u), v]).view(2, 1, 1).repeat(1, *size)


@pytest.mark.parametrize("photons", [400, 20])
def test_it_ranks_estimators_that_fit_the_noise_among_those_that_miss_the_motion(photons):
    scores, errors = torch.zeros(2, 8)
    for seed in range(3):
        first, second, truth = lab_frames.tissue(
            SIZE, lab_frames.contraction(SIZE, 1.0, 0.3), photons=photons, seed=seed
        )
        scorer, model = scorer_of(first, second), choose_model([(first, second)], "smooth")
        fits = [
            [
                fit_pairs(x, scorer.second, model, smoothness=s).flow
                for x in (scorer.first, scorer.noisier)
            ]
            for s in (1, 0.1, 0.01, 0.001)
        ]
        fits += [[share * flow for flow in fits[0]] for share in (0.7, 0.5, 0.25, 0)]
        scores += torch.tensor([scorer(*flows) for flows in fits])
        errors += torch.tensor([lab_frames.mean_error(flows[0], truth, 0) for flows in fits])
    assert rank_correlation(scores.tolist(), errors.tolist()) >= 0.9
    assert ((scores / errors).log().abs() < math.log(2)).all()


def test_the_frames_can_prefer_another_flow_to_the_fit():
    first, second, truth = lab_frames.particles(SIZE, lab_frames.wave(0.3, 40), noise=0.02)
    too_stiff = Scorer(first[None], second[None], Model("smooth", 40.0, 0.5))
    assert fixed(too_stiff, truth) < 0.5 * too_stiff.of_the_fit


def test_a_followed_animal_beats_a_quiet_floor_and_the_floor_counts_too():
    recording = known_recording("animal", length=2)
    scorer, truth = scorer_of(*recording.frames), recording.flows[0]
    size = truth.shape[1:]
    flows = truth, truth + constant(0.1, 0, size), truth + constant(0.3, 0, size), 0 * truth
    scores = [fixed(scorer, flow) for flow in flows]
    assert scores == sorted(scores) and scores[1] > 1.1 * scores[0]


def test_a_larger_error_never_scores_better_even_far_outside_the_frame():
    first, second, truth = lab_frames.speckle(SIZE, lab_frames.shift(6, 2))
    scorer, misses = scorer_of(first, second), (0.5, 3, 30, 1000)
    found = [fixed(scorer, truth + constant(miss, 0)) for miss in misses]
    assert found == pytest.approx(misses, rel=0.1)
    assert fixed(scorer, truth + 1e30) > 1e5 and math.isnan(fixed(scorer, truth * torch.nan))


def test_a_trained_network_is_not_charged_for_motion_that_the_fit_misses():
    first, second, truth = lab_frames.speckle(SIZE, lab_frames.shift(0))
    second[:, 40:88, 70:118], truth[0, 40:88, 60:108] = first[:, 40:88, 60:108], 10
    frames, stiff = (first[None], second[None]), Model("smooth", 60.0, 0.5)
    scorer = Scorer(*frames, stiff, lambda *_: truth[None])
    assert fixed(scorer, truth) < 0.5 * scorer.of_the_fit


class Shift(nn.Module):
    channels = 3

    def __init__(self, u):
        super().__init__()
        self.u = nn.Parameter(torch.tensor(u))

    def forward(self, clip):
        return self.u * constant(1, 0, clip.shape[3:])[None]


def as_pair(first, second):
    return first.expand(3, -1, -1), second.expand(3, -1, -1)


def test_the_score_is_that_of_the_known_part():
    first, second, _ = lab_frames.speckle((64, 80), lab_frames.shift(2))
    gapped = first.clone(), second.clone()
    gapped[0][:, 10:30, 20:40], gapped[1][:, 40:, :25] = torch.nan, torch.nan
    validation = Validation([as_pair(*gapped)])
    for u in (1.5, 0.0):
        assert validation(Shift(u)).columns["score"] == pytest.approx(2 - u, rel=0.1)
    assert validation(Shift(2.0)).columns["score"] < 0.1


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (17, 18)])
@pytest.mark.parametrize("kind", ["black", "same", "unrelated"])
def test_tiny_and_empty_frames_have_a_score(size, kind):
    first = torch.rand(3, *size) * (kind != "black")
    validation = Validation(
        [(first, torch.rand(3, *size) if kind == "unrelated" else first)], Shift(0.0)
    )
    near, far = (validation(Shift(u)).columns for u in (0.0, 500.0))
    assert all(map(math.isfinite, (*near.values(), *validation.of_the_fit)))
    assert 0 < near["score"] < far["score"]


def test_the_fits_score_is_that_of_fit_flow():
    first, second, _ = lab_frames.particles(SIZE, lab_frames.vortex(SIZE, 3), noise=0.03)
    scorer = scorer_of(first, second)
    flows = (fr.fit_flow(x, scorer.second) for x in (scorer.first, scorer.noisier))
    assert scorer(*flows) == pytest.approx(scorer.of_the_fit, rel=0.1)
