"""How each data set names its files, as data.

A template is a path below the root. ``{n:04}`` is a frame's number, ``{scene}`` and ``{group}``
tell its scene, and a width stands for that many digits.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product

SPLITS = ("training", "validation", "test")
SPLIT_SPELLINGS = {"train": "training", "val": "validation", "testing": "test"}
CAMERAS = ("left", "right")
PASSES = ("clean", "final", "albedo")


@dataclass(frozen=True, eq=False)
class Track:
    """The pairs of one split, pass, camera and direction.

    Attributes:
        name: The template of an estimated flow, without its pass and extension. It is the truth's,
            or on a test split the one that the server wants.
        masks: Further templates, by what they mark.
        render: The pass: one of several renderings that share a truth.
        step: From the first frame's number to the second's.
        rank: The priority, with 0 first. By default only the first rank that has frames is used.
        scored: The first frame's number, if the benchmark scores one pair of each scene.
        suffix: The format that the server wants.
        spare_truth: Whether a scene's last frame has a truth too, though it has no successor.
    """

    dataset: str
    split: str
    frames: str
    name: str
    truth: str | None = None
    masks: Mapping[str, str] = field(default_factory=dict)
    render: str | None = None
    camera: str = "left"
    step: int = 1
    rank: int = 0
    scored: int | None = None
    suffix: str = ".flo"
    spare_truth: bool = False


def _sintel(folders: Mapping[str, str]) -> Iterator[Track]:
    name = "{scene}/frame_{n:04}"
    for (split, top), render in product(folders.items(), PASSES):
        yield Track(
            "Sintel",
            split,
            f"{top}{render}/{name}.png",
            name,
            f"{top}flow/{name}.flo" if split == "training" else None,
            {kind: f"{top}{kind}/{name}.png" for kind in ("occlusions", "invalid")},
            render,
            rank=int(render == "albedo"),
        )


def _kitti(year: int, folders: Mapping[str, str]) -> Iterator[Track]:
    name = "{scene:06}_{n:02}"
    cameras = {
        2012: {"colored_0": "left", "image_0": "left", "colored_1": "right", "image_1": "right"},
        2015: {"image_2": "left", "image_3": "right"},
    }[year]
    for split, top in folders.items():
        for rank, (images, camera) in enumerate(cameras.items()):
            test, left = split == "test", camera == "left"
            folder = "right/" if not left else "flow/" if test and year == 2015 else ""
            yield Track(
                f"KITTI {year}",
                split,
                f"{top}{images}/{name}.png",
                folder + name,
                f"{top}flow_occ/{name}.png" if left and not test else None,
                {"matched": f"{top}flow_noc/{name}.png", "fg": f"{top}obj_map/{name}.png"},
                camera=camera,
                rank=rank,
                scored=10,
                suffix=".png" if test else ".flo",
            )


def _chairs(top: str) -> Iterator[Track]:
    name, frames = "{scene:05}_flow", "{scene:05}_img{n:01}.ppm"
    yield Track("Chairs", "training", top + frames, name, f"{top}{name}.flo")


_TIMES = {1: "future", -1: "past"}


def _things() -> Iterator[Track]:
    folders = {"training": "TRAIN", "test": "TEST"}
    for split, render, camera, step in product(folders, PASSES[:2], CAMERAS, _TIMES):
        scene, time = folders[split] + "/{group}/{scene:04}", _TIMES[step]
        file = f"OpticalFlowInto{time.title()}_{{n:04}}_{camera[0].upper()}"
        name = f"{scene}/into_{time}/{camera}/{file}"
        yield Track(
            "Things",
            split,
            f"frames_{render}pass/{scene}/{camera}/{{n:04}}.png",
            name,
            f"optical_flow/{name}.pfm",
            render=render,
            camera=camera,
            step=step,
            spare_truth=True,
        )


def _things_subset() -> Iterator[Track]:
    folders = {"training": "train", "validation": "val"}
    for split, render, camera, step in product(folders, PASSES[:2], CAMERAS, _TIMES):
        top, name = folders[split], f"{camera}/into_{_TIMES[step]}/{{n:07}}"
        yield Track(
            "Things",
            split,
            f"{top}/image_{render}/{camera}/{{n:07}}.png",
            f"{top}/{name}",
            f"{top}/flow/{name}.flo",
            {"occlusions": f"{top}/flow_occlusions/{name}.png"},
            render,
            camera,
            step,
        )


def _middlebury() -> Iterator[Track]:
    name = "{scene}/flow{n:02}"
    for split, top in (("training", "other"), ("test", "eval")):
        for rank, grey in enumerate(("", "-gray")):
            frames = f"{top}-data{grey}/{{scene}}/frame{{n:02}}.png"
            truth = f"other-gt-flow/{name}.flo" if split == "training" else None
            yield Track("Middlebury", split, frames, name, truth, rank=rank, scored=10)


def _hd1k() -> Iterator[Track]:
    name = "{scene:06}_{n:04}"
    frames, truth = f"hd1k_input/image_2/{name}.png", f"hd1k_flow_gt/flow_occ/{name}.png"
    yield Track("HD1K", "training", frames, name, truth, spare_truth=True)
    # Published loaders disagree on the digits of the test frames.
    for test in (name, "{scene:06}_{n:02}"):
        yield Track("HD1K", "test", f"hd1k_challenge/image_2/{test}.png", test, suffix=".png")


def _spring(folders: Mapping[str, str]) -> Iterator[Track]:
    for (split, top), camera, step in product(folders.items(), CAMERAS, (1, -1)):
        view = f"{'FW' if step == 1 else 'BW'}_{camera}"
        name = f"{{scene:04}}/flow_{view}/flow_{view}_{{n:04}}"
        maps = {
            "occlusions": f"matchmap_flow_{view}",
            "high_detail": f"detailmap_flow_{view}",
            "non_rigid": f"rigidmap_{view}",
            "sky": f"skymap_{camera}",
        }
        yield Track(
            "Spring",
            split,
            f"{top}{{scene:04}}/frame_{camera}/frame_{camera}_{{n:04}}.png",
            name,
            f"{top}{name}.flo5" if split == "training" else None,
            {kind: f"{top}{{scene:04}}/maps/{m}/{m}_{{n:04}}.png" for kind, m in maps.items()},
            camera=camera,
            step=step,
            suffix=".flo5" if split == "test" else ".flo",
        )


_KITTI_FOLDERS = {"training": "training/", "test": "testing/"}
_COPIED = {"training": ""}  # a split's folder that was renamed, or a part of it taken elsewhere

# The first that fits a folder is taken.
LAYOUTS = [
    list(tracks)
    for tracks in (
        _sintel({"training": "training/", "test": "test/"}),
        _kitti(2015, _KITTI_FOLDERS),
        _kitti(2012, _KITTI_FOLDERS),
        _chairs("data/"),
        _things(),
        _things_subset(),
        _middlebury(),
        _hd1k(),
        _spring({"training": "train/", "test": "test/"}),
        _sintel(_COPIED),
        _kitti(2015, _COPIED),
        _kitti(2012, _COPIED),
        _spring(_COPIED),
        _chairs("FlyingChairs_release/data/"),
    )
]
