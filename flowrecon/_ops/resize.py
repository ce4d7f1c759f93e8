"""Bilinear resizing of an image, or of a flow with its vectors."""

from collections.abc import Sequence

from torch import Tensor

from flowrecon import _checks
from flowrecon._ops.op import Gradients, Kernels, Needs, Op
from flowrecon._reference import resize as reference
from flowrecon._reference.precision import working_dtype

# A CUDA thread of the adjoint reads the square of the ratio; past this, one axis goes at a time.
_MOST_AT_ONCE = 4


def _check(image: Tensor, size: Sequence[int], as_flow: bool) -> None:
    name = "flow" if as_flow else "image"
    (_checks.check_flow if as_flow else _checks.check_image)(name, image)
    _checks.check_size("size", size)
    if image.shape[2] == 0 or image.shape[3] == 0:
        raise ValueError(f"{name} must have pixels to resize, but has shape {tuple(image.shape)}.")


def _gains(image: Tensor, size: Sequence[int], as_flow: bool) -> tuple[float, float]:
    return (size[1] / image.shape[3], size[0] / image.shape[2]) if as_flow else (1.0, 1.0)


def _forward(kernels: Kernels, image: Tensor, size: Sequence[int], as_flow: bool) -> Tensor:
    out = image.new_empty((image.shape[0], image.shape[1], *size))
    kernels.launch("resize", (image,), (out,), (False,), _gains(image, size, as_flow))
    return out


def _backward(
    kernels: Kernels, grad: Tensor, needs: Needs, image: Tensor, size: Sequence[int], as_flow: bool
) -> Gradients:
    if (
        kernels.is_cuda
        and min(size[0] // image.shape[2], size[1] // image.shape[3]) > _MOST_AT_ONCE
    ):
        narrow = grad.new_empty((*grad.shape[:3], image.shape[3]), dtype=working_dtype(grad))
        kernels.launch("resize", (grad,), (narrow,), (True,), (1.0, 1.0))
        grad = narrow
    out = image.new_empty(image.shape)
    kernels.launch("resize", (grad,), (out,), (True,), _gains(image, size, as_flow))
    return out, None


RESIZE = Op(
    "resize",
    "Tensor image, SymInt[2] size, bool as_flow",
    check=_check,
    forward=_forward,
    backward=_backward,
    twin=reference.resize,
    learnable=1,
    linear=True,
)
