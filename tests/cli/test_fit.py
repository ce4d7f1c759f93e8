import weakref

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from flowrecon.cli import _common, main
from flowrecon.io import Recording
from flowrecon.io.picture import Picture
from flowrecon.io.video import video_writer
from tests.cli.results import motions
from tests.motion.stand_in import fit_with, threads

pytestmark = pytest.mark.usefixtures("frames")


def test_two_pictures_give_a_flow_and_its_colours(run):
    run("fit frames/f10.png frames/f11.png -o 'new földer/A.PNG' --color c.png --max-flow 4")
    assert motions("new földer") == {"A.PNG": 2}
    red, green, _ = fr.read_image("c.png").flatten(1).median(1).values.tolist()
    assert (red, green) == pytest.approx((1, 0.5), abs=0.03)  # right, at half of the scale


def test_a_grey_picture_pairs_with_a_colour_one(run):
    red, green, blue = fr.read_image("frames/f10.png")
    fr.write_image("grey.png", (0.299 * red + 0.587 * green + 0.114 * blue)[None])
    run("fit grey.png frames/f11.png -o out/a.flo")
    assert motions("out") == {"a.flo": 2}


def test_a_folder_is_fitted_in_natural_order(run):
    assert "3 files" in run("fit frames -o out --color c.mp4").stdout
    assert motions("out") == {"000000.flo": 1, "000001.flo": -1, "000002.flo": 2}
    right, left, _ = (frame.mean((1, 2)) for frame in fr.read_frames("c.mp4"))
    assert right[0] > right[2] + 0.3 and left[2] > left[0] + 0.3


def test_parts_of_a_video_keep_their_frame_numbers_and_share_a_folder(run):
    with video_writer("in.mp4", 30) as write:
        for frame in fr.read_frames("frames"):
            write(frame)
    run("fit in.mp4 -o out --start 1 --stop 3 --format NPY")
    assert motions("out") == {"000001.npy": -1}
    run("fit in.mp4 -o out --stop 2 --format npy")
    run("fit in.mp4 -o out --start 2 --stop 99 --format npy")
    assert motions("out") == {"000000.npy": 1, "000001.npy": -1, "000002.npy": 2}


def test_an_interrupted_run_keeps_its_files_and_resumes(run, refused, monkeypatch, one_thread):
    calls = []

    def interrupt_the_third(first, second):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return torch.full((1, 2, *first.shape[2:]), float(len(calls)))

    fit_with(interrupt_the_third, monkeypatch.setattr)
    assert "Interrupted" in run("fit frames -o out --color c.mp4", status=130).stderr
    assert motions("out") == {"000000.flo": 1, "000001.flo": 2}

    assert "--resume" in refused("fit frames -o out")
    assert "1 file " in run("fit frames -o out --resume --color c.mp4").stdout
    assert len(calls) == 4
    assert motions("out")["000002.flo"] == 4
    assert len(list(fr.read_frames("c.mp4"))) == 3


@pytest.mark.parametrize("source", ["in.mp4", "in.tif"])
@pytest.mark.parametrize(("count", "most"), [(1, 7), (2, 20)])
def test_a_long_recording_keeps_few_frames_and_flows_alive(run, monkeypatch, source, count, most):
    with video_writer("in.mp4", 30) as write:
        for _ in range(30):
            write(torch.rand(3, 8, 10))
    tifffile.imwrite("in.tif", np.zeros((30, 8, 10), np.uint16))
    tensors, alive, to_tensor = [], [], Picture.tensor

    def watched(tensor):
        alive.append(sum(reference() is not None for reference in tensors))
        tensors.append(weakref.ref(tensor))
        return tensor

    monkeypatch.setattr(Picture, "tensor", lambda *a, **k: watched(to_tensor(*a, **k)))
    fit_with(lambda *_: watched(torch.ones(1, 2, 8, 10)), monkeypatch.setattr)
    with threads(count):
        run(f"fit {source} -o out --color c.mp4")
    assert len(motions("out")) == 29 and len(tensors) >= 30 + 29
    assert max(alive) <= most


def test_a_frame_of_another_size_stops_the_run_and_keeps_the_flows(run):
    fr.write_image("frames/f10.png", torch.rand(3, 5, 7))
    assert "frame 2 is 7x5, but frame 1 (f9.png) is 36x22" in run("fit frames -o out", 1).stderr
    assert motions("out") == {"000000.flo": 1}


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a/f10.png a/f11.png a/f8.png a/f9.png", [1, 2, 3]),  # as a shell sorts them
        ("'a/*.png'", [1, 2, 3]),
        ("a/f11.png a/f10.png a/f8.png", [-3, -3]),
    ],
)
def test_many_pictures_are_a_recording(run, source, expected):
    run(f"fit {source} -o out")
    assert list(motions("out").values()) == expected


