"""The recipes against the numbers that the published code gave."""

import pytest
import torch

import flowrecon as fr
from flowrecon import objective
from tests.objective.golden import CASES, Case, assert_matches

UNFLOW = {"levels": (12.7, 4.35, 3.9, 3.4, 1.1), "penalty": fr.Charbonnier(1e-3, 0.45)}


@pytest.mark.parametrize("file", CASES)
def test_recipe_matches_total_terms_and_gradients(backend_device, file):
    case = Case(file, device=backend_device)
    report = case.report()
    assert_matches(report.mean(), case["total"])
    assert {f"term_{name}" for name in report.terms} == {k for k in case.data if k[:5] == "term_"}
    for name, term in report.terms.items():
        assert_matches(term.mean(), case[f"term_{name}"])
    gradients = torch.autograd.grad(report.mean(), case.flows + case.backward)
    golden = case.series("grad_flow") + case.series("grad_backward")
    for actual, expected in zip(gradients, golden, strict=True):
        assert_matches(actual, expected)


@pytest.mark.parametrize("file", CASES)
def test_recipe_stays_close_in_float32(backend_device, file):
    case = Case(file, torch.float32, backend_device)
    loss = case.report().mean()
    assert loss.dtype == torch.float32
    assert_matches(loss, case["total"], 1e-4)


class Recorder(objective.Term):
    def __init__(self, **options):
        super().__init__(decay=1.0, **options)
        self.views = {}

    def forward(self, view):
        self.views[view.level, view.backward] = view
        return fr.WeightedSum(view.visible, torch.ones_like(view.visible))


@pytest.mark.parametrize("file", [file for file in CASES if file != "deepethogram"])
def test_masks_and_visible_fraction_match(file):
    case = Case(file)
    recorder = Recorder(full_size=file.startswith("uflow"))
    report = case.report(terms={"recorder": recorder})
    best = []
    for backward, prefix in ((False, "visible"), (True, "visible_backward")):
        masks = case.series(prefix)[:: -1 if file.startswith("smurf") else 1]
        best.append(masks[0].double())
        for level, mask in enumerate(masks):
            assert_matches(recorder.views[level, backward].mask, mask)
    assert_matches(report.visible.mean(), torch.stack(best).mean())


def test_deepethogram_reports_each_pair_and_warps_with_its_gain():
    case, recorder = Case("deepethogram"), Recorder()
    report = case.report(terms={"recorder": recorder})
    for name in ("charbonnier", "ssim", "smooth"):
        total, weight = report.terms[name]
        assert_matches((total / weight).sum(1), case[f"pair_{name}"])
    assert_matches(recorder.views[2, False].warped, case["warped_2"])


def test_deepethogram_takes_its_stacked_layout():
    case = Case("deepethogram")
    case.clip = case.clip.transpose(1, 2).flatten(1, 2)
    case.flows = [flow.reshape(2, 4, *flow.shape[2:]) for flow in case.flows]
    assert_matches(case.report().mean(), case["total"])


def test_deepethogram_clamps_the_frames():
    case = Case("deepethogram")
    case.clip = 1.5 * case.clip
    assert_matches(case.report().mean(), case["extra_total_clamped"])


def test_deepethogram_options():
    case = Case("deepethogram")
    terms = {
        "smooth": {"levels": (0.005, 0.02, 0.04, 0.08, 0.16, 0.32)},
        "sparsity": objective.Magnitude(0.1, decay=1, raw=True),
    }
    assert_matches(case.report(terms=terms).mean(), case["extra_total_options"])


@pytest.mark.parametrize("file", ["uflow_sintel", "uflow_kitti"])
def test_uflow_options(file):
    case = Case(file)
    terms = {
        "photo": objective.Photometric(3, full_size=True),
        "ssim": objective.WeightedSSIM(3, full_size=True),
        "smooth": {"gaussian": True},
    }
    summary = case.report(terms=terms).summary()
    assert_matches(summary["photo"], case["extra_photo"])
    assert_matches(summary["ssim"], case["extra_ssim"])
    assert_matches(summary["smooth"], case["extra_smooth_gaussian"])
    assert_matches(case.report(directions=(0.5, 0)).mean(), case["extra_total_forward_only"])


@pytest.mark.parametrize("file", ["smurf_plain", "smurf_full_warp"])
def test_smurf_kitti_masks_occlusions_from_its_step_on(backend_device, file):
    case = Case(file, device=backend_device)
    for step in (None, 25_000):
        assert_matches(case.report("smurf-kitti", step).mean(), case["extra_total_kitti"])
    unmasked = case.report("smurf-kitti", masking={"occlusion": None}).mean()
    assert case.report("smurf-kitti", 24_999).mean() == unmasked
    assert (unmasked - case["extra_total_kitti"]).abs() > 1e-3


def test_smurf_normalises_each_uncropped_sample_alone():
    case = Case("smurf_full_warp")
    each = sum((total / weight).sum(1) for total, weight in case.report().terms.values())
    assert_matches(each, case["sample_total"])


@pytest.mark.parametrize("file", ["unflow_chairs", "unflow_kitti"])
def test_unflow_options(file):
    case = Case(file)
    terms = {
        "photo": objective.Photometric(
            255**0.9,
            levels=UNFLOW["levels"],
            penalty=fr.Charbonnier(1e-3 / 255, 0.45),
            divisor="pixels",
        ),
        "sobel": objective.Sobel(divisor="pixels", **UNFLOW),
        "smooth1": objective.Smoothness(2, edge=None, boundary="count", **UNFLOW),
    }
    summary = case.report(terms=terms).summary()
    for name in terms:
        assert_matches(summary[name], case[f"extra_{name}"])
    in_frame = case.report(masking={"margin": 0, "in_frame": True})
    assert_matches(in_frame.mean(), case["extra_total_in_frame"])
