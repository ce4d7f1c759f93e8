"""Options and checks that the commands share."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor
from tqdm import tqdm

import flowrecon as fr

# The readers report what is wrong with a path, so click need not look.
PATH = click.Path(path_type=Path, readable=False)


def _parse_device(context: click.Context, option: click.Parameter, name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except Exception as error:  # each kind of device fails with an exception of its own
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise click.BadParameter(f"torch cannot use {name!r}: {cause}.") from None
    return device


device_option = click.option(
    "--device",
    metavar="NAME",
    default="cpu",
    show_default=True,
    callback=_parse_device,
    help="Where to compute, such as cuda or cuda:1.",
)
force_option = click.option("-f", "--force", is_flag=True, help="Replace files that exist.")


def backend_on(device: torch.device) -> str:
    """The backend's name. Asking early brings its warning or error out before any work."""
    try:
        return fr.active_backend(device)
    except RuntimeError as error:
        raise ValueError(f"FLOWRECON_BACKEND is native, but {error}") from None


def check_output(path: Path, suffixes: Collection[str], force: bool) -> None:
    """Require that a file can be written at ``path``, and may be."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, but a file's name is needed.")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the extension must be one of {', '.join(suffixes)}.")
    if path.exists() and not force:
        raise ValueError(f"{path} exists. Pass --force to replace it.")
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise ValueError(f"{path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"{path}: the folder {folder} is not writable.")


def check_same_size(name: object, tensor: Tensor, other_name: object, other: Tensor) -> None:
    if tensor.shape[1:] != other.shape[1:]:
        size, other_size = (f"{t.shape[2]}x{t.shape[1]}" for t in (tensor, other))
        raise ValueError(f"{name} is {size}, but {other_name} is {other_size}.")


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on standard error, if that is a terminal."""
    return tqdm(items, disable=None, leave=False, dynamic_ncols=True, **options)


@contextmanager
def fitting_bar() -> Iterator[Callable[[float], object]]:
    """Yield a ``progress`` for `fit_flow`."""
    layout = "Fitting {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with progress_bar(total=1000, bar_format=layout) as bar:
        yield lambda done: bar.update(round(1000 * done) - bar.n)
