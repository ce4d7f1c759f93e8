import json
from pathlib import Path

import numpy as np
import pytest
import torch

import flowrecon as fr
from flowrecon.io.image import write_picture
from flowrecon.io.picture import Picture
from tests.datasets import trees


@pytest.fixture(autouse=True)
def _folders(_in_empty_folder):
    """Errors of 5 px on 6 pixels, of 1 px on 2 pixels, and a truth that is nowhere known."""
    for folder in ("flows/scene", "truths/scene"):
        Path(folder).mkdir(parents=True)
    for name, vector, known in (("a", (3, 4), 6), ("b", (0, 1), 2), ("scene/a", (9, 9), 0)):
        fr.write_flow(f"flows/{name}.flo", torch.tensor(vector).view(2, 1, 1) * torch.ones(2, 3))
        valid = torch.arange(6).view(1, 2, 3) < known
        fr.write_flow(f"truths/{name}.png", torch.zeros(2, 2, 3), valid)


def test_json_scores_each_file_and_averages_over_files_and_over_pixels(run):
    assert json.loads(run("eval flows truths --json").stdout) == {
        "files": [
            {"name": "a", "epe": 5, "outlier_rate": 1, "pixels": 6},
            {"name": "b", "epe": 1, "outlier_rate": 0, "pixels": 2},
            {"name": "scene/a", "epe": None, "outlier_rate": None, "pixels": 0},
        ],
        "mean": {"epe": 3, "outlier_rate": 0.5, "pixels": 8},
        "pooled": {"epe": 4, "outlier_rate": 0.75, "pixels": 8},
    }


def test_the_table_gives_the_same_figures(run):
    assert [line.split() for line in run("eval flows truths").stdout.splitlines()] == [
        ["File", "EPE", "Fl", "Pixels"],
        ["a", "5.000", "100.00%", "6"],
        ["b", "1.000", "0.00%", "2"],
        ["scene/a", "-", "-", "0"],
        ["mean", "3.000", "50.00%", "8"],
        ["pooled", "4.000", "75.00%", "8"],
    ]


def test_an_unknown_truth_has_no_mean(run):
    scores = json.loads(run("eval flows/scene/a.flo truths/scene/a.png --json").stdout)
    assert scores["mean"] == {"epe": None, "outlier_rate": None, "pixels": 0}


@pytest.mark.filterwarnings("default:Left out")
def test_a_flow_without_a_truth_is_left_out_with_a_warning(run):
    Path("truths/b.png").unlink()
    result = run("eval flows truths --json")
    assert json.loads(result.stdout)["mean"]["epe"] == 5
    assert result.stderr == "Warning: Left out for lack of a truth: flows/b.flo.\n"


def test_a_truth_without_a_flow_is_an_error(refused):
    Path("flows/b.flo").unlink()
    assert "no flow for truths/b.png" in refused("eval flows truths")


def test_two_flows_of_one_name_are_an_error(refused):
    fr.write_flow("flows/a.npy", torch.zeros(2, 2, 3))
    assert "differ only in extension" in refused("eval flows truths")


def test_numbered_flows_are_paired_by_order(run, refused):
    for number, name in enumerate(("t9", "t10")):
        trees.flow(f"numbered/{number:06}.flo", (number, 0))
        trees.flow(f"named/{name}.flo", (number, 2))
    files = json.loads(run("eval numbered named --json").stdout)["files"]
    assert [(file["name"], file["epe"]) for file in files] == [("t9", 2), ("t10", 2)]
    Path("numbered/000001.flo").rename("numbered/000002.flo")
    assert "numbered in a row" in refused("eval numbered named")


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("a.flo b.png --encoding DSEC", 4),
        ("a.png b.png --encoding dsec", 0),
        ("a.png b.png --encoding dsec --flow-encoding kitti", 4),
    ],
)
def test_an_encoding_says_whose_png_it_is(run, line, error):
    for name in ("a.flo", "a.png", "b.png"):
        trees.flow(name, (8, 0))  # DSEC's steps are half of KITTI's
    assert json.loads(run(f"eval {line} --json").stdout)["mean"]["epe"] == error


def test_both_encodings_take_the_same_spellings(run):
    trees.flow("a.png", (8, 0))
    line = "eval a.png a.png --encoding vkitti --flow-encoding Virtual-KITTI --json"
    assert json.loads(run(line).stdout)["mean"]["epe"] == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("eval truths flows", "unknown at 4 pixels"),
        ("eval flows truths/a.png", "two files or two folders"),
        ("eval flows none", "none: No such file"),
    ],
)
def test_a_mistake_gets_one_line(refused, line, cause):
    assert cause in refused(line)


@pytest.mark.parametrize("suffix", [".flo", ".png"])
@pytest.mark.parametrize("frame", [((2, 3, 3), "u1"), ((2, 3, 1), "u2")])
def test_frames_beside_the_truth_are_no_truths(run, suffix, frame):
    for number in (0, 1):
        trees.flow(f"numbered/{number:06}.flo", (number, 0))
        trees.flow(f"mixed/run{number}_flow{suffix}", (number, 2))
        for name in (f"run{number}_img1", f"run{number}_img2"):
            write_picture(f"mixed/{name}.png", Picture(np.full(frame[0], 9, frame[1])))
    files = json.loads(run("eval numbered mixed --json").stdout)["files"]
    assert [(file["name"], file["epe"]) for file in files] == [("run0_flow", 2), ("run1_flow", 2)]


def test_a_deep_frame_may_have_the_name_of_its_truth(run):
    trees.flow("found/a.flo", (1, 0))
    trees.flow("mixed/a.flo", (1, 2))
    write_picture("mixed/a.png", Picture(np.arange(18, dtype="u2").reshape(2, 3, 3)))
    assert json.loads(run("eval found mixed --json").stdout)["mean"]["epe"] == 2


def test_the_flows_of_double_frames_are_scored_against_the_folder_that_they_came_from(run):
    for number in (1, 2):
        trees.flow(f"piv/run{number}_flow.flo", (0, number))
        size = fr.read_flow("piv/run1_flow.flo")[0].shape[1:]
        for name in (f"run{number}_img1", f"run{number}_img2"):
            fr.write_image(f"piv/{name}.png", torch.ones(1, *size))
    run("fit piv -o found")
    files = json.loads(run("eval found piv --json").stdout)["files"]
    assert [file["epe"] for file in files] == pytest.approx([1, 2], abs=1e-3)
