"""From two frames to one flow, whichever network it is."""

from itertools import chain

import torch
from torch import Tensor, nn

from flowrecon._core import checks
from flowrecon._core.channels import as_rgb
from flowrecon._core.grey import grey
from flowrecon._core.levels import stretch_dim
from flowrecon._core.modules import unwrapped
from flowrecon._core.precision import widen
from flowrecon.models._wrong_model import advice_for, model_error
from flowrecon.network import channels_of, infer
from flowrecon.ops import resize_flow
from flowrecon.ops.unknown import clear_of_gaps, common_box, ends_on, filled, known_pixels

_WANTED = "a module that maps a clip to its flows"
# Within this many pixels of a gap, a network follows the edge of the filling more than the picture.
_MARGIN = 5


@torch.no_grad()
def estimate_flow(model: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    """A network's best flow from ``first`` to ``second``, in the frames' own size and pixels.

    A network takes no mask. So unknown borders are cut off, other gaps are filled smoothly, and
    vectors within five pixels of a gap are replaced from those further in. A large gap that is no
    straight border still costs accuracy.

    Args:
        model: Any module that maps a clip to its flows, on any device and in any dtype. It runs in
            evaluation mode, outside any ``DataParallel``, DDP or compiled wrapper, and is left as
            it was.
        first: ``(C, H, W)`` or ``(N, C, H, W)`` in [0, 1], of any size. A network whose
            ``channels`` are 1 or 3 takes frames of any number. A pair that spans less than 0.3, as
            12 bits in a 16-bit file do, or lies far outside [0, 1], is stretched to that range. A
            pixel with a NaN is unknown, and an infinity counts as white or black.
        second: A frame or a batch of the same size.

    Returns:
        ``(2, H, W)`` or ``(N, 2, H, W)`` on the frames' device, in float32 at least and with no
        gradient, such that ``resample2d(second, flow)`` reconstructs ``first``. It is NaN where
        ``first`` is unknown, and everywhere if all of ``second`` is.

    Example:
        >>> first, second = torch.rand(2, 1, 37, 50)
        >>> fr.models.estimate_flow(fr.models.PWCNet("small"), first, second).shape
        torch.Size([2, 37, 50])
    """
    network = unwrapped(model)
    if not isinstance(network, nn.Module):
        raise model_error(model, _WANTED)
    _check_frames(first, second)
    if first.dim() == 3:
        return estimate_flow(network, first[None], second[None])[0]
    weights = (t for t in chain(network.parameters(), network.buffers()) if t.is_floating_point())
    like = next(weights, widen(first.new_empty(0)))
    clips = _as_clips(first.to(like.device), second.to(like.device), channels_of(network))
    clips = stretch_dim(clips).nan_to_num(torch.nan, 1, 0)
    if clips.isnan().any():
        flow = torch.cat([_around_gaps(network, clip, like.dtype) for clip in clips])
    else:
        flow = _best_flow(network, clips.to(like.dtype))
    return flow.contiguous().to(first.device)


def _best_flow(network: nn.Module, clips: Tensor) -> Tensor:
    try:
        flow = infer(network, clips)
    except TypeError as error:
        if advice_for(network):
            raise model_error(network, _WANTED) from error
        raise
    return resize_flow(widen(flow), (clips.shape[3], clips.shape[4]))


def _around_gaps(network: nn.Module, clip: Tensor, dtype: torch.dtype) -> Tensor:
    """The flow of one clip ``(C, 2, H, W)`` that may have unknown pixels.

    A network takes no mask. So unknown borders are cut off, other gaps are filled, and the vectors
    that the filling may have misled are replaced from those further in.
    """
    pair = widen(clip).transpose(0, 1)
    known = known_pixels(pair)
    flow = widen(pair.new_zeros((1, 2, *pair.shape[2:]), dtype=dtype))
    if not (known[0].any() and known[1].any()):
        return flow + torch.nan
    box = ..., *common_box(known)
    flow[box] = _best_flow(network, filled(pair[box], known[box]).transpose(0, 1)[None].to(dtype))
    clear, trusted = clear_of_gaps(known[box], _MARGIN), torch.zeros_like(known[:1])
    sound = clear[:1] * clear[1:] * ends_on(flow[box], clear[1:])
    trusted[box] = sound if sound.any() else 1
    return filled(flow, trusted.to(flow.dtype)).masked_fill(known[:1] == 0, torch.nan)


def _check_frames(first: Tensor, second: Tensor) -> None:
    for name, frame in (("first", first), ("second", second)):
        checks.check_floating(name, frame)
        if frame.dim() not in (3, 4) or 0 in frame.shape[-3:]:
            raise ValueError(
                f"{name} must have shape (C, H, W) or (N, C, H, W) with C, H and W above 0, "
                f"but got {tuple(frame.shape)}."
            )
    if first.shape[:-3] != second.shape[:-3] or first.shape[-2:] != second.shape[-2:]:
        raise ValueError(
            f"second must have the batch size, height and width of first, {tuple(first.shape)}, "
            f"but has shape {tuple(second.shape)}."
        )
    checks.check_same_device("second", second, "first", first)


def _as_clips(first: Tensor, second: Tensor, channels: int | None) -> Tensor:
    """``(N, C, 2, H, W)``. A network that takes neither grey nor RGB gets the frames' channels."""
    given = first.shape[1], second.shape[1]
    if channels in (1, 3) and given[0] > 4 and first.shape[3] in (1, 3, 4):
        raise ValueError(
            f"first has {given[0]} channels and only {first.shape[3]} columns. If its channels "
            "come last, pass first.movedim(-1, -3)."
        )
    if given[0] != given[1] and set(given) != {1, 3}:
        raise ValueError(f"second must have the {given[0]} channels of first, but has {given[1]}.")
    if channels in (1, 3) and given[0] not in (1, 3):
        first, second = as_rgb(torch.stack((first, second), 2)).unbind(2)
    frames = [grey(frame) if channels == 1 else frame for frame in (first, second)]
    clips = torch.stack(torch.broadcast_tensors(*frames), 2)
    return clips.expand(-1, 3, -1, -1, -1) if channels == 3 else clips
