"""Training leaves unknown pixels out, and keeps the depth and the channels of its frames."""

import pytest
import torch
from torch import nn

from flowrecon.ops.unknown import filled, known_pixels
from flowrecon.training.crops import MARGIN, RandomCrops, prepared
from flowrecon.training.loader import Share, batches
from flowrecon.training.objective import build
from tests.test_fit import shifted

SIZE = 64


class Field(nn.Module):
    """Its weights are its two flows. They are the same at any size."""

    channels = 3

    def __init__(self, u, v, noise=0.0):
        super().__init__()
        vectors = torch.tensor([[u, v], [-u, -v]]).view(2, 1, 2, 1, 1)
        self.flows = nn.Parameter(vectors + noise * torch.randn(2, 1, 2, SIZE, SIZE))

    def forward(self, clip):
        flows = nn.functional.interpolate(self.flows[:, 0], clip.shape[3:])
        return tuple([flow.expand(len(clip), -1, -1, -1)] for flow in flows)


def clip_with_a_gap():
    """The content moves 2 px to the right. The left half is unknown."""
    clip = torch.stack(shifted(2, 0, SIZE + 2 * MARGIN, SIZE + 2 * MARGIN), 1)[None].clamp(0, 1)
    known = torch.ones_like(clip[:, :1])
    known[..., : MARGIN + SIZE // 2] = 0
    return clip, known


def objective(network, kind):
    plan = {"recipe": "default" if kind == "tuning" else kind, "steps": 12}
    if kind != "tuning":
        return build(network, None, plan)
    return build(network, Field(2.0, 0.0), plan | {"anchor": 0.5})


KINDS = ["default", "uflow-sintel", "arflow-sintel", "deepethogram", "tuning"]


@pytest.mark.parametrize("kind", KINDS)
def test_no_comparison_reads_what_a_gap_is_filled_with(kind):
    (clip, known), step = clip_with_a_gap(), objective(Field(2.0, 0.0), kind)
    clips = [clip.where(known > 0, filling) for filling in (torch.rand_like(clip), 0.5)]
    for mask, differs in ((known, False), (None, True)):
        noisy, flat = (step(each, 11, torch.tensor([1]), mask).summary() for each in clips)
        assert noisy.pop("visible") > 0.9
        # The smoothness takes its edges from the frame, filled or not.
        names = noisy.keys() - {"loss", "smooth"}
        assert any(abs(noisy[name] - flat[name]) > 1e-3 for name in names) == differs


@pytest.mark.parametrize("kind", ["default", "uflow-sintel", "tuning"])
def test_no_term_but_the_smoothness_moves_a_vector_in_a_gap(kind):
    (clip, known), network = clip_with_a_gap(), Field(2.0, 0.0, noise=0.3)
    for given, moves in ((known, False), (None, True)):
        report = objective(network, kind)(clip, 11, torch.tensor([1]), given)
        # The student and the collage show the frames' parts elsewhere, as the next test checks.
        names = report.terms.keys() - {"smooth", "teacher", "anchor"}
        loss = sum(report.terms[name].mean() for name in names)
        (gradient,) = torch.autograd.grad(loss, network.flows)
        assert gradient[..., : SIZE // 2].any() == moves and gradient[..., SIZE // 2 :].any()


@pytest.mark.parametrize(("kind", "name"), [("arflow-sintel", "teacher"), ("tuning", "anchor")])
def test_neither_the_teacher_nor_the_anchor_labels_a_gap(kind, name):
    clip, known = clip_with_a_gap()
    nothing, half, whole = (
        objective(Field(1.0, 0.0), kind)(clip, 11, torch.tensor([1]), mask).terms[name].total.sum()
        for mask in (0 * known, known, None)
    )
    assert nothing == 0 < half < 0.9 * whole


@pytest.mark.parametrize("kind", KINDS)
def test_a_mask_that_knows_everything_changes_nothing(kind):
    """So a process whose share of a batch has no gap agrees with one whose share has."""
    (clip, known), step = clip_with_a_gap(), objective(Field(1.5, 0.5, noise=0.1), kind)
    found, expected = (
        step(clip, 11, torch.tensor([1]), mask).summary() for mask in (known + 1 - known, None)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_a_filling_keeps_the_known_pixels_and_stays_within_their_range():
    frames = 3 + torch.rand(2, 2, 13, 30)
    frames[0, 0, :, 4:], frames[1] = torch.nan, torch.nan
    result = filled(frames, known_pixels(frames))
    assert torch.equal(result[0, ..., :4], frames[0, ..., :4])
    assert result[0].min() >= 3 and result[0].max() <= 4 and not result[1].any()


def test_crops_keep_gaps_about_as_large_as_they_were():
    frames = torch.rand(2, 1, 150, 150).masked_fill(torch.rand(2, 1, 150, 150) < 0.1, torch.nan)
    frames[..., 60:90, :] = torch.nan
    pair = prepared(*frames)
    crops = RandomCrops(lambda *_: pair, (16, 16), 0)
    clips = torch.stack([crops[index] for index in range(40)])
    assert 0.15 < clips.isnan().float().mean() < 0.5
    assert clips.nanmean() == pytest.approx(0.5, abs=0.01)


def test_unknown_borders_are_cut_off():
    first, second = frames = torch.rand(2, 1, 20, 30)
    expected = frames[..., 3:, :25].expand(2, 3, -1, -1).clone()
    first[:, :3], second[..., 25:] = torch.nan, torch.nan
    assert torch.equal(torch.stack(prepared(first, second)), expected)


@pytest.mark.parametrize("stamp", [False, True])
def test_clips_keep_the_levels_of_dim_16_bit_frames(stamp):
    counts = (torch.stack(shifted(2, 0, 60, 60, 1)).clamp(0, 1) * 2000 + 100).round()
    if stamp:
        counts[..., :2, :2] = 65535
    pair = prepared(*counts / 65535)
    clip = RandomCrops(lambda *_: pair, (16, 16), 0, varied=False)[0]
    assert len(clip.unique()) > 800 and clip.std() > 0.1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("channels", [2, 5])
def test_a_dim_stain_reaches_the_network_and_bytes_stay_bytes(dtype, channels):
    frames = torch.stack(shifted(2, 0, 60, 60, channels)).clamp(0, 1) * 255
    frames[:, 1] /= 16
    first, _ = prepared(*(frames.byte() if dtype == torch.uint8 else frames / 255))
    assert first.dtype == dtype and len(first) == 3
    green, stain = first[1].float().flatten(), frames[0, 1].flatten()
    assert torch.corrcoef(torch.stack((green, stain)))[0, 1] > 0.55
    assert green.std() > 0.5 * first[0].float().std()


def either(index, random):
    frames = torch.from_numpy(random.random((2, 3, 50, 50), "f4"))
    return tuple((255 * frames).byte() if index % 3 else frames)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_sources_of_bytes_and_of_floats_share_a_batch():
    crops = RandomCrops(either, (16, 16), 0)
    expected = [crops[item] / (255 if item % 3 else 1) for item in range(8)]
    for workers in (0, 2):
        found = torch.cat(list(batches(crops, Share(4), range(2), workers)))
        assert torch.equal(found, torch.stack(expected))
