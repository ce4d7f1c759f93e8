"""Finds the truth of each flow: by name, by order, or by its place in a data set."""

import functools
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from flowrecon.datasets import _templates, _tree
from flowrecon.datasets._layouts import PASSES
from flowrecon.datasets._tree import Branch, Entry, Tree
from flowrecon.datasets.scenes import is_numbered
from flowrecon.io.flow import FLOW_SUFFIXES, read_flow

Files = Mapping[Path, Path]  # by the path within their folder, without an extension
Origin = Callable[[Path], Path | None]  # the file of a flow's first frame, if that was recorded


class Match(NamedTuple):
    """In a data set, ``part`` is what the benchmark scores together: a pass, or a split."""

    name: str
    flow: Path
    truth: Path
    entry: Entry | None = None
    part: str = "training"


def match(
    flow: Path, truth: Path, list_flows: Callable[[Path], Files], origin: Origin
) -> list[Match]:
    """Pair two files, or the files that ``list_flows`` finds in two folders."""
    for path in (flow, truth):
        path.stat()  # so that a missing folder is called missing
    if flow.is_dir() != truth.is_dir():
        raise ValueError(f"{flow} and {truth} must be two files or two folders.")
    if not flow.is_dir():
        return [Match(flow.name, flow, truth)]
    flows = list_flows(flow)
    if tree := _tree.recognise(truth, by_truth=True):
        matches = _Benchmark(tree, truth, flow, origin).match(flows)
    else:
        try:
            matches = _by_name(flow, flows, list_flows(truth), origin)
        except ValueError:
            _explain(truth)
            raise
    used = {found.flow for found in matches}
    if spare := [path for path in flows.values() if path not in used]:
        others = f" and {len(spare) - 1} more" if len(spare) > 1 else ""
        warnings.warn(f"Left out for lack of a truth: {spare[0]}{others}.", stacklevel=1)
    return matches


def without_frames(paths: list[Path]) -> list[Path]:
    """Leave out the PNG files that are frames beside the flows, unless nothing would remain."""
    if not (kinds := {path: _png_kind(path) for path in paths if path.suffix.lower() == ".png"}):
        return paths
    others = {path.parent for path in paths if path not in kinds and path.suffix.lower() != ".npz"}
    coloured = {path.parent for path, kind in kinds.items() if kind == "colour"}

    def is_frame(path: Path, kind: str) -> bool:
        if kind == "grey":  # by itself, it would be a disparity
            return path.parent in others or path.parent in coloured
        return kind == "picture" or (
            kind == "colour" and path.parent in others and not _is_flow(path)
        )

    return [path for path in paths if not is_frame(path, kinds.get(path, ""))] or paths


def _png_kind(path: Path) -> str:
    """Whether a PNG has 16 bits of "grey" or "colour", or is a "picture". Damage gives nothing."""
    with path.open("rb") as file:
        header = file.read(26)
    if len(header) < 26 or header[12:16] != b"IHDR":
        return ""
    return {b"\x10\x00": "grey", b"\x10\x02": "colour"}.get(header[24:], "picture")


def _is_flow(path: Path) -> bool:
    try:
        read_flow(path)
    except ValueError:
        return False
    return True


def _explain(truth: Path) -> None:
    """Raise a better error if the folder is nearly a data set with its truth."""
    if tree := _tree.recognise(truth):
        templates = [branch.track.truth for branch in tree.branches if branch.track.truth]
        cause = f"{tree.dataset} publishes none for these frames"
        if templates:
            cause = f"{tree.root / _templates.example(templates[0])} was expected"
        raise ValueError(f"{truth} holds no true flows: {cause}.")
    if hint := _tree.root_hint(truth):
        raise ValueError(f"{truth} is not the root of a data set.{hint}")


def _by_name(folder: Path, flows: Files, truths: Files, origin: Origin) -> list[Match]:
    flows = {**flows, **_by_order(folder, flows, truths, origin)}
    _require(folder, [path for name, path in truths.items() if name not in flows])
    return [Match(name.as_posix(), flows[name], path) for name, path in truths.items()]


