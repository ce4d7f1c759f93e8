"""Anchored tuning learns what only the run's clips show, and keeps what photographs show."""

import copy

import pytest
import torch
from torch import nn

import flowrecon as fr
from flowrecon.training import anchored_muon
from flowrecon.training.anchored_muon import AnchoredMuon, collages, input_moments
from flowrecon.training.labelled_crops import LabelledCrops
from flowrecon.training.plan import make_plan
from tests.training.test_labels import misses, ramps


class Linear(nn.Module):
    """Its flow is a convolution of the two frames, which it runs ``calls`` times."""

    channels, bidirectional = 3, False

    def __init__(self, kernel=1, calls=1, **options):
        super().__init__()
        self.layer = nn.Conv2d(6, 2, kernel, padding="same", **options)
        self.gain, self.calls = nn.Parameter(torch.ones(1)), calls

    def forward(self, clip):
        return [self.gain * self.layer(clip.flatten(1, 2)) for _ in range(self.calls)]


def noise(*colours):
    """A clip that has only these colours."""
    clip = torch.zeros(3, 2, 24, 24)
    clip[list(colours)] = torch.rand(len(colours), 2, 24, 24)
    return clip


@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (3, 1), ((1, 5), 1), (3, 2)])
def test_the_moments_give_the_mean_square_of_a_layers_output(kernel, dilation):
    network = Linear(kernel, calls=3, dilation=dilation, bias=False)
    # Rows and columns differ, so a patch in the wrong order gives another result.
    clips = [torch.randn(3, 2, 20, 30).cumsum(3) for _ in range(40)]
    moments, calls = input_moments(network, clips)
    weight = network.layer.weight.flatten(1)
    expected = network(torch.stack(clips))[0].square().mean((0, 2, 3))
    torch.testing.assert_close(
        (weight @ moments["layer"] * weight).sum(1), expected, rtol=0.04, atol=0
    )
    assert calls == {"layer": 3} and not network.layer._forward_pre_hooks


def tuned(monkeypatch, anchor):
    """The photographs are red and green. The run's clips are green and blue, and need no flow."""
    monkeypatch.setattr(anchored_muon, "collages", lambda: [noise(0, 1) for _ in range(8)])
    torch.manual_seed(0)
    start = Linear()
    network, clips = copy.deepcopy(start), [noise(1, 2) for _ in range(8)]
    network.gain.requires_grad_(False)
    optimizer = AnchoredMuon(network.layer.parameters(), network, start, clips, anchor)
    optimizer.param_groups[0]["lr"] = 1e-3
    for _ in range(400):
        optimizer.zero_grad()
        (network(torch.stack(clips))[0] - 3).square().mean().backward()
        optimizer.step()
    assert torch.equal(network.layer.bias, start.layer.bias)

    def change(*colours):
        clip = noise(*colours)[None]
        return (network(clip)[0] - start(clip)[0]).square().mean().sqrt().item()

    return change(0, 1), change(1, 2)


def test_the_change_goes_to_the_inputs_that_photographs_lack(monkeypatch):
    on_photographs, on_own = tuned(monkeypatch, 0.5)
    assert on_own > 0.3 and on_photographs < on_own / 10


def test_a_firmer_anchor_keeps_more_and_no_weight_of_it_is_unstable(monkeypatch):
    slack, usual, rigid = (tuned(monkeypatch, anchor)[0] for anchor in (1e-6, 0.5, 1e6))
    assert slack > 2 * usual > 4 * rigid


def test_a_weight_outside_the_convolutions_takes_muons_step(monkeypatch):
    monkeypatch.setattr(anchored_muon, "collages", lambda: [noise(0)])
    network = Linear()
    optimizer = AnchoredMuon(network.parameters(), network, copy.deepcopy(network), [noise(1)], 1)
    optimizer.param_groups[0]["lr"], network.gain.grad = 0.25, torch.tensor([7.0])
    optimizer.step()
    assert network.gain.item() == 0.75


def test_the_collages_do_not_depend_on_torchs_seed_and_move_far():
    torch.manual_seed(1)
    clips = list(collages())
    torch.manual_seed(2)
    assert torch.equal(next(collages()), clips[0])
    flows = fr.fit_flow(*torch.stack(clips[:8]).unbind(2), motion="objects", fast=True)
    assert flows.norm(dim=1).flatten(1).median(1).values.max() > 20


def test_its_crops_keep_the_recordings_scale_and_directions():
    pair = ramps(90, 120, 2.5, -1.0)
    crops = LabelledCrops(lambda *_: pair, (32, 48), 0, varied=False)
    for clip in (crops[index] for index in range(20)):
        assert misses(clip).max() < 0.1
        assert 1000 * (clip[0, 0, 0, -1] - clip[0, 0, 0, 0]) == pytest.approx(47, abs=0.01)


@pytest.mark.parametrize(
    ("given", "trained", "expected"),
    [
        ({}, True, ("fit", "anchored-muon")),
        ({}, False, ("fit", "muon")),
        ({"recipe": "default"}, True, ("default", "adam")),
        ({"recipe": "smurf-sintel"}, False, ("smurf-sintel", "adam")),
    ],
)
def test_the_small_raft_keeps_adam_for_a_loss_on_the_frames(given, trained, expected):
    plan = make_plan(given, fr.models.RAFT("small"), 1, trained)
    assert (plan["recipe"], plan["optimizer"]) == expected
