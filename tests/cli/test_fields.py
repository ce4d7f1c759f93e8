"""``--fields``, read back by tifffile, h5py and `Recording`."""

import json
import math
import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from tests.datasets import trees
from tests.motion.stand_in import fit_with

NAMES = ["u", "v", "divergence", "vorticity", "strain_xx", "strain_yy", "strain_xy", "uncertainty"]
ANGLE, PIXEL = 0.1, (0.5, 2.0)


def turn(height, width):
    """A rigid turn about the first pixel, as its displacement in micrometres."""
    y, x = np.mgrid[:height, :width] * np.reshape(PIXEL[::-1], (2, 1, 1))
    moved = (x + 1j * y) * (np.exp(1j * ANGLE) - 1)
    return np.stack((moved.real, moved.imag))


@pytest.fixture
def turning(monkeypatch):
    """A stack with pixels that are not square, whose first frame has an unknown pixel."""
    pages = np.random.default_rng(0).random((4, 10, 14), np.float32)
    pages[0, 4, 5] = math.nan
    sizes = {"PhysicalSizeX": PIXEL[0], "PhysicalSizeY": PIXEL[1]}
    metadata = {"axes": "TYX", "Plane": {"DeltaT": [0, 0.25, 0.5, 1.0]}, **sizes}
    tifffile.imwrite("a.ome.tif", pages, photometric="minisblack", metadata=metadata)
    flow = torch.tensor(turn(10, 14) / np.reshape(PIXEL, (2, 1, 1))).float()
    fit_with(lambda first, second: flow[None], monkeypatch.setattr)


def assert_is_the_turn(maps):
    """``maps`` is ``(T, C, H, W)``."""
    ratios = 2 * math.cos(ANGLE) - 2, 2 * math.sin(ANGLE), 0, 0, 0
    right = np.concatenate((turn(10, 14), np.ones((5, 10, 14)) * np.reshape(ratios, (5, 1, 1))))
    right = np.stack([right] * 3)
    right[0, :, 4, 5] = math.nan
    np.testing.assert_allclose(maps[:, :7], right, atol=1e-5)


@pytest.mark.usefixtures("turning")
@pytest.mark.parametrize("sigma", [0, 2.5])
def test_an_ome_tiff_has_the_fields_with_their_names_units_and_times(run, sigma):
    run(f"fit a.ome.tif --fields f.ome.tif --sigma {sigma}")
    with tifffile.TiffFile("f.ome.tif") as file:
        assert file.series[0].axes == "TCYX"
        assert_is_the_turn(file.asarray())
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
    names = [channel["Name"] for channel in image["Pixels"]["Channel"]]
    assert names == ["u (µm)", "v (µm)", *NAMES[2:7], "uncertainty (px)"]
    pairs = {"first": [0, 1, 2], "second": [1, 2, 3], "duration": [0.25, 0.25, 0.5]}
    assert json.loads(image["Description"]) == {"sigma_px": sigma, **pairs}
    recording = fr.Recording("f.ome.tif")
    assert recording.times == [0, 0.25, 0.5]
    assert recording.pixel_size == pytest.approx((0.5e-6, 2e-6))


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("line", ["fit ü --fields", "stabilize ü --reference 0 --stop 2 -o"])
def test_the_ome_xml_is_utf_8_without_character_references(run, line):
    """Bio-Formats drops all of the metadata if a unit is written as ``&#181;m``."""
    Path("a").rename("ü")
    run(f"{line} f.ome.tif --pixel-size 2um")
    xml = re.search(rb"<\?xml.*</OME>", Path("f.ome.tif").read_bytes(), re.DOTALL)[0]
    assert b"&#" not in xml
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    assert (float(pixels.get("PhysicalSizeX")), pixels.get("PhysicalSizeXUnit", "µm")) == (2, "µm")


@pytest.mark.usefixtures("turning")
def test_an_hdf5_file_has_them_too(run):
    h5py = pytest.importorskip("h5py")
    run("fit a.ome.tif --fields f.H5 --table t.csv")
    with h5py.File("f.H5") as file:
        assert_is_the_turn(np.stack([file[name] for name in NAMES], 1))
        assert [file[name].attrs["units"] for name in NAMES] == ["um"] * 2 + ["1"] * 5 + ["px"]
        assert file.attrs["pixel_size_um"] == pytest.approx(PIXEL)
        columns = [list(file[name]) for name in ("first", "second", "time", "duration")]
        assert columns == [[0, 1, 2], [1, 2, 3], [0, 0.25, 0.5], [0.25, 0.25, 0.5]]


@pytest.mark.usefixtures("quick")
def test_each_source_is_a_series_in_pixels_unless_they_have_a_size(run):
    h5py = pytest.importorskip("h5py")
    Path("b").rename('<b> & "ü"')
    run("""fit a '<b> & "ü"' --fields f.tif""")
    with tifffile.TiffFile("f.tif") as file:
        assert [series.name for series in file.series] == ["a", '<b> & "ü"']
        found = [series.asarray()[:, 0, 0, 0].round().tolist() for series in file.series]
        assert found == [[1, 2, 3], [1, 8]]
        assert "u (px)" in file.ome_metadata and "DeltaT" not in file.ome_metadata
    run("""fit a '<b> & "ü"' --fields f.h5 --pixel-size 2x3mm""")
    with h5py.File("f.h5") as file:
        assert file["a/u"][:, 0, 0] == pytest.approx([2000, 4000, 6000], rel=1e-4)
        assert file['<b> & "ü"/v'][:, 0, 0] == pytest.approx([3000, 24000], rel=1e-4)


@pytest.mark.usefixtures("quick")
def test_a_resumed_run_writes_the_whole_file(run):
    run("fit a --fields whole.tif --sigma 1")
    run("fit a -o out --stop 3 --fields f.tif")
    run("fit a -o out --fields f.tif --sigma 1 --resume --force")
    assert Path("f.tif").read_bytes() == Path("whole.tif").read_bytes()


@pytest.mark.usefixtures("quick")
def test_a_recording_that_breaks_off_keeps_its_whole_pairs(run):
    Path("a/f11.png").write_bytes(Path("a/f11.png").read_bytes()[:50])
    run("fit a --fields f.tif", status=1)
    assert tifffile.imread("f.tif")[:, 0, 0, 0].round().tolist() == [1, 2]


@pytest.mark.usefixtures("quick")
def test_mistakes_are_refused_before_any_work(refused, monkeypatch):
    trees.frame("old.tif", 0)
    assert "extension" in refused("fit a --fields f.csv")
    assert "--force" in refused("fit a --fields old.tif")
    assert "needs --fields" in refused("fit a -o out --sigma 0")
    for sigma in ("-1", "nan", "inf", "1,5"):
        assert "sigma" in refused(f"fit a --fields f.tif --sigma {sigma}")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    assert "are free" in refused("fit a --fields f.tif")
