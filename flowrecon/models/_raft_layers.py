"""The parts of RAFT: its encoders, and what one iteration runs."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from flowrecon.models._shared import join

Kernel = int | tuple[int, int]
Norm = Callable[[int], nn.Module]


def convolution(
    inputs: int, outputs: int, kernel: Kernel, stride: int = 1, *, bias: bool = True
) -> nn.Conv2d:
    rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
    return nn.Conv2d(inputs, outputs, kernel, stride, (rows // 2, columns // 2), bias=bias)


def rectified(widths: Sequence[int], kernels: Sequence[int]) -> nn.Sequential:
    layers = nn.Sequential()
    for (before, after), kernel in zip(pairwise(widths), kernels, strict=True):
        layers.extend((convolution(before, after, kernel), nn.ReLU(inplace=True)))
    return layers


def _normed(inputs: int, outputs: int, kernel: int, stride: int, norm: Norm) -> nn.Sequential:
    layer = convolution(inputs, outputs, kernel, stride)
    return nn.Sequential(layer, norm(outputs), nn.ReLU(inplace=True))


class Block(nn.Module):
    """A residual block. With ``bottleneck`` its 3x3 convolution has a quarter of the width."""

    def __init__(self, inputs: int, width: int, stride: int, norm: Norm, bottleneck: bool) -> None:
        super().__init__()
        thin = width // 4
        if bottleneck:
            layers = [(inputs, thin, 1, 1), (thin, thin, 3, stride), (thin, width, 1, 1)]
        else:
            layers = [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.branch = nn.Sequential(*(_normed(*layer, norm) for layer in layers))
        self.skip = nn.Identity() if stride == 1 else _normed(inputs, width, 1, stride, norm)[:2]

    def forward(self, features: Tensor) -> Tensor:
        return (self.skip(features) + self.branch(features)).relu_()


class Encoder(nn.Sequential):
    """From frames in [-1, 1] to features at an eighth of their size."""

    def __init__(self, widths: Sequence[int], outputs: int, norm: Norm, bottleneck: bool) -> None:
        super().__init__()
        self.stem = _normed(3, widths[0], 7, 2, norm)
        for layer, (before, width) in enumerate(pairwise((widths[0], *widths)), 1):
            first = Block(before, width, 1 if layer == 1 else 2, norm, bottleneck)
            second = Block(width, width, 1, norm, bottleneck)
            self.add_module(f"layer{layer}", nn.Sequential(first, second))
        self.head = convolution(widths[-1], outputs, 1)


class MotionEncoder(nn.Module):
    """Turns the costs around a flow, and the flow itself, into the recurrent unit's input."""

    def __init__(self, costs: Sequence[int], flow: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.costs = rectified(costs, (1, 3)[: len(costs) - 1])
        self.flow = rectified((2, *flow), (7, 3))
        self.joint = rectified((costs[-1] + flow[-1], outputs - 2), (3,))

    def forward(self, costs: Tensor, flow: Tensor) -> Tensor:
        seen = self.costs(costs)
        seen = self.joint(join((seen, self.flow(flow)), seen))
        return join((seen, flow), seen)


class GatedStep(nn.Module):
    """A step of a convolutional GRU.

    The paper has three convolutions over the state, the context and the motion. The context is
    the same in every iteration, so here its part of all three is a layer that runs only once.
    """

    def __init__(self, state: int, context: int, motion: int, kernel: Kernel) -> None:
        super().__init__()
        self.context = convolution(context, 3 * state, kernel)
        self.gates = convolution(state + motion, 2 * state, kernel, bias=False)
        self.proposal = convolution(state + motion, state, kernel, bias=False)

    def prepare(self, context: Tensor) -> Sequence[Tensor]:
        """What the context adds to the gates, and to the proposal."""
        return self.context(context).split((self.gates.out_channels, self.proposal.out_channels), 1)

    def forward(self, state: Tensor, motion: Tensor, prepared: Sequence[Tensor]) -> Tensor:
        gates = (self.gates(join((state, motion), state)) + prepared[0]).sigmoid_()
        update, reset = gates.chunk(2, 1)
        proposal = (self.proposal(join((reset * state, motion), state)) + prepared[1]).tanh_()
        return torch.lerp(state, proposal, update)
