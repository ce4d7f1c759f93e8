"""What torch is doing around the current call.

Each private name of torch is looked up once, here. If a release drops one, a public route takes
its place, which may be slower but gives the same results.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

_Function = TypeVar("_Function", bound=Callable[..., object])
_ORDINARY = (Tensor, nn.Parameter)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def _private(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        return None


class _Probe(torch.autograd.Function):
    forward = staticmethod(lambda ctx: None)


def _probe_for_transforms() -> bool:
    try:  # A transform refuses a Function that has no setup_context.
        return not is_compiling() and bool(_Probe.apply())
    except RuntimeError:
        return True


below_autograd = _private("_C._AutoDispatchBelowAutograd")
is_profiling = _private("_C._autograd._profiler_enabled") or (lambda: True)
extension_path = _private("_C.__file__") or next(
    Path(torch.__file__).parent.glob("lib/libtorch_cpu.*"), ""
)
current_stream = _private("_C._cuda_getCurrentRawStream") or (
    lambda index: torch.cuda.current_stream(index).cuda_stream
)
# The number of the running backward pass, or -1 if none is known to run.
current_backward_pass = _private("_C._current_graph_task_id") or (lambda: -1)
_dispatch_modes = _private("_C._len_torch_dispatch_stack") or (lambda: True)
_in_transform = _private("_C._are_functorch_transforms_active") or _probe_for_transforms
_is_tracing = _private("_C._is_tracing") or torch.jit.is_tracing
_has_dual_level = _private("autograd.forward_ad._current_level") is not None
_saved_tensor_hooks = _private("_C._autograd._top_saved_tensors_default_hooks")
_has_bare_apply = _private("_C._FunctionBase") is not None
_has_use_count = hasattr(Tensor, "_use_count") and hasattr(Tensor, "_fix_weakref")
# The documentation of `default_collate` names this table as the way to extend it.
_collate_rules = _private("utils.data._utils.collate.default_collate_fn_map")


def constant_when_compiled(function: _Function) -> _Function:
    """Do what ``torch.compiler.assume_constant_result`` does, without its second of imports."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def collate_with(kind: type, rule: Callable[..., object]) -> None:
    """Tell `DataLoader` how to stack this type. Without the table, torch's own rules apply."""
    if _collate_rules is not None:
        _collate_rules[kind] = rule


def may_have_compiled() -> bool:
    """Nothing is compiled before the compiler is imported."""
    return "torch._dynamo" in sys.modules


def may_be_exporting() -> bool:
    """Whether ``torch.export`` is tracing, or torch is too old to tell."""
    # In some releases is_exporting() is True under torch.compile too (pytorch#176347).
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return getattr(torch.compiler, "is_exporting", lambda: True)() if flag is None else bool(flag)


def decompose_under_vmap(library: torch.library.Library, name: str, twin: Callable) -> None:
    with contextlib.suppress(RuntimeError):  # Without this dispatch key, vmap loops.
        library.impl(name, twin, "FuncTorchBatchedDecomposition")


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """``function.apply`` without the wrapper that serves ``torch.func``, which costs 5 µs."""
    return (super(torch.autograd.Function, function) if _has_bare_apply else function).apply  # type: ignore


def is_transformed(tensors: Sequence[Any]) -> bool:
    """Whether a ``torch.func`` transform or forward-mode differentiation is under way."""
    if _has_dual_level:
        return forward_ad._current_level >= 0 or _in_transform()
    duals = (forward_ad.unpack_dual(tensor) for tensor in tensors if tensor is not None)
    return _in_transform() or any(dual.tangent is not None for dual in duals)


def is_batched(tensor: Tensor) -> bool:
    """Whether this is one of the gradients of ``autograd.grad(is_grads_batched=True)``."""
    return type(tensor) is Tensor and _memory(tensor) is None


def needs_standard_operators(tensors: Sequence[Any]) -> bool:
    """Whether a transform or tracer is active that understands only torch's own operators."""
    if is_compiling():
        return is_transformed(tensors) or torch.onnx.is_in_onnx_export()
    return is_transformed(tensors) or _is_tracing()


def may_pass_autograd(tensors: Sequence[Any]) -> bool:
    """Whether a registered op can hand this call on to its kernels."""
    return below_autograd is not None and not is_transformed(tensors)


def may_skip_dispatcher(tensors: Sequence[Tensor | None]) -> bool:
    """Whether these are plain memory, and no mode or subclass needs to see the operator."""
    if _dispatch_modes() or has_torch_function(tensors):
        return False
    for t in tensors:
        # The dispatcher writes out lazy negations, and lazy zeros such as the gradient of sgn.
        if t is not None and (type(t) not in _ORDINARY or t.is_neg() or not _memory(t)):
            return False
    return True


def are_ordinary(tensors: Sequence[Tensor]) -> bool:
    """Whether none is of a subclass, such as a fake tensor."""
    return all(type(tensor) in _ORDINARY for tensor in tensors)


def runs_only_forward(module: nn.Module) -> bool:
    """Whether calling the module runs its class's ``forward``, and no hook."""
    own, shared = vars(module), vars(nn.modules.module)
    return "forward" not in own and not any(
        own.get(name, True) or shared.get(f"_global{name}", True) for name in _HOOKS
    )


def _memory(tensor: Tensor) -> int | None:
    try:
        return tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return None


def is_held_by_torch(tensor: Tensor) -> bool:
    """Whether torch's C++ is known to hold this tensor, and not only Python."""
    if not _has_use_count:
        return False
    tensor._fix_weakref()  # type: ignore  # or an older torch may leave Python out of the count
    return tensor._use_count() > 1  # type: ignore


def manages_saved_tensors() -> bool:
    """Whether hooks are watching what autograd saves, as under checkpointing or offloading."""
    if _saved_tensor_hooks:
        return _saved_tensor_hooks(False) is not None
    try:  # Otherwise torch tells only by refusing to disable hooks that are in use.
        with torch.autograd.graph.disable_saved_tensors_hooks("in use"):
            return False
    except RuntimeError:
        return True


def overruns_storage(tensor: Tensor) -> bool:
    """Whether the memory behind this view has been freed or shrunk."""
    if type(tensor) not in _ORDINARY or _memory(tensor) is None or 0 in tensor.shape:
        return False
    last = int(tensor.storage_offset())
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        last += (size - 1) * stride
    return (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes()


def lets_processes_leave(join: object) -> bool:
    """Whether a ``Join`` goes on without a process that is out of batches."""
    stops_all = getattr(join, "_throw_on_early_termination", False)
    return getattr(join, "_enable", True) and not stops_all


def is_capturing(tensor: Tensor) -> bool:
    """Whether the tensor's work is being recorded into a CUDA graph, which forbids waiting."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def holds_values(tensor: Tensor) -> bool:
    """Whether the host may read this tensor: it is real, and nothing records or maps the call."""
    if is_compiling() or needs_standard_operators([tensor]) or _dispatch_modes():
        return False
    is_memory = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return is_memory and not tensor.is_meta and not is_capturing(tensor)
