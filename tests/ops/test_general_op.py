"""Ops that take lists, have several results, and save tensors that are not their inputs."""

from collections.abc import Sequence

import pytest
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon import backend
from flowrecon._native import Call, Op
from tests.helpers import gradcheck, rand


class Waves(Call):
    """Two sums of sines, and the cosines for backward. Torch stands in for the kernels."""

    angles: Sequence[Tensor]
    phase: Tensor
    gain: Tensor | None
    power: int

    returns, differentiable, saved = "Tensor[]", 2, slice(2, None)

    def check(self):
        if any(angle.shape != self.phase.shape for angle in self.angles):
            raise ValueError("angles must have the shape of phase.")

    def twin(self):
        gain = 1 if self.gain is None else self.gain
        sines = [gain * (angle + self.phase).sin() for angle in self.angles]
        slopes = [(gain * (angle + self.phase).cos()).detach() for angle in self.angles]
        return [sum(sines), sum((i + 1) ** self.power * s for i, s in enumerate(sines)), *slopes]

    def forward(self, kernels):
        return [result.detach() for result in self.twin()]

    def backward(self, kernels, grad, needs, *slopes):
        found = [(grad[0] + (i + 1) ** self.power * grad[1]) * s for i, s in enumerate(slopes)]
        return [g if need else None for g, need in zip([*found, sum(found)], needs, strict=True)]


WAVES = Op("_test_waves", Waves)
ROUTES = {
    "direct": lambda *args: backend.run(WAVES, *args),
    "registered": WAVES.registered,
    "compiled": torch.compile(
        lambda *args: backend.run(WAVES, *args), fullgraph=True, backend="aot_eager"
    ),
}


@pytest.fixture(params=ROUTES)
def waves(request):
    torch.compiler.reset()
    with fr.use_backend("native"):
        yield ROUTES[request.param]


def test_schemas_follow_from_the_fields():
    arguments = "Tensor[] angles, Tensor phase, Tensor? gain, int power"
    assert str(WAVES.registered._schema) == f"flowrecon::_test_waves({arguments}) -> Tensor[]"
    assert str(WAVES.registered_backward._schema) == (
        f"flowrecon::_test_waves_backward(Tensor[] grad, bool[] needs, {arguments}, "
        "Tensor[] saved) -> Tensor[]"
    )


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_each_result_gives_its_gradients_to_the_tensors_that_want_them(waves, used):
    a, b, c, phase = (rand(2, 3).requires_grad_(want) for want in (True, False, True, True))
    results = waves([a, b, c], phase, None, 2)
    assert [result.requires_grad for result in results] == [True] * 2 + [False] * 3
    sum(results[index].sum() for index in used).backward()
    slopes = [
        (angle + phase).cos() * sum((1, weight)[index] for index in used)
        for angle, weight in ((a, 1), (b, 4), (c, 9))
    ]
    torch.testing.assert_close([a.grad, c.grad, phase.grad], [slopes[0], slopes[2], sum(slopes)])


@pytest.mark.parametrize("route", ["direct", "registered"])
def test_second_derivatives_and_those_of_other_tensors_come_from_the_twin(route):
    def sums(a, b, phase, gain=None):
        return tuple(ROUTES[route]([a, b], phase, gain, 1)[:2])

    gradcheck(sums, *rand(4, 2, 3))
    assert torch.autograd.gradgradcheck(sums, [t.requires_grad_() for t in rand(3, 2, 3)])


def test_saved_results_go_through_the_hooks_of_checkpointing():
    a, phase, saved = rand(2, 3).requires_grad_(), rand(2, 3), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        results = ROUTES["direct"]([a], phase, None, 1)
    assert [t.data_ptr() for t in saved] == [t.data_ptr() for t in (a, phase, results[2])]
    assert not any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(vars(results[0].grad_fn))))


def test_registered_ops_check_lists_and_saved_tensors():
    a, phase, short = rand(2, 3), rand(2, 3), rand(2, 2)
    with pytest.raises(ValueError, match="shape of phase"):
        WAVES.registered([a, short], phase, None, 1)
    good = {"grad": [a, a], "needs": [True, False], "saved": [a]}
    assert len(WAVES.registered_backward(angles=[a], phase=phase, gain=None, power=1, **good)) == 1
    for bad in [{"grad": [a]}, {"needs": [True]}, {"saved": [short]}, {"saved": [a, a]}]:
        with pytest.raises(ValueError):
            WAVES.registered_backward(angles=[a], phase=phase, gain=None, power=1, **good | bad)
