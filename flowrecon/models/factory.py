"""A user's own network: built by the function that they name, and brought to the contract."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from flowrecon._core.foreign import origin_of
from flowrecon._core.modules import unwrapped
from flowrecon.models import _ptlflow
from flowrecon.models.adapter import adapt

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_NAME = re.compile(rf"(?:{_DOTTED}|.+\.py):{_DOTTED}")


def is_factory(name: str) -> bool:
    """Whether this is ``package.module:factory``, ``file.py:factory`` or ``ptlflow:MODEL``."""
    return bool(_NAME.fullmatch(name))


def conforming(network: nn.Module) -> nn.Module:
    """The network without its wrappers, and adapted if it is torchvision's or ptlflow's."""
    network = unwrapped(network)
    return adapt(network) if origin_of(network) else network


def build(name: str) -> nn.Module:
    """Import a function and call it. ``name`` must come from the user, and never from a file."""
    if not is_factory(name):
        raise ValueError(f"{name!r} must name a function as package.module:factory.")
    module, _, function = name.rpartition(":")
    if module == "ptlflow":
        return adapt(_ptlflow.package().get_model(function))
    file = Path(module).expanduser().absolute() if module.endswith(".py") else None
    with _searching(file.parent if file else Path.cwd()):
        imported = _import_file(file) if file else importlib.import_module(module)
        network = _function(name, imported, function)()
    if not isinstance(network, nn.Module):
        raise ValueError(f"{name} must return an nn.Module, but returned {type(network).__name__}.")
    return conforming(network)


@contextmanager
def _searching(folder: Path) -> Iterator[None]:
    """Import from this folder first. Afterwards it comes last, for a network's late imports."""
    sys.path.insert(0, place := str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(place)
        if place not in sys.path:
            sys.path.append(place)


def _import_file(file: Path) -> ModuleType:
    """Python knows a module by its name alone, so it may answer with another file's."""
    file.stat()  # so that a missing file is called missing
    imported = importlib.import_module(file.stem)
    origin = getattr(imported, "__file__", None)
    if not origin or Path(origin).resolve() != file.resolve():
        raise ValueError(
            f"{file} cannot be imported, since the name {file.stem} already stands for "
            f"{origin or 'a module of Python'}. Rename the file."
        )
    return imported


def _function(name: str, imported: ModuleType, function: str) -> Callable[[], Any]:
    found: Any = imported
    for part in function.split("."):
        found = getattr(found, part, None)
    if not callable(found) or isinstance(found, nn.Module):
        where = getattr(imported, "__file__", None) or imported.__name__
        raise ValueError(f"{name}: {where} has no function {function} that returns the network.")
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise ValueError(f"{name} is called without arguments, but is {error}.") from None
    return found
