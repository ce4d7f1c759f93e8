import math

import pytest
import torch
from torch.testing import assert_close

from flowrecon.metrics import epe, outlier_rate

both = pytest.mark.parametrize("metric", [epe, outlier_rate])


def row(*vectors):
    return torch.tensor(vectors, dtype=torch.float32).T.reshape(1, 2, 1, -1)


def random_case():
    torch.manual_seed(0)
    flow, truth = torch.randn(2, 3, 2, 5, 7, dtype=torch.float64) * 3
    return flow, truth, torch.rand(3, 1, 5, 7) < 0.6


def test_epe_is_each_samples_mean_distance_over_its_valid_pixels():
    flow, truth, valid = random_case()
    for n, score in enumerate(epe(flow, truth, valid)):
        pixels = valid[n, 0].nonzero()
        distances = [math.dist(flow[n, :, y, x], truth[n, :, y, x]) for y, x in pixels]
        assert score.item() == pytest.approx(sum(distances) / len(distances), rel=1e-12)


@pytest.mark.parametrize(
    ("flow", "truth", "outlier"),
    [
        ((3, 0), (0, 0), 0),
        ((2.2, 2.2), (0, 0), 1),
        ((105, 0), (100, 0), 0),
        ((105.1, 0), (100, 0), 1),
        ((95.1, 0), (100, 0), 0),
        ((math.nan, 0), (0, 0), 1),
        ((0, 0), (math.inf, 0), 1),
    ],
)
def test_an_outlier_is_off_by_more_than_3_pixels_and_5_percent(flow, truth, outlier):
    assert outlier_rate(row(flow), row(truth)).tolist() == [outlier]


def test_a_float_mask_weighs_pixels():
    flow, weight = row((3, 4), (0, 1)), torch.tensor([0.25, 0.75]).view(1, 1, 1, 2)
    assert epe(flow, 0 * flow, weight).item() == 2
    assert outlier_rate(flow, 0 * flow, weight).item() == 0.25


@pytest.mark.parametrize("junk", [math.nan, math.inf, 1e10])
def test_invalid_pixels_touch_neither_score_nor_gradient(junk):
    flow, truth = row((3, 4), (1, 1), (2, 2)).requires_grad_(), row((0, 0), (junk, 0), (2, 2))
    valid = torch.tensor([True, False, True]).view(1, 1, 1, 3)
    assert outlier_rate(flow, truth, valid).item() == 0.5
    score = epe(flow, truth, valid)
    assert score.item() == 2.5
    assert_close(torch.autograd.grad(score, flow)[0], row((0.3, 0.4), (0, 0), (0, 0)))


@both
def test_a_sample_with_no_valid_pixel_alone_scores_nan(metric):
    flow, truth, valid = random_case()
    valid[1] = False
    assert metric(flow, truth, valid).isnan().tolist() == [False, True, False]


def test_a_sample_with_no_valid_pixel_has_zero_gradient():
    flow, truth, valid = random_case()
    valid[1] = False
    epe(flow.requires_grad_(), truth, valid).nanmean().backward()
    assert flow.grad.isfinite().all() and flow.grad[0].any() and not flow.grad[1].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32(dtype):
    flow = row((384, 512)).to(dtype).expand(1, 2, 300, 301)
    valid = torch.ones(1, 1, 300, 301, dtype=dtype)
    with torch.autocast("cpu", dtype=dtype):
        assert_close(epe(flow, 0 * flow, valid), torch.tensor([640.0]))
        assert_close(outlier_rate(flow, 0 * flow, valid), torch.tensor([1.0]))


@both
def test_metrics_compile_and_vectorise_and_read_no_values(metric):
    case = random_case()
    expected = metric(*case)
    assert_close(torch.compile(metric, fullgraph=True, backend="aot_eager")(*case), expected)
    assert_close(torch.vmap(metric)(*(tensor[:, None] for tensor in case))[:, 0], expected)
    assert metric(*(tensor.to("meta") for tensor in case)).shape == (3,)
    assert metric(*(tensor[:0] for tensor in case)).shape == (0,)


@both
def test_nothing_broadcasts(metric):
    flow, truth, valid = random_case()
    with pytest.raises(ValueError, match="truth must have the shape of flow"):
        metric(flow, truth[:1])
    with pytest.raises(ValueError, match="valid must have shape"):
        metric(flow, truth, valid[:, 0])


@pytest.mark.parametrize(("metric", "expected"), [(epe, 5.0), (outlier_rate, 1.0)])
def test_a_flow_without_a_batch_gives_one_number(metric, expected):
    flow, truth = torch.tensor([[[3.0, 0.0]], [[4.0, 0.0]]]), torch.zeros(2, 1, 2)
    assert metric(flow, truth, torch.tensor([[[True, False]]])).tolist() == expected
    assert metric(flow, truth).tolist() == expected / 2
    with pytest.raises(ValueError, match=r"truth must have shape \(C, H, W\), like flow"):
        metric(flow, truth[None])