def _by_order(folder: Path, flows: Files, truths: Files, origin: Origin) -> Files:
    """Give the truths' names to numbered flows, in each folder where no name matches."""
    renamed: dict[Path, Path] = {}
    ours, theirs = _by_folder(flows), _by_folder(truths)
    for place, names in theirs.items():
        numbered = ours.get(place, [])
        if (
            not numbered
            or set(numbered) & set(names)
            or not all(is_numbered(n.name) for n in numbered)
            # Truths that are numbered in the same way are those of other frames.
            or all(is_numbered(n.name) and len(n.name) == len(numbered[0].name) for n in names)
        ):
            continue
        numbers = [int(name.name) for name in numbered]
        # A run on double frames writes every other number. In a stranger's folder it is a gap.
        step = 2 if numbers[1:2] == [numbers[0] + 2] and origin(flows[numbered[0]]) else 1
        if numbers != list(range(numbers[0], numbers[0] + step * len(names), step)):
            raise ValueError(
                f"{folder / place} has no flow for {truths[names[0]]}. To be paired by order, "
                f"{len(names)} flows must be numbered in a row, but it has {len(numbers)}, from "
                f"{numbered[0].name} to {numbered[-1].name}."
            )
        renamed.update(zip(names, map(flows.__getitem__, numbered), strict=True))
    return renamed


def _by_folder(names: Iterable[Path]) -> dict[Path, list[Path]]:
    folders = defaultdict(list)
    for name in names:
        folders[name.parent].append(name)
    return folders


def _require(folder: Path, missing: list[Path]) -> None:
    if missing:
        others = f", nor for {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{folder} has no flow for {missing[0]}{others}. Names must match.")


