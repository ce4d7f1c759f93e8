"""fit and apply take each recording as `Recording` reads it."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile

import flowrecon as fr
from flowrecon.io.digest import digest
from tests.cli.results import motions, rows
from tests.data import real_file
from tests.datasets import trees

pytestmark = [pytest.mark.usefixtures("quick"), pytest.mark.filterwarnings("ignore:the frames")]


def write_hyperstack(axes="TCYX"):
    """Three times. The first channel or plane rises by 1 each time, and the second by 5."""
    levels = np.arange(3)[:, None] * [1, 5]
    pages = levels.astype(np.uint8)[..., None, None].repeat(6, 2).repeat(8, 3)
    tifffile.imwrite("s.tif", pages, imagej=True, metadata={"axes": axes, "finterval": 0.25})


def test_a_stack_gives_its_times_and_the_chosen_channel(run, refused):
    write_hyperstack()
    for options, u, later in (("", 3, 0.25), ("--channel 1 --fps 2", 5, 0.5)):
        run(f"fit s.tif --table t.csv --force {options}")
        found = [(float(row["time"]), float(row["u"])) for row in rows("t.csv")]
        assert found == [(0, u), (later, u)]
    run("fit s.tif -o out --channel 0 --stop 2")
    assert "--channel 0, not 1" in refused("fit s.tif -o out --channel 1 --start 1")


def test_each_plane_gets_a_folder(run):
    write_hyperstack("TZYX")
    run("fit s.tif -o out")
    assert [list(motions(f"out/plane{z}").values()) for z in (0, 1)] == [[1, 1], [5, 5]]
    assert "0 files" in run("fit s.tif -o out --resume").stdout


def test_double_frames_are_paired_only_with_each_other_in_any_range(run):
    for index, level in enumerate((0, 1, 50, 52, 100, 103)):
        trees.frame(f"piv/run_{index // 2}_{'ab'[index % 2]}.png", level)
    run("fit piv -o out --start 1 --stop 5")
    assert motions("out") == {"000002.flo": 2}
    run("fit piv -o out --resume")
    assert motions("out") == {"000000.flo": 1, "000002.flo": 2, "000004.flo": 3}
    run("fit piv -o all --pairs consecutive")
    assert list(motions("all").values()) == [1, 49, 2, 48, 3]


def test_two_pictures_are_a_pair_whatever_their_names(run):
    trees.frame("x_c1.png", 1)
    trees.frame("x_c0.png", 4)
    run("fit x_c1.png x_c0.png -o out/a.flo")
    assert motions("out") == {"a.flo": 3}


def test_a_noted_flow_between_two_channels_is_not_kept(run, refused):
    write_hyperstack()
    trees.flow("out/000000.flo", (0, 0), (6, 8))
    note = {"mark": digest(Path("out/000000.flo"), 2), "digests": [digest(Path("s.tif"))] * 2}
    note |= {"source": "s.tif", "settings": {"command": "fit", "--smoothness": 1.0}}
    try:
        os.setxattr("out/000000.flo", "user.flowrecon", json.dumps(note).encode())
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    assert "was made from s.tif" in refused("fit s.tif -o out --resume")


@pytest.mark.parametrize(
    ("source", "frames"),
    [
        ("piv", None),
        ("dic_plate/frames", 12),
        ("cardiac/beating_crop.tif", 0),
        ("two_photon/example.tif", 0),
    ],
)
def test_the_real_recordings_give_a_row_for_each_pair(run, source, frames):
    path = real_file(f"lab/{source}")
    run(f"fit {path} --table t.csv")
    pairs = 4 if frames is None else (frames or len(tifffile.imread(path))) - 1
    assert len(rows("t.csv")) == pairs
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    run(f"apply net.pt {path} -o out --stop 2")
    assert fr.read_flow("out/000000.flo")[1].all()
