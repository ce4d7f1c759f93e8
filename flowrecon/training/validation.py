"""A score for a network that needs no true flow."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon.losses.census import census_loss
from flowrecon.models import estimate_flow
from flowrecon.ops import in_frame, resample2d
from flowrecon.training.crops import FramePair

# Differences are averaged over blocks of this side, in which noise mostly cancels.
_BLOCK = 4
# A fortieth of a grey level. Frames that do not differ then have a share of 1.
_NO_CHANGE = 1e-4


def validate(network: nn.Module, pairs: Sequence[FramePair], both: bool = True) -> dict[str, float]:
    """Three measures, and a ``score`` that is their sum or, without ``both``, the first.

    Low is good. Before a fixed camera, zero flow does well on ``reconstruction``, in which a blank
    floor counts as much as an animal, and it has no ``inconsistency``. But it leaves all of the
    change between the frames ``unexplained``.
    """
    device = next(network.parameters()).device
    measures = [measure(network, torch.stack(pair).to(device) / 255) for pair in pairs]
    reconstruction, inconsistency, left, change = torch.stack(measures).mean(0).tolist()
    unexplained = (left + _NO_CHANGE) / (change + _NO_CHANGE)
    return {
        "reconstruction": reconstruction,
        "inconsistency": inconsistency,
        "unexplained": unexplained,
        "score": reconstruction + both * (inconsistency + unexplained),
    }


def measure(network: nn.Module, frames: Tensor) -> Tensor:
    """The census loss, the inconsistency, and the frames' difference after and before the warp.

    Each is over both directions of the two frames ``(2, C, H, W)``. No mask is used but the
    frame's, since a network could lower a masked loss by failing the mask.
    """
    others = frames.flip(0)
    flows = estimate_flow(network, frames, others)
    warped = resample2d(others, flows)
    miss = (flows + resample2d(flows.flip(0), flows)).square().sum(1, keepdim=True)
    inconsistency = torch.where(in_frame(flows), miss / (miss + 1), 1).mean()
    left, change = (_in_blocks(image - frames).abs().mean() for image in (warped, others))
    return torch.stack((census_loss(warped, frames), inconsistency, left, change))


def _in_blocks(image: Tensor) -> Tensor:
    return functional.avg_pool2d(image, [min(_BLOCK, side) for side in image.shape[2:]])
