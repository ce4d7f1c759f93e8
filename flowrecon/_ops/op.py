"""Joins an op's kernels to autograd, to ``torch.ops`` and to its plain-torch twin."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from flowrecon._checks import check_same_shape, check_tensor
from flowrecon._native import loader, torch_state
from flowrecon._native.library import Tensors

_NAMESPACE = torch.library.Library("flowrecon", "DEF")

Needs = Sequence[bool]
Gradients = tuple[Tensor | None, Tensor | None]
Anticipated = tuple[Any, Callable[[Tensor], Gradients]]


class Kernels(Protocol):
    """What an op needs of a library."""

    is_cuda: bool

    def launch(
        self,
        name: str,
        inputs: Tensors,
        outputs: Tensors,
        integers: Sequence[int] = (),
        reals: Sequence[float] = (),
    ) -> None: ...


class _NoKernels:
    """With this for a library, an op only allocates: that is its fake kernel."""

    is_cuda = False

    def launch(self, *args: Any, **kwargs: Any) -> None:
        pass


def _library(tensor: Tensor) -> Kernels | str:
    return loader.find("cpu" if tensor.is_cpu else tensor.device.type)


def _first(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else result


class Op:
    """An op whose first result is differentiable in its first two arguments.

    Args:
        name: Registered as ``torch.ops.flowrecon.<name>`` and ``<name>_backward``.
        arguments: The schema of the arguments, tensors first.
        returns: The schema of the results.
        check: Takes the arguments, and raises for any that the kernels could not survive.
        forward: Takes a library and the arguments.
        backward: Takes a library, the first result's gradient, which of the two gradients
            are needed, and the arguments.
        twin: Takes the arguments, and computes the same in plain torch.
        fallback: What the kornia backend runs, if not the twin.
        learnable: How many of the first two arguments the kernels differentiate. If the other
            is a tensor that needs a gradient, the twin runs.
        linear: Whether the gradient needs nothing of the tensors but their shapes.
        anticipate: Takes what ``backward`` does but the gradient. Returns the results, and a
            function that turns their gradient into the arguments' once; or ``None`` if that would
            save nothing.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        returns: str = "Tensor",
        *,
        check: Callable[..., None],
        forward: Callable[..., Any],
        backward: Callable[..., Gradients],
        twin: Callable[..., Any],
        fallback: Callable[..., Any] | None = None,
        learnable: int = 2,
        linear: bool = False,
        anticipate: Callable[..., Anticipated | None] | None = None,
    ) -> None:
        self.name, self.learnable = name, learnable
        self.linear, self.anticipate = linear, anticipate
        self.tensor_count = arguments.count("Tensor")
        self.check, self.forward, self.backward = check, forward, backward
        self.twin, self.fallback = twin, fallback or twin

        self.registered = _register(name, f"({arguments}) -> {returns}", self._checked_forward)
        self.registered_backward = _register(
            f"{name}_backward",
            f"(Tensor grad, bool[2] needs, {arguments}) -> Tensor[]",
            self._checked_backward,
        )
        _NAMESPACE.impl(name, self._differentiable, "Autograd")
        _NAMESPACE.impl(name, twin, "FuncTorchBatchedDecomposition")
        _NAMESPACE.impl(f"{name}_backward", self._differentiable_backward, "Autograd")

    def native(self, *args: Any) -> Any:
        """Run the kernels on checked arguments, by the shortest way that is right."""
        if torch.compiler.is_compiling():
            return self.registered(*args)
        tensors = args[: self.tensor_count]
        if not torch_state.may_skip_dispatcher(tensors):
            return self.registered(*args)
        # The dispatcher would cost more than the kernel does on a coarse level.
        library = _library(args[0])
        if _wants_gradient(tensors):
            return self._with_gradients(library, *args)
        return self.forward(library, *args)

    def _with_gradients(self, library: Kernels | str | None, *args: Any) -> Any:
        count = self.tensor_count
        if self.learnable < 2 <= count and _wants_gradient(args[1:2]):
            return self.twin(*args)
        return _apply((self, library, args[count:]), *args[:count])

    def twin_backward(self, grad: Tensor, needs: Needs, *args: Any) -> Gradients:
        """The twin's gradients, themselves differentiable if gradients are enabled."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases keep the two gradients apart where one argument was computed from the other.
            pair = [_alias(arg) if need else arg for arg, need in zip(args, needs, strict=False)]
            result = _first(self.twin(*pair, *args[2:]))
        wanted = [arg for arg, need in zip(pair, needs, strict=True) if need]
        found = torch.autograd.grad(
            result, wanted, grad, create_graph=create_graph, materialize_grads=True
        )
        return _spread(found, needs)

    def _check_forward(self, *args: Any) -> None:
        self.check(*args)
        self._check_memory(*args[: self.tensor_count])

    def _check_backward(self, grad: Tensor, needs: Needs, *args: Any) -> None:
        result = _first(self._checked_forward(_NoKernels(), *args))
        check_tensor("grad", grad)
        check_same_shape("grad", grad, "the result", result)
        self._check_memory(grad)
        if grad.dtype != result.dtype:
            raise TypeError(f"grad must be {result.dtype}, like the result, but is {grad.dtype}.")
        if len(needs) != 2 or (needs[1] and (args[1] is None or self.learnable < 2)):
            raise ValueError(
                f"needs must be two flags, set only where there can be a gradient, but is {needs}."
            )

    def _check_memory(self, *tensors: Tensor | None) -> None:
        for tensor in tensors:
            if tensor is not None and torch_state.overruns_storage(tensor):
                raise ValueError(f"{self.name} got a tensor whose storage is too small for it.")

    def _checked_forward(self, library: Kernels | str, *args: Any) -> Any:
        self._check_forward(*args)
        # An exported program may run where the kernels are missing.
        return self.twin(*args) if isinstance(library, str) else self.forward(library, *args)

    def _checked_backward(
        self, library: Kernels | str, grad: Tensor, needs: Needs, *args: Any
    ) -> list[Tensor]:
        self._check_backward(grad, needs, *args)
        if isinstance(library, str):
            raise RuntimeError(f"{self.name}_backward needs the native kernels, but {library}.")
        if not any(needs):
            return []
        return [g for g in self.backward(library, grad, needs, *args) if g is not None]

    def _differentiable(self, *args: Any) -> Any:
        if torch_state.is_transformed() or isinstance(_library(args[0]), str):
            self._check_forward(*args)
            return self.twin(*args)
        if _wants_gradient(args[: self.tensor_count]):
            # Inside the node, gradients are off, and a constant that asks for one would pass.
            self._check_forward(*args)
            return self._with_gradients(None, *args)
        with torch_state.below_autograd():
            return self.registered(*args)

    def _differentiable_backward(self, grad: Tensor, needs: Needs, *args: Any) -> list[Tensor]:
        tensors = (grad, *args[: self.tensor_count])
        if any(needs) and (torch_state.is_transformed() or _wants_gradient(tensors)):
            self._check_backward(grad, needs, *args)
            return [g for g in self.twin_backward(grad, needs, *args) if g is not None]
        with torch_state.below_autograd():
            return self.registered_backward(grad, needs, *args)


def _register(name: str, schema: str, function: Callable[..., Any]) -> Callable[..., Any]:
    _NAMESPACE.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _NAMESPACE.impl(
        name, lambda *args: function(_library(args[0]), *args), "CompositeExplicitAutograd"
    )
    torch.library.register_fake(
        f"flowrecon::{name}", lambda *args: function(_NoKernels(), *args), lib=_NAMESPACE
    )
    return getattr(torch.ops.flowrecon, name).default


def _wants_gradient(tensors: Tensors) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def _alias(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def _spread(found: Sequence[Tensor], needs: Needs) -> Gradients:
    return found[0] if needs[0] else None, found[-1] if needs[1] else None


class _Node(torch.autograd.Function):
    """Saves the inputs and nothing else. Without a library it goes through the dispatcher.

    An op that anticipates its gradients holds them, until the first backward hands them on.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, Kernels | None, Any], *tensors: Tensor | None) -> Any:
        op, library, options = call
        early = None
        if library is None:
            with torch_state.below_autograd():
                result = op.registered(*tensors, *options)
        else:
            if op.anticipate and not torch_state.manages_saved_tensors():
                early = op.anticipate(library, _needs(ctx), *tensors, *options)
            result = early[0] if early else op.forward(library, *tensors, *options)
        if op.linear:
            tensors = tuple(t if t is None else t.new_zeros(()).expand_as(t) for t in tensors)
        ctx.save_for_backward(*tensors)
        ctx.call, ctx.finish = call, early and early[1]
        if type(result) is tuple:
            ctx.mark_non_differentiable(*result[1:])
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        op, library, options = ctx.call
        tensors, needs = ctx.saved_tensors, _needs(ctx)
        if torch.compiler.is_compiling():  # compiled autograd, after an eager forward
            gradients = _spread(op.registered_backward(grad, needs, *tensors, *options), needs)
        elif (
            torch.is_grad_enabled() or torch_state.is_transformed() or torch_state.is_batched(grad)
        ):
            gradients = op.twin_backward(grad, needs, *tensors, *options)
        elif library is None or not torch_state.may_skip_dispatcher((grad,)):
            gradients = _spread(op.registered_backward(grad, needs, *tensors, *options), needs)
        elif finish := vars(ctx).pop("finish", None):
            gradients = finish(grad)
        else:
            gradients = op.backward(library, grad, needs, *tensors, *options)
        return (None, *gradients, None)[: 1 + len(tensors)]


def _needs(ctx: Any) -> Needs:
    return (*ctx.needs_input_grad, False)[1:3]


_apply = torch_state.bare_apply(_Node)
