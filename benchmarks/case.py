"""What a case is: inputs, and contestants that compute the same thing from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Shape = tuple[int, int, int, int]
Kind = Literal["ours", "eager", "compiled", "other"]


@dataclass(frozen=True)
class Setting:
    device: str
    threads: int
    frames: Shape
    features: Shape  # of the warped feature map
    costs: Shape  # of the cost volume's inputs
    seconds: float  # spent on timing each case, unless its least rounds take longer
    compile: bool = True
    peers: bool = True
    memory: bool = True
    build: str = "best"  # of the CPU kernels


def as_tensors(result: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


@dataclass(frozen=True)
class Contestant:
    """One way to compute a case.

    Attributes:
        kind: ``"eager"`` peers run in torch as they are, with gradients; ``"other"`` ones do not.
        function: Takes the problem's inputs.
        read: Turns what a step returns into tensors to compare. It is not timed.
        twin: Our function for the same formula, where this one's differs from the case's.
        tolerance: Replaces the problem's.
        needs: A module without which the contestant is left out.
    """

    name: str
    kind: Kind
    function: Callable[..., Any]
    read: Callable[[Any], list[Tensor]] = as_tensors
    twin: Callable[..., Tensor] | None = None
    tolerance: float | None = None
    needs: str | None = None

    @property
    def installed(self) -> bool:
        return self.needs is None or find_spec(self.needs) is not None


def ours(function: Callable[..., Any]) -> Contestant:
    return Contestant("flowrecon", "ours", function)


def compiled(
    function: Callable[..., Any], setting: Setting, name: str = "torch.compile"
) -> list[Contestant]:
    """``torch.compile`` of a peer, as one graph for fixed shapes, if the setting wants it."""
    if not setting.compile:
        return []
    fused = torch.compile(function, fullgraph=True, dynamic=False)
    return [Contestant(name, "compiled", fused)]


class Work(NamedTuple):
    """What a kernel cannot avoid; ``counts`` counts it."""

    bytes: int
    operations: int


@dataclass
class Problem:
    """A case, built. The first contestant is ours.

    A step is a contestant's function, then the gradient of every input that requires one.
    """

    inputs: Sequence[Tensor]
    contestants: Sequence[Contestant]
    work: Work | None = None
    tolerance: float = 1e-3
    _upstream: dict[tuple[torch.Size, ...], list[Tensor]] = field(default_factory=dict, init=False)

    def step(self, function: Callable[..., Any]) -> Any:
        result = function(*self.inputs)
        wanted = [tensor for tensor in self.inputs if tensor.requires_grad]
        if not wanted:
            return result
        outputs = as_tensors(result)
        shapes = tuple(output.shape for output in outputs)
        if shapes not in self._upstream:
            self._upstream[shapes] = [torch.rand_like(output) + 0.5 for output in outputs]
        upstream = self._upstream[shapes]
        return [*outputs, *torch.autograd.grad(outputs, wanted, upstream, materialize_grads=True)]


class Case(NamedTuple):
    name: str  # "suite/case"
    title: str
    build: Callable[[Setting], Problem]
    memory: bool = False  # whether its peak memory is measured too
