"""Keeps a run's folder to that run: no other file is replaced, and no second run enters."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowrecon.io.atomic import clear_partials
from flowrecon.io.lock import locked
from flowrecon.models.runs.folder import BEST, CURVE, LAST, LOG, START, VERDICT

_LOCK = ".train.lock"
_PICTURE = re.compile(r"step(\d{7,})\.jpg")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. If it is new and nothing gets written, it is removed again."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder / _LOCK):
            yield
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()


def check_unused(folder: Path) -> None:
    """Refuse a folder without a run that has a file of a run's names."""
    if taken := sorted(path.name for path in folder.glob("*") if _is_ours(path.name.lower())):
        raise ValueError(
            f"{folder} has a {taken[0]}, but no {LAST} to go on from. Choose another folder."
        )


def check_holds_none(folder: Path, inputs: Iterable[Path]) -> None:
    """A run's pictures would replace frames in its folder, or be taken for frames."""
    real = Path(os.path.realpath(folder))
    for path in inputs:
        # A link counts where it lies, and where it leads.
        if real in (Path(os.path.realpath(path.parent)), Path(os.path.realpath(path)).parent):
            raise ValueError(f"{folder} holds the input {path}. Choose another folder for the run.")


def clear(folder: Path, step: int) -> None:
    """Remove what a stopped run wrote after its checkpoint of this step."""
    clear_partials(folder, _is_ours)
    for path in list(folder.iterdir()):
        picture = _PICTURE.fullmatch(path.name)
        is_later = picture and int(picture[1]) > step
        if is_later or (not step and _is_ours(path.name) and path.name != LAST):
            path.unlink()


def _is_ours(name: str) -> bool:
    return name in (BEST, CURVE, LAST, LOG, START, VERDICT) or bool(_PICTURE.fullmatch(name))
