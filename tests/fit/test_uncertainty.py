"""flow_uncertainty against true errors, and the test for unrelated frames."""

import pytest
import torch
from scipy.stats import spearmanr

import flowrecon as fr
from benchmarks import lab_frames
from benchmarks.layered_scenes import layered_clip
from flowrecon.cli.demo import motorcycle
from flowrecon.fit.pairs import fit_pairs, settled
from flowrecon.fit.uncertainty import are_unrelated
from tests.test_fit import shifted, texture

SIZE = 128, 160


def test_errors_are_ranked_and_sized_on_a_natural_pair():
    first, second, truth, valid = motorcycle()
    fitted = fit_pairs(first[None], second[None], "objects", fast=True, uncertainty=True)
    errors = (fitted.flow[0] - truth).norm(dim=0, keepdim=True)[valid][::7]
    expected = fitted.uncertainty[0][valid][::7]
    assert spearmanr(expected, errors)[0] > 0.5
    assert 0.5 < expected.mean() / errors.mean() < 2


@pytest.mark.parametrize("kind", ["zero", "blurred", "offset"])
def test_another_estimators_errors_are_sized_however_large(kind):
    frames, truth, _ = layered_clip([motorcycle()[0]], SIZE, things=2, seed=1)
    blurred = fr.resize_flow(fr.resize_flow(truth[None], (4, 5)), SIZE)[0]
    flow = {"zero": 0 * truth, "blurred": blurred, "offset": truth + 25}[kind]
    expected, errors = fr.flow_uncertainty(*frames[1:], flow)[0], (flow - truth).norm(dim=0)
    assert 0.5 < expected.mean() / errors.mean() < 2
    assert kind == "offset" or spearmanr(expected.flatten(), errors.flatten())[0] > 0.5


@pytest.mark.parametrize("offset", [0, 0.3])
@pytest.mark.parametrize("kind", ["particles", "speckle", "tissue"])
def test_the_size_is_right_on_lab_frames(kind, offset):
    options = {"noise": 0.02} if kind == "particles" else {}
    pairs = [
        getattr(lab_frames, kind)(SIZE, lab_frames.vortex(SIZE, 2, 0.2), seed=seed, **options)
        for seed in (1, 2)
    ]
    first, second, truth = map(torch.stack, zip(*pairs, strict=True))
    flow = fr.fit_flow(first, second) + offset
    expected = fr.flow_uncertainty(first, second, flow)[..., 16:-16, 16:-16].mean()
    assert 0.5 < expected / lab_frames.mean_error(flow, truth) < 2


def test_flicker_is_no_error():
    first, second = shifted(3, 2, 96, 128)
    flow = torch.tensor([3.0, 2]).view(2, 1, 1).expand(2, 96, 128)
    assert fr.flow_uncertainty(first, second / 4, flow).median() < 0.03


def test_a_blank_region_is_less_sure_than_a_textured_one():
    scene = texture(96, 128)
    scene[..., 64:] = 0.5
    first, second = scene + 0.005 * torch.randn(2, 3, 96, 128)
    expected = fr.flow_uncertainty(first, second, fr.fit_flow(first, second))
    assert expected[..., 90:].mean() > 0.3 and expected[..., :56].mean() < 0.1


@pytest.mark.parametrize("motion", ["objects", "smooth"])
@pytest.mark.parametrize("kind", ["photos", "particles", "tissue"])
def test_a_cut_is_told_from_a_noisy_pair(kind, motion):
    def pair(seed):
        if kind == "photos":
            scene = motorcycle()[0][:, 200 * seed :, 300 * seed :][:, : SIZE[0], : SIZE[1] + 2]
            return torch.stack((scene[..., 2:], scene[..., :-2])) + 0.1 * torch.randn(2, 3, *SIZE)
        noise = {"noise": 0.05} if kind == "particles" else {"photons": 20}
        return getattr(lab_frames, kind)(SIZE, lab_frames.shift(2), seed=seed, **noise)

    one, other = pair(0), pair(1)
    first, second = torch.stack((one[0], one[0])), torch.stack((one[1], other[1]))
    sound, cut = expected = fit_pairs(first, second, motion, uncertainty=True).uncertainty
    assert are_unrelated(expected).tolist() == [False, True]
    assert cut.median() > 20 * sound.median()


