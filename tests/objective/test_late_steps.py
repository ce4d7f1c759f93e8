"""The first call tries what a late step needs, and the training cannot tell."""

import copy
import random

import numpy
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import flowrecon as fr
from tests.distributed import in_two_processes
from tests.objective.test_self_supervised import Network, clips

RAMPED = ["default", "uflow-sintel", "smurf-kitti"]


class Stateful(nn.Module):
    """Everything that a pass can change: statistics, counters and three kinds of random state."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(6, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 2, 3)
        )
        self.passes = 0

    def forward(self, clip):
        self.passes += 1
        gain = self.passes + random.random() + numpy.random.rand()
        return gain * self.layers(clip.flatten(1, 2).float())


@pytest.mark.parametrize("recipe", RAMPED)
def test_a_result_that_differs_in_evaluation_mode_fails_at_step_0(recipe):
    class Fickle(Network):
        def forward(self, clip):
            flows = super().forward(clip)
            return flows if self.training else {"flow": flows[0]}

    network = Fickle()
    step = fr.SelfSupervised(
        network, recipe, loss={"masking": {"occlusion": None}, "directions": (1, 0)}
    )
    for _ in range(2):
        with pytest.raises(TypeError, match=r"(?s)in evaluation mode.*got dict.*late step"):
            step(clips(), 0)
    assert network.training
    # Without a teacher, no step runs the network in that mode.
    fr.SelfSupervised(network, recipe, teacher={"weight": 0})(clips(), 0)


def test_neither_a_validation_nor_an_empty_batch_uses_up_the_trial():
    class Fickle(Network):
        def forward(self, clip):
            return super().forward(clip) if self.training or len(clip) != 3 else None

    step = fr.SelfSupervised(Fickle(), "uflow-sintel")
    step.eval()(clips()[:1], 0)
    step.train()(clips()[:0], 0)
    with pytest.raises(TypeError, match="in evaluation mode"):
        step(clips(), 0)


def test_what_the_teachers_term_lacks_shows_at_step_0():
    step = fr.SelfSupervised(Network(), teacher={"penalty": lambda difference: difference.oops})
    with pytest.raises(AttributeError, match="oops"):
        step(clips(), 0)


def test_a_term_that_waits_for_its_ramp_is_tried():
    terms = {"round trip": fr.objective.Consistency(ramp=(1000, 2000))}
    criterion, flows = fr.UnsupervisedLoss.from_recipe("default", terms=terms), [clips()[:, :2, 0]]
    with pytest.raises(ValueError, match="needs backward_flows"):
        criterion(clips(), flows, None, 0)
    assert criterion(clips(), flows, flows, 0).summary()["round trip"] == 0


def two_steps(step, wrap=lambda step: step, autocast=False):
    torch.manual_seed(1), random.seed(1), numpy.random.seed(1)
    with torch.autocast("cpu", torch.bfloat16, autocast):
        losses = [wrap(step)(clips().float(), count).mean() for count in range(2)]
    sum(losses).backward()
    draws = torch.rand(1), random.random(), numpy.random.rand()
    gradients = [weight.grad for weight in step.parameters()]
    return losses, gradients, step.state_dict(), step.network.passes, draws


def checkpointed(step):
    # Its second pass would count and draw anew.
    step.network.forward = lambda clip: step.network.layers(clip.flatten(1, 2))
    return lambda *arguments: checkpoint(step, *arguments, use_reentrant=False)


@pytest.mark.parametrize("recipe", RAMPED)
@pytest.mark.parametrize(
    "options",
    [{}, {"autocast": True}, {"wrap": checkpointed}],
    ids=["plain", "autocast", "checkpoint"],
)
def test_the_trial_changes_nothing(recipe, options):
    network = Stateful()
    # Before its ramp, a teacher adds what one without weight does, which is never tried.
    untried = fr.SelfSupervised(copy.deepcopy(network), recipe, teacher={"weight": 0})
    found = two_steps(fr.SelfSupervised(network, recipe), **options)
    torch.testing.assert_close(found, two_steps(untried, **options), rtol=0, atol=0)


def test_a_lazy_network_is_tried_once_it_has_weights():
    class Lazy(nn.LazyConv2d):
        cls_to_become = None

        def forward(self, frames):
            return super().forward(frames) if self.training else None

    network = nn.Sequential(nn.Flatten(1, 2), Lazy(2, 3), nn.Identity())
    step = fr.SelfSupervised(network, "uflow-sintel")
    step(clips().float(), 0)
    with pytest.raises(TypeError, match="in evaluation mode"):
        step(clips().float(), 1)


def test_a_cache_that_the_trial_fills_is_forgotten_whole():
    class Caching(Network):
        def __init__(self):
            super().__init__()
            self.shapes = set()

        def forward(self, clip):
            if clip.shape not in self.shapes:
                self.shapes.add(clip.shape)
                self.gain = torch.ones_like(clip)
            return super().forward(self.gain * clip)

    assert fr.SelfSupervised(Caching())(clips(), 0).mean() > 0


def test_a_network_may_use_torch_func_in_the_trial():
    class Differentiating(Network):
        def forward(self, clip):
            return super().forward(torch.func.grad(lambda x: x.square().sum() / 2)(clip))

    assert fr.SelfSupervised(Differentiating())(clips(), 0).mean() > 0


def _check_ddp(rank):
    def parallel(module):
        return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)

    def gradients(teacher, inside):
        torch.manual_seed(0), random.seed(rank), numpy.random.seed(rank)
        network = Stateful()
        step = fr.SelfSupervised(parallel(network) if inside else network, teacher=teacher)
        step = step if inside else parallel(step)
        for count in range(3):
            step(clips().float()[rank:], count).mean().backward()
        return [weight.grad for weight in network.parameters()]

    for inside in (False, True):
        torch.testing.assert_close(gradients({}, inside), gradients({"weight": 0}, inside))


def test_the_trial_does_not_disturb_ddp(tmp_path):
    in_two_processes(_check_ddp, tmp_path)
