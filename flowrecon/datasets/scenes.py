"""Splits a source into scenes: recordings that no pair of frames leaves."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from flowrecon.datasets import _templates, _tree
from flowrecon.datasets._layouts import SPLIT_SPELLINGS, SPLITS
from flowrecon.datasets._tree import Entry, Tree
from flowrecon.io.paths import as_number, in_natural_order, is_picture, split_numbers
from flowrecon.io.recording import Recording, Source
from flowrecon.io.sources import (
    Opened,
    Stack,
    Video,
    has_one_page,
    list_files,
    movies_in,
    open_files,
)

__all__ = ["SPLITS", "SPLIT_SPELLINGS", "Scene", "find_scenes", "is_numbered", "is_still"]


class Scene(NamedTuple):
    """One recording, or one scene of a data set. A pair goes by the index of its first frame.

    Attributes:
        name: The file or folder, for messages.
        folder: What the names of its flows start with: nothing, or a folder with its slash.
        entries: In a data set, where the files of each pair lie. Otherwise empty.
    """

    name: str
    frames: Recording
    folder: str = ""
    entries: Sequence[Entry] = ()

    @property
    def suffix(self) -> str:
        """The usual format of its flows."""
        return self.entries[0].track.suffix if self.entries else ".flo"

    def flow_name(self, index: int) -> str:
        """The name of a pair's flow, without an extension: its truth's, or else a number."""
        return self.folder + (self.entries[index].name if self.entries else f"{index:06}")

    def check_sizes(self, index: int, first: Tensor, second: Tensor) -> None:
        """Require that the two frames of a pair have one size."""
        if first.shape[1:] != second.shape[1:]:
            sizes = f"{tuple(first.shape[1:])} to {tuple(second.shape[1:])}"
            place = f"frame {index + 1} ({self.frames.origin(index + 1).name})"
            raise ValueError(f"{self.name}: the size changes from {sizes} at {place}.")


def is_numbered(stem: str) -> bool:
    """Whether a flow is named as those of a recording are."""
    return bool(re.fullmatch("[0-9]{6,}", stem))


def find_scenes(
    paths: Sequence[Path],
    *,
    benchmark: bool = False,
    split: str | None = None,
    whole: bool = False,
    join: bool = False,
    **reading: Any,
) -> list[Scene]:
    """The scenes of one source, which is one path or the many that a shell made of a pattern.

    Args:
        paths: Videos, stacks, pictures, folders or patterns.
        benchmark: Of a data set, take the pairs that it scores. Otherwise take the forward pairs
            of one camera.
        split: The data set's split. By default the first that is there.
        whole: Without a ``split``, take all of FlyingChairs, whose splits share a folder.
            ``benchmark`` does that too.
        join: All files are parts of one recording.
        reading: The options of `Recording`. Without a ``plane``, each plane is a scene.
    """
    path = paths[0]
    if len(paths) > 1 and all(place.is_dir() for place in paths) and not join:
        places = list(dict.fromkeys(paths))
        options: Any = {"benchmark": benchmark, "split": split, "whole": whole, **reading}
        return [
            scene._replace(folder=folder + scene.folder)
            for place, folder in zip(places, _folders(places), strict=True)
            for scene in find_scenes([place], **options)
        ]
    if lone_folder := len(paths) == 1 and path.is_dir():
        pictures = list(islice(filter(is_picture, path.glob("[!.]*")), 2))
        tree = _tree.recognise(path)
        if tree and not tree.is_one_scene and (tree.holds_frames or len(pictures) < 2):
            if join:
                raise ValueError(
                    f"{path} holds the scenes of {tree.dataset}, which --join would mix."
                )
            return _of_tree(tree, benchmark, split, whole or benchmark, reading)
    if split:
        raise ValueError(f"{path} is not the root of a data set, so it has no {split} split.")
    if lone_folder:
        movies = movies_in(path)
        if not pictures and not movies and (hint := _hint(path)):
            raise ValueError(f"{path} holds no pictures.{hint}")
        if movies and len(pictures) < 2 and all(map(is_still, pictures)):
            return find_scenes(movies, join=join, **reading)
        if movies:
            warnings.warn(
                f"{path} is read as its pictures, without {movies[0].name}. For that, give the "
                f'pattern "{path}/*{movies[0].suffix}".',
                stacklevel=1,
            )
    if len(paths) == 1 and path.exists():
        return scenes_of(str(path), path, reading)
    if len(paths) == 2 and all(map(has_one_page, paths)):
        return scenes_of(f"{path} and {paths[1]}", paths, reading)
    files = _in_order(paths, reading.get("pairs") == "double")
    if join:
        return scenes_of(str(path), files, reading)
    return _of_files(open_files(dict.fromkeys(files)), reading)


def scenes_of(
    name: str, source: Source, reading: Mapping[str, Any], folder: str = ""
) -> list[Scene]:
    """A source as one scene, or as one for each of its planes."""
    planes = Recording.each_plane(source, **reading)
    if len(planes) == 1:
        return [Scene(name, planes[0], folder)]
    return [
        Scene(f"{name}, plane {index}", frames, f"{folder}plane{index}/")
        for index, frames in enumerate(planes)
    ]


def is_still(path: Path) -> bool:
    """Whether a file is one picture, and no video, stack or part of an OME set."""
    return has_one_page(path) and has_one_page(path, plain=False)


def _hint(folder: Path) -> str:
    """What may have been meant by a folder without pictures."""
    if tree := _tree.recognise(folder, by_truth=True):
        frames = tree.root / _templates.example(tree.branches[0].track.frames)
        return f" It holds true flows, and frames such as {frames} were expected."
    if hint := _tree.root_hint(folder):
        return hint
    for path in sorted(folder.glob("[!.]*")):
        if picture := next(filter(is_picture, path.glob("[!.]*")), None):
            return f' For each of its folders, give the pattern "{folder}/*/*{picture.suffix}".'
    return ""


def _of_tree(
    tree: Tree, benchmark: bool, split: str | None, whole: bool, reading: Mapping[str, Any]
) -> list[Scene]:
    branches = tree.choose(split)
    usual = _tree.one_camera(_tree.forward(branches))
    if benchmark:
        # A test split is scored in all of its tracks, though no truth is given.
        withheld = [branch for branch in branches if not branch.track.truth]
        usual = [branch for branch in branches if branch.truths] or withheld or usual
    entries = tree.entries(usual, split, scored=benchmark and not tree.holds_frames)
    if not whole:
        entries = tree.first_split(entries)
    return list(_runs(entries, "", not tree.is_one_pass, reading))


def _runs(
    entries: Sequence[Entry], folder: str, passes: bool, reading: Mapping[str, Any]
) -> Iterator[Scene]:
    """A partial download may have gaps within a scene, and each ends a run."""
    for _, numbered in groupby(enumerate(entries), lambda item: _run_of(*item)):
        run = [entry for _, entry in numbered]
        paths = [run[0].frames[0], *(entry.frames[1] for entry in run)]
        place = folder + run[0].pass_folder * passes
        frames = Recording(paths, **{**reading, "pages": "time", "pairs": "consecutive"})
        yield Scene(str(paths[0].parent), frames, place, run)


def _run_of(index: int, entry: Entry) -> object:
    return entry.track, entry.key.plus(-index * entry.track.step)


def _in_order(paths: Sequence[Path], is_double: bool) -> list[Path]:
    """A shell puts ``f10`` before ``f2``, and ``glob`` scrambles. Any other order was meant."""
    names = [str(path) for path in paths]
    letters = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    folded = [name.casefold() for name in names]
    is_alphabetical = any(keys == sorted(keys) for keys in (names, letters, folded))
    # A list of double frames may jump about on purpose, as in 0, 5, 1, 6.
    if is_alphabetical or (not is_double and _is_scrambled(paths)):
        paths = in_natural_order(paths)
    return [file for path in paths for file in list_files(path)]


def _is_scrambled(paths: Sequence[Path]) -> bool:
    """Whether the files of some folder are one numbered series, in no order of their numbers."""
    folders: dict[Path, list[str]] = {}
    for path in paths:
        folders.setdefault(path.parent, []).append(path.stem)
    for names in folders.values():
        parts = split_numbers(names)
        if len(set(map(len, parts))) > 1 or len(set(names)) < len(names):
            continue
        varying = [(i, part) for i, part in enumerate(zip(*parts, strict=True)) if len({*part}) > 1]
        # Text and numbers alternate. Several numbers may be a date, whose order is not known.
        if len(varying) == 1 and varying[0][0] % 2:
            numbers = list(map(as_number, varying[0][1]))
            falls = sum(a > b for a, b in pairwise([*numbers, numbers[0]]))
            # A count that runs up or down was meant, even if it wraps round.
            if 1 < falls < len(numbers) - 1:
                return True
    return False


def _of_files(files: list[Opened], reading: Mapping[str, Any]) -> list[Scene]:
    """Each video and each stack with a time axis is a scene, and so are a folder's other files."""
    if not reading.get("pages"):
        _check_loose_names(files)
    groups: dict[Path, list[Opened]] = {}
    sharing = Counter(file.path for file in files)  # an HDF5 file may hold several movies
    for file in files:
        whole = isinstance(file, Video) or file.has_time(reading.get("pages"))
        place = file.path / file.data_set if sharing[file.path] > 1 else file.path
        groups.setdefault(place if whole else file.path.parent, []).append(file)
    scenes: list[Scene] = []
    for (place, group), folder in zip(groups.items(), _folders(list(groups)), strict=True):
        tree = _tree.recognise(place) if place.is_dir() else None
        if tree and tree.holds_frames and not tree.is_one_scene:
            names = {file.path.name for file in group}
            entries = [e for branch in _tree.forward(tree.branches) for e in branch.entries()]
            entries = [e for e in entries if all(frame.name in names for frame in e.frames)]
            scenes += _runs(entries, folder, False, reading)
        else:
            scenes += scenes_of(str(place), group, reading, folder)
    if not scenes:
        raise ValueError(f"{files[0].path} and the other pictures are all from different scenes.")
    return scenes


