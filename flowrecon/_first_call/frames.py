"""The check of a loss's frames, in a plain call and in a compiled graph."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowrecon._first_call import intensity, layout
from flowrecon._first_call.once import Once
from flowrecon._native import torch_state
from flowrecon._native.op import define


class InputFrames(NamedTuple):
    """A call's frames as ``(N, C, T, H, W)``, with mean and std undone but not yet clamped."""

    clip: Tensor
    full_clip: Tensor | None
    mask: Tensor | None
    normalised: bool
    layout_is_assumed: bool


@torch.no_grad()
def check(frames: InputFrames) -> bool:
    """Raise if the frames' range or layout is wrong, and return whether they could be judged."""
    clip, full_clip, mask, normalised, layout_is_assumed = frames
    known = clip.isfinite() if mask is None else clip.isfinite() & (mask != 0)
    judged = intensity.check("clip", clip, known, normalised)
    if full_clip is not None:
        # The stray values that the mask hides in the crop occur in the uncropped frames too.
        hidden = clip[~known & intensity.is_stray(clip)].nan_to_num(torch.inf).unique()
        usable = full_clip.isfinite() & ~torch.isin(full_clip, hidden.to(full_clip.dtype))
        intensity.check("full_clip", full_clip, usable, normalised)
    if layout_is_assumed:
        layout.check(clip.masked_fill(~known, 0))
    return judged


# Torch shares a graph between modules of the same options, and would compile it again for each
# module whose state it read. So all compiled losses share one record, which a new loss resets.
IN_GRAPHS = Once()


def fits_in_graph(clip: Tensor) -> bool:
    """Whether this call is being compiled to run here. An exported program holds no check."""
    return (
        torch.compiler.is_compiling()
        and not torch_state.may_be_exporting()
        and not torch_state.needs_standard_operators([clip])
    )


def check_in_graph(frames: InputFrames) -> Tensor:
    """Add the check to the graph. The compiler drops it unless its result, 0, is used."""
    tensors = [None if tensor is None else tensor.detach() for tensor in frames[:3]]
    return _CHECK_FRAMES(*tensors, *frames[3:])


def _run(clip: Tensor, *others: Any) -> Tensor:
    if IN_GRAPHS.due and clip.numel() and not clip.is_meta and not torch_state.is_capturing(clip):
        with IN_GRAPHS.checking(lambda: check(InputFrames(clip, *others))):
            pass
    return clip.new_zeros(())


_CHECK_FRAMES = define(
    "_check_frames",
    "(Tensor clip, Tensor? full_clip, Tensor? mask, bool normalised, "
    "bool layout_is_assumed) -> Tensor",
    _run,
    lambda clip, *others: clip.new_zeros(()),
)
