"""From two frames to one flow, whichever network it is."""

from itertools import chain

import torch
from torch import Tensor, nn

from flowrecon._core import checks
from flowrecon._core.grey import grey
from flowrecon._core.levels import stretch_dim
from flowrecon._core.modules import unwrapped
from flowrecon._core.precision import widen
from flowrecon.models._wrong_model import advice_for, model_error
from flowrecon.network import channels_of, infer
from flowrecon.ops import resize_flow

_WANTED = "a module that maps a clip to its flows"


@torch.no_grad()
def estimate_flow(model: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    """A network's best flow from ``first`` to ``second``, in the frames' own size and pixels.

    Args:
        model: Any module that maps a clip to its flows, on any device. It runs in evaluation mode,
            outside any ``DataParallel``, DDP or compiled wrapper, and is left as it was.
        first: ``(C, H, W)`` or ``(N, C, H, W)`` in [0, 1], of any size. Grey and RGB frames are
            converted to the network's ``channels``. A pair that spans less than 0.3,
            as 12 bits in a 16-bit file do, or lies far outside [0, 1], is stretched to that range.
        second: A frame or a batch of the same size.

    Returns:
        ``(2, H, W)`` or ``(N, 2, H, W)`` on the frames' device, in float32 at least and with no
        gradient, such that ``resample2d(second, flow)`` reconstructs ``first``.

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
    frames = [
        _with_channels(name, frame.to(like.device), channels_of(network))
        for name, frame in (("first", first), ("second", second))
    ]
    clip = stretch_dim(torch.stack(torch.broadcast_tensors(*frames), 2)).to(like.dtype)
    try:
        flow = infer(network, clip)
    except TypeError as error:
        if advice_for(network):
            raise model_error(network, _WANTED) from error
        raise
    return resize_flow(widen(flow), (first.shape[2], first.shape[3])).contiguous().to(first.device)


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


def _with_channels(name: str, frames: Tensor, channels: int | None) -> Tensor:
    """Only grey and RGB are converted. Any other network judges its frames itself."""
    given = frames.shape[1]
    if channels not in (1, 3) or given == channels:
        return frames
    if given in (1, 3):
        return grey(frames).expand(-1, channels, -1, -1)
    hint = f" If they come last, pass {name}.movedim(-1, -3)." if frames.shape[3] <= 4 else ""
    raise ValueError(f"{name} must have 1 or 3 channels for this network, but has {given}.{hint}")
