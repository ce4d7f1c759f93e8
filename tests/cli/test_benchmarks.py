"""``fit`` and ``eval`` on the trees of the standard data sets."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from tests.datasets import trees
from tests.datasets.trees import columns, marks
from tests.motion.stand_in import fit_with

ROOT = Path("set")


@pytest.fixture
def perfect(monkeypatch):
    """An estimator that gives the truth of `trees`: the marks of the two frames."""

    def fit_flow(first, second):
        vector = torch.tensor(marks(torch.stack((first[0], second[0]), 1)), dtype=torch.float32)
        return vector.view(1, 2, 1, 1).expand(1, 2, *first.shape[2:])

    fit_with(fit_flow, monkeypatch.setattr)


def names(folder="out"):
    paths = Path(folder).rglob("*.*")
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.suffix != ".json")


def forget_origins():
    """Leave the flows in ``out`` as another program would have written them."""
    Path("out/flowrecon.json").unlink()


@pytest.fixture
def scores(run):
    return lambda line: json.loads(run(f"eval {line} --json").stdout)["benchmark"]


def summary(benchmark):
    return {part: (found["epe"], found["pairs"]) for part, found in benchmark.items()}


SCENES = ["alley_1/frame_0001.flo", "alley_1/frame_0002.flo", "cave_2/frame_0001.flo"]
VIEWS = ["BW_left", "BW_right", "FW_left", "FW_right"]


def test_the_real_estimator_chains_on_sintel(run, scores):
    scene = functional.interpolate(torch.rand(1, 3, 6, 10), (22, 40), mode="bilinear")[0]
    Path("set/training/final/a").mkdir(parents=True)
    for n, left in ((1, 2), (2, 0)):
        fr.write_image(f"set/training/final/a/frame_000{n}.png", scene[..., left : left + 36])
    trees.flow("set/training/flow/a/frame_0001.flo", (2, 0), (22, 36))
    run("fit set -o out")
    assert scores("out set")["final"]["epe"] < 0.3


@pytest.mark.usefixtures("perfect")
@pytest.mark.parametrize(
    ("build", "some", "parts"),
    [
        (trees.sintel, "final/cave_2/frame_0001.flo", {"clean": 3, "final": 3}),
        (trees.kitti, "000001_10.flo", {"training": 2}),
        (lambda root: trees.kitti(root, 2012, (9, 10, 11)), "000001_10.flo", {"training": 2}),
        (trees.chairs, "00003_flow.flo", {"training": 3}),
        (lambda r: trees.chairs(r / "FlyingChairs_release"), "00003_flow.flo", {"training": 3}),
        (
            trees.things,
            "clean/TRAIN/B/0000/into_past/right/OpticalFlowIntoPast_0007_R.flo",
            {"clean": 16},
        ),
        (trees.things_subset, "clean/train/left/into_future/0000003.flo", {"clean": 3}),
        (trees.middlebury, "Venus/flow10.flo", {"training": 1}),
        (trees.hd1k, "000001_0010.flo", {"training": 2}),
        (trees.spring, "0001/flow_BW_right/flow_BW_right_0003.flo", {"training": 8}),
    ],
)
def test_the_two_commands_chain_on_a_root(run, scores, build, some, parts):
    build(ROOT)
    run("fit set -o out")
    assert some in names() and len(names()) == sum(parts.values())
    assert summary(scores("out set")) == {part: (0, count) for part, count in parts.items()}
    assert "0 files" in run("fit set/ -o out --resume").stdout


@pytest.mark.usefixtures("perfect")
@pytest.mark.parametrize(
    ("build", "source", "expected"),
    [
        (trees.sintel, "set/test", ["clean/wall/frame_0001.flo", "final/wall/frame_0001.flo"]),
        (trees.kitti, "set --split Testing", ["flow/000000_10.png", "flow/000001_10.png"]),
        (lambda root: trees.kitti(root, 2012), "set/testing", ["000000_10.png", "000001_10.png"]),
        (trees.middlebury, "set/eval-data", ["Army/flow10.flo"]),
        (
            trees.spring,
            "set/test",
            [f"0003/flow_{v}/flow_{v}_000{1 + ('BW' in v)}.flo5" for v in VIEWS],
        ),
    ],
)
def test_a_test_split_is_laid_out_for_its_server(run, refused, build, source, expected):
    build(ROOT)
    run(f"fit {source} -o out")
    assert names() == expected
    flow, valid = fr.read_flow(f"out/{expected[0]}")
    assert flow.shape == (2, 4, 6) and valid.all()
    if "--split" not in source:
        assert "publishes none for these frames" in refused(f"eval out {source}")


@pytest.mark.usefixtures("perfect")
def test_a_submission_is_not_scored_against_the_training_truth_of_its_names(run, refused):
    run(f"fit {trees.kitti(ROOT, 2012)}/testing -o out")
    assert "testing/colored_0, whose frames have no truth" in refused("eval out set")


def test_a_stray_vector_does_not_stop_a_kitti_submission(run, monkeypatch):
    fit_with(lambda a, b: torch.full((1, 2, *a.shape[2:]), -600.0), monkeypatch.setattr)
    run(f"fit {trees.kitti(ROOT)}/testing -o out")
    assert fr.read_flow("out/flow/000001_10.png")[0].unique().tolist() == [-512]


@pytest.mark.usefixtures("perfect")
def test_one_pass_mirrors_the_truth_and_is_scored_under_its_name(run, scores):
    trees.sintel(ROOT)
    run("fit set/training/final -o out")
    assert names() == SCENES
    for truth in ("set", "set/training", "set/training/flow", "set/training/final"):
        assert summary(scores(f"out {truth}")) == {"final": (0, 3)}
    forget_origins()
    for render in ("clean", "albedo"):
        Path(f"set/training/{render}/cave_2/frame_0001.png").unlink()
    assert summary(scores("out set")) == {"training": (0, 3)}
    Path("out").rename("clean")
    assert summary(scores("clean set")) == {"clean": (0, 3)}
    assert summary(scores("clean/alley_1 set/training/flow/alley_1")) == {"clean": (0, 2)}


@pytest.mark.usefixtures("perfect")
@pytest.mark.parametrize(
    ("build", "frames", "truth"),
    [
        (trees.sintel, "training/clean/alley_1", "training/flow/alley_1"),
        (trees.spring, "train/0001/frame_right", "train/0001/flow_FW_right"),
    ],
)
def test_one_scene_keeps_its_numbers_and_is_paired_by_order(run, scores, build, frames, truth):
    build(ROOT)
    run(f"fit set/{frames} -o out")
    assert names() == ["000000.flo", "000001.flo"]
    assert list(summary(scores(f"out set/{truth}")).values()) == [(0, 2)]
    forget_origins()
    assert list(summary(scores(f"out set/{truth}")).values()) == [(0, 2)]
    Path("out/000001.flo").unlink()
    run(f"fit set/{frames} -o out --resume --adopt")
    assert list(summary(scores(f"out set/{truth}")).values()) == [(0, 2)]


@pytest.mark.usefixtures("perfect")
@pytest.mark.filterwarnings("ignore:Left out")
def test_a_partial_truth_is_never_paired_with_the_wrong_number(run, refused, scores):
    trees.sintel(ROOT)
    Path("set/training/flow/alley_1/frame_0001.flo").unlink()
    run("fit set/training/clean/alley_1 -o out")
    assert summary(scores("out set/training/flow/alley_1")) == {"clean": (0, 1)}
    forget_origins()
    assert "paired by order" in refused("eval out set/training/flow/alley_1")


@pytest.mark.usefixtures("perfect")
def test_no_flow_spans_two_scenes(run, scores):
    trees.sintel(ROOT)
    run("fit 'set/training/clean/*/*.png' -o out")
    assert names() == ["alley_1/000000.flo", "alley_1/000001.flo", "cave_2/000000.flo"]
    assert summary(scores("out set/training/flow")) == {"clean": (0, 3)}
    forget_origins()
    assert summary(scores("out set/training/clean")) == {"clean": (0, 3)}
    images = trees.kitti(Path("kitti")) / "training/image_2"
    for out, source in (("a", images), ("b", " ".join(map(str, sorted(images.iterdir()))))):
        run(f"fit {source} -o {out} --color {out}.mp4")
        assert names(out) == ["000000_10.flo", "000001_10.flo"]
        assert summary(scores(f"{out} kitti/training/flow_occ")) == {"training": (0, 2)}


@pytest.mark.usefixtures("perfect")
def test_several_folders_of_a_data_set_may_be_named(run, scores):
    trees.sintel(ROOT)
    run("fit set/training/albedo set/training/final -o out")
    assert summary(scores("out set")) == {"albedo": (0, 3), "final": (0, 3)}


@pytest.mark.usefixtures("perfect")
def test_ranges_count_frames_through_the_scenes(run):
    trees.sintel(ROOT)
    run("fit set/training/clean -o out --start 1 --stop 4")
    assert names() == SCENES[1:2]
    run("fit set/training/clean -o out --start 3")
    run("fit set/training/clean -o out --stop 2")
    assert names() == SCENES


@pytest.mark.usefixtures("perfect")
def test_only_pairs_whose_frames_are_there_need_a_flow(run, refused, scores):
    trees.sintel(ROOT)
    Path("set/training/clean/alley_1/frame_0003.png").unlink()
    run("fit set -o out")
    assert summary(scores("out set")) == {"clean": (0, 2), "final": (0, 3)}
    Path("out/final/cave_2/frame_0001.flo").unlink()
    assert "training/flow/cave_2/frame_0001.flo" in refused("eval out set")
    shutil.rmtree("out/final")
    assert summary(scores("out set")) == {"clean": (0, 2)}
    shutil.rmtree("set/training/flow")
    assert "training/flow/SCENE/frame_NNNN.flo was expected" in refused("eval out set")


@pytest.mark.usefixtures("perfect")
def test_splits_with_a_truth_are_scored_apart(run, scores):
    (trees.chairs(ROOT) / "FlyingChairs_train_val.txt").write_text("1\n2\n1\n")
    run("fit set -o out --split val")
    assert summary(scores("out set")) == {"validation": (0, 1)}
    run("fit set -o out --resume")
    assert summary(scores("out set")) == {"training": (0, 2), "validation": (0, 1)}
    trees.things(Path("things"))
    run("fit things -o both")
    run("fit things -o both --split test")
    assert summary(scores("both things")) == {"training clean": (0, 16), "test clean": (0, 8)}


def test_mistakes_with_a_root_name_their_cause(refused):
    trees.kitti(Path("downloads/kitti"))
    trees.flow("out/other.flo", (0, 0))
    assert "downloads/kitti holds KITTI 2015" in refused("fit downloads -o new")
    assert "downloads/kitti holds KITTI 2015" in refused("eval out downloads")
    assert "has no flow for" in refused("eval out downloads/kitti")
    assert "no such frames" in refused("fit downloads/kitti -o new --split val")
    for folder in ("image_2", "flow_occ"):
        line = f"fit downloads/kitti -o downloads/kitti/training/{folder} --format png --force"
        assert "also an input" in refused(line)


def along_x(*values, height=4):
    """A flow whose columns hold these u."""
    u = torch.tensor(values, dtype=torch.float32).expand(height, -1)
    return torch.stack((u, torch.zeros_like(u)))


def test_sintel_pools_its_pixels_by_occlusion_and_speed(run, scores):
    trees.sintel(ROOT)  # columns 0 and 1 are occluded, and 5 is invalid
    truth = along_x(0, 10, 39, 40, 100, 0)
    for name, error in zip(SCENES, (along_x(1, 2, 3, 4, 4, 60), 0, 0), strict=True):
        trees.flow(f"set/training/flow/{name}", truth)
        trees.flow(f"out/clean/{name}", truth + error)
    assert scores("out set") == {
        "clean": pytest.approx(
            {
                "epe": 14 / 15,
                "epe_matched": 11 / 9,
                "epe_unmatched": 3 / 6,
                "epe_s0-10": 1 / 3,
                "epe_s10-40": 5 / 6,
                "epe_s40+": 8 / 6,
                "epe_with_invalid": 74 / 18,
                "outlier_rate": 1 / 15,
                "pairs": 3,
            }
        )
    }
    rows = [line.split() for line in run("eval out set").stdout.split("\n\n")[1].splitlines()]
    assert rows[:2] == [["Benchmark", "clean"], ["epe", "0.933"]]
    assert rows[-2:] == [["outlier_rate", "6.67%"], ["pairs", "3"]]


@pytest.mark.filterwarnings("always")
def test_a_pair_without_usable_masks_still_counts(run, scores):
    trees.sintel(ROOT)
    for name, error in zip(SCENES, (1, 2, 6), strict=True):
        trees.flow(f"set/training/flow/{name}", (0, 0))
        trees.flow(f"out/clean/{name}", (error, 0))
    Path("set/training/invalid/cave_2/frame_0001.png").unlink()
    found = scores("out set")["clean"]
    assert (found["epe"], found["epe_with_invalid"]) == pytest.approx((51 / 16, 3))
    trees.flow("set/training/flow/cave_2/frame_0001.flo", (0, 0), (2, 3))  # unlike its mask
    trees.flow("out/clean/cave_2/frame_0001.flo", (6, 0), (2, 3))
    assert "without their masks" in run("eval out set").stderr
    assert scores("out set")["clean"]["epe"] == pytest.approx((20 + 40 + 36) / 46)


def test_numbered_truths_are_not_given_the_flows_of_other_frames(refused):
    for number in range(2):
        trees.flow(f"truth/{number:06}.flo", (0, 0))
        trees.flow(f"out/{number + 5:06}.flo", (0, 0))
    assert "has no flow for truth/000000.flo" in refused("eval out truth")


@pytest.mark.parametrize("year", [2012, 2015])
def test_kitti_averages_errors_by_pair_and_pools_fl(scores, year):
    trees.kitti(ROOT, year)  # columns 0 to 2 are known, 2 is occluded, and 0 is an object
    trees.flow("set/training/flow_occ/000000_10.png", (100, 0), valid=columns(0, 1, 2))
    trees.flow("out/000000_10.flo", along_x(106, 104, 102, 0, 0, 0))
    trees.flow("out/000001_10.flo", (40, 41), (5, 7))
    expected = {"epe": 2, "epe_matched": 2.5, "epe_unmatched": 1, "pairs": 2}
    expected |= {"outlier_rate": 4 / 27, "outlier_rate_matched": 4 / 18}
    if year == 2015:
        expected |= {"outlier_rate_fg": 4 / 9, "outlier_rate_bg": 0}
    else:
        expected |= {"outlier_rate_3px": 1 / 3, "outlier_rate_3px_matched": 1 / 2}
    assert scores("out set") == {"training": pytest.approx(expected)}


def test_middlebury_has_its_angle(scores):
    trees.middlebury(ROOT)
    trees.flow("out/Venus/flow10.flo", (1, 0))
    angle = math.degrees(math.acos(31 / math.sqrt(2 * (30**2 + 31**2 + 1))))
    assert scores("out set")["training"]["angle"] == pytest.approx(angle, rel=1e-6)


def test_spring_scores_as_its_definitions_say(scores):
    random = np.random.default_rng(0)
    flow = random.normal(size=(2, 8, 10)) * random.choice([2, 20, 90], (8, 10))
    spread = random.choice([0.3, 3, 9], (8, 10)).repeat(2, 0).repeat(2, 1)
    truth = flow.repeat(2, 1).repeat(2, 2) + random.normal(size=(2, 16, 20)) * spread
    truth[:, 3, 5] = np.nan
    detail, match = random.random((8, 10)) < 0.5, random.random((8, 10, 3)) < 0.3
    rigid, sky = random.random((2, 16, 20)) < 0.4
    name = "0001/flow_FW_left/flow_FW_left_0001"
    trees.flow(f"out/{name}.flo", flow)
    trees.flow(f"set/train/{name}.flo5", truth)
    for kind, array in {
        "detailmap_flow_FW": detail,
        "matchmap_flow_FW": match.astype(np.uint8) * 255,
        "rigidmap_FW": rigid,
        "skymap": sky,
    }.items():
        trees.mask(f"set/train/0001/maps/{kind}_left/{kind}_left_0001.png", array)

    found = {}
    for y, x in np.ndindex(8, 10):
        block = np.s_[2 * y : 2 * y + 2, 2 * x : 2 * x + 2]
        vectors = np.stack([component[block].ravel() for component in truth], 1)
        if np.isnan(vectors).any():
            continue
        error = min(math.dist(vector, flow[:, y, x]) for vector in vectors)
        lengths, weights = np.hypot(*vectors.T), [1 - i / 100 for i in range(100)]
        passed = [error <= (i + 1) / 20 for i in range(100)]
        measures = {
            "epe": error,
            "outlier_rate": error > 3 and error > 0.05 * lengths.max(),
            "outlier_rate_1px": error > 1,
            "wauc": 100 * np.average(passed, weights=weights),
        }
        for region in [
            "",
            "_unmatched" if match[y, x, :2].any() else "_matched",
            "_high_detail" if detail[y, x] else "_low_detail",
            "_non_rigid" if rigid[block].sum() >= 2 else "_rigid",
            "_sky" if sky[block].sum() >= 2 else "_not_sky",
            "_s0-10" if lengths.mean() < 10 else "_s10-40" if lengths.mean() < 40 else "_s40+",
        ]:
            for measure, value in measures.items():
                found.setdefault(measure + region, []).append(value)
    expected = {key: np.mean(values) for key, values in found.items()} | {"pairs": 1}
    assert len(expected) == 49
    assert scores("out set") == {"training": pytest.approx(expected, rel=1e-4)}
    alone = scores(f"out/{name}.flo set/train/{name}.flo5")["training"]
    assert alone == pytest.approx({key: expected[key] for key in alone}, rel=1e-4)
    assert "wauc" in alone


@pytest.mark.usefixtures("perfect")
def test_a_frame_is_not_taken_for_the_truth_that_a_flow_lacks(run, scores):
    trees.sintel(ROOT)
    run("fit set -o out")
    Path("set/training/flow/alley_1/frame_0002.flo").unlink()
    assert scores("out set/training")["final"]["pairs"] == 2