class _Benchmark:
    """Matches the flows in ``folder`` with a data set, whose passes share their truth."""

    def __init__(self, tree: Tree, given: Path, folder: Path, origin: Origin) -> None:
        self.tree, self.given, self.folder = tree, given, folder
        self._origin = functools.cache(origin)
        self.above = Path(os.path.abspath(folder)).parts  # noqa: PTH100 (links stay)
        self.entries: dict[Path, list[Entry]] = defaultdict(list)  # one for each pass
        self.names: dict[tuple[str, ...], Path] = {}
        self.frames: dict[tuple[str, ...], Entry] = {}
        self.within: dict[Path, Path] = {}
        for branch in tree.branches:
            for entry in (Entry(branch.track, tree.root, key) for key in branch.truths):
                assert entry.truth is not None
                self.entries[entry.truth].append(entry)
                self.names[tuple(entry.name.split("/"))] = entry.truth
                if entry.track.step == 1:
                    self.frames[tuple(entry.key.fill(entry.track.frames).split("/"))] = entry
        for truth in self.entries:
            if truth.is_relative_to(tree.folder):
                self.within[truth.relative_to(tree.folder).with_suffix("")] = truth

    def match(self, flows: Files) -> list[Match]:
        # An older run that was resumed knows the origins of its later flows only.
        noted = all(self._origin(path) for name, path in flows.items() if is_numbered(name.name))
        truths = {name: self._truth(name, path, noted) for name, path in flows.items()}
        if not any(truths.values()):
            one_scene = len({name[:-1] for name in self.names}) == 1
            within = self.within or {
                Path(*name[-1:] if one_scene else name): truth for name, truth in self.names.items()
            }
            flows = {
                Path(m.name): m.flow for m in _by_name(self.folder, flows, within, self._origin)
            }
            truths = dict(within)
        usual = self._usual_pass(flows)
        # Where no truth is a PNG, a PNG of a flow's name is its frame.
        pictures = {".png"} - {truth.suffix for truth in self.entries}
        suffixes = [suffix for suffix in FLOW_SUFFIXES if suffix not in pictures]
        matches: list[Match] = []
        passes: dict[tuple[Path, str | None], Match] = {}
        for name, path in flows.items():
            if truth := truths[name]:
                entry, render = self._pass(name, truth, usual)
                # Of two flows for one pair, the one that lies less deep is meant.
                rival = passes.get((truth, render))
                if entry and (rival is None or len(name.parts) < rival.name.count("/") + 1):
                    part = render or self.tree.split_of(entry)
                    passes[truth, render] = Match(name.as_posix(), path, truth, entry, part)
            else:  # a file that was added to the truth
                others = (self.given / f"{name}{suffix}" for suffix in suffixes)
                matches += [Match(name.as_posix(), path, p) for p in others if p.is_file()][:1]
        self._check_complete(passes.values())
        if self.tree.dataset.startswith(("KITTI", "HD1K")):
            self._check_origin(passes.values())
        return [*_named_apart(list(passes.values())), *matches]

    def _truth(self, name: Path, path: Path, noted: bool) -> Path | None:
        if name in self.within:
            return self.within[name]
        if noted and is_numbered(name.name) and (entry := self._noted(path)):
            return entry.truth
        # The folder that was given may itself be a pass's or a scene's.
        parts = (*self.above, *name.parts)
        shortest = len(name.parts) - (name.parts[0] in PASSES)
        endings = (parts[-length:] for length in range(shortest, len(parts)))
        return next((self.names[ending] for ending in endings if ending in self.names), None)

    def _noted(self, path: Path) -> Entry | None:
        """The pair that a flow was made from, if that was recorded."""
        origin = self._origin(path)
        parts = origin.parts if origin else ()
        endings = (parts[start:] for start in range(len(parts)))
        return next((self.frames[ending] for ending in endings if ending in self.frames), None)

    def _usual_pass(self, flows: Files) -> str | None:
        """The pass of flows outside a pass's folder, by their origin, their folder or the tree."""
        entries = (self._noted(path) for name, path in flows.items() if name.parts[0] not in PASSES)
        one_scene = all(len(name.parts) == 1 for name in flows)
        for passes in (
            {entry.track.render for entry in entries if entry},
            {self.above[-2:][0 if one_scene else -1]} & {*PASSES},
            {branch.track.render for branch in self.tree.branches if branch.frames},
        ):
            if len(passes) == 1:
                return next(iter(passes))
        return None

    def _pass(self, name: Path, truth: Path, usual: str | None) -> tuple[Entry | None, str | None]:
        """The entry of a flow's pass, and that pass if it can be told."""
        entries = self.entries[truth]
        by_pass = {entry.track.render: entry for entry in entries}
        if name.parts[0] in PASSES and None not in by_pass:
            return by_pass.get(name.parts[0]), name.parts[0]
        return (by_pass[usual], usual) if usual and usual in by_pass else (entries[0], None)

    def _check_origin(self, matches: Iterable[Match]) -> None:
        """The names of the training split recur in the test split, and would match in silence."""
        origins = {found.flow: self._origin(found.flow) for found in matches}
        for folder, flow in {
            frame.parent: flow for flow, frame in origins.items() if frame
        }.items():
            tree = _tree.recognise(folder)
            if tree and not any(branch.track.truth for branch in tree.branches):
                raise ValueError(f"{flow} was made from {folder}, whose frames have no truth.")

    def _check_complete(self, matches: Iterable[Match]) -> None:
        """A part or a camera may be left out, but no pair within one whose frames are there."""
        found = defaultdict(set)
        for _, _, truth, entry, part in matches:
            assert entry is not None
            found[entry.track.truth, part].add(truth)
        for (template, part), truths in found.items():
            branches = [b for b in self.tree.branches if b.track.truth == template]
            branches = [b for b in branches if b.track.render == part] or branches
            framed = [branch for branch in branches if branch.frames] or branches
            lacks = ([t for t in self._due(b, part) if t not in truths] for b in framed)
            _require(self.folder, min(lacks, key=len))

    def _due(self, branch: Branch, part: str) -> list[Path]:
        """The truths that need a flow. Without any frames, the download holds the truth alone."""
        track, truths = branch.track, set(branch.truths)
        if branch.frames:
            keys = [entry.key for entry in branch.entries() if entry.key in truths]
        else:
            keys = [
                k for k in branch.truths if not track.spare_truth or k.plus(track.step) in truths
            ]
        entries = [Entry(track, self.tree.root, key) for key in keys]
        return [
            e.truth for e in entries if e.truth and part in (track.render, self.tree.split_of(e))
        ]


def _named_apart(matches: list[Match]) -> list[Match]:
    """The same pass of two splits makes two parts."""
    splits = [found.entry.track.split if found.entry else "" for found in matches]
    if len(set(splits)) < 2:
        return matches
    return [
        found if found.part == split else found._replace(part=f"{split} {found.part}")
        for found, split in zip(matches, splits, strict=True)
    ]
