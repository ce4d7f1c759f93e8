"""The table's regions and units."""

import math
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageFilter

import flowrecon as fr
from tests.cli.results import rows
from tests.motion.stand_in import fit_with

HEIGHT, WIDTH = 30, 44


def ramp(first, second):
    """u is x and v is y, both times the second frame's level in steps of 1/255."""
    y, x = torch.meshgrid(torch.arange(HEIGHT), torch.arange(WIDTH), indexing="ij")
    return torch.stack((x, y)) * (255 * second.mean((1, 2, 3))).round().view(-1, 1, 1, 1)


def write_stack(path="s.tif", **options):
    pages = np.arange(4, dtype="u1").repeat(HEIGHT * WIDTH).reshape(4, HEIGHT, WIDTH)
    tifffile.imwrite(path, pages, **(options or {"photometric": "minisblack"}))


@pytest.fixture(autouse=True)
def _stack(monkeypatch, _in_empty_folder):
    fit_with(ramp, monkeypatch.setattr)
    write_stack()


def box(left=10, top=4, width=21, height=15):
    mask = np.zeros((HEIGHT, WIDTH), "u1")
    mask[top : top + height, left : left + width] = 1
    return mask


def centres(path="t.csv"):
    first = [row for row in rows(path) if row["frame"] == "0"]
    return {row["region"]: (float(row["u"]), float(row["v"])) for row in first}


def test_only_the_regions_get_rows_and_each_has_its_own_pixels(run):
    labels = (300 * box(0, 0, 3, 5).astype("u2")) + 2 * box()
    tifffile.imwrite("cells.tif", labels)
    Image.fromarray(255 * box()).save("my mask.png")
    regions = "--region rim=40,20,4,10 --region cells.tif --region 'paws=my mask.png'"
    run(f"fit s.tif --table t.csv --fps 2 {regions} --region 0,0,1,1")
    expected = {"rim": (41.5, 24.5), "cells_2": (20, 11), "cells_300": (1, 2), "paws": (20, 11)}
    assert centres() == {**expected, "region4": (0, 0)}
    assert [row["frame"] for row in rows("t.csv")] == sorted("012" * 5)
    assert float(rows("t.csv")[0]["top_speed"]) == pytest.approx(math.hypot(43, 29), rel=1e-5)
    run("fit s.tif --table whole.csv --fps 2")
    assert centres("whole.csv") == {"all": (21.5, 14.5)}
    assert "speed_m_s" not in rows("whole.csv")[0]


@pytest.mark.parametrize(
    "text",
    ["10, 4, 21, 15", "(10,4,21,15)", "10 4 21 15", "10;4;21,2;1.5E+01", "9.8\t4.000\t21.1\t15"],
)
def test_a_rectangle_as_people_type_it(run, text):
    run(f"fit s.tif --table t.csv --fps 2 --region ' a = {text} '")
    assert centres() == {"a": (20, 11)}


def painted(colour, ground):
    return Image.fromarray(np.where(box()[..., None], colour, ground).astype("u1"))


