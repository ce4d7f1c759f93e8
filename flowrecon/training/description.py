"""Describes a network or a loss in plain text, so that a run can tell whether it has changed."""

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from functools import cache, partial
from numbers import Real
from typing import Any

from torch import Tensor, nn

from flowrecon._core.checks import plain

Description = dict[str, dict[str, str]]

# A larger tensor is no option, but a table of the module's own.
_MOST_NUMBERS = 16


def describe(module: nn.Module) -> Description:
    """The ``parts``, which are each layer's class and each weight's shape, and the ``options``.

    An option is an attribute that is named after an argument of its layer's constructor. Other
    attributes may be caches or counters. The code of ``forward`` is not described.
    """
    parts: dict[str, str] = {}
    options: dict[str, str] = {}
    for path, layer in module.named_modules():
        kind: type = type(layer)
        parts[path or "class"] = kind.__name__
        for name in _arguments(kind):
            if hasattr(layer, name):
                options.update(_options(f"{path}.{name}".lstrip("."), getattr(layer, name)))
    for path, weight in module.named_parameters():
        parts[path] = (
            f"{'of' if weight.requires_grad else 'frozen, of'} shape {tuple(weight.shape)}"
        )
    return {"parts": parts, "options": options}


def difference(stored: Description, found: Description) -> str | None:
    """The first difference, as a clause. An option that a later release has added is none."""
    for kind in ("parts", "options"):
        old, new = stored[kind], found[kind]
        for name in old | new:
            counts = kind == "parts" or (name in old and name in new)
            if counts and old.get(name) != new.get(name):
                was, now = (side.get(name, "absent") for side in (old, new))
                return f"its {name} was {was}, and is now {now}"
    return None


def short_hash(description: Description) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


@cache
def _arguments(kind: type) -> list[str]:
    """The names that its constructors take, and ``iterations``, which an adapter adds."""
    constructors = (vars(base).get("__init__") for base in kind.__mro__)
    signatures = map(inspect.signature, filter(inspect.isfunction, constructors))
    return sorted({"iterations"}.union(*(signature.parameters for signature in signatures)))


def _options(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, nn.Module)):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _options(f"{name}.{key}", part)
    elif not isinstance(value, (nn.Module, nn.Parameter)):
        yield name, _text(value)


def _text(value: Any) -> str:
    """Unlike ``repr``, it holds no address, and is the same for 1 and 1.0."""
    value = plain(value)
    if isinstance(value, Tensor) and value.numel() <= _MOST_NUMBERS:
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, partial):
        return _text(value.func) + _text([*value.args, *sorted(value.keywords.items())])
    if value is None or isinstance(value, (bool, str)):
        return repr(value)
    if isinstance(value, Real):
        return repr(float(value)).removesuffix(".0")
    return getattr(value, "__name__", type(value).__name__)
