"""Networks in files that later releases open too."""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowrecon._core.checks import plain
from flowrecon.io._guards import StrPath, as_path
from flowrecon.io.atomic import atomic_path
from flowrecon.models.pwcnet import PWCNet

_FORMAT = "flowrecon.models.PWCNet"
# Raise this when stored weights change their names or their meaning, and convert older files.
_VERSION = 1


def save_checkpoint(path: StrPath, model: PWCNet, extra: Mapping[str, Any] | None = None) -> None:
    """Write a network's options and weights, whole or not at all.

    Args:
        path: The file, which is replaced if it exists.
        model: The network itself, without a ``DataParallel`` or compiled wrapper.
        extra: Anything else to keep, such as an optimizer's ``state_dict()``: tensors, Python
            numbers and strings, in dicts, lists and tuples.

    Raises:
        ValueError: If the weights are not a plain network's, as under ``weight_norm``. A subclass
            with the usual weights is saved with a warning, since it loads as a plain ``PWCNet``.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_checkpoint(f"{folder}/net.pt", fr.models.PWCNet("small"), {"step": 7})
        ...     model, extra = load_checkpoint(f"{folder}/net.pt")
        >>> model.size, extra
        ('small', {'step': 7})
    """
    if not isinstance(model, PWCNet):
        raise TypeError(
            f"model must be a PWCNet, but got {type(model).__name__}. Pass it without its wrapper."
        )
    options = {name: getattr(model, name) for name in ("size", "channels", "bidirectional")}
    options = {name: plain(value) for name, value in options.items()}
    _compare(model, _build(options))
    contents = {
        "format": _FORMAT,
        "version": _VERSION,
        "options": options,
        "weights": model.state_dict(),
        "extra": dict(extra or {}),
    }
    with atomic_path(path) as temporary:
        # Given a name, torch would store it, and the temporary one is random.
        with temporary.open("wb") as file:
            torch.save(contents, file)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(temporary):
            raise TypeError(
                "extra must hold only tensors, Python numbers and strings, but needs "
                f"{', '.join(sorted(unsafe))} to be read back."
            )


def load_checkpoint(path: StrPath) -> tuple[PWCNet, dict[str, Any]]:
    """Read what :func:`save_checkpoint` wrote. No code in the file is run.

    Returns:
        The network, on the CPU and in the dtype in which it was saved, and ``extra``.

    Raises:
        ValueError: If the file is damaged, is something else, or needs a later release.
    """
    path = as_path("path", path)
    contents = _read(path)
    if not isinstance(contents, dict) or contents.get("format") != _FORMAT:
        raise ValueError(f"{path}: not a file that flowrecon.models.save_checkpoint wrote.")
    if contents.get("version") != _VERSION:
        raise ValueError(
            f"{path}: the checkpoint has format version {contents.get('version')!r}, but this "
            f"release reads version {_VERSION}. Upgrade flowrecon."
        )
    try:
        model = _build(contents["options"])
        model.to(next(iter(contents["weights"].values())).dtype)
        model.load_state_dict(contents["weights"])
        return model, dict(contents["extra"])
    except (AttributeError, KeyError, RuntimeError, StopIteration, TypeError, ValueError) as error:
        raise ValueError(f"{path}: the checkpoint's contents do not make a PWCNet.") from error


def _build(options: Mapping[str, Any]) -> PWCNet:
    # The initial weights are thrown away, so drawing them must not move the caller's seed.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return PWCNet(**options)


def _compare(model: PWCNet, rebuilt: PWCNet) -> None:
    """Refuse a network that could not be loaded, and warn of one that would load as another."""
    weights, advice = model.state_dict(), "save its state_dict() with torch.save"
    ours, theirs = (
        {(name, getattr(value, "shape", None)) for name, value in state.items()}
        for state in (weights, rebuilt.state_dict())
    )
    if odd := ours ^ theirs:
        raise ValueError(
            f"model's weights are not those of a plain PWCNet: {min(name for name, _ in odd)} "
            f"differs, so load_checkpoint could not read it. Undo weight_norm, pruning or the "
            f"like first, or {advice}."
        )
    altered = any(map(_differs, model.modules(), rebuilt.modules()))
    if altered or len({value.dtype for value in weights.values()}) > 1:
        warnings.warn(
            "model is a subclass, has changed layers or hooks, or mixes dtypes. load_checkpoint "
            "will give a plain PWCNet of one dtype with its weights. To keep it as it is, "
            f"{advice}.",
            stacklevel=3,
        )


def _differs(part: nn.Module, fresh: nn.Module) -> bool:
    """In its class, its layers' names, its options, its ``forward`` or the hooks around that."""
    ours = vars(part)
    for name, value in vars(fresh).items():
        is_option = name != "training" and isinstance(value, (int, float, str, tuple))
        if (is_option or "forward" in name) and ours.get(name, value) != value:
            return True
    layers = [[name for name, _ in module.named_children()] for module in (part, fresh)]
    return type(part) is not type(fresh) or layers[0] != layers[1] or "forward" in ours


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            # torch.load ignores the archive's checksums, and would return altered weights.
            with zipfile.ZipFile(file) as archive:
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(f"Bad checksum for {damaged}")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Damage makes an unpickler raise almost anything.
            raise ValueError(
                f"{path}: not a checkpoint, or a damaged one ({type(error).__name__})."
            ) from error
