import pytest
import torch
from torch import nn

import flowrecon as fr
from tests.helpers import assert_near, gradcheck, rand

LOSSES = {
    "photometric": (fr.photometric_loss, fr.PhotometricLoss),
    "census": (fr.census_loss, fr.CensusLoss),
    "smoothness": (fr.smoothness_loss, fr.SmoothnessLoss),
    "consistency": (fr.consistency_loss, fr.ConsistencyLoss),
}
kinds = pytest.mark.parametrize("kind", [fr.Charbonnier, fr.Robust])


@kinds
@pytest.mark.parametrize("name", LOSSES)
def test_settings_that_are_tensors_get_their_gradients(backend_device, name, kind):
    function = LOSSES[name][0]
    x, y = 0.02 * rand(2, 2, 2, 8, 9, device=backend_device)

    def loss(eps, exponent):
        return function(x, y, penalty=kind(eps, exponent))

    settings = x.new_tensor(0.05), x.new_tensor(0.45)
    assert_near(loss(*settings), loss(0.05, 0.45), 1e-13)
    gradcheck(loss, *settings)


@kinds
@pytest.mark.parametrize("name", LOSSES)
def test_parameters_become_the_modules_and_stay_finite_on_equal_inputs(backend_device, name, kind):
    settings = [nn.Parameter(torch.tensor(value)) for value in (0.0, 0.45)]
    module = LOSSES[name][1](penalty=kind(*settings)).to(backend_device)
    assert set(module.parameters()) == set(settings)
    zeros = torch.zeros(1, 2, 8, 9, device=backend_device)
    module(zeros, zeros).backward()
    assert all(setting.grad.isfinite() for setting in settings)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1, 1, 1)])
def test_setting_changes_neither_the_shape_nor_the_dtype(shape):
    setting = torch.full(shape, 0.5, dtype=torch.float64)
    flow, penalty = torch.rand(2, 2, 4, 6), fr.Robust(setting, setting)
    values = fr.smoothness_loss(flow, flow, edge=setting, penalty=penalty, reduction="none")
    expected = fr.smoothness_loss(
        flow, flow, edge=0.5, penalty=fr.Robust(0.5, 0.5), reduction="none"
    )
    torch.testing.assert_close(values, expected)


def test_subclass_is_called_and_not_replaced_by_the_kernel(backend_device):
    class Doubled(fr.L1):
        def forward(self, z):
            return 2 * super().forward(z)

    x = torch.zeros(1, 1, 2, 3, device=backend_device)
    assert fr.photometric_loss(x, x + 1, penalty=Doubled()) == 2


def test_editing_one_modules_default_penalty_leaves_the_others_alone():
    fr.PhotometricLoss().penalty.eps = 5.0
    assert fr.PhotometricLoss().penalty.eps == 1e-3


def test_bad_penalty_is_named():
    x = torch.zeros(1, 1, 2, 3)
    for penalty in ("l1", fr.L1):
        with pytest.raises(TypeError, match="penalty must be a function of a tensor"):
            fr.photometric_loss(x, x, penalty=penalty)
    for loss in (fr.photometric_loss, fr.smoothness_loss):
        with pytest.raises(ValueError, match="penalty must be element-wise"):
            loss(x, x, penalty=lambda z: z.abs().mean())
    with pytest.raises(ValueError, match="eps must be finite and at least 0"):
        fr.Charbonnier(eps=-1)
    with pytest.raises(ValueError, match="q must be a single number"):
        fr.Robust(q=torch.ones(3))
