"""NumPy's numbers, any sequence and any tensor's bytes mean what Python's own types would."""

import collections
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

import flowrecon as fr
from flowrecon import objective
from tests.helpers import assert_near

X, Y = torch.rand(2, 2, 3, 24, 200, generator=torch.Generator().manual_seed(0))
FLOW, BACK = 3 * (X[:, :2] - 0.5), 3 * (Y[:, :2] - 0.5)
CLIP, LEVELS = torch.stack((X, Y), 2), [FLOW[..., ::2, ::2], FLOW[..., ::4, ::4]]


def score(term=None, step=None, **options):
    criterion = fr.UnsupervisedLoss(term and {"term": term}, **options)
    return criterion, criterion(CLIP, LEVELS, [-flow for flow in LEVELS], step).mean()


def call(module, *args):
    return module, module(*args)


def drawn(draw, **options):
    return draw(X, generator=torch.Generator().manual_seed(0), **options)


# Each takes what converts a number, and what converts a sequence. The numbers are exact in uint8
# and float16, but their sums, differences or squares are not.
CALLS = {
    "correlation": lambda n, s: fr.correlation(X, Y, radius=n(9), dilation=n(30)),
    "sampler": lambda n, s: call(
        fr.SpatialCorrelationSampler(n(3), s([n(17), n(19)]), n(2), n(128), n(130), n(2)), X, Y
    ),
    "in_frame": lambda n, s: fr.in_frame(FLOW, size=s([n(20), n(190)])),
    "resize_flow": lambda n, s: fr.resize_flow(FLOW, s([n(200), n(100)])),
    "resize_sparse_flow": lambda n, s: fr.resize_sparse_flow(
        FLOW, FLOW[:, :1] > 0, s([n(200), n(100)])
    ),
    "visibility": lambda n, s: fr.visibility(
        FLOW, BACK, method="consistency", tolerance=s([n(0.125), n(0.375)])
    ),
    "to_pixels": lambda n, s: fr.to_pixels(FLOW.repeat(1, 1, 1, 2), s([n(48), n(7)]), "pwcnet"),
    "crop_aligned": lambda n, s: fr.crop_aligned(
        X.repeat(1, 1, 1, 2), fr.CoordinateMap(s([1, 1]), s([0, 200])), s([n(9), n(99)])
    ),
    "ssim": lambda n, s: fr.ssim(300 * X, 300 * Y, window=n(7), sigma=n(1.5), data_range=n(300.0)),
    "SSIMLoss": lambda n, s: call(
        fr.SSIMLoss(window=n(5), sigma=n(0.75), data_range=n(0.125)), X, Y
    ),
    "ncc": lambda n, s: fr.ncc_loss(X, Y, window=n(5), data_range=n(2.0), eps=n(0.125)),
    "NCCLoss": lambda n, s: call(fr.NCCLoss(window=n(5), data_range=n(2.0), eps=n(0.125)), X, Y),
    "ms_ssim": lambda n, s: fr.ms_ssim(X, Y, window=n(3), weights=s([n(0.375), n(0.625)])),
    "census": lambda n, s: (
        fr.census_loss(X, Y, window=n(5)),
        call(fr.CensusLoss(window=n(3)), X, Y),
    ),
    "smoothness": lambda n, s: (
        fr.smoothness_loss(FLOW.repeat(1, 1, 1, 2), order=n(2), edge=n(3.5), penalty=torch.abs),
        call(fr.SmoothnessLoss(order=n(2), edge=n(3.5)), FLOW, X),
    ),
    "penalty": lambda n, s: call(fr.Charbonnier(n(2.0**-14), n(0.375)), X * 0),
    "minimum": lambda n, s: fr.minimum_loss([X], unwarped=[Y], noise=n(0.0)),
    "confidence": lambda n, s: objective.confidence(FLOW, BACK, sigma=n(2.0**-7)),
    "ramp": lambda n, s: [objective.ramp(n(step), n(100), n(200)) for step in (3, 133)],
    "levels": lambda n, s: score(
        objective.Census(n(0.75), window=s([n(5), n(3)]), levels=s([n(1.0), n(0.5)])),
        directions=s([n(0.1875), n(0.3125)]),
    ),
    "schedule": lambda n, s: score(objective.Photometric(ramp=s([n(100), n(200)])), n(50)),
    "NCC": lambda n, s: score(objective.NCC(window=n(3), eps=n(0.125))),
    "taps": lambda n, s: score(objective.SSIM(taps=s([n(0.25), n(0.5), n(0.25)]))),
    "flags": lambda n, s: score(objective.Smoothness(gaussian=n(True), last_edge=n(True), edge=1)),
    "masking": lambda n, s: score(
        step=300, masking=objective.Masking(start=n(9), threshold=n(0.5), margin=n(0.125))
    ),
    "statistics": lambda n, s: score(mean=s([n(0.5)] * 3), std=s([n(0.25)] * 3))[1],
    "crop_and_zoom": lambda n, s: objective.crop_and_zoom(
        torch.empty(1, 1, 300, 400), margin=n(130)
    ),
    "random_crop": lambda n, s: drawn(objective.random_crop_and_zoom, zoom=s([n(1.25), n(3.0)])),
    "random_affine": lambda n, s: drawn(
        objective.random_affine, rotation=s([n(0), n(0)]), flip=s([n(0.5), n(0.0)])
    ),
    "fit_flow": lambda n, s: fr.fit_flow(X[0], Y[0], steps=n(3), smoothness=n(9000.0)),
    "flow_to_rgb": lambda n, s: fr.flow_to_rgb(FLOW, max_flow=n(1.5)),
    "scaled sums": lambda n, s: n(3) * fr.ssim_loss(X, Y, reduction="batch"),
}


