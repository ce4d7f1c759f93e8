"""``resample2d`` beside ``grid_sample``, kornia's ``remap`` and OpenCV's, with border padding.

OpenCV has no gradients. It gets its own layout and finished maps of coordinates, both made before
the clock starts. Flows are float32 whatever the image is.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import flowrecon as fr

from . import eager, inputs, limits
from .case import Case, Contestant, Problem, Setting, Shape, compiled, ours

_PASSES = {
    "forward": "forward",
    "flow-gradient": "with the flow's gradient",
    "both-gradients": "with both gradients",
}


def _kornia(image: Tensor, flow: Tensor) -> Tensor:
    from kornia.geometry.transform import remap

    x, y = eager.ends(flow).unbind(1)
    return remap(image.float(), x, y, padding_mode="border", align_corners=True).to(image.dtype)


def _opencv(image: Tensor, flow: Tensor, threads: int) -> Contestant:
    pictures = image.permute(0, 2, 3, 1).contiguous().numpy()
    maps = eager.ends(flow).numpy()

    def remap(*_: Tensor) -> list[np.ndarray]:
        import cv2

        if cv2.getNumThreads() != threads:
            cv2.setNumThreads(threads)
        return [
            cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for picture, (x, y) in zip(pictures, maps, strict=True)
        ]

    def read(warped: list[np.ndarray]) -> list[Tensor]:
        return [torch.from_numpy(np.stack(warped)).view(pictures.shape).permute(0, 3, 1, 2)]

    return Contestant("OpenCV", "other", remap, read, needs="cv2")


def _shape(size: str, setting: Setting) -> Shape:
    grey = (setting.frames[0], 1, *setting.frames[2:])
    sizes = {"frames": setting.frames, "features": setting.features, "grey": grey}
    return {**sizes, "small": (1, 3, 32, 32)}[size]


def _build(
    setting: Setting,
    passes: str,
    size: str = "frames",
    dtype: torch.dtype = torch.float32,
    smooth: bool = True,
) -> Problem:
    shape = _shape(size, setting)
    image = inputs.image(shape).to(setting.device, dtype)
    flow = (inputs.smooth_flow if smooth else inputs.random_flow)(shape).to(setting.device)
    contestants = [
        ours(fr.resample2d),
        Contestant("grid_sample", "eager", eager.warp),
        Contestant("kornia", "eager", _kornia, needs="kornia"),
        *compiled(eager.warp, setting),
    ]
    if passes == "forward" and image.is_cpu and dtype == torch.float32 and shape[1] <= 4:
        contestants.append(_opencv(image, flow, setting.threads))
    flow.requires_grad_(passes != "forward")
    image.requires_grad_(passes == "both-gradients")
    return Problem((image, flow), contestants, limits.warp(image, flow))


def _cases(name: str, title: str, *backward: str, **options: Any) -> list[Case]:
    return [
        Case(
            f"warp/{name}-{passes}",
            f"{title}, {_PASSES[passes]}",
            partial(_build, passes=passes, **options),
        )
        for passes in ("forward", *backward)
    ]


CASES = [
    *_cases("frames", "Warp", "flow-gradient", "both-gradients"),
    *_cases("random", "Warp by random flow", "both-gradients", smooth=False),
    *_cases("features", "Warp of features", "both-gradients", size="features"),
    *_cases("grey", "Warp of grey frames", "flow-gradient", size="grey"),
    *_cases("small", "Warp of a coarse level", "both-gradients", size="small"),
    *_cases("float16", "Warp in float16", "flow-gradient", dtype=torch.float16),
    *_cases("bfloat16", "Warp in bfloat16", "flow-gradient", dtype=torch.bfloat16),
]
