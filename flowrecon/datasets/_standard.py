"""The seven standard data sets."""

from collections.abc import Collection, Sequence
from typing import ClassVar

import torch
from torch.utils.data import Dataset

from flowrecon._core import checks
from flowrecon.datasets import _templates, _tree
from flowrecon.datasets._layouts import CAMERAS, LAYOUTS, PASSES
from flowrecon.datasets._pair import Pair
from flowrecon.datasets._truth import is_double, read_masks
from flowrecon.io import read_flow, read_image
from flowrecon.io.paths import StrPath, as_path

Names = str | Sequence[str] | None


class _Standard(Dataset[Pair]):
    """Lists the files once, and holds nothing open."""

    _dataset: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Each class below has its data set's name. A user's subclass inherits that.
        cls._dataset = getattr(cls, "_dataset", cls.__name__)

    def __init__(self, root: StrPath, split: str | None = None) -> None:
        self._list(root, split)

    def _list(
        self,
        root: StrPath,
        split: str | None,
        passes: Names = None,
        cameras: Names = None,
        backward: bool = False,
        scored: bool = True,
    ) -> None:
        split = _tree.split_named(split)
        passes, cameras = _names("passes", passes, PASSES), _names("cameras", cameras, CAMERAS)
        tree = self._open(root)
        branches = tree.choose(split, passes, cameras)
        if not backward:
            branches = _tree.forward(branches)
        if cameras is None:
            branches = _tree.one_camera(branches)
        self._root = tree.folder
        self._entries = tree.entries(branches, split, scored)

    def _open(self, root: StrPath) -> _tree.Tree:
        root = as_path("root", root)
        if tree := _tree.recognise(root, self._dataset):
            return tree
        layouts = [tracks for tracks in LAYOUTS if tracks[0].dataset.startswith(self._dataset)]
        expected = " or ".join(_templates.example(tracks[0].frames) for tracks in layouts[:2])
        if not root.exists():
            raise FileNotFoundError(
                f"{root} does not exist. A folder with {expected} was expected."
            )
        raise ValueError(
            f"{root} holds no {self._dataset} frames: {expected} was expected in it."
            + _tree.root_hint(root, self._dataset)
        )

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Pair:
        entry = self._entries[index]
        paths, name = entry.frames, entry.pass_folder + entry.name
        first, second = (read_image(path).expand(3, -1, -1) for path in paths)
        checks.check_same_size(paths[1], second, paths[0], first)
        clip = torch.stack((first, second), 1)
        if entry.truth is None or not entry.truth.exists():
            # KITTI has no file of occlusions: they are the difference of its two truths.
            has_file = "occlusions" in entry.track.masks
            masks = read_masks(entry, first, ("occlusions",)) if has_file else {}
            return Pair(clip, occlusions=masks.get("occlusions"), name=name)
        truth, valid = read_flow(entry.truth)
        if self._dataset == "Spring" and is_double(truth, first):
            truth, valid = (tensor[:, ::2, ::2].contiguous() for tensor in (truth, valid))
        checks.check_same_size(entry.truth, truth, paths[0], first)
        masks = read_masks(entry, valid, ("occlusions", "invalid"))
        if "invalid" in masks:
            valid &= ~masks["invalid"]
        return Pair(clip, truth, valid, masks.get("occlusions"), name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._root)!r}, {len(self)} pairs)"


def _names(name: str, values: Names, choices: Collection[str]) -> tuple[str, ...] | None:
    if values is None:
        return None
    listed = (values,) if isinstance(values, str) else checks.items(values)
    if not listed:
        raise ValueError(f"{name} must be one or more of {', '.join(choices)}, but got {values!r}.")
    words = tuple(dict.fromkeys(str(value).strip().lower() for value in listed))
    for word in words:
        checks.check_choice(name, word, choices)
    return words


