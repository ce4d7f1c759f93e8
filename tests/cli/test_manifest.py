"""An output folder holds the flows of one job."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import torch

from flowrecon.io.video import video_writer
from tests.cli.results import motions
from tests.datasets import trees
from tests.motion.stand_in import fit_with

pytestmark = pytest.mark.usefixtures("quick")


def values(folder="out"):
    return list(motions(folder).values())


def write_stack(path, levels, side=8):
    pages = np.array(levels, np.uint8)[:, None, None].repeat(side, 1).repeat(side, 2)
    tifffile.imwrite(path, pages, photometric="minisblack")


def test_the_folder_holds_the_flows_and_a_manifest_with_a_version(run):
    run("fit b -o new/out")
    names = {path.name for path in Path("new").rglob("*")}
    assert names == {"out", "flowrecon.json", "000000.flo", "000001.flo"}
    assert json.loads(Path("new/out/flowrecon.json").read_text())["version"] == 2


def test_resume_keeps_only_flows_of_the_same_frames_and_options(run, refused):
    run("fit a -o out --stop 3")
    for line in ("fit b -o out --resume", "fit b -o out --resume --force --stop 2"):
        assert "000001.flo was made from" in refused(line)
    for start in (0, 2):
        line = f"fit a -o out --resume --smoothness 2 --start {start}"
        assert "with --smoothness 1.0, not 2.0" in refused(line)
    shutil.move("a", "moved")
    line = "fit moved -o out --resume --start 1 --smoothness 1e0 --color c.mp4 --device CPU"
    assert "1 file " in run(line).stdout
    assert "3 files" in run("fit moved -o out --resume --format npy").stdout
    trees.frame("moved/f11.png", 99)
    assert "before its frames changed" in refused("fit moved -o out --resume")


def test_resume_tells_apart_two_videos_of_one_name(run, refused):
    for attempt in (run, refused):
        with video_writer("in.mp4", 30) as write:
            for frame in torch.rand(3, 3, 8, 10):
                write(frame)
        result = attempt("fit in.mp4 -o out --resume")
    assert "in.mp4, before its frames changed" in result


def test_one_edited_byte_of_a_large_stack_is_noticed(run, refused):
    write_stack("s.tif", [0] * 600, side=256)  # 39 MB
    run("fit s.tif -o out --stop 2")
    with Path("s.tif").open("r+b") as file:
        file.seek(100_000)
        file.write(b"\x01")
    assert "before its frames changed" in refused("fit s.tif -o out --resume --stop 3")


def test_a_copy_of_the_folder_still_knows_its_job(run, refused):
    run("fit a -o out --stop 3")
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    assert "was made from" in refused("fit b -o copy --resume")
    assert "1 file " in run("fit a -o copy --resume").stdout


@pytest.mark.parametrize("other", ["b --start 1", "s.tif --start 2", "a b", "a --smoothness 2"])
def test_another_job_may_not_join_the_folder(run, refused, other):
    write_stack("s.tif", [0, 5, 10, 15])
    trees.frame("b/f8.png", 7)
    run("fit a -o out --stop 2")
    assert "000000.flo" in refused(f"fit {other} -o out")


@pytest.mark.parametrize(
    ("other", "left"),
    [
        ("b", [1, 8]),
        ("s.tif", [5]),
        ("s.tif --format npy", [5]),
        ("a --start 2 --smoothness 2", [3]),
    ],
)
def test_force_leaves_no_flow_of_the_earlier_job(run, other, left):
    write_stack("s.tif", [0, 5])
    run("fit a -o out")
    assert "of an earlier job" in run(f"fit {other} -o out --force").stdout
    assert values() == left
    assert "0 files" in run(f"fit {other} -o out --resume").stdout


def test_force_removes_nothing_of_its_own_job_or_of_the_user(run):
    run("fit a -o out")
    run("fit a -o out --force --stop 2")
    assert values() == [1, 2, 3]
    mine = [Path("out", name) for name in ("000002.png", "mean.flo", "notes.txt")]
    for path in mine:
        path.write_text("mine")
    run("fit b -o out --force")
    assert all(path.read_text() == "mine" for path in mine)


def test_a_forced_run_that_fails_at_once_removes_nothing(run, monkeypatch):
    run("fit a -o out")
    fit_with(lambda *_: None, monkeypatch.setattr)
    run("fit b -o out --force", status=1)
    assert values() == [1, 2, 3]


def test_a_job_may_gain_frames_and_sources_and_lose_a_source(run, refused):
    for name in "cde":
        write_stack(f"{name}.tif", [0, ord(name)])
    run("fit a b -o out")
    trees.frame("b/f11.png", 13)
    assert "2 files" in run("fit a b c.tif -o out --resume").stdout
    run("fit a c.tif -o out --force")
    assert [values(f"out/{name}") for name in "abc"] == [[1, 2, 3], [1, 8, 4], [ord("c")]]
    assert "was made from" in refused("fit d.tif e.tif -o out")


def test_a_frame_without_a_flow_may_still_be_replaced(run):
    run("fit a -o out")
    Path("out/000002.flo").unlink()
    trees.frame("a/f11.png", 10)
    run("fit a -o out --resume")
    assert values() == [1, 2, 7]


def test_flows_without_a_record_need_the_users_word(run, refused):
    trees.flow("out/000000.flo", (7, 7))
    for options in ("--resume", "--resume --force", "--start 1"):
        assert "--adopt" in refused(f"fit a -o out {options}")
    run("fit a -o out --resume --adopt --start 1")
    assert values() == [7, 2, 3]
    assert "0 files" in run("fit a -o out --resume").stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "damaged"), ("[]", "damaged"), ('{"a": 1}', "damaged"), ('{"version": 3}', "later")],
)
def test_a_manifest_that_cannot_be_read_is_never_replaced(run, refused, text, cause):
    run("fit a -o out")
    Path("out/flowrecon.json").write_text(text)
    assert cause in refused("fit a -o out --force")


@pytest.mark.parametrize("damage", ["folder", "format"])
def test_a_damaged_manifest_cannot_have_other_files_removed(run, refused, damage):
    run("fit a -o out")
    manifest = json.loads(Path("out/flowrecon.json").read_text())
    if damage == "folder":
        shutil.copytree("out", "kept")
        manifest["origins"]["../kept/*"] = manifest["origins"]["000000"]
    else:
        Path("out/000000.txt").write_text("notes")
        manifest["formats"].append(".txt")
    Path("out/flowrecon.json").write_text(json.dumps(manifest))
    assert "damaged" in refused("fit b -o out --force")


def test_the_movies_of_one_hdf5_file_are_different_recordings(run, refused):
    with h5py.File("m.h5", "w") as root:
        for name, step in ("p", 1), ("q", 5):
            root[name] = np.uint8([0, step, 2 * step])[:, None, None] + np.zeros((6, 8), "u1")
    run("fit m.h5/p -o out --stop 2")
    assert "another of its movies" in refused("fit m.h5/q -o out --resume")
    run("fit m.h5/p m.h5/q -o both")
    assert [list(motions(f"both/{name}").values()) for name in "pq"] == [[1, 1], [5, 5]]


def test_flows_past_the_end_of_the_source_are_not_adopted(run, refused):
    run("fit a -o out")
    Path("out/flowrecon.json").unlink()
    assert "000002.flo was made for a pair" in refused("fit b -o out --resume --adopt")
