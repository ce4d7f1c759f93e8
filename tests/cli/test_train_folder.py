"""flowrecon train reads recordings as they lie, and its folder belongs to one run."""

import errno
import hashlib
import os
import shutil
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from flowrecon.training import loop, pairs, progress
from tests.cli.test_train import assert_same_run, interrupt_at, log
from tests.data import real_file
from tests.test_fit import texture

TINY = "--steps 2 --every 1 --batch 1 --crop 16 16 --device cpu"
FILES = ["best.pt", "checkpoint.pt", "curve.png", "log.csv", "step0000001.jpg", "step0000002.jpg"]
FILES += ["verdict.txt"]


@pytest.fixture(autouse=True)
def _quick_curves(monkeypatch):
    """Drawing them takes most of a tiny run's time."""
    monkeypatch.setattr(progress, "write_curve", blank_curve)


def blank_curve(path, *_):
    fr.write_image(path, torch.ones(1, 2, 2))


def film(count=5, channels=1):
    """16-bit frames ``(T, C, H, W)`` whose content moves left by 1 px a frame."""
    scene = (texture(56, 64 + count, channels).clamp(0, 1) * 3000).numpy().astype("u2")
    return np.stack([scene[..., t : t + 64] for t in range(count)])


def write_stack(path, frames):
    tifffile.imwrite(path, frames, imagej=True, metadata={"axes": "TCYX"})


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize("init", ["", "--init net.pt --tune"])
def test_it_trains_on_stains_with_gaps_and_a_lost_frame(run, init):
    frames = film(channels=2).astype("f4")
    y, x = np.mgrid[:56, :64]
    frames[..., np.hypot(y - 28, x - 32) > 26], frames[3] = np.nan, np.nan
    write_stack("a.tif", frames)
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    run(f"train a.tif {TINY} --batch 4 {init} -o run")
    assert all(np.isfinite(list(row.values())).all() for row in log("run"))
    moments = fr.models.load_checkpoint("run/checkpoint.pt")[1]["optimizer"]["state"].values()
    mean = "exp_avg" if init else "momentum"  # of Adam, or of LKNet's Muon
    assert any(entry[mean].any() for entry in moments) and names("run")[:2] == FILES[:2]


@pytest.mark.parametrize(("option", "crop"), [("", (56, 56)), ("--crop 64 80", (64, 80))])
def test_the_default_crop_fits_into_small_frames(run, option, crop):
    write_stack("a.tif", film())
    run(f"train a.tif --steps 1 --device cpu {option} -o run")
    assert tuple(fr.models.load_checkpoint("run/checkpoint.pt")[1]["plan"]["crop"]) == crop


def test_frames_of_which_nothing_is_known_are_named(run):
    write_stack("a.tif", np.full((3, 1, 20, 20), np.nan, "f4"))
    assert "no pixel that is known" in run(f"train a.tif {TINY} -o run", 1).stderr


def test_a_run_keeps_the_options_of_its_source(run, refused, monkeypatch):
    frames = film(6, channels=2)
    write_stack("both.tif", frames)
    write_stack("one.tif", frames[:, 1:])
    assert "from 3 pairs" in run(f"train one.tif {TINY} --pairs double -o whole").stdout
    with monkeypatch.context() as patch:
        interrupt_at(patch, 1)
        run(f"train both.tif {TINY} --channel 1 --pairs double -o run", 130)
    assert "has channel=1, not 0" in refused("train both.tif --channel 0 -o run")
    run("train both.tif --device cpu -o run")
    assert_same_run("run", "whole")


def test_it_uses_the_whole_frames_of_a_recording_that_broke_off(run):
    Path("frames").mkdir()
    for index, frame in enumerate(film()):
        tifffile.imwrite(f"frames/{index}.tif", frame[0])
    os.truncate("frames/4.tif", 2000)
    result = run(f"train frames {TINY} -o run")
    assert "from 3 pairs" in result.stdout and "4.tif" in result.stderr


@pytest.mark.parametrize(
    "name",
    ["two_photon/example.tif", "cardiac/beating_crop.tif", "dic_plate/frames", "dic_chirp", "piv"],
)
def test_it_trains_on_the_labs_recordings_as_they_lie(run, monkeypatch, name):
    monkeypatch.setattr(pairs, "VALIDATED_SIZE", (64, 64))
    said = run(f"train {real_file(f'lab/{name}')} {TINY} --steps 1 -o run").stdout
    assert log("run")[0]["loss"] > 0 and (name != "piv" or "from 4 pairs" in said)


