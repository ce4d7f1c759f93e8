"""What the ops share whose kernels are chains of stages, as ``csrc/common/stages.h`` describes.

They take float32 tensors ``(N, C, H, W)`` and have no gradient of their own.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._native import Kernels, library

_INPUTS, _OUTPUTS, _NUMBERS = 6, 3, 10  # the places in FrStages
_NO_TENSORS, _NO_NUMBERS = (None,) * _INPUTS, (0,) * _NUMBERS
# Up to so many pixels in all, a kernel is so brief that waking other threads costs more than they
# save. On a busy machine, waiting for them would take many times as long as the work.
_FEW_PIXELS = 2**13


def threads_for(frames: Tensor) -> AbstractContextManager[None]:
    """A block in which all work on small ``(N, C, H, W)`` frames stays on the caller's thread."""
    count, _, height, width = frames.shape
    is_small = frames.is_cpu and count * height * width <= _FEW_PIXELS
    return library.one_thread() if is_small else nullcontext()


def totals(cells: Tensor) -> Tensor:
    """The sum of each plane. Summing rows first makes it the same for any number of threads."""
    return cells.sum(3, keepdim=True).sum(2, keepdim=True)


def check_planes(
    name: str, planes: Tensor | None, shape: Sequence[int | None], like: Tensor | None = None
) -> None:
    """Require float32 of this shape, in which None is any size but 0, on the device of ``like``."""
    if planes is None or _plainly_fit(planes, shape, like):
        return
    checks.check_image(name, planes)
    sizes = zip(planes.shape, shape, strict=True)
    if planes.dtype != torch.float32 or not all(a and b in (a, None) for a, b in sizes):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(
            f"{name} must be float32, not empty and of shape ({wanted}), but is {planes.dtype} of "
            f"shape {tuple(planes.shape)}."
        )
    if like is not None:
        checks.check_same_device(name, planes, "the first tensor", like)


def _plainly_fit(planes: Tensor, shape: Sequence[int | None], like: Tensor | None) -> bool:
    """The same checks in a few steps, since a small fit makes hundreds of them."""
    if type(planes) is not Tensor or planes.dtype is not torch.float32:
        return False
    if planes.layout is not torch.strided or planes.is_nested or len(sizes := planes.shape) != 4:
        return False
    samples, channels, height, width = sizes
    return (
        0 < height * width <= checks.MAX_SIDE
        and samples * channels > 0
        and shape[0] in (None, samples)
        and shape[1] in (None, channels)
        and shape[2] in (None, height)
        and shape[3] in (None, width)
        and (like is None or (planes.is_cpu and like.is_cpu) or planes.device == like.device)
    )


def launch_stages(
    kernels: Kernels,
    name: str,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor | None],
    integers: Sequence[int] = (),
    reals: Sequence[float] = (),
    scratch: int = 0,
    frame: Tensor | None = None,
) -> None:
    """Fill the contiguous ``outputs``.

    ``scratch`` is the most channels that one chain asks for. On CUDA they get the size of
    ``frame``, or else of the first output. A CPU needs none, since it keeps only a few rows.
    """
    between = None
    if (
        scratch
        and kernels.is_cuda
        and (first := outputs[0] if frame is None else frame) is not None
    ):
        between = first.new_empty((first.shape[0], scratch, *first.shape[2:]))
    kernels.launch(
        name,
        (*[t if t is None else t.contiguous() for t in inputs], *_NO_TENSORS[len(inputs) :]),
        (*outputs, *_NO_TENSORS[len(outputs) : _OUTPUTS], between),
        (*integers, *_NO_NUMBERS[len(integers) :]),
        (*reals, *_NO_NUMBERS[len(reals) :]),
    )
