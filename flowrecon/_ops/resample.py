"""The backward warp, and its adjoint, the forward splat. They share three kernels."""

import torch
from torch import Tensor

from flowrecon import _checks, _fallback
from flowrecon._ops.op import Gradients, Kernels, Needs, Op
from flowrecon._reference import resample as reference
from flowrecon._reference.precision import working_dtype

MODES = ("bilinear", "nearest")
PADDINGS = ("border", "zeros")

_SPLAT = ("bilinear", "zeros")


def _is_usual(image: Tensor, flow: Tensor) -> bool:
    """Passes the common call at a third of the checks' cost, which a coarse level would feel."""
    if torch.compiler.is_compiling() or not (type(image) is type(flow) is Tensor):
        return False
    if image.is_nested or flow.is_nested or not (image.layout is flow.layout is torch.strided):
        return False
    shape = image.shape
    return (
        len(shape) == 4
        and flow.shape == (shape[0], 2, shape[2], shape[3])
        and 0 < shape[2] * shape[3] <= _checks.MAX_SIDE
        and image.dtype is flow.dtype is torch.float32
        and image.device == flow.device
    )


def _check(image: Tensor, flow: Tensor, offset: Tensor | None, mode: str, padding: str) -> None:
    if offset is None and mode in MODES and padding in PADDINGS and _is_usual(image, flow):
        return
    _checks.check_choice("mode", mode, MODES)
    _checks.check_choice("padding", padding, PADDINGS)
    _checks.check_image("image", image)
    _checks.check_flow("flow", flow)
    if offset is None:
        _checks.check_same_frame("flow", flow, "image", image)
        return
    _checks.check_same_batch("flow", flow, "image", image)
    _checks.check_offset(offset, flow)
    if offset.dtype != torch.int64:
        raise TypeError(f"offset must be torch.int64, but got {offset.dtype}.")
    if image.shape[2] == 0 or image.shape[3] == 0:
        raise ValueError(f"image must have pixels to sample, but has shape {tuple(image.shape)}.")


def _addressable(image: Tensor) -> Tensor:
    """The image, copied if the strides of one plane reach past the kernels' 32-bit offsets."""
    if image.is_contiguous():
        return image
    shape, stride = image.shape, image.stride()
    span = shape[2] * stride[2] + shape[3] * stride[3]
    return image.contiguous() if isinstance(span, int) and span > _checks.MAX_PIXELS else image


def _as_computed(flow: Tensor, image: Tensor) -> Tensor:
    """The image sets the precision. A CUDA kernel would follow the flow into float64."""
    return flow.float() if flow.dtype is torch.float64 and image.dtype is not flow.dtype else flow


def _gather(
    kernels: Kernels,
    image: Tensor,
    flow: Tensor,
    offset: Tensor | None,
    mode: str,
    padding: str,
    unscatter: bool = False,
) -> Tensor:
    if offset is None and image.is_contiguous():
        out = torch.empty_like(image)
    else:
        interleaved = image.stride(1) == 1 and image.shape[1] > 1
        out = torch.empty(
            (*image.shape[:2], *flow.shape[2:]),
            dtype=image.dtype,
            device=image.device,
            memory_format=torch.channels_last if interleaved else torch.contiguous_format,
        )
    inputs = (_addressable(image), _as_computed(flow, image), offset, None)
    kernels.launch("gather", inputs, (out,), (mode == "nearest", padding == "zeros", unscatter))
    return out


def _flow_gradient(
    kernels: Kernels,
    grad: Tensor,
    image: Tensor,
    flow: Tensor,
    offset: Tensor | None,
    mode: str,
    padding: str,
) -> Tensor:
    if mode == "nearest":
        return torch.zeros_like(flow)
    computed = _as_computed(flow, image)
    out = torch.empty_like(computed)
    inputs = (_addressable(image), computed, offset, grad)
    kernels.launch("flow_gradient", inputs, (out,), (False, padding == "zeros", False))
    return out if computed is flow else out.to(flow.dtype)


def _scatter(
    kernels: Kernels,
    values: Tensor,
    like: Tensor,
    flow: Tensor,
    offset: Tensor | None,
    mode: str,
    padding: str,
) -> Tensor:
    if kernels.is_cuda and torch.are_deterministic_algorithms_enabled():
        # The CUDA kernel adds with atomics, in any order; torch's own scatter sorts.
        return reference.scatter(values, flow, offset, like.shape[2:], mode, padding)
    dtype = working_dtype(like)
    out = torch.empty_like(like, dtype=dtype, memory_format=torch.contiguous_format)
    inputs = (values, _as_computed(flow, like), offset, None)
    kernels.launch("scatter", inputs, (out,), (mode == "nearest", padding == "zeros", False))
    return out if like.dtype is dtype else out.to(like.dtype)


def _resample_backward(
    kernels: Kernels,
    grad: Tensor,
    needs: Needs,
    image: Tensor,
    flow: Tensor,
    offset: Tensor | None,
    mode: str,
    padding: str,
) -> Gradients:
    args = (kernels, grad, image, flow, offset, mode, padding)
    return _scatter(*args) if needs[0] else None, _flow_gradient(*args) if needs[1] else None


def _splat_backward(
    kernels: Kernels, grad: Tensor, needs: Needs, image: Tensor, flow: Tensor
) -> Gradients:
    grad_image = grad_flow = None
    if needs[0]:
        grad_image = _gather(kernels, grad, flow, None, *_SPLAT, unscatter=True)
    if needs[1]:
        grad_flow = _flow_gradient(kernels, image, grad, flow, None, *_SPLAT)
    return grad_image, grad_flow


RESAMPLE = Op(
    "resample",
    "Tensor image, Tensor flow, Tensor? offset, str mode, str padding",
    check=_check,
    forward=_gather,
    backward=_resample_backward,
    twin=reference.resample,
    fallback=_fallback.resample,
)

SPLAT = Op(
    "splat",
    "Tensor image, Tensor flow",
    check=lambda image, flow: _check(image, flow, None, *_SPLAT),
    forward=lambda kernels, image, flow: _scatter(kernels, image, image, flow, None, *_SPLAT),
    backward=_splat_backward,
    twin=lambda image, flow: reference.scatter(image, flow, None, image.shape[2:], *_SPLAT),
)
