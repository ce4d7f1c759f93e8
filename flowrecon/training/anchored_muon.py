"""Tunes a network's convolutions in the directions that matter least to photographs.

A layer's output on some frames changes by its change of weights times its inputs there. So the
second moments of those inputs say what any change costs. They are measured once on photographs in
large motion, and once on the run's own clips. Each step is Muon's, on inputs that are whitened by
the sum of the two. The part of all changes so far that shows on photographs is pulled back. What
only the run's own clips see is left free.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional

from flowrecon._core.modules import evaluating
from flowrecon.network import predict
from flowrecon.objective.augment.draws import Draws
from flowrecon.training.collage import collage
from flowrecon.training.crops import seen_by
from flowrecon.training.muon import Muon, orthogonal

# These come with scikit-image itself, so none is downloaded.
_PHOTOGRAPHS = (
    *("astronaut", "brick", "cat", "coffee"),
    *("grass", "immunohistochemistry", "camera", "rocket"),
)
_COLLAGES, _SIZE = 32, (256, 320)
# The inputs of a layer are read at about this many places of a clip, over all its calls.
_PLACES = 1000
# Whitening treats any direction as if it had at least this share of the mean second moment.
_DAMPING = 3e-4
# A step changes a layer's output by about this many times the rate, as a share of that output. The
# rates that suit Adam then suit this method too.
_GAIN = 10
# The share of the visible change that a step takes back, for a rate and an anchor of 1.
_PULL = 300


class _Layer(NamedTuple):
    """What is known of one convolution. The two matrices act on a row of its weights."""

    start: Tensor
    whitening: Tensor
    visible: Tensor


class AnchoredMuon(Muon):
    """The biases of the anchored convolutions stay as they are. Any other weight takes Muon's step.

    Args:
        weights: Those that learn.
        network: Has the convolutions.
        start: The same network with its first weights, on the same device.
        clips: Some of the run's own, as RGB ``(3, 2, H, W)`` in [0, 1].
        anchor: How firmly photographs keep their flow.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        network: nn.Module,
        start: nn.Module,
        clips: Iterable[Tensor],
        anchor: float,
    ) -> None:
        super().__init__(weights)
        self._anchor = anchor
        self._layers: dict[Tensor, _Layer] = {}
        self._biases: set[Tensor] = set()
        with evaluating(start):
            (kept, calls), (own, _) = (input_moments(start, each) for each in (collages(), clips))
        for name in sorted(kept.keys() & own.keys()):
            convolution = network.get_submodule(name)
            weight = dict(convolution.named_parameters()).get("weight")
            if weight is None or not weight.requires_grad:  # a hook computes it, or it is frozen
                continue
            first = start.get_parameter(f"{name}.weight").detach().flatten(1).clone()
            # On the CPU, since a program may have let its GPU multiply in TF32. That gives the pull
            # negative eigenvalues, along which it pushes the weights away ever faster.
            parts = _layer(first.cpu(), kept[name].cpu(), own[name].cpu(), calls[name])
            layer = _Layer(*(part.to(weight.device).contiguous() for part in parts))
            if dist.is_available() and dist.is_initialized():
                # Processes may round differently, or draw other weights for a layer that is new.
                for part in layer:
                    dist.broadcast(part, 0)
            # Steps are a share of the output, so a layer that starts at zero would never take one.
            if layer.whitening.any():
                self._layers[weight] = layer
                self._biases.update(convolution.parameters())

    def change(self, weight: Tensor, momentum: Tensor, rate: float) -> Tensor:
        if (layer := self._layers.get(weight)) is None:
            return super().change(weight, momentum, 0 if weight in self._biases else rate)
        step = orthogonal(momentum.flatten(1) @ layer.whitening) @ layer.whitening
        shown = (weight.flatten(1) - layer.start) @ layer.visible
        return (rate * step + min(_PULL * self._anchor * rate, 1) * shown).view(weight.shape)


