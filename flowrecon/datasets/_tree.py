"""Recognises a data set's folders, and lists the pairs that they hold."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from flowrecon.datasets import _templates
from flowrecon.datasets._layouts import LAYOUTS, SPLIT_SPELLINGS, SPLITS, Track
from flowrecon.datasets._templates import Fields, Key

CHAIRS_LIST = "FlyingChairs_train_val.txt"
_DEEPEST = max(t.count("/") for ts in LAYOUTS for k in ts for t in (k.frames, k.truth or ""))


class Entry(NamedTuple):
    """Where the files of one pair lie."""

    track: Track
    root: Path
    key: Key

    def path(self, template: str) -> Path:
        return self.root / self.key.fill(template)

    @property
    def frames(self) -> tuple[Path, Path]:
        second = self.key.plus(self.track.step)
        return self.path(self.track.frames), self.root / second.fill(self.track.frames)

    @property
    def truth(self) -> Path | None:
        """Where the truth belongs. A partial download may lack it."""
        return self.path(self.track.truth) if self.track.truth else None

    @property
    def name(self) -> str:
        """The name of its flow, without a pass or an extension."""
        return self.key.fill(self.track.name)

    @property
    def pass_folder(self) -> str:
        """The folder that keeps its flow apart from those of other passes."""
        return f"{self.track.render}/" if self.track.render else ""


class Branch:
    """The files of one track, as far as they lie within the folder that was asked for."""

    def __init__(self, track: Track, root: Path, fixed: Fields) -> None:
        self.track, self.root, self.fixed = track, root, fixed

    @cached_property
    def frames(self) -> list[Key]:
        return _templates.find(self.root, self.track.frames, self.fixed)

    @cached_property
    def truths(self) -> list[Key]:
        return _templates.find(self.root, self.track.truth, self.fixed) if self.track.truth else []

    def entries(self, scored: bool = False) -> list[Entry]:
        """The pairs of which both frames are there: all, or those that the benchmark scores."""
        track, there = self.track, set(self.frames)
        keys = [key for key in self.frames if key.plus(track.step) in there]
        scenes_unnamed = "{scene" not in track.frames
        if scenes_unnamed and not self.truths:
            raise ValueError(
                f"{self.root} lacks {_templates.example(track.truth or '')}. This download numbers "
                "the frames of all scenes in one row, and only its flows tell where a scene ends."
            )
        if scenes_unnamed or (scored and track.dataset == "Middlebury" and self.truths):
            keys = sorted(set(keys) & set(self.truths))
        if scored and track.scored is not None:
            keys = [key for key in keys if key.n == track.scored]
        return [Entry(track, self.root, key) for key in keys[:: track.step]]


class Tree:
    """A folder that is a data set's root, or lies ``below`` it."""

    def __init__(self, root: Path, below: tuple[str, ...], branches: list[Branch]) -> None:
        self.root, self.below, self.branches = root, below, branches
        self.folder = root.joinpath(*below)
        self.dataset = branches[0].track.dataset

    @property
    def holds_frames(self) -> bool:
        """Whether the frames lie in the folder itself."""
        return len(self.below) == self.branches[0].track.frames.count("/")

    @property
    def is_one_scene(self) -> bool:
        return self.holds_frames and "{scene" in self.branches[0].track.frames.rpartition("/")[0]

    @property
    def is_one_pass(self) -> bool:
        render = self.branches[0].track.render
        return render is not None and any(render in folder for folder in self.below[:2])

    def split_of(self, entry: Entry) -> str:
        if self._chairs_list is None:
            return entry.track.split
        path, marks = self._chairs_list
        number = int(entry.key.scene)
        if not 1 <= number <= len(marks):
            raise ValueError(f"{path} has {len(marks):,} lines, and none for pair {number:05}.")
        return "training" if marks[number - 1] == "1" else "validation"

    @cached_property
    def _chairs_list(self) -> tuple[Path, list[str]] | None:
        data = (self.root / self.branches[0].track.frames).parent
        folders = (data.parent, data, data.parent.parent)
        for path in (folder / CHAIRS_LIST for folder in folders if self.dataset == "Chairs"):
            if path.is_file():
                marks = path.read_text(encoding="utf-8-sig", errors="replace").split()
                for line, mark in enumerate(marks, 1):
                    if mark not in ("1", "2"):
                        raise ValueError(f"{path}: entry {line} is {mark[:20]!r}, not 1 or 2.")
                return path, marks
        return None

    def choose(
        self,
        split: str | None = None,
        passes: Collection[str] | None = None,
        cameras: Collection[str] | None = None,
    ) -> list[Branch]:
        """The branches of one split. By default it is the first that is there."""
        branches = self.branches
        if self.dataset != "Chairs":
            split = split or min((b.track.split for b in branches), key=SPLITS.index)
            branches = self._only(branches, "split", [split])
        if cameras is not None:
            branches = self._only(branches, "camera", cameras)
        if passes is not None:
            return self._only(branches, "render", passes)
        groups = [[b for b in branches if b.track.camera == c] for c in cameras or ()] or [branches]
        return [b for bs in groups for b in bs if b.track.rank == min(o.track.rank for o in bs)]

    def entries(self, branches: Iterable[Branch], split: str | None, scored: bool) -> list[Entry]:
        """The pairs of the chosen branches. Having none is an error."""
        entries = [entry for branch in branches for entry in branch.entries(scored)]
        if not entries:
            raise ValueError(f"{self.folder} holds no pair of consecutive {self.dataset} frames.")
        if split and not (entries := [e for e in entries if self.split_of(e) == split]):
            lacks = split == "validation" and self._chairs_list is None
            cause = f": {CHAIRS_LIST}, a separate download, was expected in {self.root}" * lacks
            raise ValueError(f"{self.folder} holds no pair of the {split} split{cause}.")
        return entries

    def first_split(self, entries: list[Entry]) -> list[Entry]:
        """The entries of the first split that is there. Only Chairs mixes splits in a folder."""
        first = min(map(self.split_of, entries), key=SPLITS.index)
        return [entry for entry in entries if self.split_of(entry) == first]

    def _only(self, branches: list[Branch], kind: str, values: Collection[str]) -> list[Branch]:
        for value in values:
            if all(getattr(branch.track, kind) != value for branch in branches):
                layout = next(tracks for tracks in LAYOUTS if branches[0].track in tracks)
                # The track that is most like those that are there.
                fitting = [track for track in layout if getattr(track, kind) == value]
                fitting.sort(key=lambda track: track.split != branches[0].track.split)
                cause = f"{self.dataset} has no such frames"
                if fitting:
                    cause = f"{self.root / _templates.example(fitting[0].frames)} was expected"
                raise ValueError(f"{self.folder} holds no {value!r} frames: {cause}.")
        return [branch for branch in branches if getattr(branch.track, kind) in values]


