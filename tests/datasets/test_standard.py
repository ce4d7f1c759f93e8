"""The seven data sets, on trees that are laid out as their downloads are."""

import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

import flowrecon as fr
from flowrecon.datasets import HD1K, KITTI, Chairs, Middlebury, Sintel, Spring, Things
from tests.data import real_file
from tests.datasets import trees
from tests.datasets.trees import columns, marks


def firsts(dataset):
    """Each pair's first mark, once its truth is seen to be that of its two frames."""
    for pair in dataset:
        assert pair.clip.shape[:2] == (3, 2) and pair.clip.dtype == torch.float32
        if pair.truth is not None:
            assert pair.truth.shape[1:] == pair.valid.shape[1:] == pair.clip.shape[2:]
            known = pair.truth[:, pair.valid[0]].T.tolist()
            assert set(map(tuple, known)) == {marks(pair.clip)}
    assert len({pair.name for pair in dataset}) == len(dataset)
    return [marks(pair.clip)[0] for pair in dataset]


@pytest.mark.parametrize(
    ("build", "kind", "cases"),
    [
        (
            trees.sintel,
            Sintel,
            [({}, [11, 12, 21] * 2), ({"passes": "Albedo", "split": "train"}, [11, 12, 21])],
        ),
        (trees.kitti, KITTI, [({}, [10, 40])]),
        (lambda root: trees.kitti(root, 2012, (9, 10, 11)), KITTI, [({}, [10, 40])]),
        (trees.chairs, Chairs, [({}, [11, 21, 31])]),
        (
            trees.things,
            Things,
            [
                ({}, [6, 7, 26, 27]),
                ({"split": "TEST", "cameras": ["right"], "backward": True}, [146, 147, 148, 147]),
            ],
        ),
        (trees.things_subset, Things, [({}, [0, 1, 3])]),
        (trees.middlebury, Middlebury, [({}, [30])]),
        (trees.hd1k, HD1K, [({}, [10, 30])]),
        (
            trees.spring,
            Spring,
            [
                ({}, [1, 2]),
                (
                    {"cameras": ("left", "right"), "backward": True},
                    [1, 2, 3, 2, 101, 102, 103, 102],
                ),
            ],
        ),
    ],
)
def test_each_pair_has_the_truth_of_its_own_frames(tmp_path, build, kind, cases):
    build(tmp_path)
    for options, expected in cases:
        dataset = kind(str(tmp_path), **options)
        assert firsts(dataset) == expected
        assert all(pair.truth is not None for pair in dataset)


@pytest.mark.parametrize(
    ("build", "kind", "expected"),
    [
        (trees.sintel, Sintel, {"clean/wall/frame_0001": 91, "final/wall/frame_0001": 91}),
        (trees.kitti, KITTI, {"flow/000000_10": 10, "flow/000001_10": 40}),
        (trees.middlebury, Middlebury, {"Army/flow10": 50}),
        (trees.hd1k, HD1K, {"000000_0010": 110, "000001_0010": 130}),
        (trees.spring, Spring, {"0003/flow_FW_left/flow_FW_left_0001": 51}),
    ],
)
def test_a_test_split_has_no_truth(tmp_path, build, kind, expected):
    pairs = kind(build(tmp_path), "test")
    assert {pair.name: marks(pair.clip)[0] for pair in pairs} == expected
    assert all(pair[1:4] == (None, None, None) for pair in pairs)


def test_masks(tmp_path):
    pair = Sintel(trees.sintel(tmp_path / "s"))[0]
    assert torch.equal(pair.occlusions, columns(0, 1)) and torch.equal(pair.valid, ~columns(5))
    pair = KITTI(trees.kitti(tmp_path / "k"))[0]
    assert torch.equal(pair.occlusions, columns(2)) and torch.equal(pair.valid, columns(0, 1, 2))
    assert torch.equal(Things(trees.things_subset(tmp_path / "t"))[0].occlusions, columns(0, 1))


def test_spring_keeps_every_second_vector_unscaled(tmp_path):
    scene, truth = trees.spring(tmp_path) / "train/0001", torch.randn(2, 8, 12)
    truth[:, 2, 4] = truth[:, 1, 1] = torch.nan
    trees.flow(scene / "flow_FW_left/flow_FW_left_0001.flo5", truth)
    colours = np.zeros((4, 6, 3), np.uint8)
    colours[:, 0, 0] = colours[:, 1, 1] = colours[:, 2, 2] = 255
    trees.mask(scene / "maps/matchmap_flow_FW_left/matchmap_flow_FW_left_0001.png", colours)
    pair = Spring(tmp_path)[0]
    assert torch.equal(pair.truth, truth[:, ::2, ::2].nan_to_num())
    assert (~pair.valid).nonzero().tolist() == [[0, 1, 2]]
    assert torch.equal(pair.occlusions, columns(0, 1))


def test_multiview_keeps_away_from_the_scored_frames(tmp_path):
    trees.kitti(tmp_path, numbers=range(6, 15))
    pairs = KITTI(tmp_path, multiview=True, cameras=("left", "right"))
    assert firsts(pairs) == [6, 7, 13, 36, 37, 43, 106, 107, 113, 136, 137, 143]


@pytest.mark.parametrize("place", ["Chairs", "."])
@pytest.mark.parametrize("text", ["1\n2\n1\n", "\ufeff1\r\n2\r\n1"])
def test_chairs_are_split_by_their_numbers(tmp_path, place, text):
    root = trees.chairs(tmp_path / "Chairs")
    with pytest.raises(ValueError, match=r"FlyingChairs_train_val\.txt, a separate download"):
        Chairs(root, "val")
    (tmp_path / place / "FlyingChairs_train_val.txt").write_bytes(text.encode())
    assert firsts(Chairs(root)) == [11, 31]
    root = root.rename(tmp_path / "FlyingChairs_release")
    assert firsts(Chairs(tmp_path, "val")) == [21]
    (root / "data/00001_img2.ppm").unlink()
    assert (firsts(Chairs(root)), firsts(Chairs(root, "val"))) == ([31], [21])


