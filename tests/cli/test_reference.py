"""``--reference`` and ``flowrecon track``."""

from pathlib import Path

import pytest
import tifffile
import torch

import flowrecon as fr
from tests.cli.results import motions, rows
from tests.motion.scenes import shifted, small_shift
from tests.motion.stand_in import fit_with

pytestmark = pytest.mark.filterwarnings("ignore:the frames")


@pytest.fixture(autouse=True)
def estimates(monkeypatch, one_thread):
    """Six frames that move right by 1 px each, and a list with an entry for each estimate."""
    Path("a").mkdir()
    for index, frame in enumerate(shifted([(k, 0) for k in range(6)])):
        fr.write_image(f"a/{index}.png", frame)
    made = []
    fit_with(lambda a, b: made.append(0) or small_shift(a[0], b[0])[None], monkeypatch.setattr)
    return made


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("0*")}


def test_a_flow_has_the_number_and_the_time_of_the_frame_that_it_leads_to(run):
    run("fit a -o flows --reference 2 --table t.csv --fps 2 --pixel-size 1mm")
    assert motions("flows") == {f"{k:06}.flo": k - 2 for k in (0, 1, 3, 4, 5)}
    table = rows("t.csv")
    assert [(row["frame"], float(row["time"])) for row in table] == [
        (str(k), k / 2) for k in (0, 1, 3, 4, 5)
    ]
    assert [float(row["speed_m_s"]) for row in table] == pytest.approx([0.002] * 5, rel=0.05)


@pytest.mark.parametrize("options", ["", "--format png", "--scale 0.75"])
def test_ranges_and_a_resumed_run_give_the_flows_of_a_whole_one(run, estimates, options):
    line = f"fit a --reference 2 {options} -o"
    run(f"{line} whole")
    needed = len(estimates)
    run(f"{line} parts --start 5")
    run(f"{line} parts --stop 1")
    run(f"{line} resumed --start 1 --stop 5")
    estimates.clear()
    run(f"{line} resumed --resume")
    assert len(estimates) < needed / 2 if not options else len(estimates) == needed
    run(f"{line} parts --resume")
    assert contents("whole") == contents("parts") == contents("resumed")
    estimates.clear()
    run(f"{line} whole --resume --table t.csv")
    assert not estimates and [round(float(row["u"])) for row in rows("t.csv")] == [-2, -1, 1, 2, 3]


def test_a_table_resumes_after_a_damaged_frame_without_flow_files(run):
    run("fit a --reference 0 --table whole.csv")
    whole = Path("a/4.png").read_bytes()
    Path("a/4.png").write_bytes(whole[:-200])
    assert "frame 4" in run("fit a --reference 0 --table t.csv", 1).stderr
    assert rows("t.csv") == rows("whole.csv")[:3]
    said = run("fit a --reference 0 --table t.csv --resume --force --stop 4").output
    assert rows("t.csv") == rows("whole.csv")[:3] and "not match" not in said


def test_the_frames_between_the_reference_and_a_damaged_one_keep_their_flows(run):
    Path("a/1.png").write_bytes(Path("a/1.png").read_bytes()[:-200])
    assert "1.png" in run("fit a --reference 3 -o flows", 1).stderr
    assert motions("flows") == {"000002.flo": -1, "000004.flo": 1, "000005.flo": 2}


def test_another_reference_or_a_changed_frame_on_the_way_is_another_job(run, refused):
    run("fit a -o flows --reference 0 --start 4")
    assert "--reference 0, not 1" in refused("fit a -o flows --reference 1 --resume")
    fr.write_image("a/2.png", torch.zeros(1, 48, 64))
    assert "before its frames changed" in refused("fit a -o flows --reference 0 --resume")
    assert "1 frame does not match" in run("fit a -o flows --reference 0 --force").output


def test_a_reference_that_leaves_no_pair_is_refused(refused):
    assert "the last is 5" in refused("fit a -o flows --reference 6")
    assert "no frame but the reference" in refused("fit a -o flows --reference 5 --start 5")
    assert "--gap or --reference" in refused("fit a -o flows --reference 0 --gap 2")
    assert "double frames" in refused("fit a -o flows --reference 0 --pairs double")


def test_track_writes_a_row_for_each_point_in_each_frame(run):
    Path("p.csv").write_text("name;X;Y\n=cell;10,5;20\nrim;62;30\n")
    said = run("track a --points p.csv -o t.csv --reference 2 --start 1 --fps 4").output
    table = rows("t.csv")
    assert list(table[0]) == ["point", "frame", "time", "x", "y", "visible"] and "1 of 2" in said
    assert [row["point"] for row in table] == ["./=cell", "rim"] * 5
    for k, row in enumerate(table[::2], 1):
        numbers = [float(row[name]) for name in ("frame", "time", "x", "y", "visible")]
        assert numbers == pytest.approx([k, k / 4, 8.5 + k, 20, 1], abs=0.1)
    assert [row["visible"] for row in table[1::2]] == list("11100")


def test_fijis_points_start_from_their_own_frame_and_must_be_in_pixels(run, refused):
    Path("p.csv").write_text(" ,X,Y,Slice\n1,10,20,3\n")
    run("track a --points p.csv -o t.csv --stop 4")
    assert [round(float(row["x"])) for row in rows("t.csv")] == [8, 9, 10, 11]
    metadata = {"axes": "TYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite("a.ome.tif", torch.cat(list(fr.Recording("a"))).numpy(), metadata=metadata)
    assert "not in pixels" in refused("track a.ome.tif --points p.csv -o u.csv")
    Path("p.csv").write_text(" ,X (px),Y (px),Slice\n1,10,20,3\n")
    run("track a.ome.tif --points p.csv -o u.csv --stop 4")
    assert rows("u.csv") == rows("t.csv")


def test_track_refuses_before_it_writes(refused):
    Path("p.csv").write_text("10,20\n")
    Path("far.csv").write_text("10,200\n")
    assert "also an input" in refused("track a --points p.csv -o p.csv --force")
    assert "exists" in refused("track a --points p.csv -o far.csv")
    assert "outside the frames" in refused("track a --points far.csv -o t.csv")
    Path("late.csv").write_text("frame,x,y\n3,10,20\n")
    assert "--reference 2 if it counts from 1" in refused("track a --points late.csv -o t.csv")
    assert "needs --weights" in refused("track a --points p.csv -o t.csv --refine")
    Path("b").symlink_to("a")
    assert "--join" in refused("track a b --points p.csv -o t.csv")


def test_a_network_follows_and_tracks(run):
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    Path("p.csv").write_text("10,20\n")
    run("apply net.pt a -o flows --reference 1 --stop 3 --refine")
    assert motions("flows") == {"000000.flo": -1, "000002.flo": 1}
    run("track a --points p.csv -o t.csv --weights net.pt --stop 3 --refine")
    assert [round(float(row["x"])) for row in rows("t.csv")] == [10, 11, 12]


@pytest.mark.parametrize("output", ["--table t.csv", "--fields t.tif", "--color t.mp4", "-o t"])
def test_a_run_that_reaches_no_frame_names_the_damage_and_replaces_nothing(run, output):
    run(line := f"fit a --reference 5 --force {output}")
    before = {path: path.read_bytes() for path in [*Path().glob("t.*"), *Path().glob("t/*")]}
    Path("a/4.png").write_bytes(Path("a/4.png").read_bytes()[:-200])
    said = run(line, 1)
    assert "4.png" in said.stderr and "Wrote" not in said.stdout
    assert {path: path.read_bytes() for path in before} == before