def test_a_flow_that_is_wrong_everywhere_is_no_cut():
    first, second = (frame[None] for frame in shifted(9, -7, 60, 80))
    expected = settled(first, second, torch.zeros(1, 2, 60, 80)).uncertainty
    assert not are_unrelated(expected).item()
    assert expected.median().item() == pytest.approx(130**0.5, abs=1)


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (60, 70)])
@pytest.mark.parametrize("level", [0, 1, torch.nan])
def test_blank_noisy_or_unknown_frames_are_no_cut(size, level):
    first, second = level * torch.randn(2, 1, 1, *size)
    expected = fit_pairs(first, second, "objects", uncertainty=True).uncertainty
    assert not are_unrelated(expected).item()


def test_the_fits_own_uncertainty_is_the_public_one():
    first, second = (frame[None] for frame in shifted(3, -2))
    flow, expected, _ = fit_pairs(first, second, "auto", uncertainty=True)
    assert torch.equal(fr.flow_uncertainty(first, second, flow), expected)


def test_every_backend_finds_a_constant_error(backend_device):
    first, second = (frame[None].to(backend_device) for frame in shifted(3, -2))
    flow = torch.tensor([3.4, -2.3], device=backend_device).view(1, 2, 1, 1).expand(1, 2, 37, 50)
    assert 0.3 < settled(first, second, flow, fall_back=False).uncertainty.median() < 0.8


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_batch_is_its_pairs_alone_in_any_range_and_dtype(channels):
    pairs = [[(200 * x).round() for x in shifted(u, 1, channels=channels)] for u in (2, -3)]
    first, second = map(torch.stack, zip(*pairs, strict=True))
    flow = torch.ones(2, 2, 37, 50, dtype=torch.float64, requires_grad=True)
    with torch.autocast("cpu"):
        expected = fr.flow_uncertainty(first.half() / 256, second.half() / 256, flow)
    assert expected.dtype == torch.float32 and not expected.requires_grad
    assert torch.equal(expected[1], fr.flow_uncertainty(first[1], second[1], flow[1]))


@pytest.mark.parametrize("shape", [(0, 3, 8, 8), (2, 1, 0, 5), (1, 1, 1), (3, 2, 9)])
def test_any_size_and_any_finite_flow_give_a_finite_result(shape):
    flow = 3e38 * torch.randn(*shape[:-3], 2, *shape[-2:]).sign()
    expected = fr.flow_uncertainty(torch.rand(shape), torch.rand(shape), flow)
    assert expected.shape == (*shape[:-3], 1, *shape[-2:]) and expected.isfinite().all()


def test_only_unknown_pixels_and_vectors_have_no_uncertainty():
    first, second = (frame.clone() for frame in shifted(3, -2, 60, 80))
    flow = torch.tensor([3.0, -2]).view(2, 1, 1).repeat(1, 60, 80)
    first[0, :5] = second[:, :, 70:] = flow[1, 30, 40] = torch.nan
    expected = fr.flow_uncertainty(first, second, flow)[0]
    assert torch.equal(expected.isnan(), first[0].isnan() | flow[1].isnan())
    assert expected.nanmedian() < 0.1
    assert fr.flow_uncertainty(first, second * torch.nan, flow).isnan().all()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"flow": torch.zeros(2, 4, 4)}, ValueError, r"flow must have shape \(2, 8, 8\)"),
        ({"flow": torch.zeros(2, 8, 8).long()}, TypeError, "flow"),
        ({"flow": None}, TypeError, "flow"),
        ({"flow": torch.full((2, 8, 8), torch.inf)}, ValueError, "flow must be finite"),
        ({"second": torch.zeros(3, 8, 9)}, ValueError, "second"),
        ({"first": torch.full((3, 8, 8), torch.inf)}, ValueError, "first must be finite"),
        ({"first": torch.zeros(3, 8, 8).requires_grad_()}, ValueError, "flow_uncertainty gives"),
    ],
)
def test_a_wrong_call_names_its_argument(change, kind, message):
    first, second = torch.zeros(2, 3, 8, 8)
    with pytest.raises(kind, match=message):
        fr.flow_uncertainty(**{"first": first, "second": second, "flow": first[:2], **change})
