"""The pairs on which a data set scores an estimator, by scene."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from torch.utils.data import Subset

from flowrecon._core.checks import check_kind
from flowrecon.datasets import _tree
from flowrecon.datasets._standard import _Standard
from flowrecon.datasets._tree import Entry, Tree
from flowrecon.datasets.matching import Match
from flowrecon.datasets.scenes import _of_tree, _runs
from flowrecon.io.paths import as_path
from flowrecon.io.recording import Recording


class ScoredScene(NamedTuple):
    """Consecutive frames, and the truth of each pair that has one, by its first frame's index."""

    frames: Recording
    matches: dict[int, Match]


def scored_scenes(dataset: Any) -> list[ScoredScene]:
    """Those of a standard data set, of a ``Subset`` of one, or of a root as ``fit`` reads it."""
    if isinstance(dataset, (str, os.PathLike)):
        tree = _open(as_path("dataset", dataset))
        scenes = _of_tree(tree, True, None, True, {})
    else:
        tree, entries = _listed(dataset)
        scenes = list(_runs(entries, "", True, {}))
    scored, missing = [], []
    for scene in scenes:
        matches = {}
        for index, entry in enumerate(scene.entries):
            if entry.truth and entry.truth.exists():
                name, part = entry.pass_folder + entry.name, entry.track.render
                matches[index] = Match(
                    name, Path(name), entry.truth, entry, part or tree.split_of(entry)
                )
            else:
                missing.append(entry)
        if matches:
            scored.append(ScoredScene(scene.frames, matches))
    if not scored:
        expected = missing[0].truth if missing else None
        cause = f"{expected} was expected" if expected else "none is published for these pairs"
        raise ValueError(f"{tree.folder} holds no true flows: {cause}.")
    if missing:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        warnings.warn(
            f"Left out for lack of a truth: {missing[0].frames[0]}{others}.", stacklevel=3
        )
    return scored


def _listed(dataset: Any) -> tuple[Tree, list[Entry]]:
    if isinstance(dataset, Subset):
        tree, entries = _listed(dataset.dataset)
        return tree, [entries[index] for index in dataset.indices]
    wanted = "a standard data set of flowrecon.datasets, such as Sintel(root), or its root"
    check_kind("dataset", dataset, _Standard, wanted)
    return dataset._open(dataset._root), dataset._entries


def _open(root: Path) -> Tree:
    root.stat()  # so that a missing folder is called missing
    if not (tree := _tree.recognise(root)):
        raise ValueError(f"{root} is not the root of a standard data set.{_tree.root_hint(root)}")
    return tree
