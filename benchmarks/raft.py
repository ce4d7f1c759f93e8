"""The large RAFT on our two operations, and the same network on a stored volume.

The peer differs in those two alone: it looks its costs up in the volume of all pairs of pixels,
and upsamples by small matrix products. So it has our fused loss too. Both take a quarter of the
other suites' batch.

A forward pass is ``estimate_flow``. A training step is the network in one direction, SMURF's loss
on every iteration, the backward pass and Adam. The learning rate is 0, so that all steps do the
same work.
"""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import flowrecon as fr
from flowrecon.models import raft

from . import inputs
from .case import Case, Contestant, Problem, Setting, as_tensors
from .lookup import StoredVolume
from .training import TOLERANCE, loss_and_gradients
from .upsampling import by_products


def _network_and_clip(setting: Setting, zoom: int = 1) -> tuple[nn.Module, Tensor]:
    batch, channels, height, width = setting.frames
    # Frames as small as those of a quick run only show that the case works.
    network = fr.models.RAFT() if height > 64 else fr.models.RAFT("small", iterations=2)
    # A new network emits no motion, where the lookup is easiest and the warp's derivative jumps.
    head = network.flow_head[-1]
    nn.init.normal_(head.get_parameter("weight"), std=0.02)
    nn.init.uniform_(head.get_parameter("bias"), 0.05, 0.2)
    clip = inputs.clip((max(batch // 4, 1), channels, zoom * height, zoom * width))
    return network.to(setting.device), clip.to(setting.device)


def _contestants(run: Callable[[Tensor], Tensor], read: Any = as_tensors) -> list[Contestant]:
    def on_a_stored_volume(clip: Tensor) -> Tensor:
        with mock.patch.multiple(raft, CorrelationPyramid=StoredVolume, upsample_flow=by_products):
            return run(clip)

    return [
        Contestant("flowrecon", "ours", run, read),
        Contestant("eager torch", "eager", on_a_stored_volume, read),
    ]


def _forward(setting: Setting, zoom: int) -> Problem:
    network, clip = _network_and_clip(setting, zoom)
    contestants = _contestants(lambda clip: fr.models.estimate_flow(network, *clip.unbind(2)))
    return Problem([clip], contestants)


def _step(setting: Setting) -> Problem:
    network, clip = _network_and_clip(setting)
    criterion = fr.UnsupervisedLoss.from_recipe(
        "smurf-sintel", masking={"occlusion": None}, directions=(1, 0)
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=0, fused=True)

    def step(clip: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = criterion(clip, network(clip)).mean()
        loss.backward()
        optimizer.step()
        return loss

    contestants = _contestants(step, partial(loss_and_gradients, network))
    return Problem([clip], contestants, tolerance=TOLERANCE)


CASES = [
    Case("raft/forward", "RAFT, forward", partial(_forward, zoom=1), memory=True),
    Case(
        "raft/forward-doubled",
        "RAFT at twice the sides, forward",
        partial(_forward, zoom=2),
        memory=True,
    ),
    Case("raft/step", "RAFT's training step", _step, memory=True),
]
