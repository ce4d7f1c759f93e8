"""The whole loss step: from a clip and a pyramid of flows to the loss and the flows' gradients.

Each recipe gets the levels that its own network emits, and as many pairs as the batch has frames.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import flowrecon as fr

from . import eager_recipes, inputs
from .case import Case, Contestant, Problem, Setting, compiled, ours

# By how much each level is smaller than the frames, and whether there are backward flows.
_PYRAMIDS = {
    "deepethogram": ((2, 4, 8), False),
    "arflow-sintel": ((1, 2, 4, 8), True),
    "uflow-sintel": ((4,), True),
    "default": ((4, 8, 16, 32, 64), True),
}


class _Brightness(fr.objective.Term):
    """A user's term, for which flowrecon has no fused kernel."""

    def forward(self, view: fr.objective.View) -> Any:
        return fr.photometric_loss(view.grey_warped, view.grey_target, view.mask, reduction="batch")


def _pyramid(flow: Tensor, factors: tuple[int, ...]) -> list[Tensor]:
    sizes = [(flow.shape[2] // factor, flow.shape[3] // factor) for factor in factors]
    levels = [fr.resize_flow(flow, size) for size in sizes if min(size) > 1]
    return [inputs.off_whole_pixels(level + 0.02 * torch.randn_like(level)) for level in levels]


def _build(setting: Setting, recipe: str, own_term: bool = False) -> Problem:
    factors, both = _PYRAMIDS[recipe]
    clip, motion = inputs.clip(setting.frames), inputs.smooth_flow(setting.frames) / 2
    forward = _pyramid(motion, factors)
    flows = forward + (_pyramid(-motion, factors) if both else [])
    terms = {"brightness": _Brightness()} if own_term else {}
    criterion = fr.UnsupervisedLoss.from_recipe(recipe, terms=terms).to(setting.device)

    def in_torch(*args: Any) -> Tensor:
        loss = eager_recipes.RECIPES[recipe](*args)
        return loss + eager_recipes.brightness(*args) if own_term else loss

    def spread(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
        count = len(forward)
        return lambda clip, *flows: loss(clip, flows[:count], flows[count:] or None)

    plain = spread(in_torch)
    contestants = [
        ours(spread(lambda *args: criterion(*args).mean())),
        Contestant("eager torch", "eager", plain),
        *compiled(plain, setting),
    ]
    tensors = [clip.to(setting.device), *(f.to(setting.device).requires_grad_() for f in flows)]
    return Problem(tensors, contestants, tolerance=1e-2)


CASES = [
    Case(f"recipes/{recipe}", f"Loss step, {recipe}", partial(_build, recipe=recipe), memory=True)
    for recipe in _PYRAMIDS
]
_WITH_OWN_TERM = partial(_build, recipe="default", own_term=True)
CASES.append(Case("recipes/own-term", "Loss step, default and a user's term", _WITH_OWN_TERM))
