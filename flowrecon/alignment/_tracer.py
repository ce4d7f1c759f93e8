"""Watches every torch call of a forward pass and keeps a state for every tensor."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, resolve_name

from flowrecon.alignment import _merges, _shapes, _windows
from flowrecon.alignment._layout import Call, CannotFollow, Layout, Lost, State, tensors_in

_RULES = {
    name: rule
    for rule, names in (_windows.NAMES | _shapes.NAMES).items()
    for rank in (1, 2, 3)  # as in conv1d, conv2d and conv3d
    for name in names.replace("{}", str(rank)).split()
}
_FILLED = {f"{name}_like" for name in ("zeros", "ones", "full", "rand", "randn", "randint")}
_FILLED |= {"new_zeros", "new_ones", "new_full"}
_REFILLED = {"zero_", "fill_", "bernoulli_", "normal_", "uniform_"}
_UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "new"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
# These read only the shape, dtype or device of their second tensor.
_LIKE_OTHER = {"to", "type_as", "view_as", "reshape_as", "expand_as"}

_UNSEEN = Lost(
    "it depends on a tensor that no torch call was seen to make, as from NumPy, TorchScript, an "
    "extension or another thread. If that tensor is a constant, register it as a buffer"
)


def _names(func: Any) -> tuple[str, str]:
    """The name that selects a rule, and the name that people know."""
    name = getattr(func, "__name__", str(func))
    if name in ("__get__", "__set__"):
        attribute = getattr(func.__self__, "__name__", "attribute")
        return attribute if name == "__get__" else f"{attribute}=", f"torch.Tensor.{attribute}"
    full = resolve_name(func) or name
    if "." in full and not full.startswith("torch."):
        # A registered operator may share its short name with a function of torch.
        return (f"torch.ops.{full}",) * 2
    return name, full


class Tracer(TorchFunctionMode):
    def __init__(self, module: nn.Module, tolerance: float) -> None:
        super().__init__()
        self._tolerance = tolerance
        self._paths = {id(part): path for path, part in module.named_modules()}
        # Holding the tensors keeps their ids from being used again.
        self._seen: dict[int, tuple[Tensor, State]] = {}
        for part in module.modules():
            for constant in tensors_in([vars(part), list(part.buffers(recurse=False))]):
                self.record(constant, Layout())

    def state(self, tensor: Tensor) -> State:
        if id(tensor) in self._seen:
            return self._seen[id(tensor)][1]
        return Layout() if isinstance(tensor, nn.Parameter) else _UNSEEN

    def record(self, tensor: Tensor, state: State) -> None:
        self._seen[id(tensor)] = tensor, state

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name, label = _names(func)
        call = Call(name, args, kwargs, list(tensors_in(result)), self.state, self._tolerance)
        if name in ("__setitem__", "data="):
            call = replace(call, outputs=[call.input])
        elif result is None and name.startswith("torch.ops."):
            call = replace(call, outputs=call.operands)
        elif name in ("data_ptr", "numpy") and self.state(call.input) == Layout():
            # Foreign code can now fill this constant with anything.
            self._write(call.input, self._lost(label, "it hands memory to other code"), label)
        if call.outputs:
            for tensor, state in zip(call.outputs, self._states(call, label), strict=True):
                self._write(tensor, state, label)
        return result

    def _states(self, call: Call, label: str) -> list[State]:
        found: State | list[Layout]
        try:
            found = self._follow(call)
        except CannotFollow as error:
            found = self._lost(label, str(error))
        if isinstance(found, Layout) and len(found.axes) < 2 and call.name not in _FILLED:
            before = [s for s in map(self.state, call.operands) if isinstance(s, Layout)]
            if any(len(layout.axes) > len(found.axes) for layout in before):
                found = replace(found, pooled_by=self._where(label))
            else:
                found = replace(found, pooled_by=max((s.pooled_by for s in before), default=""))
        return list(found) if isinstance(found, list) else [found] * len(call.outputs)

    def _follow(self, call: Call) -> State | list[Layout]:
        name, operands = call.name, call.operands
        if name in _FILLED:
            return Layout()
        if name in _REFILLED:
            # Blanking a border through a view must leave the rest of the tensor its map.
            before = self.state(call.input)
            return before if isinstance(before, Layout) else Layout()
        if name in _UNFILLED:
            raise CannotFollow("its memory is filled later, in pieces or by other code")
        if name in _FROM_DATA:
            data = call.get(name == "new_tensor", "data", "obj")
            return self.state(data) if isinstance(data, Tensor) else _UNSEEN
        if name in _LIKE_OTHER:
            operands = operands[:1]

        states = [self.state(operand) for operand in operands]
        lost = next((state for state in states if isinstance(state, Lost)), None)
        located = [
            t for t, s in zip(operands, states, strict=True) if isinstance(s, Layout) and s.axes
        ]
        if not located:
            return lost or Layout()
        if _merges.is_elementwise(call):
            return _merges.elementwise(call)
        if name in _merges.JOINS:
            return _merges.join(call)
        if name != "__setitem__" and name not in _RULES:
            raise CannotFollow("there is no rule for it")

        first = self.state(call.input)
        if isinstance(first, Lost):
            return first
        if name == "__setitem__":
            return _merges.assign(call, first)
        if len(located) > 1 or located[0] is not call.input:
            raise CannotFollow("an argument other than its first holds the example's pixels")
        return _RULES[name](call, first)

    def _write(self, tensor: Tensor, state: State, label: str) -> None:
        """Record a state. If that changes a known tensor, the views of its memory are lost."""
        if id(tensor) in self._seen and _position(state) != _position(self.state(tensor)):
            lost = self._lost(label, "it changes, in place, memory that another tensor shares")
            for other, _ in list(self._seen.values()):
                if _shares_memory(tensor, other):
                    self.record(other, state if isinstance(state, Lost) else lost)
        self.record(tensor, state)

    def _lost(self, label: str, reason: str) -> Lost:
        return Lost(f"cannot follow {self._where(label)}: {reason}")

    def _where(self, label: str) -> str:
        """The call's name with the submodule and the line that made it."""
        path = line = ""
        frame = inspect.currentframe()
        while frame and not path:
            origin, code = frame.f_globals.get("__name__", ""), frame.f_code
            if origin == f"{__package__}._follow":
                break
            if origin.startswith("flowrecon.") and not origin.startswith(str(__package__)):
                # Of our own functions, only the outermost is one that the caller knows.
                line = f" (within {origin}.{code.co_qualname})"
            elif not line and not origin.startswith(("torch.", str(__package__))):
                line = f" ({Path(code.co_filename).name}:{frame.f_lineno})"
            path = self._paths.get(id(frame.f_locals.get("self")), "")
            frame = frame.f_back
        return label + (f" in submodule '{path}'" if path else "") + line


def _position(state: State) -> object:
    if isinstance(state, Lost):
        return None
    return [axis and replace(axis, lowest_scale=axis.scale) for axis in (state.y, state.x)]


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.layout == b.layout == torch.strided and a.untyped_storage() is b.untyped_storage()
