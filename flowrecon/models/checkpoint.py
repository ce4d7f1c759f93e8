"""Networks in files that later releases open too."""

import inspect
import warnings
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowrecon._core.checks import plain
from flowrecon.io.atomic import atomic_path
from flowrecon.io.paths import StrPath, as_path
from flowrecon.models import _published, registry
from flowrecon.models._reading import read_saved
from flowrecon.models._shared import build_for_loading
from flowrecon.models._wrong_model import model_error
from flowrecon.models.raft import RAFT

# A file's format is this and the name of its network's class.
_PREFIX = "flowrecon.models."
# Raise this when stored weights change their names or their meaning, and convert older files.
_VERSION = 1


def save_checkpoint(
    path: StrPath, model: nn.Module, extra: Mapping[str, Any] | None = None
) -> None:
    """Write a network's options and weights, whole or not at all.

    Args:
        path: The file, which is replaced if it exists.
        model: A ``PWCNet`` or a ``RAFT``, without a ``DataParallel`` or compiled wrapper.
        extra: Anything else to keep, such as an optimizer's ``state_dict()``: tensors, Python
            numbers and strings, in dicts, lists and tuples.

    Raises:
        ValueError: If the weights are not a plain network's, as under ``weight_norm``. A subclass
            with the usual weights is saved with a warning, since it loads as the plain network.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_checkpoint(f"{folder}/net.pt", fr.models.PWCNet("small"), {"step": 7})
        ...     model, extra = load_checkpoint(f"{folder}/net.pt")
        >>> model.size, extra
        ('small', {'step': 7})
    """
    if (kind := registry.class_of(model)) is None:
        wanted = f"flowrecon's own, a {' or a '.join(registry.classes())}"
        raise model_error(
            model, wanted, "For any other network, save its state_dict() with torch.save."
        )
    options = {name: plain(getattr(model, name)) for name in inspect.signature(kind).parameters}
    _compare(model, build_for_loading(kind, options))
    contents = {
        "format": _PREFIX + kind.__name__,
        "version": _VERSION,
        "options": options,
        "weights": model.state_dict(),
        "extra": dict(extra or {}),
    }
    # Given a file, torch would hide a full disk behind an error of its own.
    torch.save(contents, encoded := BytesIO())
    encoded.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(encoded):
        raise TypeError(
            "extra must hold only tensors, Python numbers and strings, but needs "
            f"{', '.join(sorted(unsafe))} to be read back."
        )
    with atomic_path(path) as temporary:
        temporary.write_bytes(encoded.getbuffer())


def load_checkpoint(path: StrPath) -> tuple[Any, dict[str, Any]]:
    """Read what :func:`save_checkpoint` wrote. No code in the file is run.

    Returns:
        The ``PWCNet`` or ``RAFT``, on the CPU and in the dtype in which it was saved, and
        ``extra``.

    Raises:
        ValueError: If the file is damaged, is something else, or needs a later release.
    """
    path = as_path("path", path)
    return _unpack(path, read_saved(path))


def load_network(path: StrPath) -> tuple[nn.Module, dict[str, Any]]:
    """As `load_checkpoint`, but a published RAFT file opens too, and has no ``extra``."""
    path = as_path("path", path)
    contents = read_saved(path, _published.SAFE_CLASSES)
    if _kind(contents) or not _published.find(contents):
        return _unpack(path, contents)
    try:
        return RAFT.from_published(contents), {}
    except ValueError as error:
        raise ValueError(f"{path}: {str(error).removeprefix('weights: ')}") from None


def _kind(contents: Any) -> type[nn.Module] | None:
    formats = {_PREFIX + name: kind for name, kind in registry.classes().items()}
    return formats.get(str(contents.get("format"))) if isinstance(contents, dict) else None


def _unpack(path: Path, contents: Any) -> tuple[Any, dict[str, Any]]:
    if (kind := _kind(contents)) is None:
        hint = " It opens with RAFT.from_published." if _published.find(contents) else ""
        raise ValueError(f"{path}: not a file that flowrecon.models.save_checkpoint wrote.{hint}")
    if contents.get("version") != _VERSION:
        raise ValueError(
            f"{path}: the checkpoint has format version {contents.get('version')!r}, but this "
            f"release reads version {_VERSION}. Upgrade flowrecon."
        )
    try:
        model = build_for_loading(kind, contents["options"])
        model.to(next(iter(contents["weights"].values())).dtype)
        model.load_state_dict(contents["weights"])
        return model, dict(contents["extra"])
    except (AttributeError, KeyError, RuntimeError, StopIteration, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: the checkpoint's contents do not make a {kind.__name__}."
        ) from error


def _compare(model: nn.Module, rebuilt: nn.Module) -> None:
    """Refuse a network that could not be loaded, and warn of one that would load as another."""
    weights, advice = model.state_dict(), "save its state_dict() with torch.save"
    kind = type(rebuilt).__name__
    ours, theirs = (
        {(name, getattr(value, "shape", None)) for name, value in state.items()}
        for state in (weights, rebuilt.state_dict())
    )
    if odd := ours ^ theirs:
        raise ValueError(
            f"model's weights are not those of a plain {kind}: {min(name for name, _ in odd)} "
            f"differs, so load_checkpoint could not read it. Undo weight_norm, pruning or the "
            f"like first, or {advice}."
        )
    altered = any(map(_differs, model.modules(), rebuilt.modules()))
    if altered or len({value.dtype for value in weights.values() if value.is_floating_point()}) > 1:
        warnings.warn(
            "model is a subclass, has changed layers or hooks, or mixes dtypes. load_checkpoint "
            f"will give a plain {kind} of one dtype with its weights. To keep it as it is, "
            f"{advice}.",
            stacklevel=3,
        )


def _differs(part: nn.Module, fresh: nn.Module) -> bool:
    """Whether the class, the layers' names, the options, ``forward`` or its hooks differ."""
    ours = vars(part)
    for name, value in vars(fresh).items():
        is_option = name != "training" and isinstance(value, (int, float, str, tuple))
        if (is_option or "forward" in name) and ours.get(name, value) != value:
            return True
    layers = [[name for name, _ in module.named_children()] for module in (part, fresh)]
    return type(part) is not type(fresh) or layers[0] != layers[1] or "forward" in ours
