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
_requested = os.environ.get("FLOWRECON_BACKEND", "").strip().lower() or "auto"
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
        # The constructor sets the backend, so that a bare call works. The first block undoes that.
        self._name, self._previous, self._unused = name, [_choose(name)], True

    def __enter__(self) -> None:
        previous = _choose(self._name)
        if not self._unused:
            self._previous.append(previous)
        self._unused = False

    def __exit__(self, *exception: object) -> None:
        _choose(self._previous.pop())

    def __call__(self, function: _Function) -> _Function:
        if self._unused:
            with self:
                pass
        return super().__call__(function)


def _choose(name: str) -> str:
    """Set the backend, and return the previous one."""
    global _requested
    previous, _requested = _requested, name
    return previous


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
    call, tensors = op.call(*args), args[: op.count]
    call.check()
    kind = "cpu" if tensors[0].is_cpu else tensors[0].device.type
    name = _resolve(_requested, kind)
    standard = torch_state.needs_standard_operators(tensors)
    if name == "native" and not standard:
        return op.native(kind, call, args, tensors)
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
        "threads": threads if parallel_for or openmp else "1, as this torch shares no pool",
    }


def _describe(device_type: str) -> str:
    found = loader.find(device_type)
    return f"no kernels: {found}" if isinstance(found, str) else f"native ({found.variant})"
