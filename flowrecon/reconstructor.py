"""Rebuilds each frame of a clip from the next one, at every level of a flow pyramid."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core import checks, clips
from flowrecon._core.precision import widen
from flowrecon._first_call import layout as layouts
from flowrecon._first_call.once import CheckedOnce
from flowrecon._kernels.resample import PADDINGS
from flowrecon.ops.pyramid import check_units, resize_frames, to_pixels
from flowrecon.ops.warp import resample2d

Statistic = Sequence[float] | float | Tensor | None


class Reconstruction(NamedTuple):
    """Three tuples over the levels. Pair t of clip n is row ``n*(T-1) + t`` of each tensor."""

    targets: tuple[Tensor, ...]
    """Frame t, ``(N*(T-1), C, h, w)``, with the normalisation undone."""
    reconstructions: tuple[Tensor, ...]
    """Frame t+1, warped onto frame t."""
    flows: tuple[Tensor, ...]
    """``(N*(T-1), 2, h, w)`` in pixels of the level, in float32 at least; see ``raw_flows``."""


def _as_buffer(name: str, value: Sequence[float] | float | Tensor) -> Tensor:
    if isinstance(value, Tensor) and value.requires_grad:
        raise ValueError(f"{name} requires a gradient, but is a constant. Pass {name}.detach().")
    try:
        buffer = torch.as_tensor(value, dtype=torch.float32).flatten().clone()
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be one number a channel, but got {value!r}.") from error
    if not len(buffer):
        raise ValueError(f"{name} must be one number a channel, but is empty.")
    known = checks.is_concrete(buffer) and not buffer.is_meta
    # Frames that were divided by a std of 0 hold NaN.
    if known and not (buffer.isfinite().all() and (name == "mean" or buffer.all())):
        bound = "finite" if name == "mean" else "finite and not 0"
        raise ValueError(f"{name} must be {bound}, but got {buffer.tolist()}.")
    return buffer


class Reconstructor(CheckedOnce):
    """Warps frame t+1 onto frame t, for each pair of a clip and each level of a pyramid.

    It resizes the frames bilinearly from their full size to each level, with half-pixel centres.

    Args:
        mean: What was subtracted from the frames: one value a channel, or one for all. Its length
            gives the channels of a stacked clip. With one value or none, the number of flows
            tells grey frames from colour ones.
        std: What they were then divided by. Both ``None``: the frames are in [0, 1] already.
        units: What the network emits; see :func:`to_pixels`.
        padding: What lies outside a frame: its ``"border"``, ``"zeros"`` or its ``"reflection"``.
        clamp: Clamp the frames to [0, 1] once the normalisation is undone.
        antialias: Filter the frames when shrinking them to a level.
        raw_flows: Return the flows in the network's own units and dtype, as DeepEthogram does.
            The warp converts them either way.
        layout: ``"NCTHW"`` or ``"NTCHW"``: the order of the dimensions of a 5-D clip and of 5-D
            flows. ``None`` is the former, but the first call refuses three RGB frames that look
            like the latter.

    Example:
        >>> clip = torch.randn(2, 3, 4, 32, 48)  # 2 clips of 4 frames
        >>> flows = [torch.zeros(2, 2, 3, 16, 24), torch.zeros(2, 2, 3, 8, 12)]
        >>> targets, reconstructions, flows = fr.Reconstructor()(clip, flows)
        >>> [tuple(level.shape) for level in reconstructions]
        [(6, 3, 16, 24), (6, 3, 8, 12)]
    """

    mean: Tensor | None
    std: Tensor | None
    # Pickles from earlier releases lack these attributes.
    raw_flows = False
    layout: str | None = None

    def __init__(
        self,
        mean: Statistic = (0.5, 0.5, 0.5),
        std: Statistic = (0.5, 0.5, 0.5),
        *,
        units: str | float = "level",
        padding: str = "border",
        clamp: bool = False,
        antialias: bool = False,
        raw_flows: bool = False,
        layout: str | None = None,
    ) -> None:
        super().__init__()
        units = check_units(units)
        checks.check_choice("padding", padding, PADDINGS)
        checks.check_choice("layout", layout, clips.LAYOUTS)
        if (mean is None) != (std is None):
            raise ValueError(f"Give both mean and std or neither, but got {mean=} and {std=}.")
        self.register_buffer("mean", None if mean is None else _as_buffer("mean", mean))
        self.register_buffer("std", None if std is None else _as_buffer("std", std))
        if self.mean is not None and self.std is not None and len(self.mean) != len(self.std):
            raise ValueError(f"mean has {len(self.mean)} values, but std has {len(self.std)}.")
        self.units = units
        self.padding = padding
        self.clamp = bool(clamp)
        self.antialias = bool(antialias)
        self.raw_flows = bool(raw_flows)
        self.layout = layout

    def forward(self, clip: Tensor, flows: Sequence[Tensor]) -> Reconstruction:
        """Reconstruct every frame but the last.

        Args:
            clip: ``(N, C, T, H, W)``, or stacked ``(N, T*C, H, W)``.
            flows: Levels up to the frames' size, in any order. Each is ``(N, 2, T-1, h, w)``,
                stacked ``(N, 2*(T-1), h, w)`` or, outside ``nn.DataParallel``,
                ``(N*(T-1), 2, h, w)``.
        """
        clips.check_one_direction("flows", flows, "pass the backward ones with the reversed clip")
        clips.check_pyramid("flows", flows)
        clip = clips.channels_first(clip, self.layout)
        first = clips.channels_first(flows[0], self.layout)
        frames = clips.read_frames("clip", clip, first, self.mean, self.std, self.clamp)
        rows = clips.flow_rows("flows", flows, frames, self.layout)
        if self.layout is None and layouts.is_ambiguous(clip):
            with self._checking_frames(clip, lambda: layouts.check(frames)):
                return self._reconstruct(frames, rows)
        return self._reconstruct(frames, rows)

    def _reconstruct(self, frames: Tensor, rows: list[Tensor]) -> Reconstruction:
        frame_size = (frames.shape[3], frames.shape[4])
        pixel_flows = tuple(to_pixels(widen(flow), frame_size, self.units) for flow in rows)
        targets, reconstructions = [], []
        for flow in pixel_flows:
            size = (flow.shape[2], flow.shape[3])
            level = resize_frames(frames, size, antialias=self.antialias)
            target, source = clips.split_pairs(level)
            targets.append(target)
            reconstructions.append(resample2d(source, flow, padding=self.padding))
        returned = tuple(rows) if self.raw_flows else pixel_flows
        return Reconstruction(tuple(targets), tuple(reconstructions), returned)

    def reconstruct_images(self, clip: Tensor, flows: Sequence[Tensor]) -> Reconstruction:
        """The same as calling the module, under the name that older code uses."""
        return self(clip, flows)