def with_palette(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    return image


MASKS = {
    "ones.png": lambda path: Image.fromarray(box()).save(path),
    "bits.bmp": lambda path: Image.fromarray(box() > 0).save(path),
    "red.png": lambda path: painted((255, 0, 0), 0).save(path),
    "lossy.jpg": lambda path: painted((255, 255, 255), 0).save(path, quality=60),
    "soft.png": lambda path: painted((255, 255, 0), 0).filter(ImageFilter.SMOOTH).save(path),
    "layer.png": lambda path: painted((0, 0, 0, 255), (255, 255, 255, 0)).save(path),
    "optimised.png": lambda path: with_palette(1 - box(), [255] * 3 + [0] * 3).save(path),
    "fiji.png": lambda path: with_palette(
        255 * box(), np.arange(256)[::-1].repeat(3).tolist()
    ).save(path),
    "fiji.tif": lambda path: tifffile.imwrite(path, 255 * box(), photometric="miniswhite"),
    "floats.tif": lambda path: tifffile.imwrite(path, np.where(box(), 0.9, np.nan).astype("f4")),
    "signed.tif": lambda path: tifffile.imwrite(path, 2 * box().astype("i4") - 1),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_as_programs_save_it(run, name):
    MASKS[name](name)
    run(f"fit s.tif --table t.csv --fps 2 --region a={name}")
    assert centres() == {"a": (20, 11)}


def test_labels_may_be_colours_or_the_indices_of_a_palette(run):
    indices = box() + 2 * box(0, 0, 3, 5)
    image = with_palette(indices, [0, 0, 0, 128, 0, 0, 0, 128, 255])
    image.save("p.png")
    image.convert("RGB").save("c.png")
    run("fit s.tif --table t.csv --fps 2 --region p.png --region c.png")
    assert centres() == {"p_1": (20, 11), "p_2": (1, 2), "c_800000": (20, 11), "c_0080ff": (1, 2)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--region 10,4,35,19", "reaches to x = 45"),
        ("--region '1;2;3,5'", "has 3 numbers"),
        ("--region 1,2,3", "has 3 numbers"),
        ("--region=-1,2,3,4", "within the frame"),
        ("--region 0.1,0.1,0.5,0.5", "at least one pixel"),
        ("--region movng", "no file and no region"),
        ("--region a=moving --region a=1,1,1,1", "Two regions are named 'a'"),
        ("--region turned.png", "30 wide and 44 high"),
        ("--region black.png", "no pixels"),
        ("--region photo.png", "neither a mask"),
        ("--region s.tif", "a stack"),
        ("--pixel-size 0.5", "no unit"),
        ("small.tif --region 0,0,20,20", "small.tif are 8 wide"),
    ],
)
def test_a_region_that_is_unclear_or_does_not_fit_is_refused(refused, options, cause):
    Image.fromarray(box().T).save("turned.png")
    Image.fromarray(0 * box()).save("black.png")
    fr.write_image("photo.png", torch.rand(1, HEIGHT, WIDTH))
    tifffile.imwrite("small.tif", np.zeros((5, 6, 8), "u1"))
    assert cause in refused(f"fit s.tif {options} --table t.csv --fps 2")


def test_a_region_needs_an_output_that_uses_it(refused):
    assert "--region needs --table" in refused("fit s.tif -o out --region moving")


def test_a_regions_name_stays_text(run):
    names = ["7", "007", "@sum", "TRUE", "left, front"]
    run("fit s.tif --table t.csv --fps 2 " + " ".join(f"--region '{n}=0,0,1,1'" for n in names))
    assert list(centres()) == ["7", "./007", "./@sum", "./TRUE", "left, front"]


def speeds(path="t.csv"):
    return [float(row["speed_m_s"]) if row["speed_m_s"] else None for row in rows(path)]


def test_units_come_from_each_file_or_from_the_options(run):
    metadata = {"axes": "TYX", "finterval": 0.25, "unit": "um"}
    write_stack("um.tif", imagej=True, metadata=metadata, resolution=(1 / 3, 1 / 2))
    # The pixel at (1, 2) moves by (3, 4) micrometres in the first pair.
    run("fit um.tif --table t.csv --region 1,2,1,1")
    assert speeds() == pytest.approx([20e-6, 40e-6, 60e-6], rel=1e-5)
    assert float(rows("t.csv")[0]["speed"]) == pytest.approx(math.sqrt(5), rel=1e-5)
    run("fit um.tif --table t.csv --region 3,4,1,1 --pixel-size 2mm --fps 10 --force")
    assert speeds() == pytest.approx([0.1, 0.2, 0.3], rel=1e-5)
    run("fit s.tif um.tif --table t.csv --region 1,2,1,1 --fps 1 --force")
    assert speeds()[:3] == [None] * 3
    assert speeds()[3:] == pytest.approx([5e-6, 10e-6, 15e-6], rel=1e-5)


def test_a_speed_divides_by_the_time_between_its_own_frames(run):
    Path("f").mkdir()
    for level, number in enumerate((0, 1, 5, 6)):
        fr.write_image(f"f/{number}.png", torch.full((1, HEIGHT, WIDTH), level / 255))
    run("fit f --table t.csv --region 3,4,1,1 --pixel-size 1m --fps 2")
    assert speeds() == [10, 5, 30]


@pytest.mark.usefixtures("one_thread")
def test_rows_resume_with_the_same_regions_and_any_units(run, refused, monkeypatch):
    Image.fromarray(box()).save("m.png")
    line = "fit s.tif --region m.png --region 1,1,5,5 --table"
    run(f"{line} whole.csv --pixel-size 2x3mm --fps 5")

    def interrupted(first, second):
        if 255 * second.max() > 2.5:
            raise KeyboardInterrupt
        return ramp(first, second)

    fit_with(interrupted, monkeypatch.setattr)
    run(f"{line} t.csv --pixel-size 4x6um --fps 1", status=130)
    assert "width is 1.5" in refused(f"{line} t.csv --resume --pixel-size 2mm")
    Image.fromarray(box(top=5)).save("m.png")
    assert "with --region m, region2" in refused(f"{line} t.csv --resume --pixel-size 2x3mm")
    Image.fromarray(255 * box()).save("m.png")
    # The pairs that were kept would now get a flow of 0.
    fit_with(lambda a, b: ramp(a, b) * (255 * b.max() > 2.5), monkeypatch.setattr)
    run(f"{line} t.csv --resume --pixel-size 2x3mm --fps 5")
    assert Path("t.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_stored_flows_serve_other_regions(run, monkeypatch):
    run("fit s.tif -o out --table t.csv --fps 2 --region moving")
    fit_with(None, monkeypatch.setattr)
    run("fit s.tif -o out --table t.csv --fps 2 --region a=10,4,21,15 --resume --force")
    assert centres() == {"a": (20, 11)}


def test_the_command_says_where_nothing_was_found(run):
    assert "empty cells in 3 rows" in run("fit s.tif --table t.csv --fps 2 --region moving").stdout
    assert [row["speed"] for row in rows("t.csv")] == [""] * 3


def test_no_output_replaces_a_mask(refused):
    Image.fromarray(box()).save("m.png")
    for name in ("a.png", "b.png"):
        fr.write_image(name, torch.zeros(1, HEIGHT, WIDTH))
    assert "m.png" in refused("fit a.png b.png --table t.csv --region m.png --color m.png --force")


def test_python_gives_the_tables_rows_and_the_masks(run):
    run("fit s.tif --table t.csv --fps 2 --pixel-size 2x3mm --region a=10,4,21,15")
    recording = fr.Recording("s.tif", fps=2, pixel_size=(2e-3, 3e-3))
    regions = fr.motion.Regions({"a": torch.from_numpy(box() > 0)})
    measured = fr.motion.measure(recording, regions=regions)
    for found, row in zip(measured, rows("t.csv"), strict=True):
        assert (row.pop("source"), row.pop("region")) == ("s.tif", found.region)
        numbers = [float(cell or "nan") for cell in row.values()]
        assert [getattr(found, n) for n in row] == pytest.approx(numbers, rel=1e-5, nan_ok=True)
    step = next(fr.motion.flows(recording))
    (name, mask), *_ = fr.motion.Regions("b=10,4,21,15").masks(recording, step)
    assert name == "b" and np.array_equal(mask, box())


def test_two_pictures_take_the_rate_that_their_speed_needs(run):
    for level in (0, 2):
        fr.write_image(f"{level}.png", torch.full((1, HEIGHT, WIDTH), level / 255))
    run("fit 0.png 2.png --table t.csv --region 3,4,1,1 --pixel-size 1mm --fps 50")
    assert speeds() == pytest.approx([0.5])
