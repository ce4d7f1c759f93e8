"""``flowrecon stabilize`` and `motion.stabilize`."""

import math
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from flowrecon.io.video import video_writer
from tests.motion.scenes import saved, shifted, small_shift
from tests.motion.stand_in import fit_with

JITTER = [(0, 0), (1.3, -0.4), (0.2, 0.8), (-0.7, 0.3), (0.4, -0.6)]
INNER = np.s_[..., 6:-6, 6:-6]


@pytest.fixture
def by_shifts(monkeypatch):
    fit_with(lambda first, second: small_shift(first[0], second[0])[None], monkeypatch.setattr)


def stiller(result):
    return float(re.search(r"([\d.]+) times stiller", result.output)[1])


def test_an_ome_stack_keeps_all_but_its_motion(run, by_shifts):
    """The planes move in opposite ways. Channel 0 is far too noisy to estimate on."""
    planes = [shifted(sign * np.array(JITTER)).numpy() for sign in (1, -1)]
    clean = np.stack(planes, 1).repeat(2, 2) * 4000
    noise = np.random.default_rng(0).random(clean.shape) * np.array([20000, 0])[:, None, None]
    times = np.array([0, 0.5, 1.25, 1.5, 3])[:, None] + [0, 0.1]
    metadata = {"axes": "TZCYX", "PhysicalSizeX": 0.65, "PhysicalSizeY": 0.8, "PhysicalSizeZ": 3}
    metadata |= {"Channel": {"Name": ["GCaMP", "tdTomato"]}}
    metadata |= {"Plane": {"DeltaT": times.repeat(2).tolist()}}
    tifffile.imwrite("a.ome.tif", (clean + noise).round().astype("u2"), metadata=metadata)
    assert stiller(run("stabilize a.ome.tif -o b.ome.tif --channel 1 --reference 0")) > 10
    with tifffile.TiffFile("b.ome.tif") as tiff:
        still, axes, xml = tiff.asarray(), tiff.series[0].axes, tiff.ome_metadata
    assert (still.dtype, still.shape, axes) == (np.uint16, clean.shape, "TZCYX")
    assert np.array_equal(still[0], tifffile.imread("a.ome.tif")[0])
    assert np.abs(still[:, :, 1] - clean[0, :, 1])[INNER].mean() < 10
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    assert [float(pixels.get(f"PhysicalSize{axis}")) for axis in "XYZ"] == [0.65, 0.8, 3]
    assert [each.get("Name") for each in pixels.findall("{*}Channel")] == ["GCaMP", "tdTomato"]
    assert fr.Recording("b.ome.tif", plane=1).times == pytest.approx(times[:, 0])


def test_the_planes_of_a_volume_stay_above_each_other(run, by_shifts):
    """The volume sways as a whole. A flicker makes another frame the typical one in each plane."""
    sway = shifted([(0, 0), (1.5, 0)] * 2).numpy()[:, 0]
    volume = np.stack([sway, sway], 1)
    for plane in range(2):
        volume[1 - plane :: 2, plane] += np.random.default_rng(0).normal(0, 0.02, (2, 48, 64))
    tifffile.imwrite("a.ome.tif", volume, metadata={"axes": "TZYX"})
    run("stabilize a.ome.tif -o b.ome.tif")
    upper, lower = torch.from_numpy(tifffile.imread("b.ome.tif")).mean(0)[:, None]
    assert small_shift(upper, lower).abs().max() < 0.1


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
def test_a_plain_tiff_keeps_its_samples_and_units_and_moves_every_channel(run, by_shifts, dtype):
    levels = torch.cat([shifted(JITTER, kind=kind) for kind in (0, 1)], 1).numpy() * 250
    samples = (levels - 100 * (dtype[0] != "u")).round().astype(dtype)
    tifffile.imwrite("a.tif", samples, metadata={"axes": "TCYX"}, photometric="minisblack")
    run("stabilize a.tif -o b.tif --channel 0 --fps 8 --pixel-size 0.5x2um --start 1")
    with tifffile.TiffFile("b.tif") as tiff:
        assert (tiff.series[0].axes, tiff.is_imagej) == ("TCYX", dtype != "i2")
        still = tiff.asarray()
    assert still.dtype == dtype and still[INNER].std(0).mean() < 1
    assert min(np.abs(frame - 1.0 * still[0])[INNER].mean() for frame in samples) < 1
    result = fr.Recording("b.tif")
    assert result.times == pytest.approx([0, 0.125, 0.25, 0.375])
    assert result.pixel_size == pytest.approx((0.5e-6, 2e-6))


