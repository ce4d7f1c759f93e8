"""Where the frames show nothing, a new network's flow is still held."""

import pytest
import torch

import flowrecon as fr
from flowrecon.training.objective import build
from flowrecon.training.priors import LossWithPriors, bias, blankness


class Biased(torch.nn.Module):
    """Gives one vector in both directions."""

    channels = 3

    def __init__(self, length):
        super().__init__()
        self.vector = torch.nn.Parameter(torch.tensor([0.6, -0.8]) * length)

    def forward(self, clip):
        flow = self.vector.view(1, 2, 1, 1).expand(len(clip), 2, *clip.shape[3:])
        return [flow], [flow]


def floor(count, side):
    return 0.7 + 0.01 * torch.randn(count, 1, 2, side, side).expand(-1, 3, -1, -1, -1)


def test_the_term_sees_only_what_the_directions_share():
    motion = [5 * torch.randn(3, 2, 4, 6), torch.randn(3, 2, 2, 3)]
    shared = torch.tensor([0.375, 0]).view(2, 1, 1)
    sums = bias([torch.cat((shared + flow, shared - flow)) for flow in motion])
    # On each of two levels, u has sqrt(0.75² + 1) - 1 and v has nothing.
    assert sums.mean().item() == pytest.approx(2 * 0.25 / 2, rel=1e-4)


@pytest.mark.parametrize("length", [2, 10, 1000])
@pytest.mark.parametrize("step", [0, 999])
def test_the_default_run_pulls_a_bias_back_on_a_blank_floor(length, step):
    network = Biased(length)
    objective = build(network, None, {"recipe": "default", "steps": 1000})
    objective(floor(4, 64), step, torch.arange(4)).mean().backward()
    assert network.vector.grad @ network.vector / length > 0.2


def test_the_teacher_does_not_feed_a_bias_back():
    """The shapes' labels lie around the scene's motion, which is none here."""
    network = Biased(50)
    report = fr.SelfSupervised(network)(floor(16, 32), 5000, seeds=range(16))
    report.terms["teacher"].mean().backward()
    assert network.vector.grad @ network.vector > 0


def shifted(texture, pixels):
    return torch.stack((texture, texture.roll(pixels, 3)), 2)


def moving(pixels, side=64):
    """The forward and the backward flow of a shift to the right, at a quarter of the size."""
    flow = torch.tensor([[pixels / 4, 0], [-pixels / 4, 0]])
    return flow.view(2, 2, 1, 1).expand(2, 2, side // 4, side // 4)


@pytest.mark.parametrize("noise", [0, 0.01, 0.03])
def test_noise_is_blank_but_texture_is_not(noise):
    assert blankness(0.4 + noise * torch.randn(1, 3, 2, 64, 64), moving(2)).mean() > 0.9
    strong = torch.rand(1, 1, 16, 16).repeat_interleave(4, 2).repeat_interleave(4, 3)
    assert not blankness(shifted(strong, 8), moving(0)).any()


def test_a_speckle_as_faint_as_noise_is_blank_only_until_the_flow_matches_it():
    clip = shifted(0.5 + 0.02 * torch.randn(1, 1, 64, 64), 8)
    assert blankness(clip, moving(0)).mean() > 0.9
    assert not blankness(clip, moving(8))[..., 4:-4].any()


def test_an_animals_motion_costs_more_on_the_floor_than_around_the_animal():
    clip, animal, loss = floor(1, 64).clone(), torch.rand(16, 16) / 2, LossWithPriors()
    on_it = torch.zeros(2, 1, 16, 16)
    for t in (0, 1):
        clip[0, :, t, 24:40, 24 + 4 * t : 40 + 4 * t] = animal
        on_it[t, :, 4:12, 4 + t : 12 + t] = 1  # with the census window around it
    right, spread, none = (
        loss(clip, [flows[:1]], [flows[1:]]).summary()
        for flows in (moving(4) * on_it, moving(4), moving(0))
    )
    assert right["loss"] < min(spread["loss"], none["loss"])
    assert right["blank"] < 0.01 < spread["blank"] and right["visible"] == 1


def test_the_terms_of_a_clip_do_not_depend_on_its_batch():
    network = fr.models.PWCNet("small")
    objective = build(network, None, {"recipe": "default", "steps": 100})
    clips = torch.cat((floor(1, 64), torch.rand(1, 3, 2, 64, 64)))
    whole = objective(clips, 99, torch.tensor([1, 2])).terms
    for index in (0, 1):
        alone = objective(clips[index : index + 1], 99, torch.tensor([1 + index])).terms
        for name, sums in whole.items():
            torch.testing.assert_close(
                alone[name].total[0], sums.total[index], rtol=1e-3, atol=1e-4
            )
