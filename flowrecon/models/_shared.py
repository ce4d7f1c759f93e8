"""What the networks share, such as turning a clip into a batch of pairs and back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Output = list[Tensor] | tuple[list[Tensor], list[Tensor]]
_Network = TypeVar("_Network")


def build_for_loading(kind: Callable[..., _Network], options: Mapping[str, Any]) -> _Network:
    """Build a network on the CPU to load weights into, and leave the random state as it is."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return kind(**options)


def pair_up(features: Tensor, bidirectional: bool) -> tuple[Tensor, Tensor]:
    """From ``(N, T, C, h, w)``, the features on which each flow starts and ends."""
    first, second = features[:, :-1].flatten(0, 1), features[:, 1:].flatten(0, 1)
    if bidirectional:
        return torch.cat((first, second)), torch.cat((second, first))
    return first, second


def by_clip(flows: Sequence[Tensor], batch: int, pairs: int, bidirectional: bool) -> Output:
    """Flows in the rows of :func:`pair_up`, as ``(N, 2*(T-1), h, w)`` for each direction."""
    sides = 2 if bidirectional else 1
    flows = [flow.unflatten(0, (sides, batch, pairs)).flatten(2, 3) for flow in flows]
    forward = [flow[0] for flow in flows]
    return (forward, [flow[1] for flow in flows]) if bidirectional else forward


def flow_head(inputs: int) -> nn.Module:
    """A layer whose flow starts near zero, since a large random one would be masked as occluded."""
    convolution = nn.Conv2d(inputs, 2, 3, padding=1)
    nn.init.normal_(convolution.weight, std=0.01 / (9 * inputs) ** 0.5)
    nn.init.zeros_(convolution.get_parameter("bias"))
    return convolution


class DilatedConv2d(nn.Conv2d):
    """A dilated convolution that is safe if its channels are no multiple of 16.

    In bfloat16, oneDNN can give such a layer's weights a gradient of garbage if they or its input
    are channels-last.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor = self.weight
        is_cast = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        if is_cast or input.dtype == torch.bfloat16:
            input, weight = input.contiguous(), weight.contiguous()
        return functional.conv2d(input, weight, self.bias, self.stride, self.padding, self.dilation)


def join(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    """Concatenate along the channels, in the channels-last format and the dtype of ``like``."""
    return torch.cat([part.to(like.dtype, memory_format=torch.channels_last) for part in parts], 1)
