"""What masks and reductions mean, for every loss alike."""

import pytest
import torch

import flowrecon as fr
from tests.helpers import assert_near, gradcheck, gradients, rand

MASKED = [fr.photometric_loss, fr.ssim_loss, fr.ncc_loss, fr.census_loss, fr.consistency_loss]
masked_losses = pytest.mark.parametrize("loss", MASKED)
all_losses = pytest.mark.parametrize("loss", [*MASKED, fr.smoothness_loss])


@masked_losses
@pytest.mark.parametrize("soft", [False, True])
def test_reductions_follow_from_the_unmasked_map(exact_device, loss, soft):
    x, y = rand(2, 3, 2, 9, 12, device=exact_device)
    mask = rand(3, 1, 9, 12, device=exact_device)
    mask = mask if soft else mask > 0.4
    plain = loss(x, y, reduction="none")
    weights = mask * (plain != 0).double()  # the census loss is 0 on its rim, and only there
    values = plain * weights
    assert_near(loss(x, y, mask, reduction="none"), values, 1e-13)
    assert_near(loss(x, y, mask, reduction="sum"), values.sum(), 1e-11)
    assert_near(loss(x, y, mask), values.sum() / weights.sum(), 1e-13)
    total, weight = loss(x, y, mask, reduction="batch")
    assert_near(total, values.sum((1, 2, 3)), 1e-11)
    assert_near(weight, weights.sum((1, 2, 3)), 1e-11)
    assert not weight.requires_grad
    gradcheck(lambda x, y: loss(x, y, mask, reduction="batch").total, x, y)


def test_smoothness_reductions(exact_device):
    flow = rand(3, 2, 6, 7, device=exact_device)
    values = fr.smoothness_loss(flow, reduction="none")
    total, weight = fr.smoothness_loss(flow, reduction="batch")
    assert_near(total / weight, values.mean((1, 2, 3)), 1e-14)
    assert_near(fr.smoothness_loss(flow, reduction="sum"), values.sum(), 1e-12)
    assert_near(fr.smoothness_loss(flow), values.mean(), 1e-14)


@masked_losses
def test_empty_mask_gives_zero_attached_to_the_graph(exact_device, loss):
    x, y = torch.rand(2, 2, 2, 9, 12, device=exact_device)
    mask = torch.zeros(2, 1, 9, 12, dtype=torch.bool, device=exact_device)
    assert loss(x, y, mask) == 0
    assert not any(grad.any() for grad in gradients(lambda x, y: loss(x, y, mask), x, y))


@all_losses
@pytest.mark.parametrize("shape", [(0, 2, 9, 12), (2, 2, 0, 12), (2, 2, 9, 0)])
def test_empty_input_gives_zero(backend_device, loss, shape):
    x = torch.rand(shape, device=backend_device)
    assert loss(x, x) == 0
    assert gradients(lambda y: loss(y, x), x)[0].shape == shape


@all_losses
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(exact_device, loss, dtype):
    x, y = torch.rand(2, 1, 2, 9, 12, device=exact_device).to(dtype)
    torch.testing.assert_close(loss(x, y), loss(x.float(), y.float()), rtol=1e-6, atol=0)
    flat = torch.full_like(x, 0.5)
    for equal in (x, flat):
        assert gradients(lambda y, x=equal: loss(y, x), equal)[0].isfinite().all()


@all_losses
def test_nan_shows_in_the_loss(exact_device, loss):
    x, y = torch.rand(2, 2, 2, 9, 12, device=exact_device)
    x[1, 0, 4, 5] = torch.nan
    assert loss(x, y, reduction="batch").total.isnan().tolist() == [False, True]


def test_untrained_flows_leave_the_default_mask_open_and_the_report_says_so(backend_device):
    clip = torch.rand(1, 3, 2, 24, 36, device=backend_device)
    # What a network does before it tells the two directions apart.
    flows = [2 + 0.1 * torch.randn(1, 2, 24, 36, device=backend_device)]
    strict = fr.UnsupervisedLoss.from_recipe("default", masking={"occlusion": "consistency"})
    assert strict(clip, flows, flows).summary()["visible"] == 0
    assert fr.UnsupervisedLoss()(clip, flows, flows).summary()["visible"] > 0.6


@masked_losses
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask": torch.ones(1, 1, 9, 12)}, ValueError, r"mask must have shape \(2, 1, 9, 12\)"),
        ({"mask": torch.ones(2, 9, 12)}, ValueError, r"mask must have shape \(2, 1, 9, 12\)"),
        ({"mask": torch.ones(2, 1, 9, 12).byte()}, TypeError, r"mask.bool\(\)"),
        (
            {"mask": torch.ones(2, 1, 9, 12, device="meta")},
            ValueError,
            "mask must be on the device",
        ),
        ({"mask": torch.ones(2, 1, 9, 12, requires_grad=True)}, ValueError, "masks are constants"),
        ({"reduction": "batchmean"}, ValueError, "reduction must be one of"),
    ],
)
def test_bad_mask_or_reduction_is_named(loss, options, error, message):
    x = torch.zeros(2, 2, 9, 12)
    with pytest.raises(error, match=message):
        loss(x, x, **options)


@all_losses
def test_batches_do_not_broadcast(loss):
    x = torch.zeros(2, 2, 9, 12)
    with pytest.raises(ValueError, match=r"must have the (shape|batch size) of"):
        loss(x, x[:1])
