"""Which pixels the terms of an objective use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.resample import PADDINGS
from flowrecon.objective.schedule import TrainingStep
from flowrecon.ops.occlusion import METHODS, float_visibility
from flowrecon.ops.warp import in_frame


@dataclass(frozen=True, kw_only=True)
class Masking:
    """How :class:`UnsupervisedLoss` builds its mask: the product of the parts chosen here.

    Args:
        occlusion: The ``method`` of :func:`visibility`, or ``None``. It needs backward flows,
            and is left out of a call that has none.
        start: The step from which ``occlusion`` applies.
        in_frame: Leave out the vectors that leave the frame.
        threshold: Count a pixel fully if its visibility reaches this, and otherwise not at all.
        padding: That of :func:`visibility`.
        margin: Leave out a border this share of the shorter side wide, as UnFlow does.
        shared: Subsample the mask of the best level for all the others, as ARFlow does.

    Example:
        >>> masking = fr.objective.Masking(occlusion="consistency", start=25_000)
        >>> criterion = fr.UnsupervisedLoss(masking=masking)
    """

    occlusion: str | None = "range"
    start: int = 0
    in_frame: bool = True
    threshold: float | None = None
    padding: str = "zeros"
    margin: float = 0.0
    shared: bool = False

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            object.__setattr__(self, name, checks.plain(value))
        checks.check_choice("occlusion", self.occlusion, (*METHODS, None))
        checks.check_integer("start", self.start, 0)
        checks.check_choice("padding", self.padding, PADDINGS)
        checks.check_number("margin", self.margin, allow_zero=True)
        if self.margin >= 0.5:
            raise ValueError(f"margin must be below 0.5 to leave a pixel, but got {self.margin}.")
        if self.threshold is not None:
            checks.check_number("threshold", self.threshold)
            if self.threshold > 1:
                raise ValueError(f"threshold must be at most 1, but got {self.threshold}.")


def has_started(masking: Masking, step: TrainingStep) -> bool:
    """Whether the occlusion may apply. A step that is a tensor decides later, on its device."""
    return step is None or isinstance(step, Tensor) or step >= masking.start


def make_mask(
    masking: Masking,
    flow: Tensor,
    backward_flow: Tensor | None,
    step: TrainingStep,
    crop: tuple[tuple[int, int], Tensor | None] | None,
    others: Sequence[Tensor | None],
) -> Tensor | None:
    """The occlusion and in-frame parts times ``others``, or ``None`` if there is no part.

    ``crop`` is the size of the uncropped frame and the flow's offset in it.
    """
    parts = [_unoccluded(masking, flow, backward_flow, step)]
    size, offset = crop or (None, None)
    if crop is not None and parts[0] is not None:
        # Nothing comes back from outside the crop, which is no sign of an occlusion.
        parts[0] = parts[0].masked_fill(~in_frame(flow), 1)
    if masking.in_frame:
        parts.append(in_frame(flow, size=size, offset=offset))
    product = None
    for part in (*parts, *others):
        if part is not None:
            product = part if product is None else product * part
    return None if product is None else product.to(flow.dtype)


def _unoccluded(
    masking: Masking, flow: Tensor, backward_flow: Tensor | None, step: TrainingStep
) -> Tensor | None:
    """The occlusion part of the mask, or ``None`` where it does not apply."""
    if masking.occlusion is None or backward_flow is None or not has_started(masking, step):
        return None
    mask = float_visibility(flow, backward_flow, masking.occlusion, masking.padding)
    if masking.threshold is not None:
        mask.ge_(masking.threshold)
    if masking.start and isinstance(step, Tensor):
        mask = mask.masked_fill((step < masking.start).view(-1, 1, 1, 1), 1)
    return mask


def margin_width(margin: float, frame_size: tuple[int, int]) -> int:
    # The slack keeps 0.07 * 100, which is a little over 7, from rounding up to 8.
    return math.ceil(margin * min(frame_size) - 1e-9)


def inside_margin(margin: float, frame_size: tuple[int, int], flow: Tensor) -> Tensor | None:
    """The full-size frame without its margin, if it has one, averaged down to the flow's size."""
    if not margin:
        return None
    rim = margin_width(margin, frame_size)
    profiles = []
    for side, size in zip(frame_size, flow.shape[2:], strict=True):
        index = torch.arange(size, device=flow.device)
        first, end = index * side // size, ((index + 1) * side + size - 1) // size
        inside = (end.clamp(max=side - rim) - first.clamp(min=rim)).clamp(min=0)
        profiles.append(inside.to(flow.dtype) / (end - first))
    return (profiles[0][:, None] * profiles[1]).expand(flow.shape[0], 1, -1, -1)


def subsample(mask: Tensor, size: tuple[int, int]) -> Tensor:
    """Row ``i`` of the result is row ``floor(i * H / h)``, and likewise for the columns."""
    (height, width), (rows, columns) = mask.shape[2:], size
    if not torch.compiler.is_compiling() and height % rows == 0 and width % columns == 0:
        return mask[:, :, :: height // rows, :: width // columns].contiguous()
    for dim, count in zip((2, 3), size, strict=True):
        index = torch.arange(count, device=mask.device) * mask.shape[dim] // count
        mask = mask.index_select(dim, index)
    return mask
