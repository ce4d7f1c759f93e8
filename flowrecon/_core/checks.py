"""Argument checks. They read shapes, dtypes and devices, never values, so none waits for a GPU.

The checks of numbers and sequences return them as Python's own types, and callers go on with
those: a NumPy number would wrap or round in its narrow type, as in ``np.uint8(19) ** 2``.
"""

import math
from collections.abc import Collection, Sequence, ValuesView
from numbers import Integral, Real
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.compiler import is_compiling

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_DENSE = torch.strided

# The kernels index within one plane in 32 bits, and between planes in 64.
MAX_SIDE = 2**24
MAX_PIXELS = 2**31 - 1
# Up to this many rows and columns, a small level cannot be told from an image with channels last.
_SMALL_SIDE = 16
# The largest numbers that float32 holds, and that it can square.
MAX_FACTOR = torch.finfo(torch.float32).max
MAX_SQUARED = math.sqrt(MAX_FACTOR)


def check_kind(name: str, value: object, kinds: Any, wanted: str, advice: str = "") -> None:
    """Require an instance of ``kinds``. ``wanted`` says in words what that is."""
    if not isinstance(value, kinds):
        raise TypeError(f"{name} must be {wanted}, but got {type(value).__name__}.{advice}")


def check_tensor(name: str, value: object, floating: bool = False) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, but got {type(value).__name__}.")
    if value.layout is not _DENSE or value.is_nested:
        kind = "nested" if value.is_nested else value.layout
        raise TypeError(f"{name} must be a dense tensor, but is {kind}.")
    if floating and value.dtype not in FLOATS:
        scale = " / 255" if value.dtype == torch.uint8 else ""
        raise TypeError(
            f"{name} must be float16, bfloat16, float32 or float64, but got {value.dtype}. "
            f"Convert it with {name}.float(){scale}."
        )


def check_floating(name: str, tensor: Tensor) -> None:
    check_tensor(name, tensor, True)


def check_image(name: str, image: Tensor, channels: int | None = None) -> None:
    """Require a floating-point ``(N, C, H, W)`` tensor within the size limits."""
    check_tensor(name, image, True)
    shape = image.shape
    if len(shape) != 4 or (channels and shape[1] != channels):
        hint = " Use .permute(0, 3, 1, 2)." if len(shape) == 4 and shape[3] == channels else ""
        raise ValueError(
            f"{name} must have shape (N, {channels or 'C'}, H, W), but got {tuple(shape)}.{hint}"
        )
    _check_limits(name, shape[2], shape[3])


def check_channels_first(name: str, image: Tensor, channels: Sequence[int] = (1, 3, 4)) -> None:
    """Refuse what can only be ``(N, H, W, C)``, with one of these numbers of channels.

    A window would slide over its channels, and give a wrong result without any other error.
    """
    check_tensor(name, image)
    if image.dim() != 4 or torch.jit.is_tracing():
        return
    _, height, width, last = image.shape
    # A test of a symbolic size would narrow the shapes that an exported program accepts.
    if any(isinstance(side, torch.SymInt) for side in (height, width, last)):
        return
    if height > _SMALL_SIDE and any(last == count for count in channels) and width > _SMALL_SIDE:
        raise ValueError(
            f"{name} must have shape (N, C, H, W), but {tuple(image.shape)} looks like "
            f"(N, H, W, C). Use {name}.permute(0, 3, 1, 2). If it is a narrow map of many "
            f"channels, use {name}.transpose(2, 3)."
        )


def check_flow(name: str, flow: Tensor) -> None:
    check_image(name, flow, 2)


def unbatched(flow: Tensor, **others: Tensor | None) -> list[Any] | None:
    """Add a batch of one to all arguments if the flow is ``(2, H, W)``. Otherwise give ``None``."""
    check_floating("flow", flow)
    if flow.dim() != 3:
        return None
    if flow.shape[0] != 2:
        shape = tuple(flow.shape)
        raise ValueError(f"flow must have shape (2, H, W) or (N, 2, H, W), but got {shape}.")
    for name, tensor in others.items():
        if isinstance(tensor, Tensor) and tensor.dim() != 3:
            shape = tuple(tensor.shape)
            raise ValueError(f"{name} must have shape (C, H, W), like flow, but got {shape}.")
    return [t[None] if isinstance(t, Tensor) else t for t in (flow, *others.values())]


