"""warp, show and convert."""

import sys
from pathlib import Path

import pytest
import torch

import flowrecon as fr
from flowrecon.io.frames import frame_rate


def write_motion(path, u, valid=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    fr.write_flow(path, torch.tensor([u, 0.0]).view(2, 1, 1).expand(2, 22, 36), valid)


def all_but_the_top_row():
    return (torch.arange(22) > 0).view(1, 22, 1).expand(1, 22, 36)


def test_warp_rebuilds_the_first_picture_and_blacks_out_the_unknown(run, frames):
    write_motion("a.flo", 2.25, all_but_the_top_row())
    run("warp frames/f11.png a.flo -o out.png --mode nearest --padding zeros")
    expected = fr.read_image("frames/f10.png")
    expected[:, 0] = expected[..., -2:] = 0
    assert torch.equal(fr.read_image("out.png"), expected)


def test_show_colours_one_flow(run):
    write_motion("a.flo", 3, all_but_the_top_row())
    assert "Full colour: 3 px" in run("show a.flo -o a.png").stdout
    assert fr.read_image("a.png")[:, :2, 0].T.tolist() == [[0, 0, 0], [1, 0, 0]]


def test_show_keeps_one_scale_across_a_folder(run):
    write_motion("flows/9.flo", 1)
    write_motion("flows/10.npy", 4)
    run("show flows -o pictures")
    run("show flows -o flows.mp4 --fps 12.5")
    for source in ("pictures", "flows.mp4"):
        greens = [frame[1].mean().item() for frame in fr.read_frames(source)]
        assert greens == pytest.approx([0.75, 0], abs=0.02)
    assert frame_rate("flows.mp4") == 12.5


def test_show_draws_no_motion_white(run):
    write_motion("a.flo", 0)
    run("show a.flo -o a.png")
    assert fr.read_image("a.png").min() == 1


@pytest.mark.parametrize("suffix", [".png", ".pfm", ".npy", ".FLO5"])
def test_convert_keeps_vectors_and_unknown_pixels(run, suffix):
    write_motion("a.flo", -3.25, all_but_the_top_row())
    run(f"convert a.flo -o b{suffix}")
    torch.testing.assert_close(fr.read_flow(f"b{suffix}"), fr.read_flow("a.flo"), rtol=0, atol=0)


def test_convert_mirrors_a_tree_and_replaces_only_when_forced(run, refused):
    write_motion("in/scene/a.1.flo", 1)
    write_motion("in/b.flo", 2)
    write_motion("out/scene/a.1.npy", 7)
    Path("in/notes.txt").write_text("not a flow")
    Path("in/._b.flo").write_text("what macOS leaves on a stick")
    assert "a.1.npy exists" in refused("convert in -o out --format npy")
    run("convert in -o out --format npy --force")
    found = {path.as_posix(): fr.read_flow(path)[0].max() for path in Path("out").rglob("*.*")}
    assert found == {"out/scene/a.1.npy": 1, "out/b.npy": 2}


def test_a_missing_extra_is_named(refused, monkeypatch):
    write_motion("a.flo", 1)
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "hdf5" in refused("convert a.flo -o a.flo5")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("warp frames/f8.png flows/small.flo -o o.png", "is 4x3, but frames/f8.png is 36x22"),
        ("warp flows/far.flo frames/f8.png -o o.png", "far.flo"),
        ("warp frames/f8.png frames/f9.png -o o.png", "f9.png"),
        ("warp frames/f8.png flows/far.flo -o frames/f9.png", "--force"),
        ("show cut.flo -o o.png", "cut.flo"),
        ("show none -o out", "none: No such file"),
        ("show flows/far.flo -o o.png --max-flow 0", "above 0"),
        ("show flows/far.flo -o o.png --fps 3", "--fps is for a video"),
        ("show flows -o o.png", "Give a folder"),
        ("show flows -o o.mp4", "small.flo is 4x3"),
        ("convert flows/far.flo -o o.png", "511.98"),
        ("convert flows/far.flo -o o.npy --format png", "--format is for folders"),
        ("convert flows -o flows --force", "also an input"),
        ("convert flows -o out --format gif", "gif"),
        ("convrt", "No such command"),
        ("--verbose", "No such option"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(refused, frames, line, cause):
    write_motion("flows/far.flo", 600)
    fr.write_flow("flows/small.flo", torch.zeros(2, 3, 4))
    Path("cut.flo").write_bytes(Path("flows/far.flo").read_bytes()[:100])
    assert cause in refused(line)
