"""Chooses what runs an op: the native kernels, the kornia fallback or the reference twin."""

import os
import platform
import warnings
from collections.abc import Callable
from contextlib import ContextDecorator
from importlib import metadata
from typing import Any, TypeVar

import torch

from flowrecon._core.checks import check_choice
from flowrecon._core.precision import savable
from flowrecon._native import Op, library, loader, torch_state

_Function = TypeVar("_Function", bound=Callable[..., Any])
_NAMES = ("auto", "native", "kornia", "reference")

# Process-wide, because the threads of nn.DataParallel inherit no context.
_requested = _default = os.environ.get("FLOWRECON_BACKEND", "").strip().lower() or "auto"
# The last one holds. Each is an object, and whether it was entered or only made.
_choices: list[tuple["use_backend", bool]] = []
_warned: set[str] = set()


class use_backend(ContextDecorator):
    """Choose the backend for the whole process, until the end of the ``with`` block if any.

    The object may be entered any number of times. As a decorator, it holds during each call.

    Args:
        name: ``"native"``, ``"kornia"``, ``"reference"``, or ``"auto"`` for the native kernels
            where they run and kornia elsewhere. ``FLOWRECON_BACKEND`` sets the default.

    Raises:
        RuntimeError: If ``"native"`` cannot run at all, or later, on a tensor's device.

    Example:
        >>> with fr.use_backend("reference"):
        ...     fr.active_backend("cpu")
        'reference'
    """

    def __init__(self, name: str) -> None:
        check_choice("name", name, _NAMES)
        if name == "native" and isinstance(loader.find("cpu"), str):
            _resolve(name, "cpu" if isinstance(loader.find("cuda"), str) else "cuda")
        self._name = name
        _choose([*_choices, (self, False)])

    def __enter__(self) -> None:
        _choose([*self._others(), (self, True)])

    def __exit__(self, *exception: object) -> None:
        # This undoes the choices made inside the block too, but not another thread's open block.
        earlier, later = list(_choices), _choices[:0]
        while earlier:
            choice, entered = earlier.pop()
            if entered and choice is self:
                return _choose(earlier + later)
            later = [(choice, True), *later] if entered else later
        return _choose(self._others())

    def __call__(self, function: _Function) -> _Function:
        _choose(self._others())
        return super().__call__(function)

    def _others(self) -> list[tuple["use_backend", bool]]:
        """The choices without the one that making this object was."""
        return [(choice, entered) for choice, entered in _choices if entered or choice is not self]


def _choose(choices: list[tuple[use_backend, bool]]) -> None:
    global _choices, _requested
    _choices, _requested = choices, choices[-1][0]._name if choices else _default


def active_backend(device: torch.device | str = "cpu") -> str:
    """What runs tensors on ``device``: ``"native"``, ``"kornia"`` or ``"reference"``."""
    return _resolve(_requested, torch.device(device).type)


@torch_state.constant_when_compiled
def _resolve(requested: str, device_type: str) -> str:
    if requested not in ("auto", "native"):
        check_choice("FLOWRECON_BACKEND", requested, _NAMES)
        return requested
    if device_type == "meta":
        return "reference"
    found = loader.find(device_type)
    if not isinstance(found, str):
        return "native"
    problem = f"flowrecon's native kernels cannot run on {device_type}: {found}."
    if requested == "native":
        raise RuntimeError(problem)
    if device_type not in _warned:
        _warned.add(device_type)
        warnings.warn(f"{problem} Using the slower kornia backend.", RuntimeWarning, stacklevel=4)
    return "kornia"


def run(op: Op, *args: Any) -> Any:
    """Check the arguments, and run ``op`` on the backend of their device."""
    call, tensors = op.call(*args), op.tensors(args)
    call.check()
    name = _resolve(_requested, "cpu" if tensors[0].is_cpu else tensors[0].device.type)
    standard = torch_state.needs_standard_operators(tensors)
    if name == "native" and not standard:
        return op.native(call, args, tensors)
    call = op.call(*map(savable, args))
    return call.fallback() if name == "kornia" and not standard else call.twin()


def info() -> dict[str, str]:
    """Versions, what runs on each kind of device, and why not the kernels if they do not.

    It does not start CUDA in this process, so workers that are forked later can still use it.

    Example:
        >>> sorted(fr.info())
        ['backend', 'cpu', 'cuda', 'flowrecon', 'platform', 'python', 'threads', 'torch']
    """
    check_choice("FLOWRECON_BACKEND", _requested, _NAMES)
    parallel_for, openmp = library.thread_pool()
    pool = "torch's pool" if parallel_for else "torch's OpenMP runtime"
    threads = f"{torch.get_num_threads()}, from {pool}"
    return {
        "flowrecon": next((d.version for d in metadata.distributions(name="flowrecon")), "unknown"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "backend": _requested,
        "cpu": _describe("cpu"),
        "cuda": _describe("cuda"),
        "threads": threads if parallel_for or openmp else "1, since this torch lends none",
    }


def _describe(device_type: str) -> str:
    found = loader.find(device_type)
    return f"no kernels: {found}" if isinstance(found, str) else f"native ({found.variant})"
