"""The script of each pass, the check of its tensors, and the op that plays it for the dispatcher.

A plain call plays a script itself. The op is for whatever must see the pass as one operator, such
as a dispatch mode or compiled autograd. It has no gradient, and no stored program names it.
"""

import functools
import math
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._native import Kernels, loader, torch_state
from flowrecon._native.op import define
from flowrecon.objective._fused import cpu, cuda
from flowrecon.objective._fused.plan import Indices, Plan
from flowrecon.objective._fused.script import Script

LABEL = "flowrecon::_step"
_PLANS = weakref.WeakValueDictionary[str, Plan]()


@functools.lru_cache(maxsize=1024)
def forward(plan: Plan, early: Indices = ()) -> Script:
    """A CPU also finds the gradients of the ``early`` flows."""
    _PLANS[plan.key] = plan
    if plan.setting.is_cuda:
        return cuda.forward(plan)
    return cpu.forward(plan, plan.gradients(early, range(len(plan.terms))))


@functools.lru_cache(maxsize=1024)
def backward(plan: Plan, flows: Indices, terms: Indices, recompute: bool = True) -> Script:
    """Its results are the gradients of these flows from these terms."""
    if plan.setting.is_cuda:
        return cuda.backward(plan, flows, plan.gradients(flows, terms))
    return cpu.backward(plan, flows, plan.gradients(flows, terms), recompute)


def fits(plan: Plan, names: tuple[str, ...], tensors: Sequence[Tensor]) -> bool:
    """Whether the kernels can take these tensors under these names."""
    return _fits(plan, names, tuple([(t.shape, t.stride(), t.dtype, t.device) for t in tensors]))


@functools.lru_cache(maxsize=1024)
def _fits(plan: Plan, names: tuple[str, ...], layouts: tuple[Any, ...]) -> bool:
    first, _, floating, device = layouts[0]
    for name, (shape, stride, dtype, place) in zip(names, layouts, strict=True):
        wanted = (1,) if name == "step" else (*first[:1], *plan.shapes[name])
        wanted_dtype = torch.int64 if name in ("step", "offset") else floating
        if (shape, dtype, place) != (wanted, wanted_dtype, device) or 0 in shape:
            return False
        # The kernels index a sample with 32 bits.
        span = sum((size - 1) * step for size, step in zip(shape[1:], stride[1:], strict=True))
        if max(span, math.prod(shape[1:])) >= checks.MAX_PIXELS:
            return False
        if name == "sums" and span != math.prod(shape[1:]) - 1:
            return False
    return floating in (torch.float32, torch.float64)


def is_traced() -> bool:
    """Whether ``make_fx`` is recording. Its graph may be stored, or differentiated."""
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return tracer is not None and tracer.get_proxy_mode() is not None


def _script(key: str, flows: Sequence[int], terms: Sequence[int]) -> Script:
    if (plan := _PLANS.get(key)) is None:
        raise ValueError(f"{LABEL} cannot be stored. Use torch.export or make_fx for a graph.")
    return backward(plan, tuple(flows), tuple(terms)) if flows else forward(plan)


def _play(tensors: list[Tensor], names: str, scales: list[float], *which: Any) -> list[Tensor]:
    script, listed = _script(*which), tuple(names.split())
    library: Any = loader.find(tensors[0].device.type)
    if not fits(script.plan, listed, tensors) or any(map(torch_state.overruns_storage, tensors)):
        raise ValueError(f"{LABEL} got tensors that do not fit its plan.")
    if isinstance(library, str) or library.is_cuda != script.plan.setting.is_cuda:
        raise ValueError(f"{LABEL} lacks the kernels that its plan was made for.")
    return script.play(library, dict(zip(listed, tensors, strict=True)), scales)


def _allocate(tensors: list[Tensor], names: str, scales: list[float], *which: Any) -> list[Tensor]:
    return _script(*which).play(Kernels(), dict(zip(names.split(), tensors, strict=True)), scales)


# Without flows it is the forward pass.
_ARGUMENTS = "Tensor[] tensors, str names, float[] scales, str plan, int[] flows, int[] terms"
STEP = define("_step", f"({_ARGUMENTS}) -> Tensor[]", _play, _allocate)