def recognise(folder: Path, dataset: str = "", *, by_truth: bool = False) -> Tree | None:
    """The tree of frames that a folder belongs to, or with ``by_truth`` that of true flows."""
    frameless = None
    for tree in _candidates(folder, dataset, by_truth):
        # KITTI's two years name their truth alike, so the frames decide.
        if any(branch.frames for branch in tree.branches):
            return tree
        frameless = frameless or tree
    return frameless


def _candidates(folder: Path, dataset: str, by_truth: bool) -> Iterator[Tree]:
    # A link may stand for a folder deep in the tree, whose own parents tell what it is.
    for path in dict.fromkeys(Path(find(folder)) for find in (os.path.abspath, os.path.realpath)):
        places = [(root, path.relative_to(root).parts) for root in (path, *path.parents[:_DEEPEST])]
        for tracks in LAYOUTS:
            for root, below in places if tracks[0].dataset.startswith(dataset) else ():
                if branches := _branches(tracks, root, below, by_truth):
                    yield Tree(root, below, branches)


def _branches(
    tracks: list[Track], root: Path, below: tuple[str, ...], by_truth: bool
) -> list[Branch]:
    branches = []
    for track in tracks:
        fixed = _templates.bind(track.frames, below)
        if fixed is None and by_truth and track.truth:
            fixed = _templates.bind(track.truth, below)
        if fixed is not None:
            branch = Branch(track, root, fixed)
            if branch.truths if by_truth else branch.frames:
                branches.append(branch)
    return branches


def forward(branches: list[Branch]) -> list[Branch]:
    """The branches that run forward in time."""
    return [branch for branch in branches if branch.track.step == 1]


def one_camera(branches: list[Branch]) -> list[Branch]:
    """The left camera's branches, or the right one's if there are no others."""
    return [branch for branch in branches if branch.track.camera == "left"] or branches


def split_named(name: str | None) -> str | None:
    """Each data set spells the splits its own way, and any of those ways is taken."""
    if name is None:
        return None
    split = SPLIT_SPELLINGS.get(word := str(name).strip().lower(), word)
    if split not in SPLITS:
        raise ValueError(f"split must be 'training', 'validation' or 'test', but got {name!r}.")
    return split


def root_hint(folder: Path, dataset: str = "") -> str:
    """Archives unpack into a folder of their own, so a root is often given one level too high."""
    for child in sorted(folder.iterdir())[:50] if folder.is_dir() else []:
        if os.access(child, os.R_OK | os.X_OK) and (tree := recognise(child, dataset)):
            return f" {child} holds {tree.dataset}: give that folder."
    return ""
