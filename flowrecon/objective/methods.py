"""Each recipe's teacher and student, as data. docs/recipes.md has their formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flowrecon.losses.penalties import Charbonnier
from flowrecon.objective.augment.appearance import Appearance
from flowrecon.objective.augment.geometry import crop_and_zoom, random_affine, random_crop_and_zoom
from flowrecon.objective.transform import PairTransform


@dataclass(frozen=True, kw_only=True)
class Method:
    """How a step makes its student's frames, and scores its flows."""

    term: dict[str, Any]
    """The arguments of TeacherStudentLoss."""
    transform: Callable[..., PairTransform]
    """Takes a frame, and a ``generator``."""
    appearance: Appearance
    own_pass: bool = False
    """The teacher has a pass of its own, and the main pass sees the changed appearance too."""
    noise: float = 0.0
    shapes: int = 0
    """The number of moving shapes over the student's frames, which need full-size labels."""


def _arflow(weight: float, appearance: Appearance, **ranges: Any) -> Method:
    return Method(
        term={"weight": weight, "mask_eps": 1e-7, "directions": (1.0, 0.0)},
        transform=partial(random_affine, shear=True, **ranges),
        appearance=appearance,
        noise=0.04,
    )


def _central_crop(frame: Tensor, generator: torch.Generator) -> PairTransform:
    """The papers' margin is 64. Frames smaller than any of theirs keep half of the shorter side."""
    return crop_and_zoom(frame, margin=min(64, min(frame.shape[2:]) // 16 * 4), rim="crop")


def _uflow(start: int, length: int, appearance: Appearance, **options: Any) -> Method:
    term = {
        "penalty": Charbonnier(),
        "trust": "confidence",
        "doubt": True,
        "directions": (0.5, 0.5),
        # The originals count the starting step as the first of the ramp.
        "ramp": (start - 1, start - 1 + length),
    }
    return Method(
        term={**term, **options}, transform=_central_crop, appearance=appearance, own_pass=True
    )


_JITTER: dict[str, Any] = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4}
_UFLOW = _uflow(500_000, 100_000, Appearance(shuffle=True, hue=0.5), weight=0.6, divisor="pixels")
_SMURF = _uflow(
    31_250,
    6_250,
    Appearance(hue=0.16, boxes=2, **_JITTER),
    weight=0.3,
    divisor="elements",
    decay=0.8,
)

METHODS = {
    "default": Method(
        term={"weight": 0.1, "decay": 0.5, "directions": (1.0, 0.0), "ramp": (500, 1000)},
        transform=partial(random_crop_and_zoom, zoom=(1.0, 1.3)),
        appearance=Appearance(brightness=0.2, contrast=0.2),
        shapes=2,
    ),
    "arflow-sintel": _arflow(
        0.01,
        Appearance(hue=0.05, blur=3.0, gamma=(0.7, 1.5), **_JITTER),
        relative_rotation=(-0.015, -0.015),
    ),
    "arflow-kitti": _arflow(
        0.02,
        Appearance(hue=0.05, blur=3.0, **_JITTER),
        zoom=(1.0, 1.4),
        rotation=(-0.01, 0.01),
        shift=(-0.02, 0.02),
        flip=(0.5, 0.0),
        relative_zoom=(0.99, 1.01),
        relative_rotation=(-0.01, -0.01),
        relative_shift=(-0.0025, 0.0025),
    ),
    "uflow-sintel": _UFLOW,
    "uflow-kitti": _UFLOW,
    "smurf-sintel": _SMURF,
    "smurf-kitti": _SMURF,
}
