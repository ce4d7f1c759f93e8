"""A score for a network that needs no true flow."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon.losses.census import census_loss
from flowrecon.models import estimate_flow
from flowrecon.objective.known import MARGIN
from flowrecon.ops import in_frame, resample2d
from flowrecon.ops.unknown import clear_of_gaps, ends_on, filled, known_pixels
from flowrecon.training.crops import FramePair, as_floats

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
    measures = [measure(network, as_floats(torch.stack(pair).to(device))) for pair in pairs]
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

    Each is over both directions of the two frames ``(2, C, H, W)``, and over the pixels that both
    know. No flow has a say in that mask, since a network could lower a loss by failing it.
    """
    flows, known = estimate_flow(network, frames, frames.flip(0)), known_pixels(frames)
    frames, flows = filled(frames, known), filled(flows, known)
    others, both = frames.flip(0), known * known.flip(0)
    mask = clear if (clear := clear_of_gaps(both, MARGIN)).any() else both
    warped = resample2d(others, flows)
    miss = (flows + resample2d(flows.flip(0), flows)).square().sum(1, keepdim=True)
    inside = in_frame(flows) & (ends_on(flows, known.flip(0)) > 0)
    inconsistency = (torch.where(inside, miss / (miss + 1), 1) * mask).mean() / mask.mean()
    block = [min(_BLOCK, side) for side in frames.shape[2:]]
    blocks = (functional.avg_pool2d((x - frames) * mask, block) for x in (warped, others))
    left, change = (difference.abs().mean() for difference in blocks)
    census = census_loss(warped, frames, mask)
    return torch.stack((census, inconsistency, left / mask.mean(), change / mask.mean()))
