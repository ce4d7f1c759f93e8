"""Checks the tensors of a call to UnsupervisedLoss, and brings them into one layout."""

from collections.abc import Sequence

from torch import Tensor

from flowrecon._core import checks, clips
from flowrecon._core.precision import savable, widen
from flowrecon._first_call.frames import InputFrames
from flowrecon._first_call.intensity import STRAY, is_stray
from flowrecon._first_call.layout import is_ambiguous
from flowrecon._kernels.gaps import surely_within
from flowrecon.network import best_first
from flowrecon.reconstructor import Reconstructor

Pyramids = list[list[Tensor]]
Shares = list[tuple[bool, float]]


def read_clips(
    reader: Reconstructor,
    clip: Tensor,
    flow: Tensor,
    mask: Tensor | None,
    full_clip: Tensor | None,
    offset: Tensor | None,
) -> InputFrames:
    """The frames as the first call checks them. ``flow`` tells where stacked frames end."""
    checks.check_floating("clip", clip)
    layout, mean = reader.layout, reader.mean
    clip, flow = clips.channels_first(clip, layout), clips.channels_first(flow, layout)
    frames = clips.read_frames("clip", widen(clip), flow, mean, reader.std, False)
    assumed = False
    if layout is None and is_ambiguous(clip):  # torch 2.6 cannot compile bool() of symbolic sizes
        assumed = True
    return InputFrames(
        frames,
        _read_uncropped(reader, full_clip, offset, frames),
        read_mask(mask, frames, layout),
        normalised=mean is not None,
        layout_is_assumed=assumed,
    )


def usable_frames(given: InputFrames, clamp: bool) -> tuple[Tensor, Tensor | None]:
    """The frames and the uncropped frames as the terms see them."""
    frames, full_frames = given.clip, given.full_clip
    if given.mask is not None:
        frames = _blacken(frames, given.mask)
        # A hidden pixel's vector may end anywhere in these, where the mask does not reach.
        full_frames = None if full_frames is None else _blacken(full_frames)
    if not clamp:
        return frames, full_frames
    return frames.clamp(0, 1), None if full_frames is None else full_frames.clamp(0, 1)


def _blacken(frames: Tensor, mask: Tensor | None = None) -> Tensor:
    """The frames with 0 for each stray value, such as NaN, that the mask hides, or else for all.

    A mask cannot remove a NaN from a term's map, and warps and windows spread one beyond it.
    """
    if surely_within(frames, -STRAY, 1 + STRAY):
        return frames
    stray = is_stray(frames.detach())
    return frames.masked_fill(stray if mask is None else stray & (mask == 0), 0)


def read_flows(given: dict[str, Sequence[Tensor]], frames: Tensor, layout: str | None) -> Pyramids:
    """The raw flows of each direction that `directions_given` found, best first."""
    sides = [clips.flow_rows(name, side, frames, layout) for name, side in given.items()]
    order = best_first(sides[0])
    return [[widen(rows[index]) for index in order] for rows in sides]


def directions_given(
    prefix: str, flows: Sequence[Tensor], backward_flows: Sequence[Tensor] | None
) -> dict[str, Sequence[Tensor]]:
    """Check the lists that are there, and give them by their names."""
    name, backward_name = f"{prefix}flows", f"{prefix}backward_flows"
    if backward_flows is None:
        clips.check_one_direction(name, flows, f"pass {name} and {backward_name} as two lists")
    clips.check_pyramid(name, flows)
    if backward_flows is None:
        return {name: flows}
    clips.check_pyramid(backward_name, backward_flows)
    sizes = [[tuple(flow.shape[-2:]) for flow in side] for side in (flows, backward_flows)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"{backward_name} must have the sizes of {name}, {sizes[0]}, but has {sizes[1]}."
        )
    return {name: flows, backward_name: backward_flows}


def check_directions(directions: tuple[float, float] | None) -> tuple[float, ...] | None:
    if directions is None:
        return None
    checks.check_two("directions", directions, "two weights, (forward, backward)")
    weights = checks.check_weights("directions", directions)
    if not any(weights):
        raise ValueError(f"directions must give one direction a weight, but got {directions}.")
    return weights


def shares(directions: tuple[float, ...] | None, both: bool) -> Shares:
    """Whether each direction that counts is the backward one, and its weight."""
    forward, backward = directions or ((0.5, 0.5) if both else (1.0, 0.0))
    if backward and not both:
        raise ValueError(
            f"directions={directions} needs backward_flows, but got None. To go without "
            "them, and so without occlusion masks, build the loss with directions=None."
        )
    return [pair for pair in ((False, forward), (True, backward)) if pair[1]]


def offset_of_pairs(offset: Tensor | None, frames: Tensor) -> Tensor | None:
    if offset is None:
        return None
    return offset[:, None].expand(-1, frames.shape[2] - 1, -1).flatten(0, 1)


def _read_uncropped(
    reader: Reconstructor, full_clip: Tensor | None, offset: Tensor | None, frames: Tensor
) -> Tensor | None:
    if full_clip is None and offset is None:
        return None
    if full_clip is None or offset is None:
        missing = "full_clip" if full_clip is None else "offset"
        raise ValueError(f"Give both full_clip and offset or neither, but {missing} is None.")
    checks.check_floating("full_clip", full_clip)
    checks.check_same_device("full_clip", full_clip, "clip", frames)
    checks.check_offset(offset, frames)
    batch, channels, length, height, width = frames.shape
    full_clip = clips.channels_first(full_clip, reader.layout)
    if full_clip.dim() == 4 and full_clip.shape[1] == length * channels:
        full_clip = full_clip.unflatten(1, (length, channels)).transpose(1, 2)
    shape = full_clip.shape
    if len(shape) != 5 or shape[:3] != frames.shape[:3] or shape[3] < height or shape[4] < width:
        raise ValueError(
            f"full_clip must hold {batch} clips of {length} frames of {channels} channels, at "
            f"least {height}x{width} as in clip, but has shape {tuple(shape)}."
        )
    return clips.read_frames("full_clip", widen(full_clip), frames, reader.mean, reader.std, False)


def read_mask(mask: Tensor | None, frames: Tensor, layout: str | None) -> Tensor | None:
    """The caller's mask, as frames of one channel."""
    if mask is None:
        return None
    checks.check_tensor("mask", mask)
    batch, _, length, height, width = frames.shape
    leading = (batch, length, 1) if layout == "NTCHW" else (batch, 1, length)
    shapes = (batch, 1, height, width), (*leading, height, width)
    if mask.shape != shapes[0] and mask.shape != shapes[1]:
        raise ValueError(
            f"mask must have shape {shapes[0]} or {shapes[1]}, but got {tuple(mask.shape)}."
        )
    mask = clips.channels_first(mask, layout)
    checks.check_mask("mask", mask if mask.dim() == 4 else mask[:, :, 0], frames[:, :, 0])
    each = savable(mask[:, :, None] if mask.dim() == 4 else mask)
    return each.to(frames.dtype).expand(batch, 1, length, height, width)
