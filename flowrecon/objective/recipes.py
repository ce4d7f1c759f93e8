"""The default objective and the published ones, as data. docs/recipes.md has their formulas.

A recipe is the arguments of UnsupervisedLoss. Its terms are not yet built, so that an override
can change single options of one.
"""

import dataclasses
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy

from flowrecon._core import checks
from flowrecon.losses.penalties import L1, Charbonnier
from flowrecon.objective.flow_terms import Consistency, Occluded, Smoothness
from flowrecon.objective.image_terms import SSIM, Census, Photometric
from flowrecon.objective.masking import Masking

Recipe = dict[str, Any]

_DEFAULT: Recipe = {
    "terms": {
        "census": partial(Census, full_size=True),
        "coarse": partial(Census, window=3, levels=(0.0, 0.25), decay=0.8),
        "smooth": partial(Smoothness, weight=4.0),
    },
}


def _deepethogram_taps() -> tuple[float, ...]:
    """DeepEthogram rounds its window to float32 twice, which changes the sum and the gradients."""
    half = [0.00102838012, 0.00759875821, 0.0360007733, 0.109360687, 0.213005528]
    taps = numpy.array([*half, 0.266011715, *half[::-1]], dtype=numpy.float32)
    scale = math.sqrt(math.fsum(numpy.outer(taps, taps).flat)) / math.fsum(taps)
    return tuple(float(tap) * scale for tap in taps)


# Its SSIM and smoothness are twice ours, hence the weights of 2.
_DEEPETHOGRAM: Recipe = {
    "terms": {
        "charbonnier": partial(Photometric, penalty=Charbonnier(1e-4, 0.4), decay=1.0),
        "ssim": partial(SSIM, weight=2.0, taps=_deepethogram_taps(), padding="zeros", decay=1.0),
        "smooth": partial(
            Smoothness,
            weight=2.0,
            levels=(0.01, 0.02, 0.04, 0.08, 0.16),
            penalty=Charbonnier(1e-7, 0.3),
            edge=None,
            boundary="flat",
            raw=True,
        ),
    },
    "masking": Masking(occlusion=None, in_frame=False),
    "directions": (1.0, 0.0),
    "units": "deepethogram",
    "shrink": "bilinear",
    "clamp": True,
}


def _arflow(photometric: Any, weight: float, order: int, **masking: Any) -> Recipe:
    smooth = partial(
        Smoothness, weight=weight, order=order, edge=10, penalty=L1(), last_edge=True, relative=True
    )
    return {
        "terms": {"photometric": photometric, "smooth": smooth},
        "masking": Masking(in_frame=False, shared=True, **masking),
        "directions": (0.5, 0.5),
    }


_ARFLOW_DATA: dict[str, Any] = {"levels": (1.0, 1.0, 1.0, 1.0), "mask_images": True}
_ARFLOW_CENSUS = partial(Census, weight=1 / 9, window=3, penalty=L1(), **_ARFLOW_DATA)
_ARFLOW_WARMUP = [
    partial(Photometric, weight=0.15, penalty=L1(), levels=_ARFLOW_DATA["levels"]),
    partial(SSIM, weight=0.85, window=3, sigma=None, padding="valid", **_ARFLOW_DATA),
]


def _uflow(weight: float, order: int, masking: Masking) -> Recipe:
    return {
        "terms": {
            "census": partial(Census, full_size=True, mask_eps=1e-6),
            "smooth": partial(Smoothness, weight=weight, order=order),
        },
        "masking": masking,
        "directions": (0.5, 0.5),
        "padding": "zeros",
        "enlarge": "doubling",
    }


def _smurf(weight: float, order: int, masking: Masking) -> Recipe:
    uflow = _uflow(weight, order, masking)
    census, smooth = uflow["terms"]["census"], uflow["terms"]["smooth"]
    terms = {
        "census": partial(census, decay=0.8, divisor="sample-if-uncropped"),
        "smooth": partial(smooth, decay=0.8, full_size=True),
    }
    return {**uflow, "terms": terms}


def _unflow(occlusion: str | None) -> Recipe:
    every: dict[str, Any] = {
        "levels": (12.7, 4.35, 3.9, 3.4, 1.1),
        "penalty": Charbonnier(1e-3, 0.45),
    }
    terms = {
        "census": partial(Census, window=(7, 5, 5, 3, 3), divisor="pixels", **every),
        "smooth": partial(
            Smoothness, weight=3.0, order=2, edge=None, boundary="count", diagonals=True, **every
        ),
    }
    if occlusion:
        terms["fb"] = partial(Consistency, weight=0.2, divisor="pixels", **every)
        terms["occ"] = partial(Occluded, weight=12.4, **every)
    return {
        "terms": terms,
        "masking": Masking(occlusion=occlusion, in_frame=False, margin=0.1, padding="border"),
        "directions": (1.0, 1.0),
    }


RECIPES: dict[str, Recipe] = {
    "default": _DEFAULT,
    "deepethogram": _DEEPETHOGRAM,
    # ARFlow halves its first-order term once more than we do, so its 50 is our 25.
    "arflow-warmup": _arflow(_ARFLOW_WARMUP, 25.0, 1, occlusion="range", threshold=0.2),
    "arflow-sintel": _arflow(_ARFLOW_CENSUS, 25.0, 1, occlusion="consistency"),
    "arflow-kitti": _arflow(_ARFLOW_CENSUS, 75.0, 2, occlusion="consistency"),
    "uflow-sintel": _uflow(4.0, 1, Masking()),
    "uflow-kitti": _uflow(2.0, 2, Masking(occlusion="consistency")),
    "smurf-sintel": _smurf(2.5, 1, Masking()),
    "smurf-kitti": _smurf(2.0, 2, Masking(occlusion="consistency", start=25_000)),
    "unflow-chairs": _unflow(None),
    "unflow-kitti": _unflow("consistency"),
}


def arguments(name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of UnsupervisedLoss for a recipe, with the overrides worked in."""
    checks.check_choice("name", name, tuple(RECIPES))
    recipe = RECIPES[name]
    merged = {**recipe, **overrides}
    merged["terms"] = _terms(name, overrides.get("terms", {}))
    masking = merged.get("masking")
    if isinstance(masking, Mapping):
        known = [field.name for field in dataclasses.fields(Masking)]
        for option in masking:
            checks.check_choice("each option of masking", option, known)
        merged["masking"] = dataclasses.replace(recipe.get("masking", Masking()), **masking)
    return merged


def _terms(recipe: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    checks.check_kind("terms", changes, Mapping, "a dict from names to terms")
    plans = RECIPES[recipe]["terms"]
    terms = {}
    for name in {**plans, **changes}:
        change = changes.get(name, {})
        if change is not None and not isinstance(change, Mapping):
            terms[name] = change
        elif name not in plans:
            raise ValueError(
                f"{recipe!r} has no term {name!r} to change; it has {list(plans)}. "
                "To add one, pass a Term."
            )
        elif change is not None:
            terms[name] = _build(name, plans[name], change)
    return terms


def _build(name: str, plan: Any, options: Mapping[str, Any]) -> Any:
    if isinstance(plan, list):
        if "weight" not in options:
            return [_build(name, part, options) for part in plan]
        raise ValueError(f"terms[{name!r}] adds up terms of different weights. Pass a new list.")
    try:
        return plan(**options)
    except (TypeError, ValueError) as error:
        raise type(error)(f"In terms[{name!r}], a {plan.func.__name__}: {error}") from None
