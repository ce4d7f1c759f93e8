"""What a run descends on: labels, a recipe's step on a crop, or a trained network's tuning."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective import Consistency, LossReport, Minimum, SelfSupervised, UnsupervisedLoss
from flowrecon.objective.known import MARGIN as KNOWN_MARGIN
from flowrecon.objective.recipes import RECIPES
from flowrecon.ops.unknown import clear_of_gaps
from flowrecon.training.crops import MARGIN, seen_by, without_margin
from flowrecon.training.imitation import Imitation
from flowrecon.training.plan import anchors_weights, learns_from_fits
from flowrecon.training.priors import LossWithPriors
from flowrecon.training.tuning import Tuning

_EPS = 1e-6


class OnCrops(nn.Module):
    """Shows the network a clip without its margin, which only the loss reads."""

    def __init__(self, step: SelfSupervised) -> None:
        super().__init__()
        self.step = step

    def forward(
        self, full_clip: Tensor, step: int, seeds: Tensor | None, known: Tensor | None = None
    ) -> LossReport:
        full_clip = seen_by(self.step.network, full_clip)
        clip = without_margin(full_clip)
        offset = clip.new_full((len(clip), 2), MARGIN, dtype=torch.int64)
        report = self.step(clip, step, seeds=seeds, full_clip=full_clip, offset=offset, known=known)
        if known is None:
            return report
        # The visible share is of the pixels that could count, or gaps would look like divergence.
        share = without_margin(clear_of_gaps(known.amin(2), KNOWN_MARGIN)).mean((1, 2, 3))
        weight = report.visible.weight * share + _EPS
        visible = WeightedSum(torch.minimum(report.visible.total + _EPS, weight), weight)
        return LossReport(report.terms, visible)


def refines(plan: dict[str, Any]) -> bool:
    """Whether the run learns from refined flows, and not from a loss on the frames."""
    return "anchor" in plan and plan["recipe"] == "default" and "loss" not in plan


def length_for(loss: UnsupervisedLoss | None) -> int:
    """The frames of the shortest clip on which flowrecon's terms in this loss work."""
    terms = () if loss is None else loss.modules()
    return 3 if any(isinstance(term, Minimum) and term.weight for term in terms) else 2


def build(
    network: nn.Module,
    start: nn.Module | None,
    plan: dict[str, Any],
    loss: UnsupervisedLoss | None = None,
) -> nn.Module:
    """``start`` is the anchor of a tuned network, and ``loss`` replaces the recipe's."""
    if plan.get("plain"):
        step = SelfSupervised(network)
        step.teacher = None
        return OnCrops(step)
    if learns_from_fits(plan):
        lesson = Imitation(network)
        if start is None or anchors_weights(plan):
            return lesson
        return Tuning(network, start, plan["anchor"], lesson)
    loss = None if loss is None else _for_the_contract(loss)
    if start is None:
        if loss is None and plan["recipe"] == "default" and plan.get("priors", True):
            loss = _from_scratch(plan["steps"])
        return _scheduled(network, plan["recipe"], plan["steps"], loss)
    # A trained network needs no warm-up.
    recipe = None if refines(plan) else _scheduled(network, plan["recipe"], 0, loss)
    return Tuning(network, start, plan["anchor"], recipe)


def _for_the_contract(loss: UnsupervisedLoss) -> UnsupervisedLoss:
    """The same terms and parameters, for clips in [0, 1] and flows in pixels.

    Validation, the anchor and ``apply`` read the network too, and know nothing of the loss.
    """
    twin, reader = copy.copy(loss), copy.copy(loss.reconstructor)
    twin._modules = loss._modules | {"reconstructor": reader}
    reader._buffers = {"mean": None, "std": None}
    reader.units, reader.layout, reader.clamp = "level", "NCTHW", False
    return twin


def _from_scratch(steps: int) -> LossWithPriors:
    """The default loss, with what holds the flow where the frames show nothing."""
    # Zero flow satisfies both of these, so they wait until the network has left it behind.
    ramp = steps // 3, steps // 2
    loss = LossWithPriors.from_recipe("default", terms={"consistency": Consistency(0.2, ramp=ramp)})
    loss.blank_ramp = ramp
    return loss


def _scheduled(
    network: nn.Module, recipe: str, steps: int, loss: UnsupervisedLoss | None = None
) -> OnCrops:
    """The recipe, with ``loss`` if one is given, and a schedule that fits the length of the run."""
    changes: dict[str, Any] = {"units": "level"}
    if getattr(RECIPES[recipe].get("masking"), "start", 0):
        changes["masking"] = {"start": steps // 3}
    step = SelfSupervised(network, recipe, loss=changes if loss is None else loss)
    if step.teacher is not None:
        # UFlow and SMURF bring their teachers in between these shares of their runs.
        first, last = (0.1, 0.2) if recipe == "default" else (5 / 12, 1 / 2)
        step.teacher.ramp = round(first * steps), round(last * steps)
    return OnCrops(step)