def _check_loose_names(files: list[Opened]) -> None:
    """Numbered ImageJ stacks of one shape may each be a movie, or each one time of a recording."""
    seen: dict[object, Path] = {}
    for file in files:
        if isinstance(file, Stack) and file.loosely_named and file.axes in ("Z", "C"):
            key = file.path.parent, re.sub(r"\d+", "0", file.path.name), file.axes, file.grid.size
            if (first := seen.setdefault(key, file.path)) != file.path:
                kind = "planes" if file.axes == "Z" else "channels"
                raise ValueError(
                    f"{first} and {file.path.name} may be two movies, or the {kind} of two times. "
                    f"Pass --pages time or --pages {kind}."
                )


def _folders(places: list[Path]) -> list[str]:
    """A different folder for the flows of each: its path below the folder that all share.

    A file loses its extension unless another would then have its folder. Some file systems ignore
    case and the composition of accents, so names that differ only in those get a number.
    """
    if len(places) == 1:
        return [""]
    paths = [Path(os.path.abspath(place)) for place in places]  # noqa: PTH100 (links stay)
    shared = os.path.commonpath(paths)
    names = [p if p.is_dir() or not p.stem.strip(".") else p.with_suffix("") for p in paths]
    while True:
        counts = Counter(map(_folded, names))
        longer = [p if counts[_folded(n)] > 1 else n for n, p in zip(names, paths, strict=True)]
        if longer == names:
            break
        names = longer
    taken: set[str] = set()
    for index, name in enumerate(longer):
        if _folded(name) in taken:
            others = (name.with_name(f"{name.name}-{number}") for number in count(2))
            names[index] = next(n for n in others if _folded(n) not in {*taken, *counts})
        taken.add(_folded(names[index]))
    return ["".join(f"{part}/" for part in name.relative_to(shared).parts) for name in names]


def _folded(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()
