"""A score for a network that needs no true flow."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flowrecon.losses.census import census_loss
from flowrecon.models import estimate_flow
from flowrecon.ops import in_frame, resample2d
from flowrecon.training.crops import Frames


def validate(network: nn.Module, pairs: Sequence[Frames], both: bool = True) -> dict[str, float]:
    """``reconstruction`` and ``inconsistency``, and a ``score`` from both or from the first.

    Low is good.
    """
    device = next(network.parameters()).device
    measures = [measure(network, torch.stack(pair).to(device) / 255) for pair in pairs]
    reconstruction, inconsistency = torch.stack(measures).mean(0).tolist()
    score = reconstruction + both * inconsistency
    return {"reconstruction": reconstruction, "inconsistency": inconsistency, "score": score}


def measure(network: nn.Module, frames: Tensor) -> Tensor:
    """Both measures for the two frames ``(2, C, H, W)``, over both directions.

    No mask is used but the frame's, since a network could lower a masked loss by failing the mask.
    """
    others = frames.flip(0)
    flows = estimate_flow(network, frames, others)
    reconstruction = census_loss(resample2d(others, flows), frames)
    miss = (flows + resample2d(flows.flip(0), flows)).square().sum(1, keepdim=True)
    inconsistency = torch.where(in_frame(flows), miss / (miss + 1), 1).mean()
    return torch.stack((reconstruction, inconsistency))
