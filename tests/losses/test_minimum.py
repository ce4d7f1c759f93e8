import math

import pytest
import torch

import flowrecon as fr
from tests.objective.golden import Case, assert_matches


def row(*values):
    return torch.tensor(values).view(1, 1, 1, -1).requires_grad_()


def test_monodepth2_is_matched_from_the_parts(backend_device):
    case = Case("monodepth2", device=backend_device)
    (target, source), flow = case.clip.unbind(2), case.flows[0]
    disparity = case["disparity"].double().requires_grad_()

    def error(image):
        structure = fr.ssim_loss(image, target, window=3, sigma=None, reduction="none")
        colour = fr.photometric_loss(image, target, penalty=fr.L1(), reduction="none")
        return 0.85 * structure + 0.15 * colour

    warped, unwarped = error(fr.resample2d(source, flow)), error(source)
    assert_matches(fr.minimum_loss([warped], reduction="none"), case["error_map"])
    assert_matches(unwarped.mean(1, keepdim=True), case["error_map_unwarped"])
    scaled = disparity / (disparity.mean((2, 3), keepdim=True) + 1e-7)
    smooth = 2e-3 * fr.smoothness_loss(scaled, target, edge=1.0, penalty=fr.L1())
    reprojection = fr.minimum_loss([warped])
    assert_matches(smooth, case["term_smooth"])
    assert_matches(reprojection, case["term_reprojection"])
    assert_matches(reprojection + smooth, case["total"])
    automasked = fr.minimum_loss([warped], unwarped=[unwarped])
    assert_matches(automasked + smooth, case["extra_total_automask"])
    (reprojection + smooth).backward()
    assert_matches(flow.grad, case["grad_flow_0"])
    assert_matches(disparity.grad, case["grad_disparity"])


def test_only_the_winner_gets_the_gradient_and_the_first_wins_a_tie():
    previous, following, still = row(1.0, 5, 4, 2), row(6.0, 3, 4, 2), row(9.0, 9, 1, 2)
    loss = fr.minimum_loss([previous, following], unwarped=[still], reduction="sum")
    loss.backward()
    assert loss == 1 + 3 + 1 + 2
    assert previous.grad.flatten().tolist() == [1, 0, 0, 1]
    assert following.grad.flatten().tolist() == [0, 1, 0, 0]


def test_mask_weighs_the_minimum():
    errors = [row(1.0, 5), row(6.0, 3)]
    assert fr.minimum_loss(errors, row(0.25, 0.75).detach()) == 2.5
    assert fr.minimum_loss(errors, row(0.0, 0.0).detach(), reduction="batch").mean() == 0


def test_nan_in_any_source_shows():
    least = fr.minimum_loss([row(math.nan, 1, 1), row(2, math.nan, 2)], reduction="none")
    assert least.isnan().flatten().tolist() == [True, True, False]


def test_seeded_noise_breaks_half_of_the_ties():
    error = torch.full((1, 1, 50, 80), 0.5)
    first, second = (
        fr.minimum_loss(
            [error], unwarped=[error], noise=1e-3, generator=generator, reduction="none"
        )
        for generator in (torch.Generator().manual_seed(3) for _ in range(2))
    )
    assert torch.equal(first, second)
    assert (first < 0.5).float().mean() == pytest.approx(0.5, abs=0.04)


def test_bad_maps_are_named():
    with pytest.raises(TypeError, match="errors must be a list"):
        fr.minimum_loss(row(1.0))
    with pytest.raises(ValueError, match="at least one map"):
        fr.minimum_loss([])
    with pytest.raises(ValueError, match=r"unwarped\[0\] must have the height and width"):
        fr.minimum_loss([row(1.0)], unwarped=[row(1.0, 2.0)])
