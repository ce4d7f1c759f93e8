"""From two frames to one flow, whichever network it is."""

import copy

import torch
from torch import Tensor, nn

from flowrecon._core import checks
from flowrecon._core.grey import grey
from flowrecon._core.levels import stretch_dim
from flowrecon._core.modes import evaluating
from flowrecon._core.wrappers import unwrapped
from flowrecon.models._foreign import refusal
from flowrecon.models.pwcnet import PWCNet
from flowrecon.models.raft import RAFT
from flowrecon.ops import resize_flow


@torch.no_grad()
def estimate_flow(model: nn.Module, first: Tensor, second: Tensor) -> Tensor:
    """A network's best flow from ``first`` to ``second``, in the frames' own size and pixels.

    Args:
        model: A ``PWCNet`` or a ``RAFT``, on any device. It runs in evaluation mode and in one
            direction, outside any ``DataParallel``, DDP or compiled wrapper, and is left as it was.
        first: ``(C, H, W)`` or ``(N, C, H, W)`` in [0, 1], of any size. Grey and RGB frames are
            converted to whichever of the two the network takes. A pair that spans less than 0.3,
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
    network = _unwrap(model)
    _check_frames(first, second)
    if first.dim() == 3:
        return estimate_flow(network, first[None], second[None])[0]
    weight = next(network.parameters())
    frames = [
        _with_channels(name, frame.to(weight.device), network.channels)
        for name, frame in (("first", first), ("second", second))
    ]
    # A shallow copy shares the layers and hooks, and takes the options that spare work.
    lean = copy.copy(network)
    lean.bidirectional = False
    if isinstance(lean, RAFT):
        lean._last_only = True
    with evaluating(lean):
        flows = lean(stretch_dim(torch.stack(frames, 2)).to(weight.dtype))
    # A forward that was replaced on the object, as Accelerate's is, still follows the original.
    flows = flows[0] if isinstance(flows, tuple) else flows
    best = flows[-1] if isinstance(lean, RAFT) else flows[0]
    return resize_flow(best, (first.shape[2], first.shape[3])).contiguous().to(first.device)


def _unwrap(model: object) -> PWCNet | RAFT:
    inner = unwrapped(model)
    if not isinstance(inner, (PWCNet, RAFT)):
        raise refusal(model, "Call any other network yourself, and apply resize_flow to its flow.")
    return inner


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


def _with_channels(name: str, frames: Tensor, channels: int) -> Tensor:
    given = frames.shape[1]
    if given == channels:
        return frames
    if {given, channels} == {1, 3}:
        return grey(frames).expand(-1, channels, -1, -1)
    wanted = "1 or 3" if channels in (1, 3) else channels
    hint = f" If they come last, pass {name}.movedim(-1, -3)." if frames.shape[3] <= 4 else ""
    raise ValueError(f"{name} must have {wanted} channels for this network, but has {given}.{hint}")