@pytest.mark.parametrize(("text", "cause"), [("1\n2\n", "none for pair 00003"), ("1\n3", "'3'")])
def test_a_wrong_list_of_chairs_is_refused(tmp_path, text, cause):
    (trees.chairs(tmp_path) / "FlyingChairs_train_val.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        Chairs(tmp_path)


def test_a_partial_download_gives_what_is_there(tmp_path):
    training = trees.sintel(tmp_path) / "training"
    for folder in ("clean", "invalid", "flow/cave_2"):
        shutil.rmtree(training / folder)
    (training / "occlusions/alley_1/frame_0001.png").unlink()
    trees.frame(training / "final/alley_1/frame_0005.png", 15)  # after a gap
    (training / "final/alley_1/._frame_0004.png").touch()
    pairs = Sintel(tmp_path)
    assert firsts(pairs) == [11, 12, 21]
    assert [pair.truth is None for pair in pairs] == [False, False, True]
    assert [pair.occlusions is None for pair in pairs] == [True, False, False]
    assert torch.equal(pairs[2].occlusions, columns(0, 1))
    shutil.rmtree(training)
    assert firsts(Sintel(tmp_path)) == [91, 91]


def test_a_root_may_lie_within_the_tree_or_be_a_link(tmp_path, monkeypatch):
    training = trees.sintel(tmp_path / "a [1] {b}") / "training"
    (tmp_path / "link").symlink_to(training / "final/cave_2")
    assert [pair.name for pair in Sintel(tmp_path / "link")] == ["final/cave_2/frame_0001"]
    monkeypatch.chdir(training / "clean")
    assert firsts(Sintel(".")) == [11, 12, 21] and Sintel(".")[0].truth is not None
    monkeypatch.setenv("HOME", str(tmp_path))
    training.rename(tmp_path / "renamed")
    assert len(Sintel("~/renamed")) == 6 and Sintel("~/renamed")[0].truth is not None


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (Sintel, "training/clean/SCENE/frame_NNNN.png"),
        (KITTI, "training/image_2/NNNNNN_NN.png or training/colored_0"),
        (Chairs, "data/NNNNN_imgN.ppm"),
        (Things, "frames_cleanpass/TRAIN"),
        (Middlebury, "other-data/SCENE"),
        (HD1K, "hd1k_input/image_2"),
        (Spring, "train/NNNN/frame_left"),
    ],
)
def test_a_wrong_root_is_told_what_was_expected(tmp_path, kind, expected):
    with pytest.raises(ValueError, match=expected):
        kind(tmp_path)
    with pytest.raises(FileNotFoundError, match=expected):
        kind(tmp_path / "none")


def test_other_mistakes_name_their_cause(tmp_path):
    root = trees.sintel(tmp_path / "MPI")
    shutil.rmtree(root / "test")
    shutil.rmtree(root / "training/final")
    for options, cause in [
        ({"root": tmp_path}, "MPI holds Sintel: give that folder"),
        ({"root": root, "split": "test"}, "test/clean/SCENE/frame_NNNN.png was expected"),
        ({"root": root, "passes": ("clean", "final")}, "training/final/SCENE"),
        ({"root": root, "split": "val"}, "Sintel has no such frames"),
        ({"root": root, "split": "clean"}, "split must be"),
        ({"root": root, "passes": []}, "one or more of"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Sintel(**options)
    trees.flow(root / "training/flow/alley_1/frame_0001.flo", (0, 0), (2, 2))
    with pytest.raises(ValueError, match=r"frame_0001\.flo is 2x2, but .* is 6x4"):
        Sintel(root)[0]
    shutil.rmtree(trees.things_subset(tmp_path / "subset") / "train/flow")
    with pytest.raises(ValueError, match="only its flows tell where a scene ends"):
        Things(tmp_path / "subset")


def test_a_batch_may_mix_pairs_with_and_without_a_truth(tmp_path):
    root = trees.sintel(tmp_path)
    for index in (0, 1):
        trees.frame(root / f"grey/{index}.png", index, channels=1)
    grey = fr.datasets.Recordings(root / "grey")
    whole, mixed = DataLoader(ConcatDataset([Sintel(root, passes="clean"), grey]), 2)
    assert whole.occlusions.shape == (2, 1, 4, 6) and mixed.occlusions is None
    assert mixed.clip.shape == (2, 3, 2, 4, 6) and mixed.name[0] == "clean/cave_2/frame_0001"
    assert mixed.valid.sum((1, 2, 3)).tolist() == [20, 0]
    with pytest.raises(ValueError, match=r"000001_10 is 7x5.*batch_size=1"):
        next(iter(DataLoader(KITTI(trees.kitti(tmp_path / "k")), 2)))


def test_real_sintel_files_reconstruct_their_frame(tmp_path):
    for kind in ("clean", "flow", "occlusions", "invalid"):
        shutil.copytree(real_file(f"sintel/alley_1/{kind}"), tmp_path / f"training/{kind}/alley_1")
    pairs = Sintel(tmp_path)
    assert len(pairs) == 3 and pairs[0].truth is None
    clip, truth, _, occlusions, _ = pairs[1]
    error = (fr.resample2d(clip[None, :, 1], truth[None])[0] - clip[:, 0]).abs().mean(0)
    assert error[occlusions[0]].mean() > 3 * error[~occlusions[0]].mean()
