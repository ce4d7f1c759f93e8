"""PWC-Net: a feature pyramid, warping and a cost volume (Sun, Yang, Liu and Kautz, CVPR 2018)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon._core import checks, clips
from flowrecon._core.precision import widen
from flowrecon.models._shared import DilatedConv2d, Output, by_clip, flow_head, join, pair_up
from flowrecon.ops.blur import local_mean
from flowrecon.ops.cost_volume import correlation
from flowrecon.ops.pyramid import resize_flow
from flowrecon.ops.warp import resample2d

_SLOPE = 0.1


class PWCNet(nn.Module):
    """Estimates the flow of each pair of a clip, from coarse to fine.

    Features are normalised within each pair, so no flow depends on the others in its batch.

    Args:
        size: ``"paper"``, with 8.75 million parameters and five levels, or ``"small"``, with
            139,000 and three, which trains on a CPU. The small one passes no gradient from a level
            to the coarser flow, so the loss must cover every level.
        channels: The number of channels of a frame.
        bidirectional: Also return the flows from frame t+1 to frame t. They share the features,
            and need no weights of their own.

    Example:
        >>> clip = torch.rand(1, 3, 2, 64, 96)
        >>> flows = fr.models.PWCNet("small")(clip)
        >>> [tuple(flow.shape) for flow in flows]
        [(1, 2, 16, 24), (1, 2, 8, 12), (1, 2, 4, 6)]
        >>> model = fr.models.PWCNet("small", bidirectional=True)
        >>> fr.UnsupervisedLoss()(clip, *model(clip)).mean().backward()
    """

    clip_layout = "NCTHW"
    switches = ("bidirectional",)

    def __init__(
        self, size: str = "paper", *, channels: int = 3, bidirectional: bool = False
    ) -> None:
        super().__init__()
        checks.check_choice("size", size, ("paper", "small"))
        channels = checks.check_integer("channels", channels, 1)
        self.size = str(size)
        self.channels = channels
        self.bidirectional = bool(bidirectional)
        widths = (16, 32, 64, 96, 128, 196) if size == "paper" else (16, 32, 32, 32)
        # An even kernel centres each feature on its pixels, so no shift has to be learnt.
        kernel = 3 if size == "paper" else 4
        self.encoder = nn.ModuleList(
            nn.Sequential(_layer(before, after, kernel, stride=2), _layer(after, after))
            for before, after in pairwise((channels, *widths))
        )
        self.decoder = _PaperDecoder(widths[:0:-1]) if size == "paper" else _SmallDecoder()

    def forward(self, clip: Tensor) -> Output:
        """Estimate the flows.

        Args:
            clip: ``(N, C, T, H, W)``, or stacked ``(N, T*C, H, W)``, in [0, 1]. Frames of any size
                are stretched to the next multiple of 64, or of 16 for the small network.

        Returns:
            The levels from a quarter of that size down, each ``(N, 2*(T-1), h, w)`` in its own
            pixels and in float32 at least; :func:`resize_flow` brings one to the frames' size.
            If ``bidirectional``, that list and the one of the backward flows.
        """
        frames = clips.as_frames("clip", clip, self.channels).transpose(1, 2)
        batch, count = frames.shape[:2]
        features = 2 * _stretch(frames.flatten(0, 1), 2 ** len(self.encoder)) - 1
        pairs = []
        for level, stage in enumerate(self.encoder):
            features = stage(features)
            if level:
                pairs.append(pair_up(features.unflatten(0, (batch, count)), self.bidirectional))
        return by_clip(self.decoder(pairs[::-1])[::-1], batch, count - 1, self.bidirectional)

    def extra_repr(self) -> str:
        return f"{self.size!r}, channels={self.channels}, bidirectional={self.bidirectional}"


class _PaperDecoder(nn.Module):
    """A densely connected estimator for each level, and the context network on the last."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        inputs = [81, *(81 + width + 4 for width in widths[1:])]
        estimators = [_DenseEstimator(count) for count in inputs]
        self.estimators = nn.ModuleList(estimators)
        self.enlarge_flow = nn.ModuleList(_bilinear_doubling() for _ in widths[1:])
        self.enlarge_hidden = nn.ModuleList(
            nn.ConvTranspose2d(estimator.width, 2, 4, 2, 1) for estimator in estimators[:-1]
        )
        self.context = _context(
            (estimators[-1].width, 128, 128, 128, 96, 64, 32), (1, 2, 4, 8, 16, 1)
        )

    def forward(self, pairs: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        # The layers predict full-size pixels divided by 20. These factors give each level's pixels.
        scales = [20 / 2 ** (len(pairs) + 1 - level) for level in range(len(pairs))]
        hidden, flow = self.estimators[0](self._costs(*_normalize(*pairs[0])))
        flows = [flow]
        for level, (first, second) in enumerate(pairs[1:]):
            flow = widen(self.enlarge_flow[level](flow))
            anchor, other = _normalize(first, second)
            warped = resample2d(other, flow * scales[level + 1], padding="zeros")
            parts = self._costs(anchor, warped), first, flow, self.enlarge_hidden[level](hidden)
            hidden, flow = self.estimators[level + 1](join(parts, first))
            flows.append(flow)
        flows[-1] = widen(flow) + self.context(hidden)
        return [widen(flow) * scale for flow, scale in zip(flows, scales, strict=True)]

    @staticmethod
    def _costs(first: Tensor, second: Tensor) -> Tensor:
        return functional.leaky_relu(correlation(first, second, radius=4), _SLOPE)


class _DenseEstimator(nn.Module):
    """Each layer sees the input and what all layers before it made."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        self.width = inputs
        for width in (128, 128, 96, 64, 32):
            self.layers.append(_layer(self.width, width))
            self.width += width
        self.head = flow_head(self.width)

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            made = layer(hidden)
            hidden = join((made, hidden), made)
        return hidden, self.head(hidden)


class _SmallDecoder(nn.Module):
    """One estimator for all levels. It sees no features, so few scenes cannot overfit it."""

    radius = 3
    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        reach = torch.arange(-self.radius, self.radius + 1.0)
        steps = torch.cartesian_prod(reach, reach).flip(1).T
        self.register_buffer("steps", steps[:, :, None, None].contiguous(), persistent=False)
        self.estimator = nn.Sequential(
            _layer(steps.shape[1] + 4, 48, 1), _layer(48, 48), _layer(48, 32)
        )
        self.head = flow_head(32)
        self.gates = nn.Conv2d(32, 2, 1)
        self.context = _context((34, 32, 32, 32), (2, 4, 1))

    def forward(self, pairs: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        flows: list[Tensor] = []
        for first, second in pairs:
            # A cosine does not depend on the features' scale, so they are only centred.
            anchor, other = (side.to(first.dtype) for side in _centre(first, second))
            if flows:
                # No gradient reaches the coarser level, so the loss must cover every level.
                flow = resize_flow(flows[-1].detach(), (first.shape[2], first.shape[3]))
                other = resample2d(other, flow)
            else:
                flow = widen(torch.zeros_like(first[:, :2]))
            costs = correlation(anchor, other, radius=self.radius, normalize="cosine")
            # The soft argmax is a hint that makes sense before anything has been learnt.
            probabilities = widen(20 * local_mean(costs, 1)).softmax(1).to(costs.dtype)
            hint = functional.conv2d(probabilities, self.steps)
            hidden = self.estimator(join((costs, hint, _high_pass(flow)), first))
            confidence, blend = widen(self.gates(hidden)).sigmoid().chunk(2, 1)
            flows.append(_fill(flow + self.head(hidden), confidence, blend))
        flows[-1] = flows[-1] + self.context(join((hidden, _high_pass(flows[-1])), hidden))
        return flows

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Pickles from earlier releases have a plain convolution here.
        for layer in self.context.modules():
            if type(layer) is nn.Conv2d and layer.in_channels % 16 and max(layer.dilation) > 1:
                layer.__class__ = DilatedConv2d


def _layer(
    inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, dilation: int = 1
) -> nn.Module:
    kind = DilatedConv2d if dilation > 1 and inputs % 16 else nn.Conv2d
    convolution = kind(inputs, outputs, kernel, stride, (kernel - 1) // 2 * dilation, dilation)
    nn.init.kaiming_normal_(convolution.weight, _SLOPE)
    nn.init.zeros_(convolution.get_parameter("bias"))
    return nn.Sequential(convolution, nn.LeakyReLU(_SLOPE, inplace=True))


def _context(widths: Sequence[int], dilations: Sequence[int]) -> nn.Module:
    layers = [
        _layer(before, after, dilation=dilation)
        for (before, after), dilation in zip(pairwise(widths), dilations, strict=True)
    ]
    return nn.Sequential(*layers, flow_head(widths[-1]))


def _bilinear_doubling() -> nn.Module:
    """A learnt enlargement of a flow, which starts as bilinear interpolation."""
    layer = nn.ConvTranspose2d(2, 2, 4, 2, 1)
    taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
    with torch.no_grad():
        layer.weight.copy_(torch.eye(2)[:, :, None, None] * taps.outer(taps))
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def _stretch(frames: Tensor, multiple: int) -> Tensor:
    """Stretching, unlike padding, keeps every level covering exactly the frame."""
    size = [(side + multiple - 1) // multiple * multiple for side in frames.shape[2:]]
    if torch.compiler.is_compiling() or size != list(frames.shape[2:]):
        frames = functional.interpolate(frames, size, mode="bilinear")
    return frames.contiguous(memory_format=torch.channels_last)


def _centre(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Subtract each pair's own mean, so that its batch does not matter. In float32 at least."""
    a, b = widen(first), widen(second)
    # The gradients of a mean and of a subtraction would each cost a pass over the features.
    total = a.sum((2, 3), keepdim=True) + b.sum((2, 3), keepdim=True)
    offset = total / (-2 * a.shape[2] * a.shape[3])
    return a + offset, b + offset


def _normalize(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Centre each pair, and scale it to a variance of 1."""
    a, b = _centre(first, second)
    scale = ((a * a + b * b).mean((1, 2, 3), keepdim=True) / 2 + 1e-6).rsqrt()
    return (a * scale).to(first.dtype), (b * scale).to(first.dtype)


def _high_pass(flow: Tensor) -> Tensor:
    """The flow less its local mean: what is learnt from it holds for motion of any size."""
    return flow - local_mean(flow, 2)


def _fill(flow: Tensor, confidence: Tensor, blend: Tensor) -> Tensor:
    """Move each vector by the share ``blend`` toward its neighbours' confidence-weighted mean."""
    weight = confidence * confidence + 1e-4
    sums = local_mean(torch.cat((flow * weight, weight), 1), 3)
    return flow + blend * (sums[:, :2] / sums[:, 2:] - flow)
