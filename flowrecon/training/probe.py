"""Tells trained weights from new ones, by whether they find a known shift."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon.models import estimate_flow
from flowrecon.training.crops import FramePair, as_floats

# As (x, y). No constant flow is near both, and no stride of a network divides them.
_SHIFTS = (3, -2), (-3, 2)
_MARGIN = 3
# Every network with a pyramid of up to 64 takes this size, and a larger one would only cost time.
_SIDE = 128
# New weights miss by about the shift's length or more, and trained ones by a twentieth of it.
_MOST_MISS = 0.5


def follows_motion(network: nn.Module, pair: FramePair) -> bool:
    """Whether it finds shifts of a made-up texture, or else those of the run's own frame.

    A network that was trained on other scenes may fail on a blank floor, and one that was trained
    on particles may fail on anything else.
    """
    return _finds_shifts(network, _texture()) or _finds_shifts(network, _middle(pair[0]))


def _finds_shifts(network: nn.Module, picture: Tensor) -> bool:
    def window(x: int, y: int) -> Tensor:
        return picture[:, _MARGIN - y :, _MARGIN - x :][:, :_SIDE, :_SIDE]

    for shift in _SHIFTS:
        flow = estimate_flow(network, window(0, 0), window(*shift))
        truth = flow.new_tensor(shift)
        miss = (flow - truth.view(2, 1, 1)).norm(dim=0).median()
        if not miss < _MOST_MISS * truth.norm():
            return False
    return True


def _texture() -> Tensor:
    """Coloured noise with detail at several scales."""
    generator, side = torch.Generator().manual_seed(0), _SIDE + 2 * _MARGIN
    layers = [torch.rand(1, 3, n, n, generator=generator, device="cpu") for n in (8, 20, 48)]
    total = torch.cat([functional.interpolate(x, side, mode="bicubic") for x in layers]).mean(0)
    return (total - total.min()) / (total.max() - total.min())


def _middle(frame: Tensor) -> Tensor:
    """The middle of a frame, which is repeated if it is too small."""
    side = _SIDE + 2 * _MARGIN
    rows, columns = ((torch.arange(side) + (n - side) // 2) % n for n in frame.shape[1:])
    return as_floats(frame[:, rows][:, :, columns]).nan_to_num(0)