def narrow(number):
    return {bool: np.bool_, int: np.uint8, float: np.float16}[type(number)](number)


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("sequence", [collections.UserList, np.array])
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_numpy_numbers_and_other_sequences_give_the_same(backend, sequence, name):
    with fr.use_backend(backend):
        found, expected = CALLS[name](narrow, sequence), CALLS[name](lambda n: n, tuple)
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if isinstance(ours, torch.nn.Module):
            assert b"numpy" not in pickle.dumps(ours) and b"UserList" not in pickle.dumps(ours)
        else:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_step_in_a_narrow_tensor_does_not_wrap():
    step = torch.tensor(50, dtype=torch.uint8)
    assert objective.ramp(step, 100, 200) == 0
    late = objective.Masking(start=300)
    assert_near(score(step=step, masking=late)[1], score(step=50, masking=late)[1], 1e-6)


MASKED = {
    "photometric": lambda x, y, mask: fr.photometric_loss(x, y, mask, reduction="sum"),
    "own penalty": lambda x, y, mask: fr.photometric_loss(x, y, mask, penalty=torch.abs),
    "census": lambda x, y, mask: fr.census_loss(x, y, mask, window=3, reduction="sum"),
    "ssim": lambda x, y, mask: fr.ssim_loss(x, y, mask, window=3, reduction="sum"),
    "wide ssim": lambda x, y, mask: fr.ssim_loss(x, y, mask, window=17),
    "consistency": lambda x, y, mask: fr.consistency_loss(x, y, mask, reduction="sum"),
    "distillation": lambda x, y, mask: fr.distillation_loss(x, y, mask, reduction="sum"),
    "minimum": lambda x, y, mask: fr.minimum_loss([x, y], mask, reduction="sum"),
    "epe": lambda x, y, mask: fr.epe(x, y, mask).sum(),
    "objective": lambda x, y, mask: fr.UnsupervisedLoss(
        {"masked": objective.Photometric(mask_images=True), "ssim": objective.WeightedSSIM()},
        masking=objective.Masking(occlusion=None, in_frame=False),
    )(torch.stack((y, y.flip(3)), 2), [x], mask=mask).mean(),
}


def assert_same_outcome(function, device, y, mask, plain_mask):
    outcomes = []
    for args in ((y, mask), (y.clone(), plain_mask)):
        x = X[:1, :2, :9, :37].to(device).requires_grad_()
        value = function(x, *args)
        outcomes.append((value, *torch.autograd.grad(value, x)))
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("name", MASKED)
def test_a_true_byte_of_255_weighs_1(device, name):
    pixels = Y[0, 0, :9, :37] > 0.5
    mask = torch.from_numpy(np.array(Image.fromarray(pixels.numpy())))[None, None]
    assert mask.view(torch.uint8).max() == 255
    mask = mask.view(torch.uint8).to(device).view(torch.bool)
    y = Y[:1, :2, :9, :37].to(device)
    assert_same_outcome(MASKED[name], device, y, mask, pixels[None, None].float().to(device))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
@pytest.mark.parametrize("name", MASKED)
def test_masks_and_targets_may_come_from_inference_mode(backend_device, name, dtype):
    with torch.inference_mode():
        y = Y[:1, :2, :9, :37].to(backend_device).clone()
        mask = (y[:, :1] > 0.5).to(dtype)
    assert_same_outcome(MASKED[name], backend_device, y, mask, mask.clone())
