"""The fused step has no reflection padding, and must not take it for another."""

import pytest

import flowrecon as fr
from flowrecon.objective import Masking, Photometric
from tests import oracles
from tests.helpers import assert_near, rand, smooth_at


def photometric(masking, padding, clip, flow, backward):
    terms = {"term": Photometric(penalty=fr.L1())}
    criterion = fr.UnsupervisedLoss(terms, masking=masking, padding=padding, directions=(1, 0))
    return criterion(clip, [flow], [backward]).mean()


@pytest.mark.parametrize("paddings", [("reflection", "zeros"), ("border", "reflection")])
def test_the_warp_and_the_mask_reflect(backend_device, paddings):
    clip, flow, backward = rand(2, 3, 2, 6, 9), *(smooth_at(2, 2, 6, 9, reach=1) for _ in range(2))
    back = oracles.resample(backward, flow, padding=paddings[1])
    mask = ((flow + back).square() - 0.01 * (flow.square() + back.square())).sum(1) <= 0.5
    warped = oracles.resample(clip[:, :, 1], flow, padding=paddings[0])
    expected = (warped - clip[:, :, 0]).abs().mean(1)[mask].mean()
    masking = Masking(occlusion="consistency", in_frame=False, padding=paddings[1])
    tensors = (tensor.to(backend_device) for tensor in (clip, flow, backward))
    assert_near(photometric(masking, paddings[0], *tensors), expected, 1e-7)