def test_a_video_becomes_a_video_or_a_colour_stack(run, by_shifts):
    with video_writer("a.mp4", 12) as write:
        for frame in shifted(JITTER):
            write(frame)
    for name in ("b.mp4", "b.tif", "b.ome.tif"):
        run(f"stabilize a.mp4 -o {name}")
        frames = torch.stack(list(result := fr.Recording(name)))
        assert frames.shape == (5, 3, 48, 64) and frames[INNER].std(0).mean() < 0.015
        assert result.fps == pytest.approx(12)


def test_a_movie_that_got_worse_or_was_not_matched_is_not_written(refused, tmp_path, monkeypatch):
    fit_with(lambda *_: torch.full((1, 2, 48, 64), 0.3), monkeypatch.setattr)
    for speed, cause in (0, "got worse"), (-7, "do not match"):
        saved(tmp_path, shifted([(speed * k, 0) for k in range(4)]))
        for output in ("b.tif", "b.ome.tif"):
            assert cause in refused(f"stabilize frames.npy -o {output} --reference 0")


def test_what_would_lose_data_is_refused(refused, tmp_path):
    tifffile.imwrite("a.tif", np.zeros((5, 8, 9), "u2"))
    assert "also an input" in refused("stabilize a.tif -o a.tif --force")
    assert "Write an .ome.tif" in refused("stabilize a.tif -o b.mp4")
    assert "no channel 1" in refused("stabilize a.tif -o b.tif --channel 1")
    assert "the last is 4" in refused("stabilize a.tif -o b.tif --reference 5")


@pytest.mark.parametrize("reference", [0, None])
def test_fitting_the_noise_of_a_still_movie_earns_nothing(tmp_path, reference):
    frames = shifted([(0, 0)] * 6, (96, 96)) + 0.1 * torch.randn(6, 1, 96, 96)
    loose = fr.motion.Fit("objects", smoothness=0.1)
    still = fr.motion.stabilize(saved(tmp_path, frames), loose, reference=reference)
    assert len(list(still)) == 6 and still.stiller < 1.01


def test_half_a_pixel_of_interpolation_earns_nothing(tmp_path):
    """A bilinear warp would halve this noise."""
    recording = saved(tmp_path, torch.rand(5, 1, 200, 200))
    still = fr.motion.stabilize(recording, lambda *_: torch.full((2, 200, 200), 0.25), reference=0)
    assert len(list(still)) == 5 and still.stiller == pytest.approx(1, abs=0.04)


def test_the_average_avoids_a_blank_first_frame_and_gaps_stay_unknown(tmp_path):
    frames = shifted([(0, 0), (0, 0), (2, 0), (0, 0), (0, 0)])
    frames[0], frames[2, :, 20:23, 30:33] = 0, math.nan
    still = fr.motion.stabilize(saved(tmp_path, frames), small_shift, padding="blank")
    unknown = torch.stack(list(still))[2, 0].isnan()
    assert still.lost == [0] and still.reference in (1, 3, 4)
    assert unknown[20:23, 28:31].all() and unknown[:, -2:].all() and unknown.sum() == 9 + 2 * 48


@pytest.mark.parametrize("line", ["stabilize a -o", "fit a --fields"])
def test_no_output_replaces_a_file_of_a_plane_that_was_not_chosen(refused, tmp_path, line):
    (tmp_path / "a").mkdir()
    for time, plane in np.ndindex(3, 2):
        tifffile.imwrite(f"a/t{time}_z{plane}.tif", np.zeros((8, 9), "u2"))
    assert "also an input" in refused(f"{line} a/t0_z1.tif --plane 0 --force")


@pytest.mark.parametrize("output", ["b.mp4", "b.tif"])
def test_an_interrupted_run_leaves_no_short_movie(run, tmp_path, monkeypatch, by_shifts, output):
    def interrupted(stills, count):
        yield from (next(stills[0]) for _ in range(3))
        raise KeyboardInterrupt

    with video_writer("a.mp4", 12) as write:
        for frame in shifted(JITTER):
            write(frame)
    monkeypatch.setattr(sys.modules["flowrecon.cli.stabilize"], "_judged", interrupted)
    run(f"stabilize a.mp4 -o {output} --reference 0", status=130)
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]
