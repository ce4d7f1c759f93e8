"""Splits a source into scenes: runs of frames in which each pairs with the next."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from flowrecon.datasets import _templates, _tree
from flowrecon.datasets._layouts import SPLIT_SPELLINGS, SPLITS
from flowrecon.datasets._tree import Entry, Tree
from flowrecon.io.paths import is_picture, list_files, natural_key
from flowrecon.io.recording import Recording
from flowrecon.io.video import VIDEO_SUFFIXES

__all__ = ["SPLITS", "SPLIT_SPELLINGS", "Scene", "find_scenes", "is_numbered", "is_still"]


class Scene(NamedTuple):
    """One recording, or one scene of a data set. Pair i is frames i and i + 1.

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
    paths: Sequence[Path], *, benchmark: bool = False, split: str | None = None, whole: bool = False
) -> list[Scene]:
    """The scenes of one source, which is one path or the many that a shell made of a pattern.

    Args:
        paths: Videos, stacks, pictures, folders or patterns.
        benchmark: Of a data set, take the pairs that it scores. Otherwise take the forward pairs
            of one camera.
        split: The data set's split. By default the first that is there.
        whole: Without a ``split``, take all of FlyingChairs, whose splits share a folder.
            ``benchmark`` does that too.
    """
    path = paths[0]
    if len(paths) > 1 and all(place.is_dir() for place in paths):
        places = list(dict.fromkeys(paths))
        return [
            scene._replace(folder=folder + scene.folder)
            for place, folder in zip(places, _folders(places), strict=True)
            for scene in find_scenes([place], benchmark=benchmark, split=split, whole=whole)
        ]
    if len(paths) == 1 and path.is_dir():
        pictures = len(list(islice(filter(is_picture, path.glob("[!.]*")), 2)))
        tree = _tree.recognise(path)
        if tree and not tree.is_one_scene and (tree.holds_frames or pictures < 2):
            return _of_tree(tree, benchmark, split, whole or benchmark)
        if not pictures and (hint := _hint(path)):
            raise ValueError(f"{path} holds no pictures.{hint}")
    if split:
        raise ValueError(f"{path} is not the root of a data set, so it has no {split} split.")
    if len(paths) == 1 and path.exists():
        return [Scene(str(path), Recording(path))]
    if len(paths) == 2 and all(map(is_still, paths)):
        return [Scene(f"{path} and {paths[1]}", Recording(paths))]
    return _of_files(_in_order(paths))


def is_still(path: Path) -> bool:
    """Whether a file is one picture, and no video or stack."""
    return path.is_file() and is_picture(path) and len(Recording([path])) == 1


def _hint(folder: Path) -> str:
    """What may have been meant by a folder without pictures."""
    if tree := _tree.recognise(folder, by_truth=True):
        frames = tree.root / _templates.example(tree.branches[0].track.frames)
        return f" It holds true flows, and frames such as {frames} were expected."
    if hint := _tree.root_hint(folder):
        return hint
    for path in sorted(folder.glob("[!.]*"), key=Path.is_dir):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return f' For each of its videos, give the pattern "{folder}/*{path.suffix}".'
        if picture := next(filter(is_picture, path.glob("[!.]*")), None):
            return f' For each of its folders, give the pattern "{folder}/*/*{picture.suffix}".'
    return ""


def _of_tree(tree: Tree, benchmark: bool, split: str | None, whole: bool) -> list[Scene]:
    branches = tree.choose(split)
    usual = _tree.one_camera(_tree.forward(branches))
    if benchmark:
        # A test split is scored in all of its tracks, though no truth is given.
        withheld = [branch for branch in branches if not branch.track.truth]
        usual = [branch for branch in branches if branch.truths] or withheld or usual
    entries = tree.entries(usual, split, scored=benchmark and not tree.holds_frames)
    if not whole:
        entries = tree.first_split(entries)
    return list(_runs(entries, "", passes=not tree.is_one_pass))


def _runs(entries: Sequence[Entry], folder: str, passes: bool) -> Iterator[Scene]:
    """A partial download may have gaps within a scene, and each ends a run."""
    for _, numbered in groupby(enumerate(entries), lambda item: _run_of(*item)):
        run = [entry for _, entry in numbered]
        paths = [run[0].frames[0], *(entry.frames[1] for entry in run)]
        place = folder + run[0].pass_folder * passes
        yield Scene(str(paths[0].parent), Recording(paths), place, run)


def _run_of(index: int, entry: Entry) -> object:
    return entry.track, entry.key.plus(-index * entry.track.step)


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """A shell puts ``f10`` before ``f2``, so its order is mended. Any other order was meant."""
    names = [str(path) for path in paths]
    letters = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    folded = [name.casefold() for name in names]
    if any(keys == sorted(keys) for keys in (names, letters, folded)):
        paths = sorted(paths, key=lambda path: [natural_key(Path(part)) for part in path.parts])
    return [file for path in paths for file in list_files(path)]


def _of_files(files: list[Path]) -> list[Scene]:
    """Each video and stack is a scene, and so are the pictures of each folder."""
    groups: dict[Path, list[Path]] = {}
    for file in files:
        if is_still(file):
            groups.setdefault(file.parent, []).append(file)
        else:
            groups[file] = [file]
    scenes: list[Scene] = []
    for (place, group), folder in zip(groups.items(), _folders(list(groups)), strict=True):
        tree = _tree.recognise(place) if place.is_dir() else None
        if tree and tree.holds_frames and not tree.is_one_scene:
            names = {file.name for file in group}
            entries = [e for branch in _tree.forward(tree.branches) for e in branch.entries()]
            entries = [e for e in entries if all(frame.name in names for frame in e.frames)]
            scenes += _runs(entries, folder, passes=False)
        else:
            scenes.append(Scene(str(place), Recording(group), folder))
    if not scenes:
        raise ValueError(f"{files[0]} and the other pictures are all from different scenes.")
    return scenes


def _folders(places: list[Path]) -> list[str]:
    """A different folder for the flows of each: its path below the folder that all share."""
    if len(places) == 1:
        return [""]
    paths = [Path(os.path.abspath(place)) for place in places]  # noqa: PTH100 (links stay)
    shared = os.path.commonpath(paths)
    short = [path if path.is_dir() else path.with_suffix("") for path in paths]
    counts = Counter(short)
    names = [s if counts[s] == 1 else path for s, path in zip(short, paths, strict=True)]
    return ["".join(f"{part}/" for part in name.relative_to(shared).parts) for name in names]