def check_pixels(name: str, image: Tensor, purpose: str) -> None:
    if image.shape[2] == 0 or image.shape[3] == 0:
        raise ValueError(f"{name} must have pixels to {purpose}, but is {tuple(image.shape)}.")


def _check_limits(name: str, height: int, width: int) -> None:
    # A bound on symbolic sizes would narrow the shapes that an exported program accepts.
    # The registered ops check again when it runs.
    if is_compiling():
        return
    if height > MAX_SIDE or width > MAX_SIDE or height * width > MAX_PIXELS:
        raise ValueError(
            f"{name} is {height}x{width}, but the limit is {MAX_SIDE:,} pixels a side and "
            f"{MAX_PIXELS:,} pixels a frame."
        )


def check_same_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{name} must be on the device of {other_name}, {other.device}, "
            f"but is on {tensor.device}."
        )


def check_same_batch(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    """Require the batch size and the device of ``other``."""
    if tensor.shape[0] != other.shape[0]:
        raise ValueError(
            f"{name} must have the batch size of {other_name}, {other.shape[0]}, but has "
            f"{tensor.shape[0]}. Batches do not broadcast."
        )
    check_same_device(name, tensor, other_name, other)


def check_same_frame(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    """Require the batch size, height, width and device of ``other``; channels may differ."""
    ours, theirs = tensor.shape, other.shape
    if ours[0] != theirs[0] or ours[2] != theirs[2] or ours[3] != theirs[3]:
        check_same_batch(name, tensor, other_name, other)
        raise ValueError(
            f"{name} must have the height and width of {other_name}, {tuple(theirs[2:])}, "
            f"but has {tuple(ours[2:])}."
        )
    check_same_device(name, tensor, other_name, other)


def check_same_size(name: object, tensor: Tensor, other_name: object, other: Tensor) -> None:
    """Require the same height and width of two things that were read from files."""
    if tensor.shape[-2:] != other.shape[-2:]:
        size, other_size = (f"{t.shape[-1]}x{t.shape[-2]}" for t in (tensor, other))
        raise ValueError(f"{name} is {size}, but {other_name} is {other_size}.")


def check_same_shape(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    """Require the shape and the device of ``other``."""
    if tensor.shape != other.shape:
        raise ValueError(
            f"{name} must have the shape of {other_name}, {tuple(other.shape)}, "
            f"but has {tuple(tensor.shape)}."
        )
    check_same_device(name, tensor, other_name, other)


def check_pair(
    x: Tensor, y: Tensor, names: tuple[str, str] = ("x", "y"), channels: int | None = None
) -> None:
    """Require two images, or with ``channels=2`` two flows, of one shape on one device."""
    check_image(names[0], x, channels)
    check_image(names[1], y, channels)
    check_same_shape(names[1], y, names[0], x)


def check_mask(name: str, mask: Tensor | None, like: Tensor) -> None:
    """Require ``None``, or a constant bool or float ``(N, 1, H, W)`` that fits ``like``."""
    if mask is None:
        return
    check_tensor(name, mask)
    if mask.dtype != torch.bool and mask.dtype not in FLOATS:
        raise TypeError(
            f"{name} must be bool or floating point, but got {mask.dtype}. "
            f"Convert it with {name}.bool()."
        )
    expected = (like.shape[0], 1, like.shape[2], like.shape[3])
    if mask.shape != expected:
        raise ValueError(f"{name} must have shape {expected}, but got {tuple(mask.shape)}.")
    check_same_device(name, mask, "the tensor that it masks", like)
    if mask.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, but masks are constants. Pass {name}.detach(), or "
            'multiply the map from reduction="none" by it.'
        )


def check_offset(offset: Tensor, flow: Tensor) -> None:
    check_tensor("offset", offset)
    if offset.dtype == torch.bool or offset.is_complex():
        raise TypeError(f"offset must hold integers or floats, but got {offset.dtype}.")
    if offset.shape != (flow.shape[0], 2):
        raise ValueError(
            f"offset must have shape ({flow.shape[0]}, 2), x first, but got {tuple(offset.shape)}."
        )
    check_same_device("offset", offset, "flow", flow)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}, but got {value!r}.")


def check_overrides(overrides: Collection[str], known: Collection[str]) -> None:
    for option in overrides:
        if option not in known:
            raise TypeError(f"An override must be one of {list(known)}, but got {option!r}.")


def is_concrete(tensor: Tensor) -> bool:
    """Whether code may branch on its sizes: nothing is recording a graph for other calls."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and not (
        is_compiling() or torch.jit.is_tracing()
    )


def plain(value: Any) -> Any:
    """A NumPy number as a Python number, and anything else as it is."""
    if not isinstance(value, numpy.generic):
        return value
    return float(value) if isinstance(value, numpy.floating) else value.item()


def items(values: Any) -> tuple[Any, ...] | None:
    """The items of any sequence, such as a configuration's list or an array; otherwise ``None``."""
    if isinstance(values, (tuple, list)):
        return tuple(values)
    if isinstance(values, numpy.ndarray):
        return tuple(values) if values.ndim else None
    return tuple(values) if isinstance(values, Sequence) and not isinstance(values, str) else None


def check_two(name: str, values: Any, wanted: str) -> tuple[Any, ...]:
    """Require a sequence of two items. ``wanted`` says in words what they are."""
    if (pair := items(values)) is None or len(pair) != 2:
        raise TypeError(f"{name} must be {wanted}, but got {values!r}.")
    return pair


def check_integer(name: str, value: int, minimum: int, maximum: int | None = None) -> int:
    if type(value) is not int:
        if isinstance(value, Tensor) and torch.jit.is_tracing():  # which makes sizes tensors
            return value
        if isinstance(value, bool) or not isinstance(value, (torch.SymInt, Integral)):
            raise TypeError(f"{name} must be an integer, but got {value!r}.")
        value = plain(value)
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but got {value}.")
    if maximum is not None and value > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, but got {value}.")
    return value


def check_number(name: str, value: float, *, allow_zero: bool = False) -> float:
    """Require a finite number above zero, or from zero on."""
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, (int, torch.SymFloat, Real)):
            raise TypeError(f"{name} must be a Python number, but got {type(value).__name__}.")
        value = plain(value)
    if not (0 < value < math.inf or (allow_zero and value == 0)):
        bound = "at least 0" if allow_zero else "above 0"
        raise ValueError(f"{name} must be finite and {bound}, but got {value}.")
    return value


def check_in_float32(name: str, value: float, limit: float, *tensors: Tensor | None) -> None:
    """Refuse a setting that would overflow, unless the tensors are computed in float64."""
    if value > limit and not any(t is not None and t.dtype == torch.float64 for t in tensors):
        raise ValueError(f"{name} must be at most {limit:.2g} in float32, but got {value:g}.")


def check_weights(name: str, values: Sequence[float]) -> tuple[float, ...]:
    """Require a sequence of numbers from zero on, and at least one."""
    weights = tuple(values) if isinstance(values, ValuesView) else items(values)
    if not weights:
        raise TypeError(f"{name} must be a sequence of weights, but got {values!r}.")
    return tuple(
        [float(check_number(f"{name}[{i}]", w, allow_zero=True)) for i, w in enumerate(weights)]
    )


def check_size(name: str, size: Sequence[int]) -> tuple[int, int]:
    """Require a ``(height, width)`` of positive integers."""
    height, width = check_two(name, size, "(height, width)")
    height, width = check_integer(f"{name}[0]", height, 1), check_integer(f"{name}[1]", width, 1)
    _check_limits(name, height, width)
    return height, width
