"""A loss with a window refuses images whose channels come last."""

import pytest
import torch

import flowrecon as fr

WINDOWED = [
    *(fr.ssim, fr.ssim_loss, fr.ms_ssim, fr.SSIMLoss(), fr.ncc_loss, fr.NCCLoss()),
    *(fr.census_distance, fr.census_loss, fr.CensusLoss()),
    *(fr.smoothness_loss, fr.SmoothnessLoss()),
]


@pytest.mark.parametrize("loss", WINDOWED)
@pytest.mark.parametrize("shape", [(2, 32, 48, 3), (1, 17, 17, 1), (1, 40, 20, 4)])
def test_channels_last_are_refused_with_the_cure(loss, shape):
    x, y = torch.rand(2, *shape)
    with pytest.raises(ValueError, match=r"\.permute\(0, 3, 1, 2\)"):
        loss(x, y)
    assert loss(x.permute(0, 3, 1, 2), y.permute(0, 3, 1, 2)).isfinite().all()


def test_a_flow_with_its_two_channels_last_is_refused():
    with pytest.raises(ValueError, match=r"flow\.permute"):
        fr.smoothness_loss(torch.rand(1, 32, 48, 2))


@pytest.mark.parametrize("loss", WINDOWED)
@pytest.mark.parametrize("shape", [(1, 16, 40, 3), (1, 64, 16, 4), (1, 64, 20, 5), (1, 3, 40, 1)])
def test_small_levels_and_feature_maps_pass(loss, shape):
    assert loss(*torch.rand(2, *shape)).isfinite().all()


@pytest.mark.parametrize("shape", [(20, 24, 3), (20, 80, 16)])
def test_narrow_levels_of_many_channels_pass_within_the_package(shape):
    first, second = torch.rand(2, 1, *shape)
    terms = {"census": fr.objective.Census(), "ssim": fr.objective.SSIM(window=17)}
    terms["ncc"] = fr.objective.NCC()
    flows = [torch.zeros(1, 2, shape[1], 3)]
    assert fr.UnsupervisedLoss(terms)(torch.stack((first, second), 2), flows).mean().isfinite()
    assert fr.fit_flow(first, second).isfinite().all()


def test_a_compiled_loss_refuses_them_too():
    torch.compiler.reset()
    with pytest.raises(ValueError, match="permute"):
        torch.compile(fr.ssim_loss, backend="eager")(*torch.rand(2, 1, 32, 48, 3))
