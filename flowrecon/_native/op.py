"""Joins an op's kernels to autograd, to ``torch.ops`` and to its plain-torch twin."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.profiler import record_function

from flowrecon._core.checks import check_same_shape, check_tensor
from flowrecon._core.precision import savable
from flowrecon._native import loader, torch_state
from flowrecon._native.call import Call, Gradients, Needs
from flowrecon._native.library import Kernels, Tensors

_NAMESPACE = torch.library.Library("flowrecon", "DEF")
_TYPES: dict[Any, str] = {bool: "bool", int: "int", float: "float", str: "str"}
_TYPES |= {Tensor: "Tensor", Tensor | None: "Tensor?"}
_TYPES |= {Sequence[int]: "int[]", Sequence[float]: "float[]"}
# With these an op only allocates, which is all that tracing needs.
_NO_KERNELS = Kernels()


class Op:
    """Registers a kind of call as ``torch.ops.flowrecon.<name>`` and ``<name>_backward``."""

    def __init__(self, name: str, call: type[Call]) -> None:
        self.call, self.label = call, f"flowrecon::{name}"
        given = {key: each.annotation for key, each in inspect.signature(call).parameters.items()}
        types = {key: _TYPES.get(kind) or kind.__metadata__[0] for key, kind in given.items()}
        self.count = sum(kind.startswith("Tensor") for kind in types.values())
        arguments = ", ".join(f"{kind} {field}" for field, kind in types.items())
        self.registered = _register(
            name, f"({arguments}) -> {call.returns}", self._forward, self._differentiable
        )
        if call.learnable:
            schema = f"(Tensor grad, bool[2] needs, {arguments}) -> Tensor[]"
            self.registered_backward = _register(
                f"{name}_backward", schema, self._backward, self._differentiable_backward
            )
        torch_state.decompose_under_vmap(_NAMESPACE, name, lambda *args: call(*args).twin())
        # The profiler and grad_fn show the name of the class.
        self._apply = torch_state.bare_apply(type(self.label, (_Node,), {}))

    def native(self, kind: str, call: Call, args: Sequence[Any], tensors: Tensors) -> Any:
        """Run the kernels of a kind of device on checked arguments, by the shortest way."""
        if is_compiling() or not torch_state.may_skip_dispatcher(tensors):
            return self.registered(*args)
        # The dispatcher would cost more than the kernel does on a coarse level.
        library: Any = loader.loaded[kind]
        if _wants_gradient(tensors):
            return self._with_gradients(library, call, args, tensors)
        if not torch_state.is_profiling():
            return call.forward(library)
        with record_function(self.label):
            return call.forward(library)

    def _with_gradients(self, library: Any, call: Call, args: Any, tensors: Tensors) -> Any:
        if _wants_gradient(args[call.learnable : self.count]):
            return self.call(*map(savable, args)).twin()
        return self._apply((self, library, call, args), *tensors)

    def twin_backward(self, grad: Tensor, needs: Needs, args: Sequence[Any]) -> list[Tensor]:
        """The needed gradients of the twin, themselves differentiable if gradients are enabled."""
        create_graph, args = torch.is_grad_enabled(), list(args)
        wanted = [index for index, need in enumerate(needs) if need]
        with torch.enable_grad():
            # Aliases keep the gradients apart where one argument was computed from another.
            for i, t in [(index, args[index]) for index in wanted]:
                args[i] = t.view_as(t) if t.requires_grad else t.detach().requires_grad_()
            result = _first(self.call(*args).twin())
        leaves = [args[index] for index in wanted]
        if not result.requires_grad:
            return [torch.zeros_like(leaf) for leaf in leaves]
        options: Any = {"create_graph": create_graph, "materialize_grads": True}
        return list(torch.autograd.grad(result, leaves, grad, **options))

    def _checked(self, args: Sequence[Any]) -> Call:
        call = self.call(*args)
        call.check()
        self._check_memory(args[: self.count])
        return call

    def _checked_backward(self, grad: Tensor, needs: Needs, args: Sequence[Any]) -> Call:
        call = self._checked(args)
        like = _first(call.forward(_NO_KERNELS))
        check_tensor("grad", grad)
        check_same_shape("grad", grad, "the result", like)
        if grad.dtype != like.dtype:
            raise TypeError(f"grad must be {like.dtype}, like the result, not {grad.dtype}.")
        self._check_memory([grad])
        able = [tensor is not None for tensor in args[: call.learnable]]
        able += [False] * (2 - len(able))
        if len(needs) != len(able) or any(map(bool.__gt__, needs, able)):
            raise ValueError(f"needs must be flags that are set within {able}, but is {needs}.")
        return call

    def _check_memory(self, tensors: Tensors) -> None:
        if any(tensor is not None and torch_state.overruns_storage(tensor) for tensor in tensors):
            raise ValueError(f"{self.label} got a tensor whose storage is too small for it.")

    def _forward(self, library: Kernels | str, *args: Any) -> Any:
        # An exported program may run where the kernels are missing.
        call = self._checked(args)
        return call.twin() if isinstance(library, str) else call.forward(library)

    def _backward(self, library: Kernels | str, grad: Any, needs: Needs, *args: Any) -> Gradients:
        call = self._checked_backward(grad, needs, args)
        if isinstance(library, str):
            raise RuntimeError(f"{self.label}_backward needs the native kernels, but {library}.")
        found = call.backward(library, grad, needs) if any(needs) else ()
        return [gradient for gradient in found if gradient is not None]

    def _differentiable(self, *args: Any) -> Any:
        tensors = args[: self.count]
        if not torch_state.may_pass_autograd(tensors) or isinstance(_library(args), str):
            return self._checked([*map(savable, args)]).twin()
        if _wants_gradient(tensors):
            # Inside the node, gradients are off, and a constant that asks for one would pass.
            return self._with_gradients(None, self._checked(args), args, tensors)
        with torch_state.below_autograd():
            return self.registered(*args)

    def _differentiable_backward(self, grad: Any, needs: Needs, *args: Any) -> list[Tensor]:
        tensors = [grad, *args[: self.count]]
        if torch_state.may_pass_autograd(tensors) and not _wants_gradient(tensors):
            with torch_state.below_autograd():
                return self.registered_backward(grad, needs, *args)
        self._checked_backward(grad, needs, args)
        return self.twin_backward(grad, needs, args) if any(needs) else []


def define(name: str, schema: str, run: Callable, allocate: Callable) -> Callable:
    """Register ``torch.ops.flowrecon.<name>``. Tracing calls ``allocate`` in place of ``run``."""
    _NAMESPACE.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _NAMESPACE.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"flowrecon::{name}", allocate, lib=_NAMESPACE)
    return getattr(torch.ops.flowrecon, name).default


def _register(name: str, schema: str, run: Callable, differentiate: Callable) -> Callable:
    op = define(name, schema, lambda *a: run(_library(a), *a), lambda *a: run(_NO_KERNELS, *a))
    _NAMESPACE.impl(name, differentiate, "Autograd")
    return op


def _library(args: Sequence[Any]) -> Kernels | str:
    return loader.find("cpu" if args[0].is_cpu else args[0].device.type)


def _first(results: Any) -> Tensor:
    """The result that has a gradient. Any others are constants."""
    return results if isinstance(results, Tensor) else results[0]


def _wants_gradient(tensors: Tensors) -> bool:
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


class _Node(torch.autograd.Function):
    """Saves the inputs for backward. Without a library it goes through the dispatcher.

    An op that anticipates its gradients holds them, until the first backward hands them on.
    """

    @staticmethod
    def forward(ctx: Any, given: tuple[Op, Kernels | None, Call, Any], *tensors: Any) -> Any:
        op, library, call, args = given
        needs = (*ctx.needs_input_grad[1 : 1 + call.learnable], False)[:2]
        early = None
        if library is None:
            with torch_state.below_autograd():
                results = op.registered(*args)
        else:
            early = call.anticipate(library, needs)
            results = early[0] if early else call.forward(library)
        # Autograd cannot save what was made under inference_mode.
        kept = [t.clone() if t is not None and t.is_inference() else t for t in tensors]
        for index in (unread := call.unread):
            kept[index] = kept[index].new_empty(()).expand_as(kept[index])
        ctx.kept = kept if len(unread) == len(kept) else None
        if ctx.kept is None:
            ctx.save_for_backward(*kept)
        ctx.like = None
        if not isinstance(results, Tensor):
            ctx.like = results[0].shape, results[0].dtype
            ctx.mark_non_differentiable(*results[1:])
            # Autograd would make zeros for the constant results too, each with a launch.
            ctx.set_materialize_grads(False)
        ctx.call = op, library, needs, args[op.count :]
        ctx.finish = early and early[1]
        return results

    @staticmethod
    def backward(ctx: Any, grad: Any, *_: Any) -> tuple[Tensor | None, ...]:
        op, library, needs, options = ctx.call
        tensors = ctx.saved_tensors if ctx.kept is None else ctx.kept
        args = (*tensors, *options)
        finish, ctx.finish = ctx.finish, None
        if grad is None:
            grad = tensors[0].new_zeros(ctx.like[0], dtype=ctx.like[1])
        eager = not is_compiling()  # compiled autograd may follow an eager forward
        plain = eager and not torch.is_grad_enabled() and not torch_state.is_transformed([grad])
        if plain and library is not None and torch_state.may_skip_dispatcher([grad]):
            found = finish(grad) if finish else op.call(*args).backward(library, grad, needs)
            return None, *found, *(None,) * (len(tensors) - len(found))
        if not eager or (plain and not torch_state.is_batched(grad)):
            found = op.registered_backward(grad, needs, *args)
        else:
            found = op.twin_backward(grad, needs, args)
        rest = iter(found)
        return None, *[next(rest) if need else None for need in ctx.needs_input_grad[1:]]
