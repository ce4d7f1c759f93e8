"""RAFT's lookups beside the stored volume of all pairs of pixels.

A step sets either up from two feature maps, and looks up twelve flows that owe nothing to each
other. All twelve results are kept. As in RAFT, the features get gradients and the flows do not.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr

from . import inputs
from .case import Case, Contestant, Problem, Setting, Shape, ours

# The features of a Sintel frame, and those of a quick run.
_FEATURES, _FEW_FEATURES = (1, 256, 55, 128), (1, 8, 8, 12)


class StoredVolume:
    """``fr.CorrelationPyramid`` by the usual route: a matrix product, pooling and ``grid_sample``.

    It scales the features and not the volume, and makes its grid of offsets once. Each side of the
    features must be at least ``2 ** (levels - 1)``.
    """

    def __init__(self, a: Tensor, b: Tensor, *, levels: int = 4, radius: int = 4) -> None:
        _, channels, height, width = a.shape
        volume = (a.flatten(2).mT * channels**-0.5) @ b.flatten(2)
        self.volumes = [volume.view(-1, 1, height, width)]
        for _ in range(levels - 1):
            self.volumes.append(functional.avg_pool2d(self.volumes[-1], 2))

        def pairs(x: range, y: range, indexing: str) -> Tensor:
            axes = (torch.arange(r.start, r.stop, device=a.device) for r in (x, y))
            return torch.stack(torch.meshgrid(*axes, indexing=indexing), 2)

        steps = range(-radius, radius + 1)
        self.pixels, offsets = pairs(range(width), range(height), "xy"), pairs(steps, steps, "ij")
        # A level's grid is (pixel + flow) * gain + shifts, in grid_sample's units.
        exact, self.grids = torch.promote_types(a.dtype, torch.float32), []
        for level, pooled in enumerate(self.volumes):
            unit = 2 / torch.tensor(pooled.shape[:1:-1], dtype=exact, device=a.device)
            self.grids.append((unit / 2**level, (offsets + 0.5) * unit - 1))

    def __call__(self, flow: Tensor) -> Tensor:
        batch, _, height, width = flow.shape
        ends = (flow.permute(0, 2, 3, 1) + self.pixels).reshape(-1, 1, 1, 2)
        costs = [
            functional.grid_sample(volume, ends * gain + shifts, align_corners=False)
            for volume, (gain, shifts) in zip(self.volumes, self.grids, strict=True)
        ]
        # The result is channels-last, which spares a copy.
        return torch.cat(costs, 1).view(batch, height, width, -1).permute(0, 3, 1, 2)


def _build(setting: Setting, draw: Callable[[Shape], Tensor], backward: bool) -> Problem:
    shape = _FEATURES if setting.frames[2] > 64 else _FEW_FEATURES
    a, b = (torch.randn(shape).to(setting.device).requires_grad_(backward) for _ in "ab")
    flows = [draw(shape).to(setting.device) for _ in range(12)]

    def look_up(kind: type, a: Tensor, b: Tensor) -> list[Tensor]:
        return list(map(kind(a, b), flows))

    peer = Contestant("stored volume", "eager", partial(look_up, StoredVolume))
    return Problem((a, b), [ours(partial(look_up, fr.CorrelationPyramid)), peer])


CASES = [
    Case(
        f"lookup/{name}-{'gradients' if backward else 'forward'}",
        f"12 lookups, {name} flow{'' if backward else ', forward'}",
        partial(_build, draw=draw, backward=backward),
        memory=name == "smooth",
    )
    for name, draw in (("smooth", inputs.smooth_flow), ("random", inputs.random_flow))
    for backward in (False, True)
]
