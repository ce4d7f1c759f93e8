"""``resample2d`` beside ``grid_sample``, kornia's ``remap`` and OpenCV's; and ``sample``.

The warp is bilinear with border padding, unless a case's title says otherwise.

OpenCV has no gradients. It gets its own layout and finished maps of coordinates, both made before
the clock starts. Flows are float32 whatever the image is.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import flowrecon as fr

from . import counts, eager, inputs
from .case import Case, Contestant, Problem, Setting, Shape, compiled, ours

_PASSES = {
    "forward": "forward",
    "flow-gradient": "with the flow's gradient",
    "both-gradients": "with both gradients",
}


def _kornia(image: Tensor, flow: Tensor, mode: str = "bilinear", padding: str = "border") -> Tensor:
    from kornia.geometry.transform import remap

    x, y = eager.ends(flow).unbind(1)
    return remap(image.float(), x, y, mode, padding, align_corners=True).to(image.dtype)


def _opencv(
    image: Tensor, flow: Tensor, threads: int, mode: str = "bilinear", padding: str = "border"
) -> Contestant:
    pictures = image.permute(0, 2, 3, 1).contiguous().numpy()
    maps = eager.ends(flow).numpy()

    def remap(*_: Tensor) -> list[np.ndarray]:
        import cv2

        if cv2.getNumThreads() != threads:
            cv2.setNumThreads(threads)
        taps = cv2.INTER_CUBIC if mode == "bicubic" else cv2.INTER_LINEAR
        border = cv2.BORDER_REFLECT_101 if padding == "reflection" else cv2.BORDER_REPLICATE
        return [
            cv2.remap(picture, x, y, taps, borderMode=border)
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
    **options: Any,
) -> Problem:
    shape = _shape(size, setting)
    image = inputs.image(shape).to(setting.device, dtype)
    flow = (inputs.smooth_flow if smooth else inputs.random_flow)(shape).to(setting.device)
    by_grid = partial(eager.warp, **options)
    contestants = [
        ours(partial(fr.resample2d, **options)),
        Contestant("grid_sample", "eager", by_grid),
        Contestant("kornia", "eager", partial(_kornia, **options), needs="kornia"),
        *compiled(by_grid, setting),
    ]
    if passes == "forward" and image.is_cpu and dtype == torch.float32 and shape[1] <= 4:
        contestants.append(_opencv(image, flow, setting.threads, **options))
    flow.requires_grad_(passes != "forward")
    image.requires_grad_(passes == "both-gradients")
    work = None if options.get("mode") == "bicubic" else counts.warp(image, flow)
    return Problem((image, flow), contestants, work)


def _sample(setting: Setting, *, listed: bool = False) -> Problem:
    image = inputs.image(setting.frames).to(setting.device).requires_grad_()
    positions = eager.ends(inputs.smooth_flow(setting.frames).to(setting.device))
    if listed:  # a column of scattered points, as a tracker has them
        positions = positions.flatten(2)[:, :, ::37, None].contiguous()
    positions.requires_grad_()
    scale = 2 / (image.new_tensor(image.shape[:1:-1]).view(2, 1, 1) - 1)

    def by_grid(image: Tensor, positions: Tensor) -> Tensor:
        grid = (positions * scale).sub_(1).permute(0, 2, 3, 1)
        return functional.grid_sample(image, grid, "bilinear", "border", True)

    contestants = [
        ours(fr.sample),
        Contestant("grid_sample", "eager", by_grid),
        *compiled(by_grid, setting),
    ]
    work = None if listed else counts.warp(image, positions)
    return Problem((image, positions), contestants, work)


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
    *_cases("bicubic", "Bicubic warp", "both-gradients", mode="bicubic"),
    *_cases("reflection", "Warp with reflection", "both-gradients", padding="reflection"),
    Case("warp/sample-both-gradients", "Sampling at positions, with both gradients", _sample),
    Case(
        "warp/sample-points-both-gradients",
        "Sampling at a list of points, with both gradients",
        partial(_sample, listed=True),
    ),
]
