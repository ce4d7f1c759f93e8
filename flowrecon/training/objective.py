"""What a run descends on: a recipe's step on a crop, and for a trained network its anchor."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from flowrecon._core.grey import grey
from flowrecon.losses.distillation import distillation_loss
from flowrecon.losses.penalties import Charbonnier
from flowrecon.losses.reduction import side_by_side
from flowrecon.objective import LossReport, SelfSupervised
from flowrecon.objective.inputs import best_first
from flowrecon.objective.recipes import RECIPES
from flowrecon.objective.self_supervised import Flows
from flowrecon.objective.teacher import teacher_report
from flowrecon.training.crops import MARGIN

# Within about a pixel of the anchor the frames decide. Further away the pull is constant.
_SLACK = Charbonnier(eps=1.0)


class OnCrops(nn.Module):
    """Shows the network a clip without its margin, which only the loss reads."""

    def __init__(self, step: SelfSupervised) -> None:
        super().__init__()
        self.step = step

    def forward(self, full_clip: Tensor, step: int, seeds: Tensor | None) -> LossReport:
        if self.step.network.channels == 1:
            full_clip = grey(full_clip)
        clip = full_clip[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
        offset = clip.new_full((len(clip), 2), MARGIN, dtype=torch.int64)
        return self.step(clip, step, seeds=seeds, full_clip=full_clip, offset=offset)


class Anchored(SelfSupervised):
    """Also holds each flow near that of a frozen copy of the network that the run started from.

    Small crops of slow video show no large motion, and a network that is free to forgets it.
    """

    def __init__(self, start: nn.Module, weight: float, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.anchor = copy.deepcopy(start).requires_grad_(False).eval()
        self.weight = weight

    def _score(self, frames: Tensor, flows: Flows, *arguments: Any, **options: Any) -> LossReport:
        with torch.no_grad():
            held = self._run(self.anchor, frames, frames, False).forward
        sums = [
            distillation_loss(flows.forward[i], held[i], penalty=_SLACK, reduction="batch")
            * (self.weight * 0.8**rank)
            for rank, i in enumerate(best_first(held))
        ]
        anchor = teacher_report(side_by_side(sums), "anchor")
        return super()._score(frames, flows, *arguments, **options) + anchor


def build(network: nn.Module, start: nn.Module | None, plan: dict[str, Any]) -> OnCrops:
    """The recipe, with its schedule fitted to the length of the run."""
    recipe, steps = plan["recipe"], plan["steps"] if start is None else 0
    loss: dict[str, Any] = {"units": "level"}
    if getattr(RECIPES[recipe].get("masking"), "start", 0):
        loss["masking"] = {"start": steps // 3}
    if start is None:
        step = SelfSupervised(network, recipe, loss=loss)
    else:
        step = Anchored(start, plan["anchor"], network, recipe, loss=loss)
    if step.teacher is not None:
        # UFlow and SMURF bring their teachers in between these shares of their runs.
        first, last = (0.1, 0.2) if recipe == "default" else (5 / 12, 1 / 2)
        step.teacher.ramp = round(first * steps), round(last * steps)
    return OnCrops(step)
