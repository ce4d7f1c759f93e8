"""RAFT: one flow, refined again and again from the costs around it (Teed and Deng, ECCV 2020)."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon._core import checks, clips
from flowrecon._core.precision import widen
from flowrecon.io.paths import StrPath
from flowrecon.models import _published
from flowrecon.models._raft_layers import (
    Encoder,
    GatedStep,
    Kernel,
    MotionEncoder,
    convolution,
    rectified,
)
from flowrecon.models._shared import Output, build_for_loading, by_clip, flow_head, pair_up
from flowrecon.network import best, read
from flowrecon.ops import CorrelationPyramid, resize_flow, upsample_flow

_STRIDE, _LEVELS = 8, 4
# Below this side, the coarsest level of the costs would have no pixel.
_LEAST_SIDE = _STRIDE * 2 ** (_LEVELS - 1)
_margins = partial(clips.margins, multiple=_STRIDE, least=_LEAST_SIDE)


class _Widths(NamedTuple):
    encoder: tuple[int, ...]
    features: int
    state: int
    context: int
    costs: tuple[int, ...]
    flow: tuple[int, ...]
    motion: int
    head: int


_WIDTHS = {
    "large": _Widths((64, 96, 128), 256, 128, 128, (256, 192), (128, 64), 128, 256),
    "small": _Widths((32, 64, 96), 128, 96, 64, (96,), (64, 32), 82, 128),
}


class RAFT(nn.Module):
    """Estimates the flow of each pair of a clip, and refines it in each of several iterations.

    The large network looks up 4 levels of radius 4, and enlarges its flow from an eighth of the
    frames' size by convex upsampling. The small one has a radius of 3, and enlarges bilinearly.

    The large network's batch norms keep to their stored statistics in training too, so that no
    flow depends on its batch or on the number of devices. ``model.context_encoder.train()`` lets
    them follow the batch, until the next ``model.train()`` or ``model.eval()``.

    Args:
        size: ``"large"``, with 5.26 million parameters, or ``"small"``, with 0.99 million.
        iterations: How often the flow is refined. The weights serve any number, so the attribute
            of this name may be changed later.
        bidirectional: Also return the flows from frame t+1 to frame t. They share the features,
            and need no weights of their own.

    Example:
        >>> clip = torch.rand(1, 3, 2, 60, 90)
        >>> model = fr.models.RAFT("small", iterations=2, bidirectional=True)
        >>> flows, backward_flows = model(clip)
        >>> [tuple(flow.shape) for flow in flows]
        [(1, 2, 60, 90), (1, 2, 60, 90)]
        >>> fr.UnsupervisedLoss()(clip, flows, backward_flows).mean().backward()
    """

    channels = 3
    clip_layout = "NCTHW"
    switches = ("bidirectional", "last_only")
    # If this is set, only the last iteration's flow is upsampled and returned.
    last_only = False

    def __init__(
        self, size: str = "large", *, iterations: int = 12, bidirectional: bool = False
    ) -> None:
        super().__init__()
        checks.check_choice("size", size, tuple(_WIDTHS))
        self.size = str(size)
        self.iterations = checks.check_integer("iterations", iterations, 1)
        self.bidirectional = bool(bidirectional)
        widths, small = _WIDTHS[size], size == "small"
        self.radius = 3 if small else 4
        self._split = widths.state, widths.context

        self.feature_encoder = Encoder(widths.encoder, widths.features, nn.InstanceNorm2d, small)
        norm = nn.Identity if small else nn.BatchNorm2d
        self.context_encoder = Encoder(widths.encoder, sum(self._split), norm, small)
        # The features are initialised as in the paper. The context has no norm that rescales it,
        # so its weights are drawn to preserve the variance.
        _initialise(self.feature_encoder, mode="fan_out")
        _initialise(self.context_encoder, nonlinearity="linear")

        costs = _LEVELS * (2 * self.radius + 1) ** 2, *widths.costs
        self.motion_encoder = MotionEncoder(costs, widths.flow, widths.motion)
        kernels: list[Kernel] = [3] if small else [(1, 5), (5, 1)]
        self.gru = nn.ModuleList(GatedStep(*self._split, widths.motion, k) for k in kernels)
        head = widths.state, widths.head
        self.flow_head = rectified(head, (3,)).append(flow_head(widths.head))
        self.logits_head: nn.Module | None = None
        if not small:
            logits = convolution(widths.head, 9 * _STRIDE**2, 1)
            self.logits_head = rectified(head, (3,)).append(logits)
        self.train()

    @classmethod
    def from_published(cls, weights: StrPath | Mapping[str, Any], **options: Any) -> Self:
        """Build the network from the weights of princeton-vl/RAFT or of torchvision.

        Args:
            weights: A state dict, or a file that holds one. No code in the file is run. Its keys
                may start with ``module.`` or the like, and it may lie in a training checkpoint
                under ``"model"``, ``"state_dict"`` or any other key. Of several networks there,
                the first is taken; to choose another, pass its entry. A file with other objects,
                such as NumPy numbers, is refused. If you trust it, pass what
                ``torch.load(path, "cpu", weights_only=False)`` returns.
            **options: ``iterations`` and ``bidirectional``.

        Returns:
            The network, on the CPU and in float32 unless the weights are float64. Whatever its
            origin, it takes frames in [0, 1].

        Raises:
            ValueError: If the file is damaged, or the weights are not those of a plain RAFT.
        """
        published = _published.Weights(weights)
        if (size := options.pop("size", published.size)) != published.size:
            raise ValueError(f"size is {size!r}, but the weights are the {published.size} RAFT's.")
        model = build_for_loading(cls, {"size": size, **options}).to(published.dtype)
        model.load_state_dict(published.convert(model.state_dict()))
        return model

    def to_published(self, origin: str = "torchvision") -> dict[str, Tensor]:
        """A copy of the weights on the CPU, as a state dict that another project's RAFT loads.

        Args:
            origin: ``"torchvision"``, or ``"princeton"`` for the authors' code. Its keys start with
                ``module.``, as in the authors' files, which their scripts load under
                ``DataParallel``.

        Example:
            >>> next(iter(fr.models.RAFT("small").to_published("princeton")))
            'module.fnet.conv1.weight'
        """
        checks.check_choice("origin", origin, _published.ORIGINS)
        return _published.publish(self.state_dict(), origin)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.context_encoder.modules():
            if isinstance(layer, (nn.BatchNorm2d, nn.SyncBatchNorm)):
                layer.eval()
        return self

    def forward(self, clip: Tensor, *, initial: Tensor | Output | None = None) -> Output:
        """Estimate the flows.

        Args:
            clip: RGB in [0, 1], as ``(N, 3, T, H, W)`` or stacked as ``(N, T*3, H, W)``; or grey,
                as ``(N, 1, T, H, W)``. Frames of any size are padded with their edge, to a
                multiple of 8 that is at least 64.
            initial: The flow to start from instead of zero, of any size and in its own pixels. It
                may have any form that a network returns, such as an earlier call's result. At an
                eighth of the frames' size, it is the authors' ``flow_init``. It gets no gradient.
                A direction that it lacks, and a vector that is not finite, start from zero.

        Returns:
            The iterations from first to last, each ``(N, 2*(T-1), H, W)`` in the frames' pixels
            and in float32 at least. If ``bidirectional``, that list and the one of the backward
            flows.
        """
        checks.check_floating("clip", clip)
        if clip.dim() == 5 and clip.shape[1] == 1:
            clip = clip.expand(-1, 3, -1, -1, -1)
        frames = clips.as_frames("clip", clip, 3).transpose(1, 2)
        batch, count, _, height, width = frames.shape
        (top, bottom), (left, right) = _margins(height), _margins(width)
        images = functional.pad(frames.flatten(0, 1), (left, right, top, bottom), "replicate")
        images = (2 * images - 1).contiguous(memory_format=torch.channels_last)

        features = self.feature_encoder(images).unflatten(0, (batch, count))
        if self.bidirectional:
            context = pair_up(self.context_encoder(images).unflatten(0, (batch, count)), True)[0]
        else:
            context = self.context_encoder(pair_up(images.unflatten(0, (batch, count)), False)[0])
        start = None if initial is None else _start(initial, frames, self.bidirectional)
        flows = self._iterate(*pair_up(features, self.bidirectional), context, start)
        flows = [flow[:, :, top : top + height, left : left + width] for flow in flows]
        return by_clip(flows, batch, count - 1, self.bidirectional)

    def _iterate(
        self, first: Tensor, second: Tensor, context: Tensor, start: Tensor | None
    ) -> list[Tensor]:
        iterations = checks.check_integer("iterations", self.iterations, 1)
        lookup = CorrelationPyramid(first, second, levels=_LEVELS, radius=self.radius)
        state, context = context.split(self._split, 1)
        state, context = state.tanh(), context.relu()
        prepared = [step.prepare(context) for step in self.gru]  # type: ignore[operator]
        flow, flows = widen(first.new_zeros((first.shape[0], 2, *first.shape[2:]))), []
        flow = flow if start is None else start.to(flow.dtype)
        for iteration in range(1, iterations + 1):
            flow = flow.detach()
            motion = self.motion_encoder(lookup(flow).to(state.dtype), flow.to(state.dtype))
            for step, added in zip(self.gru, prepared, strict=True):
                state = step(state, motion, added)
            flow = flow + self.flow_head(state)
            if iteration == iterations or not self.last_only:
                flows.append(self._upsample(flow, state))
        return flows

    def _upsample(self, flow: Tensor, state: Tensor) -> Tensor:
        if self.logits_head is not None:
            return upsample_flow(flow, 0.25 * self.logits_head(state))
        size = _STRIDE * flow.shape[2], _STRIDE * flow.shape[3]
        scaled = (_STRIDE * flow).contiguous()
        return functional.interpolate(scaled, size, mode="bilinear", align_corners=True)

    def extra_repr(self) -> str:
        return f"{self.size!r}, iterations={self.iterations}, bidirectional={self.bidirectional}"


def _initialise(encoder: nn.Module, **options: Any) -> None:
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, **options)


def _start(initial: Tensor | Output, frames: Tensor, bidirectional: bool) -> Tensor:
    """The starting flows in the rows of `pair_up`, at an eighth of the padded frames' size."""
    height, width = frames.shape[3:]
    padding = *_margins(width), *_margins(height)

    def shrink(flows: Any) -> Tensor:
        flow = widen(best(flows).detach())
        flow = flow.where(flow.isfinite().all(1, keepdim=True), 0)
        if (_STRIDE * flow.shape[2], _STRIDE * flow.shape[3]) == (height, width):
            # This is the authors' flow_init, which resizing twice would blur.
            flow = _STRIDE * functional.interpolate(flow, scale_factor=_STRIDE)
        flow = functional.pad(resize_flow(flow, (height, width)), padding, "replicate")
        return functional.avg_pool2d(flow, _STRIDE) / _STRIDE

    forward, backward, _ = read("initial", initial, frames.transpose(1, 2))
    start = shrink(forward)
    if not bidirectional:
        return start
    return torch.cat((start, torch.zeros_like(start) if backward is None else shrink(backward)))
