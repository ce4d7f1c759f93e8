"""warp, show and convert."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import flowrecon as fr
from flowrecon.io import Recording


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


def shifted(samples):
    """What a flow of 2 px to the right makes of a picture, with zeros beyond it."""
    return np.concatenate([samples[:, 2:], 0 * samples[:, :2]], 1)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("shape", [(22, 36), (22, 36, 3)])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f4", "f8"])
def test_warp_keeps_the_depth_of_a_tiff(run, dtype, shape, mode):
    span = np.iinfo(dtype) if dtype[0] != "f" else np.iinfo("i2")
    samples = np.random.default_rng(0).uniform(span.min, span.max, shape).astype(dtype)
    tifffile.imwrite("b.tif", samples, photometric="rgb" if len(shape) == 3 else None)
    write_motion("a.flo", 2)
    result = run(f"warp b.tif a.flo -o a.tif --padding zeros --mode {mode}")
    np.testing.assert_array_equal(tifffile.imread("a.tif"), shifted(samples), strict=True)
    assert result.stderr == ""


@pytest.mark.parametrize("suffix", [".png", ".pnm"])
@pytest.mark.parametrize("channels", [1, 3])
def test_warp_rounds_a_dim_picture_to_its_own_levels(run, suffix, channels):
    ramp = np.tile(10 * np.arange(36, dtype="u2")[:, None], (22, 1, channels))
    tifffile.imwrite("b.tif", ramp.squeeze(), photometric="rgb" if channels == 3 else None)
    write_motion("a.flo", 0.27)
    run(f"warp b.tif a.flo -o a{suffix}")
    counts = (fr.read_image(f"a{suffix}") * 65535).round().permute(1, 2, 0)
    np.testing.assert_array_equal(counts[:, :-1], ramp[:, :-1] + 3)
    assert "36 levels, of which 8 bits keep 2" in run("warp b.tif a.flo -o 8.bmp").stderr


def test_warp_is_bicubic_and_reflects_as_torch_and_clips_what_overshoots(run):
    samples = np.random.default_rng(0).choice(np.uint16([0, 30000, 65535]), (22, 36))
    tifffile.imwrite("b.tif", samples)
    write_motion("a.flo", 5.5)
    run("warp b.tif a.flo -o a.tif --mode bicubic --padding reflection")
    x, y = np.meshgrid((np.arange(36) + 5.5) / 17.5 - 1, np.linspace(-1, 1, 22))
    image, grid = torch.tensor(1.0 * samples)[None, None], torch.tensor(np.dstack([x, y]))[None]
    expected = torch.nn.functional.grid_sample(image, grid, "bicubic", "reflection", True)[0, 0]
    assert expected.min() < 0 and expected.max() > 65535
    np.testing.assert_allclose(tifffile.imread("a.tif"), expected.clamp(0, 65535), rtol=0, atol=0.6)


def test_warp_keeps_the_brightness_of_10_bits(run):
    Path("b.pgm").write_bytes(b"P2 36 22 1023 " + b"341 " * 36 * 22)
    write_motion("a.flo", 1)
    run("warp b.pgm a.flo -o a.png")
    assert np.unique(Image.open("a.png")).tolist() == [65535 // 3]
    assert run("warp b.pgm a.flo -o 8.bmp").stderr == ""


def test_warp_stretches_onto_8_bits_what_lies_outside_0_to_1(run, refused):
    tifffile.imwrite("b.tif", np.tile(np.float32([-100, 2, 410]), (22, 12)))
    write_motion("a.flo", 0)
    assert "stretched from -100 to 410" in run("warp b.tif a.flo -o a.png").stderr
    assert np.asarray(Image.open("a.png"))[0, :3].tolist() == [0, 51, 255]
    assert "PNG cannot hold float32" in refused("warp b.tif a.flo -o c.png --keep-depth")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_warp_keeps_labels_and_their_palette(run, refused, suffix):
    labels, colours = np.random.default_rng(0).integers(0, 3, (22, 36), "u1"), [9, 0, 0] + [7] * 6
    picture = Image.fromarray(labels)
    picture.putpalette(colours)
    picture.save(f"b{suffix}")
    write_motion("a.flo", 2.25)
    line = f"warp b{suffix} a.flo --padding zeros"
    run(f"{line} -o a{suffix}")
    with Image.open(f"a{suffix}") as result:
        assert result.getpalette()[:9] == colours
        np.testing.assert_array_equal(result, shifted(labels))
    assert "became RGB" in run(f"{line} -o rgb.jpg").stderr
    assert "--mode nearest" in run(f"warp b{suffix} a.flo -o mixed.png --mode bilinear").stderr
    assert "JPEG cannot hold a palette" in refused(f"{line} -o a.jpg --keep-depth")


@pytest.mark.parametrize("name", ["pages.tif", "imagej.tif", "b.ome.tif", "b.png", "b.webp"])
def test_warp_refuses_a_stack_rather_than_take_its_first_page(refused, name):
    pages = np.random.default_rng(0).integers(256, size=(2, 22, 36), dtype="u1")
    if name.endswith(".tif"):
        tifffile.imwrite(name, pages, imagej=name == "imagej.tif")
    else:
        first, second = map(Image.fromarray, pages)
        first.save(name, save_all=True, append_images=[second])
    write_motion("a.flo", 1)
    assert "several pages" in refused(f"warp {name} a.flo -o a.tif")


def test_warp_carries_unknown_pixels_along(run):
    samples = np.random.default_rng(0).uniform(-5, 900, (22, 36)).astype("f4")
    samples[:, 10:14] = np.nan
    tifffile.imwrite("b.tif", samples)
    write_motion("a.flo", 2)
    run("warp b.tif a.flo -o a.tif --mode nearest --padding zeros")
    np.testing.assert_array_equal(tifffile.imread("a.tif"), shifted(samples))
    run("warp b.tif a.flo -o a.png --mode nearest")
    assert not fr.read_image("a.png")[..., 8:12].any() and fr.read_image("a.png").max() > 0.99


def test_the_commands_that_read_flows_take_an_encoding(run, frames):
    write_motion("a.png", 4)  # which is 2 px in DSEC's finer steps
    assert "Full colour: 2 px" in run("show a.png -o a.jpg --encoding DSEC").stdout
    run("convert a.png -o a.flo --encoding dsec")
    assert fr.read_flow("a.flo")[0][0].unique().tolist() == [2]
    run("warp frames/f11.png a.png -o out.png --encoding dsec")
    assert torch.equal(
        fr.read_image("out.png")[..., :-2], fr.read_image("frames/f10.png")[..., :-2]
    )


def test_a_tilde_is_the_home_folder(run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_motion("home/a.flo", 1)
    run("convert '~/a.flo' --output=~/b.flo")
    run("convert '~/a.flo' -o ~c.flo")
    run("convert '~/a.flo' -o ./~/d.flo")
    found = {path.as_posix() for path in Path().rglob("*.flo")}
    assert found == {"home/a.flo", "home/b.flo", "~c.flo", "~/d.flo"}
    assert fr.read_flow("~/b.flo")[0].max() == 1


def test_a_slash_at_the_end_makes_any_name_a_folder(run):
    write_motion("flows/a.flo", 1)
    run("convert flows/ -o all.npz/ --format npz")
    assert list(Path("all.npz").iterdir()) == [Path("all.npz/a.npz")]


def test_numbers_and_names_are_taken_as_people_type_them(run):
    write_motion("flows/a.flo", 1)
    run("show flows -o a.mp4 --fps 30000/1001 --device ' CPU'")
    assert Recording("a.mp4").fps == 30000 / 1001
    for spelling, suffix in [(".npy", "npy"), ("*.PFM", "pfm"), ("kitti", "png")]:
        run(f"convert flows -o run.v2 --format '{spelling}'")
        assert Path(f"run.v2/a.{suffix}").exists()


@pytest.mark.parametrize(
    ("typed", "meant"), [("0", "cuda:0"), ("GPU", "cuda"), ("cuda1", "cuda:1"), ("gpu:2", "cuda:2")]
)
def test_a_device_may_be_the_number_of_a_gpu(refused, monkeypatch, typed, meant):
    def ones(size, device):
        raise RuntimeError(f"asked for <{device}>")

    monkeypatch.setattr(torch, "ones", ones)
    assert f"<{meant}>" in refused(f"show a.flo -o a.png --device {typed}")


def test_an_archive_counts_as_a_flow_only_in_a_folder_without_others(run):
    write_motion("mixed/a.flo", 1)
    np.savez("mixed/camera.npz", matrix=np.eye(3))
    run("convert mixed -o archives --format npz")
    run("convert archives -o out")
    assert list(Path("out").iterdir()) == [Path("out/a.flo")]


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
    assert Recording("flows.mp4").fps == 12.5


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
        ("convert none -o out --format png", "none: No such file"),
        ("show flows/far.flo -o o.png --max-flow 0", "above 0"),
        ("show flows/far.flo -o o.png --fps 3", "--fps is for a video"),
        ("show flows -o o.png", "Give a folder"),
        ("show flows -o o.gif --fps 5", "or a video (.mp4"),
        ("show flows -o o.mp4 --fps 1/0", "not a number"),
        ("show flows -o o.mp4 --fps 29,97", "such as 25, 12.5"),
        ("convert flows -o all.npz", "Give a folder"),
        ("convert flows -o all.H5", "Give a folder"),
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
