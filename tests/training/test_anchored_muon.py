"""Anchored tuning learns what only the run's clips show, and keeps what photographs show."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import flowrecon as fr
from flowrecon.training import anchored_muon
from flowrecon.training.anchored_muon import AnchoredMuon, collages, input_moments
from flowrecon.training.labelled_crops import LabelledCrops
from flowrecon.training.plan import make_plan
from flowrecon.training.start import copied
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


def anchored(monkeypatch, start, network=None):
    """At a rate of 0.25, with a gradient of ones for each weight that learns."""
    monkeypatch.setattr(anchored_muon, "collages", lambda: [noise(0, 1)])
    network = network or copy.deepcopy(start)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = AnchoredMuon(weights, network, start, [noise(1, 2)], 1)
    optimizer.param_groups[0]["lr"] = 0.25
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    return network, optimizer


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.requires_grad_(False),
        lambda layer: nn.init.zeros_(layer.weight),
        lambda layer: prune.identity(layer, "weight"),
    ],
    ids=["frozen", "zero", "pruned"],
)
def test_a_convolution_that_cannot_be_anchored_still_learns(monkeypatch, change):
    start = Linear()
    change(start.layer)
    network, optimizer = anchored(monkeypatch, start, copied(start))
    optimizer.step()
    for new, old in zip(network.layer.parameters(), start.layer.parameters(), strict=True):
        # Ones have a single singular value, which Muon takes to between 0.65 and 1.25.
        assert (old - new).norm().item() / 0.25 == pytest.approx(int(new.requires_grad), rel=0.35)


def test_the_inputs_are_measured_in_grey_for_a_grey_network_and_spare_its_norms(monkeypatch):
    class Grey(Linear):
        channels = 1

        def __init__(self):
            super().__init__()
            self.layer = nn.Sequential(nn.BatchNorm2d(2), nn.Conv2d(2, 2, 1))

    anchored(monkeypatch, start := Grey())
    assert not start.layer[0].running_mean.any() and start.training


def test_a_process_with_other_first_weights_is_pulled_to_those_of_the_first(monkeypatch):
    first, sent = Linear(3).to(memory_format=torch.channels_last), []

    def step(start, broadcast):
        group = mock.Mock(broadcast=broadcast)
        monkeypatch.setattr(anchored_muon, "dist", group)
        # DDP has given every process the weights of the first.
        network, optimizer = anchored(monkeypatch, start, copy.deepcopy(first))
        optimizer.step()
        return network.layer.weight

    expected = step(first, lambda tensor, _: sent.append(tensor))
    assert all(tensor.is_contiguous() for tensor in sent)  # or NCCL would refuse it
    assert torch.equal(step(Linear(3), lambda tensor, _: tensor.copy_(sent.pop(0))), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_pull_takes_back_a_share_of_any_change_where_a_gpu_multiplies_in_tf32(monkeypatch):
    def rounded(x):
        return (x.contiguous().view(torch.int32) & ~0x1FFF).view(x.dtype) if x.is_cuda else x

    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: rounded(a).matmul(rounded(b)))
    # Neighbouring pixels are nearly equal, so the moments span many orders of magnitude.
    clips = [torch.rand(1).expand(3, 2, 24, 24) + 0.01 * noise(0, 1, 2) for _ in range(8)]
    monkeypatch.setattr(anchored_muon, "collages", lambda: clips[:4])
    network = Linear(5).cuda()
    optimizer = AnchoredMuon(network.parameters(), network, copy.deepcopy(network), clips[4:], 1)
    shares = torch.linalg.eigvals(optimizer._layers[network.layer.weight].visible.cpu().double())
    assert shares.real.min() > -0.02 and shares.real.max() < 1.02


@pytest.mark.parametrize("seed", range(12))
def test_inputs_that_are_always_zero_do_not_stop_the_whitening(seed):
    """Dead units give such inputs. In float32, some processors find no eigenvectors for them."""
    torch.manual_seed(seed)
    patches = torch.rand(16, 576) * (torch.rand(64) > 0.8).repeat_interleave(9)
    moments = patches.T @ patches
    layer = anchored_muon._layer(torch.randn(4, 576), moments, moments, 1)
    damped = 2 * moments / (2 * moments).diagonal().mean() + 3e-4 * torch.eye(576)
    whitened = layer.whitening.double() @ damped.double() @ layer.whitening.double()
    identity = torch.eye(576, dtype=torch.float64)
    torch.testing.assert_close(whitened / whitened[0, 0], identity, rtol=0, atol=0.01)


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
