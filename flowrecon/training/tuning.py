"""What a trained network learns from, so that it gains detail and forgets nothing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon.fit.frames import Frames
from flowrecon.fit.objects import fit_objects
from flowrecon.losses.distillation import distillation_loss
from flowrecon.losses.penalties import Charbonnier
from flowrecon.losses.reduction import WeightedSum, side_by_side
from flowrecon.network import best_first, predict
from flowrecon.objective import LossReport
from flowrecon.objective.augment.draws import Draws
from flowrecon.objective.known import masks_of_pairs
from flowrecon.objective.teacher import teacher_report
from flowrecon.ops import resize_flow
from flowrecon.training.collage import collage
from flowrecon.training.crops import seen_by, without_margin
from flowrecon.training.imitation import Imitation, staying_inside
from flowrecon.training.start import copied

_REFINING_STEPS = 10
_DECAY = 0.8
# Labels are followed closely. The anchor leaves the network room to get better.
_CLOSE, _SLACK = Charbonnier(eps=0.05), Charbonnier(eps=0.5)


class Tuning(nn.Module):
    """Teaches a network its own refined flows, and anchors it on made-up large motion.

    Small crops of slow video show no large motion, and a network that is free to forgets it.

    Args:
        network: The one that learns.
        start: The one that the run started from. A frozen copy of it is the anchor.
        weight: The factor on the distance from the anchor.
        recipe: A step around ``network``, to learn from in place of the refined flows.
    """

    def __init__(
        self, network: nn.Module, start: nn.Module, weight: float, recipe: nn.Module | None
    ) -> None:
        super().__init__()
        self.network, self.weight, self.recipe = network, weight, recipe
        self.anchor = copied(start).requires_grad_(False).eval()

    def forward(
        self, full_clip: Tensor, step: int, seeds: Tensor | None, known: Tensor | None = None
    ) -> LossReport:
        frames = seen_by(self.network, full_clip)
        if self.recipe:
            report = self.recipe(full_clip, step, seeds, known)
        else:
            report = self._refined(frames, known)
        with torch.no_grad(), torch.autocast(frames.device.type, enabled=False):
            made, mask = _collage(frames, seeds), None
            if known is not None:  # the same seeds make the same collage of the masks
                mask = _collage(known, seeds)[:, :, 0].round()
        if not isinstance(self.recipe, Imitation):  # whose crops have no margin
            made, mask = without_margin(made), None if mask is None else without_margin(mask)
        held, flows = _flows(self.anchor, made), _flows(self.network, made)
        # The anchor is in evaluation mode, in which many networks give only their best flow.
        if [flow.shape for flow in held] != [flow.shape for flow in flows]:
            held = [resize_flow(held[0], (flow.shape[2], flow.shape[3])) for flow in flows]
        distance = _distance(flows, held, mask, _SLACK, self.weight)
        return report + teacher_report(distance, "anchor")

    def _refined(self, frames: Tensor, known: Tensor | None) -> LossReport:
        guesses = resize_flow(_flows(self.anchor, frames)[0], (frames.shape[3], frames.shape[4]))
        # The first frames of all pairs, and then the second ones.
        pixels = None if known is None else torch.cat(known.unbind(2)).float()
        pairs = Frames(torch.cat(frames.unbind(2)).float(), pixels)
        with torch.autocast(frames.device.type, enabled=False):
            label = fit_objects(pairs, initial=guesses.float(), steps=_REFINING_STEPS)[0]
        mask = None if known is None else without_margin(masks_of_pairs(known, [label], None)[0])
        label = without_margin(label)
        size = label.shape[2], label.shape[3]
        flows = [resize_flow(flow, size) for flow in _flows(self.network, without_margin(frames))]
        distance = _distance(flows, [label] * len(flows), mask, _CLOSE, 1.0)
        return LossReport({"refined": distance}, staying_inside(flows[0]))


def _collage(clip: Tensor, seeds: Tensor | None) -> Tensor:
    pair = clip[:, :, :2]
    return collage(pair, Draws(pair, seeds))


def _flows(network: nn.Module, clip: Tensor) -> list[Tensor]:
    """The forward flows, best first."""
    flows = list(predict(network, clip).flows)
    return [flows[index] for index in best_first(flows)]


def _distance(
    flows: Sequence[Tensor],
    labels: Sequence[Tensor],
    mask: Tensor | None,
    penalty: Charbonnier,
    weight: float,
) -> WeightedSum:
    weight /= sum(_DECAY**rank for rank in range(len(flows)))
    parts = []
    for rank, (flow, label) in enumerate(zip(flows, labels, strict=True)):
        shrunk = None if mask is None else functional.interpolate(mask, flow.shape[2:], mode="area")
        sums = distillation_loss(flow, label, shrunk, penalty=penalty, reduction="batch")
        parts.append(sums * (weight * _DECAY**rank))
    return side_by_side(parts)