def test_other_frames_are_refused_wherever_they_differ(run, refused):
    frames = film()
    write_stack("a.tif", frames)
    run(f"train a.tif {TINY} -o stack")
    frames[3, 0, 9, 9] += 1
    write_stack("a.tif", frames)
    assert "other frames" in refused("train a.tif -o stack")

    # The two folders' files have the same sizes and times, as when they come from an archive.
    for folder in ("a", "b"):
        Path(folder).mkdir()
        for index, frame in enumerate(frames):
            tifffile.imwrite(f"{folder}/{index}.tif", frame[0] + (folder == "b" and index == 2))
            os.utime(f"{folder}/{index}.tif", (0, 0))
    run(f"train a {TINY} -o files")
    assert "other frames" in refused("train b -o files")
    shutil.copytree("a", "copy", copy_function=shutil.copy)
    shutil.copy2("b/2.tif", "a/2.tif")
    assert "other frames" in refused("train a -o files")
    run("train copy -o files")


def test_another_movie_of_the_same_hdf5_file_is_refused(run, refused):
    frames = np.asarray(film())[:, 0]
    with h5py.File("m.h5", "w") as root:
        root["p"], root["q"] = frames, frames[::-1]
    run(f"train m.h5/p {TINY} -o run")
    assert "other frames" in refused("train m.h5/q -o run")
    run("train m.h5/p -o run")


def test_a_file_is_hashed_once_and_again_only_if_it_was_touched(run, monkeypatch):
    tifffile.imwrite("a.tif", film(channels=2), imagej=True, metadata={"axes": "TZYX"})
    monkeypatch.setattr(hashlib, "file_digest", hashing := mock.Mock(wraps=hashlib.file_digest))
    assert "from 8 pairs" in run(f"train a.tif {TINY} -o run").stdout
    run("train a.tif -o run")
    assert hashing.call_count == 1
    os.utime("a.tif", (5, 5))
    run("train a.tif -o run")
    assert hashing.call_count == 2


@pytest.mark.parametrize("name", ["curve.png", "log.csv", "best.pt", "step0000100.jpg", "a.tif"])
def test_a_folder_that_holds_one_of_its_names_or_an_input_is_refused(refused, name):
    Path("mine").mkdir()
    write_stack("a.tif", film())
    shutil.copy("a.tif", f"mine/{name}")
    assert name in refused(f"train {'mine/' * (name == 'a.tif')}a.tif {TINY} -o mine")


def test_a_second_run_is_kept_out(run, refused, monkeypatch):
    write_stack("a.tif", film())
    messages = []

    def schedule(step, steps, real=loop.schedule):
        messages.append(refused(f"train a.tif {TINY} -o run"))
        return real(step, steps)

    monkeypatch.setattr(loop, "schedule", schedule)
    run(f"train a.tif {TINY} -o run")
    assert len(messages) == 2 and all("run is in use" in message for message in messages)
    assert names("run") == FILES


def test_a_file_size_limit_gives_one_line_and_keeps_the_old_files(run, monkeypatch):
    resource = pytest.importorskip("resource")
    write_stack("a.tif", film())
    run(f"train a.tif {TINY} -o whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 1)
        run(f"train a.tif {TINY} -o run", 130)
    before, limits = (
        Path("run/checkpoint.pt").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    for limit in (100, 100_000, len(before) - 1000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            said = run(f"train a.tif {TINY} -o run", 1).stderr.partition("Error: ")[2]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert said.startswith("run/") and said.endswith(f": {os.strerror(errno.EFBIG)}.\n")
        assert Path("run/checkpoint.pt").read_bytes() == before and set(names("run")) <= set(FILES)
    run(f"train a.tif {TINY} -o run")
    assert_same_run("run", "whole")


def test_a_limit_that_only_the_workers_meet_gives_one_line_too(run):
    resource = pytest.importorskip("resource")
    write_stack("a.tif", film())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (700_000, limits[1]))
    try:
        said = run(f"train a.tif {TINY} --crop 128 128 --workers 1 -o run", 1).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert said.splitlines()[-1].startswith("Error: ") and "--workers" in said.splitlines()[-1]


def test_a_run_that_is_killed_in_any_write_resumes_and_leaves_no_stray_file(run, monkeypatch):
    """A copy of the folder, with the file in hand cut short, is what SIGKILL would leave."""
    write_stack("a.tif", film())
    command, killed = f"train a.tif {TINY} -o", []

    def fsync(descriptor):
        killed.append(shutil.copytree("whole", f"run{len(killed)}"))
        (partial,) = Path(killed[-1]).glob("*.partial")
        os.truncate(partial, partial.stat().st_size // 2)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        run(f"{command} whole")
    assert len(killed) >= 10
    for folder in killed:
        run(f"{command} {folder}")
        assert_same_run(folder, "whole")
        assert names(folder) == FILES
