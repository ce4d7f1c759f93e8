"""LKNet: Lucas and Kanade's method, with a network that chooses among its solutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon._core import checks, clips
from flowrecon._core.precision import widen
from flowrecon.models._proposals import WINDOWS, Pair, around, in_decades, lucas_kanade, mismatch
from flowrecon.models._shared import DilatedConv2d, Output, by_clip, join, pair_up
from flowrecon.ops.blur import local_mean
from flowrecon.ops.cost_volume import correlation
from flowrecon.ops.pyramid import resize, resize_flow
from flowrecon.ops.warp import resample2d

_WIDTH = 24
_SLOPE = 0.1
# A level is halved again if its shorter side is at least this long.
_HALVED_FROM = 12
# Levels above this one are all treated alike, so that small crops teach for frames of any size.
_LAST_TOLD_APART = 4


class LKNet(nn.Module):
    """A network of 39,000 weights that learns a recording's motion in minutes, on a CPU.

    It works from coarse to fine. At each level, several flows are proposed for each pixel: the
    solutions of Lucas and Kanade's equations in windows of four sizes, the neighbours' flows, no
    motion at all, and the best match of learnt features. A few convolutions then weigh these. So it
    need not learn what flow is, but only what to trust on these frames.

    A new network gives zero flow. Gradients reach its weights, but not the clip.

    Args:
        channels: The number of channels of a frame.
        bidirectional: Also return the flows from frame t+1 to frame t.

    Example:
        >>> flows = fr.models.LKNet()(torch.rand(1, 3, 2, 64, 96))
        >>> [tuple(flow.shape) for flow in flows]
        [(1, 2, 32, 48), (1, 2, 16, 24), (1, 2, 8, 12)]
    """

    clip_layout = "NCTHW"
    switches = ("bidirectional",)

    def __init__(self, *, channels: int = 3, bidirectional: bool = False) -> None:
        super().__init__()
        self.channels = checks.check_integer("channels", channels, 1)
        self.bidirectional = bool(bidirectional)
        self.search = _Search(self.channels)
        self.coarse = _Choice(distance=2, found=1, hints=3)
        self.fine = nn.ModuleList(_Choice(distance) for distance in (3, 1))

    def forward(self, clip: Tensor) -> Output:
        """Estimate the flows.

        Args:
            clip: ``(N, C, T, H, W)``, or stacked ``(N, T*C, H, W)``, in [0, 1] and of any size.

        Returns:
            The levels from half of that size down, each ``(N, 2*(T-1), h, w)`` in its own pixels
            and in float32 at least. Larger frames have more levels, so it reaches over a quarter
            of their shorter side or more. If ``bidirectional``, that list and the one of the
            backward flows.
        """
        frames = clips.as_frames("clip", clip, self.channels).transpose(1, 2)
        batch, count = frames.shape[:2]
        images = _pyramid(widen(frames.detach().flatten(0, 1)))
        pairs = [Pair(*self._paired(image.mean(1, keepdim=True), count)) for image in images]
        top = pairs[-1].first
        flow, hidden = (top.new_zeros(len(top), n, *top.shape[2:]) for n in (2, _WIDTH))
        flows = []
        for level in range(len(images) - 1, 0, -1):
            size = images[level].shape[2], images[level].shape[3]
            flow, hidden = resize_flow(flow, size), resize(hidden, size)
            if level > 1:
                features = self._paired(self.search.features(images[level]), count)
                match, hints = self.search(*features, flow)
                told = torch.full_like(hints[:, :1], min(level, _LAST_TOLD_APART) - 3)
                found = match, torch.cat((hints, told), 1)
                flow, hidden = self.coarse(flow, hidden, pairs[level], pairs[level - 1], found)
            else:
                for stage in self.fine:
                    flow, hidden = stage(flow, hidden, pairs[1], pairs[0])
            flows.append(flow)
        return by_clip(flows[::-1], batch, count - 1, self.bidirectional)

    def _paired(self, maps: Tensor, frames: int) -> tuple[Tensor, Tensor]:
        return pair_up(maps.unflatten(0, (maps.shape[0] // frames, frames)), self.bidirectional)

    def extra_repr(self) -> str:
        return f"channels={self.channels}, bidirectional={self.bidirectional}"


class _Search(nn.Module):
    """Proposes the best match of learnt features, which may lie too far for a Gauss-Newton step."""

    radius = 3
    steps: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        reach = torch.arange(-self.radius, self.radius + 1.0)
        steps = torch.cartesian_prod(reach, reach).flip(1).T
        self.register_buffer("steps", steps[:, :, None, None].contiguous(), persistent=False)
        self.encoder = nn.Sequential(
            _convolution(channels, 16), nn.LeakyReLU(_SLOPE), _convolution(16, 16)
        )

    def features(self, image: Tensor) -> Tensor:
        detail = image - local_mean(image, 3)
        contrast = local_mean(detail.square().mean(1, keepdim=True), 3)
        return self.encoder((detail * (contrast + 1e-4).rsqrt()).to(self.steps.dtype))

    def forward(self, first: Tensor, second: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        """The flow of the match, and two cues: its score, and how far that stands out."""
        flow = flow.detach()
        costs = correlation(first, resample2d(second, flow), radius=self.radius, normalize="cosine")
        costs = local_mean(widen(costs), 1)
        shares = (20 * costs).softmax(1)
        step = functional.conv2d(shares.to(self.steps.dtype), self.steps)
        cues = torch.cat((costs.amax(1, keepdim=True), shares.amax(1, keepdim=True)), 1)
        return flow + step, cues.detach()


class _Choice(nn.Module):
    """Replaces each vector by a weighted mean of the proposals, its old value among them.

    Its layers see only lengths and contrasts. So what they learn holds in every direction.

    Args:
        distance: How far the neighbours lie whose flows are proposed.
        found: How many further proposals the caller has, which is 0 or 1.
        hints: The channels of the cues that come with those.
    """

    def __init__(self, distance: int, found: int = 0, hints: int = 0) -> None:
        super().__init__()
        self.distance = distance
        tested = 6 + found  # its own flow, four neighbours' and none
        proposals = tested + 2 * len(WINDOWS)
        # In the order of `_cues`: the steps, the mismatches, the texture, and five of brightness.
        cues = (proposals - 1) + tested + (len(WINDOWS) + 3) + 5
        self.layers = nn.Sequential(
            _convolution(cues + hints + _WIDTH, _WIDTH, 1),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _convolution(_WIDTH, _WIDTH),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _convolution(_WIDTH, _WIDTH, dilation=2),
        )
        self.head = nn.Conv2d(_WIDTH, proposals, 1)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)
        # Even equal weights would follow motion, and a run would take a new network for a trained
        # one. So this gain on the whole step starts at 0. It reaches 1 within a few dozen steps.
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(
        self,
        flow: Tensor,
        hidden: Tensor,
        pair: Pair,
        finer: Pair,
        found: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The new flow and hidden state. ``finer`` has about twice the size of all else."""
        own = flow[:, None]
        matches, hints = ([found[0][:, None]], [found[1]]) if found else ([], [])
        tested = torch.cat((own, around(flow, self.distance), torch.zeros_like(own), *matches), 1)
        solved, texture = lucas_kanade(finer, flow.detach())
        # A solution barely depends on the flow that it started from, so it passes no gradient.
        steps = torch.cat((tested[:, 1:], solved + own.detach()), 1) - own
        cues = self._cues(pair, tested.detach(), steps.detach(), texture)
        hidden = self.layers(join((*cues, *hints, hidden), self.gain))
        # Without this, the state would grow from each level to the next.
        hidden = functional.layer_norm(hidden.movedim(1, -1), (_WIDTH,)).movedim(-1, 1)
        weights = _positive(widen(self.head(hidden)).contiguous())
        step = (weights[:, 1:, None] * steps).sum(1) / weights.sum(1, keepdim=True)
        return flow + (8 * self.gain).tanh() * step, hidden

    def _cues(self, pair: Pair, tested: Tensor, steps: Tensor, texture: Tensor) -> list[Tensor]:
        """What the layers see. Each is scaled to about 0 ± 1."""
        misses = mismatch(pair, tested)
        edges = around(pair.first, self.distance)[:, :, 0] - pair.first
        return [
            (steps.square().sum(2) + 1e-4).log10() * 0.5 + 0.5,
            misses[:, :1],
            4 * (misses[:, 1:] - misses[:, :1]),
            texture,
            in_decades(edges.square()),
            4 * pair.first - 2,
        ]


def _positive(logits: Tensor) -> Tensor:
    """Weights that fall off as a power. Under softmax, a proposal that lost early never returns."""
    return (logits + (logits.square() + 1).sqrt()).square() + 1e-12


def _pyramid(images: Tensor) -> list[Tensor]:
    """The images themselves, and at least two halvings, so that every weight is used."""
    levels = [images]
    while len(levels) < 3 or min(levels[-1].shape[2:]) >= _HALVED_FROM:
        height, width = levels[-1].shape[2:]
        levels.append(resize(levels[-1], ((height + 1) // 2, (width + 1) // 2), antialias=True))
    return levels


def _convolution(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> nn.Module:
    kind = DilatedConv2d if dilation > 1 else nn.Conv2d
    layer = kind(inputs, outputs, kernel, 1, kernel // 2 * dilation, dilation)
    nn.init.kaiming_normal_(layer.weight, _SLOPE)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
