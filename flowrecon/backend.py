"""Chooses what runs an op: the native kernels, the kornia fallback or the reference twin."""

import os
import platform
import warnings
from importlib import metadata
from typing import Any

import torch

from flowrecon._core.checks import check_choice
from flowrecon._native import Op, library, loader, torch_state

_NAMES = ("auto", "native", "kornia", "reference")

# Process-wide, because the threads of nn.DataParallel inherit no context.
_requested = os.environ.get("FLOWRECON_BACKEND", "").strip().lower() or "auto"
_warned: set[str] = set()


class use_backend:
    """Choose the backend for the whole process, until the end of the ``with`` block if any.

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
        global _requested
        check_choice("name", name, _NAMES)
        if name == "native" and isinstance(loader.find("cpu"), str):
            _resolve(name, "cuda" if torch.cuda.is_available() else "cpu")
        self._previous, _requested = _requested, name

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        global _requested
        _requested = self._previous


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
    if name == "reference" or torch_state.needs_standard_operators(tensors):
        return call.twin()
    return op.native(call, args, tensors) if name == "native" else call.fallback()


def info() -> dict[str, str]:
    """Versions, what runs on each kind of device, and why not the kernels if they do not.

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
