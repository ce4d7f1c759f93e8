"""Pairs from a user's own files."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import tifffile
import torch
from torch.utils.data import ConcatDataset, DataLoader

import flowrecon as fr
from flowrecon.datasets import Recordings
from flowrecon.io.video import video_writer
from tests.datasets import trees
from tests.datasets.trees import marks


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for mark in (8, 9, 10):
        trees.frame(f"day1/f{mark}.png", mark)
        trees.frame(f"day2/f{mark}.png", mark + 20)
    for name, base in (("a", 50), ("b", 60)):
        pages = np.arange(base, base + 3, dtype=np.uint8).repeat(24).reshape(3, 4, 6)
        tifffile.imwrite(f"{name}.tif", pages, photometric="minisblack")


def listed(sources):
    pairs = Recordings(sources)
    found = [marks(pairs[index].clip) for index in range(len(pairs))]
    assert [marks(pair.clip) for pair in pairs] == found
    return found


DAYS = [(8, 9), (9, 10), (28, 29), (29, 30)]
STACKS = [(50, 51), (51, 52), (60, 61), (61, 62)]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ("day1", DAYS[:2]),
        (["day1", "day2/"], DAYS),
        ("day*/*.png", DAYS),
        ("day?", DAYS),
        ([f"day{day}/f{n}.png" for day in (1, 2) for n in (10, 8, 9)], DAYS),  # a shell's order
        (["day2/f8.png", "day1/f9.png"], [(28, 9)]),
        ([("day1/f10.png", "day1/f8.png"), ("day2/f8.png", "day1/f9.png")], [(10, 8), (28, 9)]),
        (["a.tif", "b.tif"], STACKS),
        ("*.tif", STACKS),
        (["a.tif", "day1/f8.png", "day1/f9.png", "day2"], [*STACKS[:2], (8, 9), *DAYS[2:]]),
    ],
)
def test_no_pair_spans_two_recordings(sources, expected):
    assert listed(sources) == expected


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("cam2_f{}.png", [3, 11, 0, 7, 12, 1], [0, 1, 3, 7, 11, 12]),  # as glob may list them
        ("t_0.{}.png", [5, 1, 25, 75], [1, 25, 5, 75]),
        ("f{}.png", [12, 11, 3, 0], [12, 11, 3, 0]),
        ("f{}.png", [98, 99, 0, 1], [98, 99, 0, 1]),
        ("{0}-{0}.png", [3, 11, 0, 7], [3, 11, 0, 7]),
    ],
)
def test_scrambled_numbers_are_sorted_and_any_other_order_is_kept(name, given, expected):
    paths = [f"day3/{name.format(mark)}" for mark in given]
    for path, mark in zip(paths, given, strict=True):
        trees.frame(path, mark)
    assert listed(paths) == list(pairwise(expected))
    assert listed([tuple(paths)]) == list(pairwise(given))
    assert marks(Recordings(paths, pairs="double")[1].clip) == tuple(given[2:4])


@pytest.mark.parametrize("source", ["c", "c/data", "c/FlyingChairs_release"])
def test_chairs_give_their_training_split(tmp_path, source):
    trees.chairs(tmp_path / source.removesuffix("/data"))
    marks = tmp_path / "c/FlyingChairs_train_val.txt"
    marks.write_text("1\n2\n1\n")
    assert listed(source) == [(11, 12), (31, 32)]
    assert len(Recordings(source, whole=True)) == 3
    marks.write_text("2\n2\n2\n")  # a part of the download, with no other split
    assert len(Recordings(source)) == 3


def test_no_pair_spans_two_scenes_of_a_data_set(tmp_path):
    trees.sintel(tmp_path / "s")
    trees.kitti(tmp_path / "k", numbers=(9, 10, 11))
    trees.chairs(tmp_path / "c")
    sintel, kitti = [(11, 12), (12, 13), (21, 22)], [(9, 10), (10, 11), (39, 40), (40, 41)]
    assert listed("s") == sintel * 2
    assert listed("s/training/clean") == listed("s/training/clean/*/*.png") == sintel
    assert listed("k") == listed("k/training/image_2") == listed("k/training/image_2/*") == kitti
    assert listed("k/training/image_2/*_1?.png") == kitti[1::2]
    assert listed("c/data") == [(11, 12), (21, 22), (31, 32)]
    with pytest.raises(ValueError, match="different scenes"):
        Recordings("k/training/image_2/*_10.png")
    # Names like KITTI's do not make a folder KITTI's.
    (tmp_path / "k/training/image_2").rename("mine")
    trees.frame("mine/000001_09.png", 39)
    with pytest.raises(ValueError, match="--pairs consecutive"):
        Recordings("mine")
    assert marks(Recordings("mine", pairs="consecutive")[2].clip) == (11, 39)


def test_spans_tell_which_pairs_belong_together():
    pairs = Recordings(["a.tif", "day*/*.png"])
    assert [(source, scene.name, indices) for source, scene, indices in pairs._spans] == [
        (0, "a.tif", range(2)),
        (1, "day1", range(2, 4)),
        (1, "day2", range(4, 6)),
    ]
    assert pairs[-1].name == "day2/000001" and pairs[-1].truth is None
    with pytest.raises(IndexError):
        pairs[6]


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("int16", 32767), ("float32", 1)])
def test_frames_keep_their_full_depth(dtype, white):
    pages = np.random.default_rng(0).integers(-900 * (dtype != "uint16"), 900, (3, 5, 7))
    tifffile.imwrite("deep.tif", pages.astype(dtype), photometric="minisblack")
    expected = torch.tensor(pages[None, 1:] / white, dtype=torch.float32)
    torch.testing.assert_close(Recordings("deep.tif")[1].clip, expected, atol=0, rtol=1e-6)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_what_the_main_process_does(tmp_path, start):
    with video_writer("in.mp4", 25) as write:
        for _ in range(8):
            write(torch.rand(3, 4, 6))
    pairs = ConcatDataset(
        [Recordings(["in.mp4", "a.tif"]), fr.datasets.Spring(trees.spring(tmp_path))]
    )
    video = torch.stack(list(fr.read_frames("in.mp4")), 1)
    assert all(torch.equal(pairs[i].clip, video[:, i : i + 2]) for i in (5, 0, 6))
    order = torch.randperm(len(pairs)).tolist()
    workers = 2 if start == "fork" else 1  # each new interpreter takes seconds
    loader = DataLoader(pairs, 2, sampler=order, num_workers=workers, multiprocessing_context=start)
    clips = torch.cat([batch.clip.expand(-1, 3, -1, -1, -1) for batch in loader])
    assert all(
        torch.equal(c, pairs[i].clip.expand_as(c)) for c, i in zip(clips, order, strict=True)
    )


def test_a_long_video_costs_a_few_bytes_a_frame():
    with video_writer("long.mp4", 25) as write:
        for frame in torch.rand(300, 1, 16, 16):
            write(frame)
    pairs = Recordings("long.mp4")
    assert sum(1 for _ in pairs) == len(pairs) == 299
    assert len(pickle.dumps(pairs)) < 300 * 32


def test_a_folder_without_pictures_is_told_what_to_give(tmp_path):
    (tmp_path / "all").mkdir()
    for name in ("day1", "day2"):
        (tmp_path / name).rename(f"all/{name}")
    with pytest.raises(ValueError, match=r'pattern "all/\*/\*\.png"'):
        Recordings("all")
    assert listed("all/*/*.png") == DAYS
    trees.flow("extras/training/flow/alley_1/frame_0001.flo", (0, 0))
    with pytest.raises(ValueError, match=r"extras/training/clean/SCENE/frame_NNNN\.png were"):
        Recordings("extras")


@pytest.mark.parametrize(
    ("sources", "error", "cause"),
    [
        ([], ValueError, "at least one"),
        ("day1/f8.png", ValueError, "at least two frames"),
        ("day*/f8.png", ValueError, "at least two frames"),
        ("none.mp4", FileNotFoundError, "No such file.*none.mp4"),
        (["day1", "none/*.png"], FileNotFoundError, "none matches it"),
        (3, TypeError, "must be a str or a Path"),
    ],
)
def test_a_mistake_names_its_cause(sources, error, cause):
    with pytest.raises(error, match=cause):
        Recordings(sources)


def numbered(name, first, count):
    pages = np.arange(first, first + count, dtype=np.uint8).repeat(24).reshape(count, 4, 6)
    tifffile.imwrite(name, pages, photometric="minisblack")
    return name


@pytest.mark.parametrize(
    ("frames", "gap", "expected"),
    [
        (2, 4, [(0, 4), (1, 5), (2, 6), (20, 24)]),
        (3, 2, [(0, 2, 4), (1, 3, 5), (2, 4, 6), (20, 22, 24)]),
        (5, 1, [(0, 1, 2, 3, 4), (1, 2, 3, 4, 5), (2, 3, 4, 5, 6), (20, 21, 22, 23, 24)]),
    ],
)
def test_clips_of_any_length_and_gap_stay_within_their_scene(frames, gap, expected):
    sources = [numbered("long.tif", 0, 7), numbered("short.tif", 20, 5)]
    clips = Recordings(sources, frames=frames, gap=gap)
    batches = DataLoader(clips, batch_size=4)
    for found in ([clip.clip for clip in clips], next(iter(batches)).clip):
        assert [tuple((255 * clip[0, :, 0, 0]).round().tolist()) for clip in found] == expected
    assert len(clips) == 4 and clips[-1].name == "short.tif/000000"


def test_a_scene_that_is_too_short_for_a_clip_gives_none():
    trees.frame("day2/f11.png", 31)
    (clip,) = Recordings("day*/*.png", gap=3)
    assert marks(clip.clip) == (28, 31)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frames": 3, "pairs": "double"}, "double frames"),
        ({"gap": 2, "pairs": "double"}, "double frames"),
        ({"frames": 3, "gap": 3}, "at least 7 frames, but the longest has 6"),
        ({"frames": 1}, "frames"),
        ({"gap": 0}, "gap"),
    ],
)
def test_clips_that_cannot_be_made_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Recordings(numbered("six.tif", 0, 6), **options)
