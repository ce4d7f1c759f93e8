"""The table, with and without flow files, and over recordings that break off."""

import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from tests.cli.results import motions, rows
from tests.datasets import trees
from tests.motion.stand_in import difference, fit_with

pytestmark = [pytest.mark.usefixtures("quick"), pytest.mark.filterwarnings("ignore:the frames")]


def column(name, path="t.csv"):
    return [float(row[name]) if row[name] else None for row in rows(path)]


def files():
    return {path.name for path in Path().iterdir()} - {"a", "b"}


@pytest.fixture
def estimates(monkeypatch, quick, one_thread):
    """The u of each estimate. Setting ``stop_at`` interrupts the one with that u."""

    class Log(list):
        stop_at = None

    log = Log()

    def logged(*frames):
        flow = difference(*frames)
        if (u := round(flow.flatten()[0].item())) == log.stop_at:
            log.stop_at = None
            raise KeyboardInterrupt
        log.append(u)
        return flow

    fit_with(logged, monkeypatch.setattr)
    return log


def test_without_a_folder_only_the_table_is_written(run):
    run("fit a b --table t.csv --fps 2")
    assert files() == {"t.csv"}
    assert (column("u"), column("time")) == ([1, 2, 3, 1, 8], [0, 0.5, 1, 0, 0.5])
    run("fit a/f8.png a/f10.png --table pair.csv --color pair.png")
    assert files() == {"t.csv", "pair.csv", "pair.png"} and column("u", "pair.csv") == [3]


@pytest.mark.parametrize("cut", [0, 9])
def test_a_table_alone_resumes_from_its_rows(run, refused, estimates, cut):
    run("fit a b --table whole.csv --fps 5")
    estimates.stop_at = 8
    run("fit a b --table t.csv", status=130)
    assert files() == {"whole.csv", "t.csv.rows"}
    stored = Path("t.csv.rows").read_bytes()
    Path("t.csv.rows").write_bytes(stored[: len(stored) - cut])

    assert "--resume" in refused("fit a b --table t.csv")
    assert "--smoothness 1.0, not 2.0" in refused("fit a b --table t.csv --resume --smoothness 2")
    assert "were made from" in refused("fit b --table t.csv --resume --force")
    estimates.clear()
    run("fit a b --table t.csv --resume --fps 5")
    assert estimates == ([1, 8] if cut else [8])
    assert Path("t.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert files() == {"whole.csv", "t.csv"}


def test_rows_outlast_a_second_interruption_and_a_shorter_run(run, estimates):
    for estimates.stop_at in (2, 8):
        run("fit a b --table t.csv --resume", status=130)
    run("fit a b --table t.csv --resume --stop 2")
    run("fit a b --table t.csv --resume --force")
    assert estimates == column("u") == [1, 2, 3, 1, 8]


def test_a_colour_video_gets_the_flows_of_rows_that_were_kept(run, estimates):
    estimates.stop_at = 3
    run("fit a --table t.csv", status=130)
    run("fit a --table t.csv --resume --color c.mp4")
    assert [frame.mean() > 0.2 for frame in fr.read_frames("c.mp4")] == [True] * 3  # none is black


@pytest.mark.parametrize("folder", ["", "-o out"])
def test_a_broken_end_keeps_every_whole_pair_and_then_fails(run, estimates, folder):
    whole = Path("a/f11.png").read_bytes()
    Path("a/f11.png").write_bytes(whole[:-25])
    line = f"fit a b {folder} --table t.csv --color c.mp4"
    for options in ("", "--resume --force"):
        error = run(f"{line} {options}", status=1).stderr.splitlines()[-1]
        assert "f11.png" in error and "frame 3" in error
        assert column("u") == [1, 2, 1, 8] and len(fr.Recording("c.mp4")) == 4
    Path("a/f11.png").write_bytes(whole)
    estimates.clear()
    run(f"fit a b {folder} --table t.csv --resume --force")
    assert estimates == [3] and column("u") == [1, 2, 3, 1, 8]


def test_a_source_without_a_whole_pair_does_not_hold_up_the_others(run):
    Path("a/f9.png").write_bytes(Path("a/f9.png").read_bytes()[:-25])
    assert "frame 1" in run("fit a b -o out", status=1).stderr
    assert list(motions("out/b").values()) == [1, 8]


def test_unknown_pixels_count_in_no_cell_before_or_after_resuming(run, monkeypatch):
    pages = np.full((4, 6, 10), 0.5, np.float32)
    pages[0, :2], pages[2] = np.nan, np.nan
    tifffile.imwrite("s.tif", pages, photometric="minisblack")
    flow = torch.zeros(1, 2, 6, 10)
    flow[:, 0], flow[:, 0, :2] = 1, 4
    fit_with(lambda *_: flow, monkeypatch.setattr)
    for options in ("", "--resume --force"):
        run(f"fit s.tif -o out --table t.csv --color c.mp4 {options}")
        assert column("u") == column("speed") == [1, 2, None]
        assert column("top_speed") == [1, 4, None] and column("error") == [0, None, None]
    known = fr.read_flow("out/000000.flo")[1][0]
    assert not known[:2].any() and known[2:].all()


def test_pictures_with_a_gap_keep_their_times(run):
    trees.frame("a/f14.png", 7)
    trees.frame("a/f15.png", 8)
    run("fit a --table t.csv")
    assert (column("frame"), column("time")) == ([0, 1, 2, 3, 4], [0, 1, 2, 3, 6])


def source_cell(run, name, separator=","):
    shutil.move("b", name)
    run(f"fit {shlex.quote(name)} --table t.csv")
    with Path("t.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=separator))[1]


@pytest.mark.parametrize(
    "name", ["TRUE", "false", "Wahr", "Dec-24", "MARCH1", "Oct 4, 2024", "Mai 24", "Mon 3 Jun 2024"]
)
def test_a_name_like_a_date_or_a_truth_value_is_written_as_a_path(run, name):
    assert source_cell(run, name)[0] == f"./{name}"


@pytest.mark.parametrize("name", ["mouse", "day1", "dec_24", "true love", 'a "b", c'])
def test_other_names_stay_as_they_are(run, name):
    assert source_cell(run, name)[0] == name


@pytest.mark.parametrize("separator", [";", "\t", " ", "\n"])
def test_no_separator_within_a_name_begins_a_formula(run, separator):
    name = f"x{separator}=1+1"
    assert source_cell(run, name, ";" if separator == "\n" else separator)[0].startswith(name)


@pytest.mark.parametrize(("interval", "rate"), [(1800, 25), (1e-4, 25), (0.1, 10)])
def test_the_colours_of_any_stack_can_be_watched(run, interval, rate):
    metadata = {"axes": "TYX", "finterval": interval}
    tifffile.imwrite("s.tif", np.zeros((3, 6, 8), "u1"), imagej=True, metadata=metadata)
    run("fit s.tif --color c.mp4 --table t.csv")
    assert fr.Recording("c.mp4").fps == pytest.approx(rate)
    assert column("time") == [0, interval]
