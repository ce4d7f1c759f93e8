"""Tells trained weights from new ones, by whether they find a known shift."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon.models import adapt, estimate_flow
from flowrecon.network import channels_of, predict
from flowrecon.objective import UnsupervisedLoss
from flowrecon.training.crops import FramePair, as_floats
from flowrecon.training.pairs import VALIDATED_SIZE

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


def try_size(network: nn.Module, pair: FramePair) -> None:
    """Fail now, and not after the steps before the first validation, on sides that do not divide.

    Smaller frames with the same remainders show that as well as the whole ones.
    """
    sides = map(min, pair[0].shape[1:], VALIDATED_SIZE)
    height, width = (min(side, _SIDE + side % _SIDE) for side in sides)
    first, second = (as_floats(frame[:, :height, :width]).nan_to_num(0) for frame in pair[:2])
    estimate_flow(network, first, second)


def check_conventions(network: nn.Module, loss: UnsupervisedLoss, pair: FramePair) -> None:
    """Refuse weights that look new only because their units or their scale are the loss's."""
    reader = loss.reconstructor
    if reader.units == "level" and reader.mean is None:
        return

    def call(network: nn.Module, first: Tensor, second: Tensor) -> object:
        clip = torch.stack((first, second), 2)
        if reader.mean is not None and reader.std is not None:
            mean, std = (x.to(clip).view(-1, 1, 1, 1) for x in (reader.mean, reader.std))
            clip = (clip - mean) / std
        return predict(network, clip).flows

    is_grey = channels_of(network) == 1
    if is_grey and reader.mean is not None and len(reader.mean) > 1:
        return
    described: Any = adapt(network, inputs=call, units=reader.units)
    described.channels = 1 if is_grey else 3
    if follows_motion(described, pair):
        raise ValueError(
            "The network follows motion only with the units, mean and std of loss. But a run "
            "gives it clips in [0, 1] and reads its flows in pixels, as apply does. Describe it "
            "with flowrecon.models.adapt(network, ...), or pass tune=False to train it anew."
        )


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
