"""Networks in files that later releases open too."""

import inspect
import re
import shlex
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowrecon._core.checks import check_kind, plain
from flowrecon._core.modules import unwrapped
from flowrecon.io.atomic import atomic_path
from flowrecon.io.paths import StrPath, as_path
from flowrecon.models import _ptlflow, _published, registry
from flowrecon.models._fitting import fill
from flowrecon.models._reading import read_saved
from flowrecon.models._shared import build_for_loading
from flowrecon.models._wrong_model import model_error
from flowrecon.models.adapter import Adapted
from flowrecon.models.factory import is_factory
from flowrecon.models.raft import RAFT
from flowrecon.network import expect_rgb

# A file's format is this and the name of its network's class.
_PREFIX = "flowrecon.models."
# The format of any other network's file, which holds its weights but cannot build it.
_WEIGHTS = "flowrecon.weights"
# Raise this when stored weights change their names or their meaning, and convert older files.
_VERSION = 1


def save_checkpoint(
    path: StrPath, model: nn.Module, extra: Mapping[str, Any] | None = None
) -> None:
    """Write a network's options and weights, whole or not at all.

    Args:
        path: The file, which is replaced if it exists.
        model: One of flowrecon's networks, without a ``DataParallel`` or compiled wrapper. No file
            can rebuild a subclass, or a network with changed layers, hooks or mixed dtypes. So only
            its weights are kept, and :func:`load_checkpoint` needs such a network to put them in.
        extra: Anything else to keep, such as an optimizer's ``state_dict()``: tensors, Python
            numbers and strings, in dicts, lists and tuples.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_checkpoint(f"{folder}/net.pt", fr.models.PWCNet("small"), {"step": 7})
        ...     model, extra = load_checkpoint(f"{folder}/net.pt")
        >>> model.size, extra
        ('small', {'step': 7})
    """
    if registry.class_of(model) is None:
        wanted = f"flowrecon's own, a {' or a '.join(registry.classes())}"
        raise model_error(
            model, wanted, "For any other network, save its state_dict() with torch.save."
        )
    save_network(path, model, extra or {})


def save_network(
    path: StrPath, network: nn.Module, extra: Mapping[str, Any], factory: str | None = None
) -> None:
    """As `save_checkpoint`, but for any network.

    The name of the ``factory`` that built it serves only to tell the user what to pass.
    """
    contents = {"version": _VERSION, "weights": network.state_dict(), "extra": dict(extra)}
    if is_plain(network):
        kind = type(network)
        contents |= {"format": _PREFIX + kind.__name__, "options": _options(network, kind)}
    else:
        contents |= {"format": _WEIGHTS, "network": registry.name_of(network), "factory": factory}
        contents |= {"adapter": _habits(network), **_ptlflow.settings(network)}
    _write(path, contents)


def _habits(network: nn.Module) -> str | None:
    """The options of an adapter under which the same weights would silently give other flows."""
    if not isinstance(network, Adapted):
        return None
    return f"scale={tuple(map(float, network.scale))} and units={network.units!r}"


def is_plain(network: nn.Module) -> bool:
    """Whether it is one of flowrecon's, exactly as a checkpoint would build it."""
    if (kind := registry.class_of(network)) is not type(network):
        return False
    rebuilt = build_for_loading(kind, _options(network, kind))
    if any(map(_differs, network.modules(), rebuilt.modules())):
        return False
    weights = network.state_dict()
    if _shapes(weights) != _shapes(rebuilt.state_dict()):
        return False
    return len({value.dtype for value in weights.values() if value.is_floating_point()}) == 1


def _options(model: nn.Module, kind: type[nn.Module]) -> dict[str, Any]:
    return {name: plain(getattr(model, name)) for name in inspect.signature(kind).parameters}


def _write(path: StrPath, contents: dict[str, Any]) -> None:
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


def load_checkpoint(path: StrPath, network: nn.Module | None = None) -> tuple[Any, dict[str, Any]]:
    """Read what :func:`save_checkpoint` or a run wrote. No code in the file is run or imported.

    Args:
        path: The file.
        network: One to load the weights into. A file needs this if it was saved from a network
            that is not flowrecon's, or that was changed.

    Returns:
        That network, or else the one that the file describes, on the CPU and in the dtype in which
        it was saved; and ``extra``.

    Raises:
        ValueError: If the file is damaged, is something else, or needs a later release, or if its
            weights do not fit ``network``.
    """
    path = as_path("path", path)
    return _unpack(path, _checked(path, read_saved(path)), network)