@pytest.mark.usefixtures("quick")
def test_several_recordings_get_a_folder_each(run):
    run("fit a b -o out")
    assert [list(motions(f"out/{name}").values()) for name in "ab"] == [[1, 2, 3], [1, 8]]
    tifffile.imwrite("s.tif", np.zeros((2, 8, 10), np.uint8))
    assert "1 file " in run("fit s.tif s.tif -o once").stdout


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"), [("uint16", 4095, 0), ("int16", 900, -500), ("float64", 1e4, -3e3)]
)
def test_a_stack_of_any_range_is_fitted(run, dtype, gain, offset):
    frames = [frame.mean(0).numpy() for frame in fr.read_frames("frames", start=2)]
    pages = (np.stack(frames) * gain + offset).astype(dtype)
    if dtype == "int16":
        for name, page in zip("ab", pages, strict=True):
            tifffile.imwrite(f"{name}.tif", page)
        run("fit a.tif b.tif -o out/000000.flo")
    else:
        tifffile.imwrite("stack.tif", pages, photometric="minisblack")
        run("fit stack.tif -o out")
    assert motions("out") == {"000000.flo": 2}


@pytest.mark.usefixtures("quick")
def test_every_drawing_prints_its_scale(run, monkeypatch):
    monkeypatch.setattr(fr.motion.Step, "uncertainty", property(lambda step: 0 * step.flow[:1]))
    assert "Full colour: 4.2 px" in run("fit a/f8.png a/f10.png -o a.flo --color a.jpg").stdout
    assert "Full colour: 4.2 px" in run("fit a -o x --color x.mp4").stdout
    assert "Full colour: 7 px" in run("fit a -o y --color y.mp4 --max-flow 7 --fps 25/2").stdout
    assert Recording("y.mp4").fps == 12.5


@pytest.mark.parametrize(("cuda", "chosen"), [("native (cuda)", "auto"), ("no kernels", "cpu")])
def test_a_gpu_is_taken_only_if_it_has_kernels(monkeypatch, cuda, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(fr, "info", lambda: {"cpu": "native (avx2)", "cuda": cuda})
    monkeypatch.setattr(_common, "_parse_device", lambda context, option, name: name)
    (option,) = (option for option in main.commands["fit"].params if option.name == "device")
    assert option.callback(None, option, option.default) == chosen


PAIR = "fit frames/f8.png frames/f9.png"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (PAIR, "give -o, --table, --color"),
        (f"{PAIR} --table t.csv --format npy", "needs -o"),
        (f"{PAIR} -o ''", "empty"),
        (f"{PAIR} -o a.txt", "extension"),
        (f"{PAIR} -o frames", "is a folder"),
        (f"{PAIR} -o frames/f10.png", "--force"),
        (f"{PAIR} -o frames/f10.png/a.flo", "not a folder"),
        (f"{PAIR} -o frames/../frames/f9.png --force", "also an input"),
        (f"{PAIR} -o a.png --color a.png", "another output"),
        (f"{PAIR} -o a.flo --color a.mp4", "extension"),
        (f"{PAIR} -o a.flo --color frames/f10.png", "--force"),
        (f"{PAIR} -o a.flo --max-flow 3", "needs --color"),
        (f"{PAIR} -o a.flo --start 0", "--start is for a video"),
        (f"{PAIR} -o a.flo --scale 2", "at most 1"),
        (f"{PAIR} -o a.flo --scale 0", "above 0"),
        (f"{PAIR} -o a.flo --motion rigid", "'smooth'"),
        (f"{PAIR} -o a.flo --smoothness nan", "finite"),
        (f"{PAIR} -o a.flo --smoothness 1,5", "1,5"),
        (f"{PAIR} -o a.flo --device banana", "cannot use 'banana'"),
        (f"{PAIR} -o a.flo --device cuda:99", "cannot use 'cuda:99'"),
        ("fit frames/f8.png none.png -o out/a.flo", "none.png: No such file"),
        ("fit frames/f8.png -o a.flo", "one picture"),
        ("fit none.mp4 -o out", "none.mp4: No such file"),
        ("fit . -o out", "no pictures"),
        ("fit frames -o a.flo", "Give a folder"),
        ("fit frames -o all.npz", "Give a folder"),
        ("fit frames -o s.GIF", "add --color"),
        (f"{PAIR} -o flows", "Two pictures give one flow"),
        ("fit frames -o out --split test", "not the root of a data set"),
        ("fit frames -o out --fps 30", "needs --color"),
        ("fit 'frames/*.jpg' -o out", "none matches"),
        ("fit frames -o frames --force", "also an input"),
        ("fit frames -o out --start 3", "fewer than two frames"),
        ("fit frames -o out --start 2 --stop 3", "at least 4"),
        ("fit frames -o out --color c.png", "extension"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(refused, line, cause):
    assert cause in refused(line)
