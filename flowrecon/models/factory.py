"""A user's own network: built by the function that they name, and brought to the contract."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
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
    folder = Path.cwd()
    if module.endswith(".py"):
        file = Path(module).expanduser()
        file.stat()  # so that a missing file is called missing
        folder, module = file.absolute().parent, file.stem
    with _searching(folder):
        network = _function(name, module, function)()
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


def _function(name: str, module: str, function: str) -> Callable[[], Any]:
    imported = importlib.import_module(module)
    found: Any = imported
    for part in function.split("."):
        found = getattr(found, part, None)
    if not callable(found) or isinstance(found, nn.Module):
        where = getattr(imported, "__file__", None) or module
        raise ValueError(f"{name}: {where} has no function {function} that returns the network.")
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise ValueError(f"{name} is called without arguments, but is {error}.") from None
    return found