def _layer(weight: Tensor, kept: Tensor, own: Tensor, calls: float) -> _Layer:
    """``kept`` and ``own`` are the moments of the inputs on photographs and on the run's clips."""
    tiny = torch.finfo(kept.dtype).tiny
    mean = (kept + own).diagonal().mean() + tiny
    # Dead units give many eigenvalues of 0, on which LAPACK may not converge. So damping is first.
    damped = ((kept + own) / mean).double() + _DAMPING * torch.eye(len(kept), device=kept.device)
    values, vectors = (part.to(kept.dtype) for part in torch.linalg.eigh(damped))
    values = values.clamp_min(_DAMPING)
    # The weights' typical singular value, along the inputs that occur. A layer that runs in each
    # iteration applies its change that often, and so takes smaller steps.
    power = (weight @ kept * weight).sum() / (kept.diagonal().mean() + tiny) / min(weight.shape)
    size = _GAIN * (power / calls).sqrt()
    # A step is whitened twice, but loses its scale in between. So one factor carries the size.
    whitening = (vectors * (size * values.rsqrt())) @ vectors.T
    return _Layer(weight, whitening, (kept / mean) @ (vectors / values) @ vectors.T)


@torch.no_grad()
def input_moments(
    network: nn.Module, clips: Iterable[Tensor]
) -> tuple[dict[str, Tensor], dict[str, float]]:
    """By each convolution's name, the mean outer product of its patches, and its calls a clip."""
    layers = {
        layer: name
        for name, layer in network.named_modules()
        if type(layer) is nn.Conv2d and layer.groups == 1
    }
    seen: dict[str, list[Tensor]] = {}

    def note(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        seen.setdefault(layers[layer], []).append(inputs[0])

    sums: dict[str, Tensor] = {}
    places: Counter[str] = Counter()
    calls: dict[str, float] = {}
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        for clip in clips:
            predict(network, seen_by(network, clip[None].to(next(network.parameters()).device)))
            for layer, name in layers.items():
                if inputs := seen.pop(name, None):
                    patches = _patches(layer, inputs, places[name])
                    sums[name] = sums.get(name, 0) + patches.T @ patches
                    places[name] += len(patches)
                    calls[name] = len(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return {name: total / places[name] for name, total in sums.items()}, calls


def _patches(layer: nn.Conv2d, inputs: list[Tensor], seed: int) -> Tensor:
    """A row for each of some places, in the order of the layer's weights."""
    random, rows = np.random.default_rng(seed), []
    (down, across), (apart_y, apart_x) = layer.kernel_size, layer.dilation
    reach_y, reach_x = (down - 1) * apart_y, (across - 1) * apart_x
    for maps in inputs:
        maps = functional.pad(maps, 2 * (-(-reach_x // 2),) + 2 * (-(-reach_y // 2),))
        windows = maps.unfold(2, reach_y + 1, 1).unfold(3, reach_x + 1, 1)
        windows = windows[..., ::apart_y, ::apart_x].movedim(1, 3)
        count = -(-_PLACES // len(inputs))
        chosen = tuple(random.integers(side, size=count).tolist() for side in windows.shape[:3])
        rows.append(windows[chosen].flatten(1))
    return torch.cat(rows).float()


def collages() -> Iterator[Tensor]:
    """Clips ``(3, 2, H, W)`` of photographs that fly over each other, the same in every run."""
    from skimage import data

    pictures = [np.atleast_3d(getattr(data, name)()) for name in _PHOTOGRAPHS]
    random = np.random.default_rng(0)

    def part(picture: np.ndarray) -> Tensor:
        """Enlarged and dimmed at random, since large frames are smooth and many are dark."""
        height, width = extent = (np.array(_SIZE) / 3 ** random.random() ** 2).astype(int)
        top, left = random.integers(picture.shape[:2] - extent + 1)
        samples = picture[top : top + height, left : left + width] * random.uniform(0.3, 1) / 255
        image = torch.from_numpy(samples).float().permute(2, 0, 1).expand(1, 3, -1, -1)
        return functional.interpolate(image, _SIZE, mode="bilinear")[0]

    for index in range(_COLLAGES):
        ground, cut_outs = pictures[index % len(pictures)], pictures[random.integers(len(pictures))]
        clip = torch.stack((part(ground), part(cut_outs)), 1)[None]
        yield collage(clip, Draws(clip, [index]))[0]
