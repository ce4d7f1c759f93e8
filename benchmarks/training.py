"""A training step of the full-size PWC-Net, with our operations and with the best eager ones.

The step is the network in both directions, the default loss, the backward pass and Adam, on a
quarter of the other suites' batch. The learning rate is 0, so that all steps do the same work.

For the shares, one step's calls to the warp of features, the cost volume and the loss are recorded.
Each kind is then replayed alone, forward and backward, and its time is divided by the step's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn

import flowrecon as fr
from flowrecon.models import pwcnet

from . import eager, eager_recipes, inputs
from .case import Case, Contestant, Problem, Setting, ours

TOLERANCE = 1e-2


class _Operations(NamedTuple):
    warp: Callable[..., Tensor]
    cost_volume: Callable[..., Tensor]
    loss: Callable[..., Tensor]


_EAGER = _Operations(eager.warp, eager.correlation_by_rows, eager_recipes.default)


def _native() -> _Operations:
    criterion = fr.UnsupervisedLoss()
    return _Operations(fr.resample2d, fr.correlation, lambda *args: criterion(*args).mean())


def _network_and_clip(setting: Setting) -> tuple[nn.Module, Tensor]:
    network = fr.models.PWCNet("paper", bidirectional=True)
    for parameter in network.parameters():
        if parameter.shape == (2,):
            # A flow's bias. New networks emit no motion, where the warp's derivative jumps.
            nn.init.uniform_(parameter, 0.05, 0.2)
    clip = inputs.clip((max(setting.frames[0] // 4, 1), *setting.frames[1:]))
    return network.to(setting.device), clip.to(setting.device)


def _flows(network: nn.Module, clip: Tensor, operations: _Operations) -> Any:
    with mock.patch.multiple(
        pwcnet, resample2d=operations.warp, correlation=operations.cost_volume
    ):
        return network(clip)


def loss_and_gradients(network: nn.Module, loss: Tensor) -> list[Tensor]:
    gradients = [p.grad.flatten() for p in network.parameters() if p.grad is not None]
    return [loss, torch.cat(gradients)]


def _step(setting: Setting) -> Problem:
    network, clip = _network_and_clip(setting)
    optimizer = torch.optim.Adam(network.parameters(), lr=0, fused=True)

    def step(clip: Tensor, operations: _Operations) -> Tensor:
        optimizer.zero_grad()
        loss = operations.loss(clip, *_flows(network, clip, operations))
        loss.backward()
        optimizer.step()
        return loss

    read = partial(loss_and_gradients, network)
    contestants = [
        Contestant("flowrecon", "ours", partial(step, operations=_native()), read),
        Contestant("eager torch", "eager", partial(step, operations=_EAGER), read),
    ]
    return Problem([clip], contestants, tolerance=TOLERANCE)


def _replay(tensors: Sequence[Tensor], run: Callable[..., Any]) -> Problem:
    contestants = [
        ours(partial(run, _native())),
        Contestant("eager torch", "eager", partial(run, _EAGER)),
    ]
    return Problem(tensors, contestants, tolerance=TOLERANCE)


def _layer(setting: Setting, name: str) -> Problem:
    network, clip = _network_and_clip(setting)
    native = _native()
    recorder = mock.Mock(wraps=getattr(native, name))
    with torch.no_grad():
        _flows(network, clip, native._replace(**{name: recorder}))
    calls = recorder.call_args_list

    def run(operations: _Operations, *tensors: Tensor) -> list[Tensor]:
        layer, arguments = getattr(operations, name), zip(tensors[::2], tensors[1::2], strict=True)
        return [layer(*pair, **call.kwargs) for pair, call in zip(arguments, calls, strict=True)]

    return _replay([tensor.requires_grad_() for call in calls for tensor in call.args], run)


def _loss(setting: Setting) -> Problem:
    network, clip = _network_and_clip(setting)
    with torch.no_grad():
        forward, backward = network(clip)
    count = len(forward)

    def run(operations: _Operations, clip: Tensor, *flows: Tensor) -> Tensor:
        return operations.loss(clip, flows[:count], flows[count:])

    return _replay([clip, *(flow.detach().requires_grad_() for flow in forward + backward)], run)


CASES = [
    Case("training/step", "PWC-Net's training step", _step),
    Case("training/warp", "Warps of features", partial(_layer, name="warp")),
    Case("training/cost-volume", "Cost volumes", partial(_layer, name="cost_volume")),
    Case("training/loss", "The loss", _loss),
]