class Sintel(_Standard):
    """MPI-Sintel, with its occlusions. Pixels that it marks as invalid are not valid.

    Args:
        root: The folder that holds ``training`` or ``test``, or any folder of frames below it.
        split: ``"training"`` or ``"test"``. By default the first of them that is there.
        passes: One or more of ``"clean"``, ``"final"`` and ``"albedo"``. By default those of the
            first two that are there.
    """

    def __init__(self, root: StrPath, split: str | None = None, *, passes: Names = None) -> None:
        self._list(root, split, passes)


class KITTI(_Standard):
    """KITTI 2012 or 2015, whichever the root holds. The truth is sparse, and sizes vary by pair.

    The occlusions are the pixels that ``flow_occ`` has and ``flow_noc`` lacks.

    Args:
        root: The folder that holds ``training`` or ``testing``.
        split: As for `Sintel`.
        cameras: ``"left"``, ``"right"`` or both. By default the left, which has the truth.
        multiview: Instead of the scored pairs, list those of the multiview extension that have no
            frame from 09 to 12. So a network that learns from them has not seen what it is scored
            on.
    """

    def __init__(
        self,
        root: StrPath,
        split: str | None = None,
        *,
        cameras: Names = None,
        multiview: bool = False,
    ) -> None:
        self._list(root, split, cameras=cameras, scored=not multiview)
        if multiview:
            self._entries = [entry for entry in self._entries if not 8 <= entry.key.n <= 12]
            if not self._entries:
                raise ValueError(f"{self._root} lacks the multiview extension's frames 00 to 20.")


class Chairs(_Standard):
    """FlyingChairs.

    Args:
        root: The folder that holds ``data`` or ``FlyingChairs_release``.
        split: ``"training"``, the default, or ``"validation"``. They are told apart by
            ``FlyingChairs_train_val.txt``, beside either of those folders. Without that file, every
            pair is for training.
    """

    def __init__(self, root: StrPath, split: str | None = None) -> None:
        self._list(root, split or "training")


class Things(_Standard):
    """FlyingThings3D, in full or as the download that is called its subset.

    Args:
        root: The folder that holds ``frames_cleanpass`` or ``frames_finalpass``, or the subset's
            ``train`` or ``val``.
        split: ``"training"``, ``"test"`` or the subset's ``"validation"``. By default the first
            that is there.
        passes: ``"clean"``, ``"final"`` or both. By default those that are there.
        cameras: ``"left"``, ``"right"`` or both. By default the left.
        backward: Also list each pair in reverse, with the flow into the past.
    """

    def __init__(
        self,
        root: StrPath,
        split: str | None = None,
        *,
        passes: Names = None,
        cameras: Names = None,
        backward: bool = False,
    ) -> None:
        self._list(root, split, passes, cameras, backward)


class Middlebury(_Standard):
    """Middlebury's pairs of frames 10 and 11. Scenes without a truth are left out, if any has one.

    Args:
        root: The folder that holds ``other-data`` and ``other-gt-flow``, or ``eval-data``.
        split: As for `Sintel`.
    """


class HD1K(_Standard):
    """HD1K. The truth is sparse, and the grey frames are repeated in three channels.

    Args:
        root: The folder that holds ``hd1k_input`` and ``hd1k_flow_gt``, or ``hd1k_challenge``.
        split: As for `Sintel`.
    """


class Spring(_Standard):
    """Spring, which needs the ``hdf5`` extra.

    Its files hold four true vectors for each pixel, and a pair has the top left one. Its
    occlusions come from the match maps.

    Args:
        root: The folder that holds ``train`` or ``test``.
        split: As for `Sintel`.
        cameras: ``"left"``, ``"right"`` or both. By default the left.
        backward: Also list each pair in reverse, with the backward flow.
    """

    def __init__(
        self,
        root: StrPath,
        split: str | None = None,
        *,
        cameras: Names = None,
        backward: bool = False,
    ) -> None:
        self._list(root, split, cameras=cameras, backward=backward)