def load_network(
    path: StrPath, network: nn.Module | None = None
) -> tuple[nn.Module, dict[str, Any]]:
    """As `load_checkpoint`, but a published RAFT file opens too, or the state dict of ``network``.

    Those have no ``extra``.
    """
    path = as_path("path", path)
    contents = read_saved(path, _published.SAFE_CLASSES)
    if _is_ours(contents) or (network is None and not _published.find(contents)):
        return _unpack(path, _checked(path, contents), network)
    if network is not None:
        fill(unwrapped(network), path, contents)
        return network, {}
    return RAFT.from_published(path), {}


def read_extra(path: Path) -> dict[str, Any]:
    """The ``extra`` of a checkpoint of any network."""
    return dict(_checked(path, read_saved(path))["extra"])


def replace_extra(path: Path, extra: Mapping[str, Any]) -> None:
    _write(path, _checked(path, read_saved(path)) | {"extra": dict(extra)})


def _is_ours(contents: Any) -> bool:
    return isinstance(contents, dict) and str(contents.get("format")) in (*_kinds(), _WEIGHTS)


def _kinds() -> dict[str, type[nn.Module]]:
    """Each of flowrecon's networks by the format of its files."""
    return {_PREFIX + name: kind for name, kind in registry.classes().items()}


def _checked(path: Path, contents: Any) -> dict[str, Any]:
    if not _is_ours(contents):
        hint = " If it holds a state dict, name its network too: --network, or load(path, network)."
        hint = " It opens with RAFT.from_published." if _published.find(contents) else hint
        raise ValueError(f"{path}: not a file that flowrecon.models.save_checkpoint wrote.{hint}")
    if contents.get("version") != _VERSION:
        raise ValueError(
            f"{path}: the checkpoint has format version {contents.get('version')!r}, but this "
            f"release reads version {_VERSION}. Upgrade flowrecon."
        )
    if not isinstance(contents.get("extra"), dict):
        raise ValueError(f"{path}: the checkpoint is damaged, since it has no extra.")
    return contents


def _unpack(
    path: Path, contents: dict[str, Any], network: nn.Module | None
) -> tuple[Any, dict[str, Any]]:
    check_kind("network", network, nn.Module | None, "an nn.Module")
    own = _build(path, contents, kind) if (kind := _kinds().get(contents["format"])) else None
    if network is not None:
        _check_adapter(path, contents, unwrapped(network))
        fill(unwrapped(network), path, contents, own)
        if own is None and contents.get("adapter") is None:
            expect_rgb(unwrapped(network))
    elif own is None:
        raise ValueError(_needs_network(path, contents))
    return own if network is None else network, dict(contents["extra"])


def _check_adapter(path: Path, contents: dict[str, Any], network: nn.Module) -> None:
    """Another project's RAFT has other keys, and takes the same weights at its own scale."""
    stored, given = contents.get("adapter"), _habits(network)
    if not (stored and given) or stored == given:
        return
    if list(contents.get("weights", ())) == list(network.state_dict()):
        raise ValueError(
            f"{path} holds weights that were trained with {stored}, but the network's adapter "
            f"has {given}. To change those on purpose, load the weights before you call adapt."
        )


def _needs_network(path: Path, contents: dict[str, Any]) -> str:
    """The file's names are shown only if they have the form of names."""
    name, factory = str(contents.get("network")), str(contents.get("factory"))
    option = "--network package.module:factory, which names a function that returns it"
    if is_factory(factory) and factory.isprintable():
        option = f"--network {shlex.quote(factory)}, as its run did, if you trust that code"
    name = name if re.fullmatch(r"[\w.-]+", name) else "network"
    return (
        f"{path} holds only the weights of a {name}, and "
        f"flowrecon imports nothing that a file names. Pass {option}. From Python, pass the "
        "network itself, as in flowrecon.models.load(path, network)."
    )


def _build(path: Path, contents: dict[str, Any], kind: type[nn.Module]) -> nn.Module:
    try:
        model = build_for_loading(kind, contents["options"])
        model.to(next(iter(contents["weights"].values())).dtype)
        model.load_state_dict(contents["weights"])
        return model
    except (AttributeError, KeyError, RuntimeError, StopIteration, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: the checkpoint's contents do not make a {kind.__name__}."
        ) from error


def _shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def _differs(part: nn.Module, fresh: nn.Module) -> bool:
    """Whether the class, the layers' names, the options, ``forward`` or its hooks differ."""
    ours = vars(part)
    for name, value in vars(fresh).items():
        is_option = name != "training" and isinstance(value, (int, float, str, tuple))
        if (is_option or "forward" in name) and ours.get(name, value) != value:
            return True
    layers = [[name for name, _ in module.named_children()] for module in (part, fresh)]
    return type(part) is not type(fresh) or layers[0] != layers[1] or "forward" in ours
