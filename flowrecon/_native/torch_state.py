"""What torch is doing around the current call. These questions have no public answers."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_Function = TypeVar("_Function", bound=Callable[..., object])

_ORDINARY = (Tensor, nn.Parameter)

below_autograd = torch._C._AutoDispatchBelowAutograd


def constant_when_compiled(function: _Function) -> _Function:
    """``torch.compiler.assume_constant_result``, without its second of imports."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_transformed() -> bool:
    """Whether a ``torch.func`` transform or forward-mode differentiation is under way."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def needs_standard_operators() -> bool:
    """Whether what is watching this call understands torch's own operators only."""
    if torch.compiler.is_compiling():
        return is_transformed() or torch.onnx.is_in_onnx_export()
    return is_transformed() or torch._C._is_tracing()


def is_batched(tensor: Tensor) -> bool:
    """Whether this is one of the gradients of ``autograd.grad(is_grads_batched=True)``."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def may_skip_dispatcher(tensors: Iterable[Tensor | None]) -> bool:
    """Whether these are plain memory, and nothing is waiting to see the operator."""
    if torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled():
        return False
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) not in _ORDINARY or not torch._C._has_storage(tensor):
            return False
        # The dispatcher writes these out. The gradient of sgn, for one, is a lazy zero.
        if tensor.is_neg() or tensor._is_zerotensor():
            return False
    return True


def manages_saved_tensors() -> bool:
    """Whether hooks are watching what autograd saves, as under checkpointing or offloading."""
    if top := getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None):
        return top(False) is not None
    try:  # Older torch tells only by refusing to disable hooks that are in use.
        with torch.autograd.graph.disable_saved_tensors_hooks("in use"):
            return False
    except RuntimeError:
        return True


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """``function.apply`` without the wrapper that serves ``torch.func``, which costs 5 µs."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def overruns_storage(tensor: Tensor) -> bool:
    """Whether the memory behind this view has been freed or shrunk."""
    if type(tensor) not in _ORDINARY or not torch._C._has_storage(tensor) or 0 in tensor.shape:
        return False
    last = int(tensor.storage_offset())
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        last += (size - 1) * stride
    return (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes()


def current_stream(device_index: int) -> int:
    """The handle of torch's current CUDA stream, without building a ``Stream`` for it."""
    return torch._C._cuda_getCurrentRawStream(device_index)


def extension_path() -> str:
    """The shared object through which torch's own symbols resolve."""
    return torch._C.__file__
