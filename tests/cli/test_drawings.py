"""The default scale of drawings, the overlay, and the plot that comes with a table."""

import math
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage

import flowrecon as fr
from flowrecon.motion import Step
from flowrecon.motion.outputs import drawing, plot
from flowrecon.motion.outputs.full_length import Need, full_length, need_of
from tests.cli.results import rows
from tests.datasets import trees
from tests.motion.stand_in import difference, fit_with

pytestmark = pytest.mark.filterwarnings("ignore:the frames")

YELLOW, CYAN, WHITE = (1, 0.9, 0), (0, 0.9, 1), (1, 1, 1)


@pytest.fixture
def plots():
    """This replaces the fixture that turns them off."""


def full_colour(result):
    return float(re.search(r"Full colour: (\S+) px", result.stdout)[1])


def write_tissue(contraction, photons):
    """a.tif and b.tif, between which the rim moves inward by ``contraction`` pixels."""
    random = np.random.default_rng(0)
    tissue = ndimage.gaussian_filter(random.normal(size=(96, 128)), 2.5)
    tissue = (0.5 + 0.18 * tissue / tissue.std()).clip(0.05)
    y, x = np.mgrid[:96, :128]
    for name, shift in ("a.tif", 0), ("b.tif", contraction):
        places = y + shift * (y / 48 - 1), x + shift * (x / 64 - 1)
        light = photons * ndimage.map_coordinates(tissue, places, mode="nearest")
        tifffile.imwrite(name, random.poisson(light.clip(0)).astype("u2"))


@pytest.mark.parametrize(
    ("contraction", "photons", "least", "most"),
    [(0, 400, 0, 0.15), (0, 20, 0, 0.15), (0.15, 400, 0.3, 0.8)],
)
def test_noise_is_pale_and_slow_tissue_is_not(run, contraction, photons, least, most):
    write_tissue(contraction, photons)
    run("fit a.tif b.tif --color c.png --motion smooth")
    assert least <= 1 - fr.read_image("c.png").amin(0).mean() < most


def test_the_scale_follows_a_small_thing_but_not_a_stray_or_what_is_unsure():
    flow, errors = torch.zeros(2, 200, 300), torch.full((1, 200, 300), 0.05)
    flow[0, 10:16, 10:16], flow[1, 100, 100], flow[:, 150:] = 8, 500, math.nan
    flow[0, 50:60, 50:60], errors[0, 50:60, 50:60] = 30, 20
    assert full_length([need_of(Step(flow, (), False, errors))]) == 8


def test_neither_rests_nor_one_jolt_set_the_scale():
    motions = [0.01] * 500 + [3] * 30 + [5, 90]
    assert full_length([Need(motion, 0.2) for motion in motions]) == 5


@pytest.fixture
def steps(monkeypatch):
    """Writes textured frames in which the stand-in finds these motions, and is sure of them."""
    fit_with(difference, monkeypatch.setattr)
    monkeypatch.setattr(Step, "uncertainty", property(lambda step: 0 * step.flow[:1]))

    def write(*motions):
        for number, mark in enumerate(np.cumsum((0, *motions))):
            trees.frame(f"a/{number}.png", int(mark))

    return write


def saturations(path):
    return [1 - frame.amin(0).mean().item() for frame in fr.Recording(path)]


def test_a_video_has_the_scale_of_its_later_pairs_also_after_a_resume(run, steps):
    steps(0, 0, 1, 5)
    assert full_colour(run("fit a --color whole.mp4")) == 7.1
    assert saturations("whole.mp4") == pytest.approx([0, 0, 0.2, 1], abs=0.03)
    run("fit a -o out --stop 3")
    assert full_colour(run("fit a -o out --color c.mp4 --resume")) == 7.1
    assert not list(Path().glob("tmp*"))


@pytest.mark.parametrize(("options", "scale"), [("", 2.8), ("--reference 0", 5.7)])
def test_a_long_recording_that_begins_at_rest_is_sampled(run, steps, monkeypatch, options, scale):
    monkeypatch.setattr(drawing, "HELD_PIXELS", 1)
    steps(0, 0, 0, 2, 2)
    assert full_colour(run(f"fit a --color c.mp4 --table t.csv {options}")) == scale
    shares = [float(row["speed"]) / scale for row in rows("t.csv")]
    assert saturations("c.mp4") == pytest.approx(shares, abs=0.03)


@pytest.mark.parametrize("options", ["", "--max-flow 5"])
def test_an_interrupt_leaves_no_short_video(run, steps, monkeypatch, one_thread, options):
    def interrupted(first, second):
        if (flow := difference(first, second)).max() > 8:
            raise KeyboardInterrupt
        return flow

    steps(1, 5, 9)
    fit_with(interrupted, monkeypatch.setattr)
    run(f"fit a --color c.mp4 --fast {options}", status=130)
    assert not list(Path().glob("*c.mp4*"))


def box_of(picture, colour):
    """Left, top, width and height of the largest patch that has about this colour."""
    near = (picture - torch.tensor(colour).view(3, 1, 1)).abs().amax(0) < 0.45
    labels, _ = ndimage.label(near, np.ones((3, 3)))
    rows, columns = ndimage.find_objects(labels)[np.bincount(labels.ravel())[1:].argmax()]
    return columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start


@pytest.fixture
def labels(monkeypatch):
    """All text that is drawn."""
    from PIL.ImageDraw import ImageDraw

    drawn, draw = [], ImageDraw.text

    def text(self, place, words, *others, **options):
        drawn.append(words)
        draw(self, place, words, *others, **options)

    monkeypatch.setattr(ImageDraw, "text", text)
    return drawn


def test_an_overlay_is_true_to_its_key_and_its_scale_bar(run, monkeypatch, labels):
    """The frames are 320 by 240 µm, so each micrometre is 2 pixels of the picture."""
    flow = torch.zeros(1, 2, 60, 320)
    flow[0, 1, 20, 101] = 2.5  # 10 µm down, in no cell's centre
    fit_with(lambda *_: flow, monkeypatch.setattr)
    monkeypatch.setattr(Step, "uncertainty", property(lambda step: 0 * step.flow[:1]))
    for name in "ab":
        fr.write_image(f"{name}.png", torch.zeros(1, 60, 320))
    run(
        "fit a.png b.png --overlay o.png --pixel-size 1x4um --region cell=200,30,50,20 --max-flow 4"
    )
    picture, strip = fr.read_image("o.png").split(480, 1)
    assert labels == ["cell", "10 µm", "50 µm", "Frames 0 to 1"]
    left, top, width, height = box_of(picture, YELLOW)
    assert (left + width / 2, top) == pytest.approx((203, 164), abs=1.5)
    assert height == pytest.approx(box_of(strip, YELLOW)[2], abs=1.5) and height > 2 * width
    assert box_of(strip[:, :22], WHITE)[2] == pytest.approx(100, abs=1)
    assert box_of(picture, CYAN) == pytest.approx((400, 240, 100, 160), abs=3)


@pytest.mark.usefixtures("quick")
def test_an_overlay_shows_dim_stacks_of_any_size_and_channels(run, labels):
    pages = np.random.default_rng(0).random((3, 2, 9, 31), np.float32) / 100
    pages[1] = math.nan
    tifffile.imwrite("s.ome.tif", pages, metadata={"axes": "TCYX"})
    run("fit s.ome.tif a --overlay o.mp4 --fps 4 --region 0,0,2,2")
    assert len(video := fr.Recording("o.mp4")) == 5 and video.fps == 4
    assert video[0][:, :150].mean() > 0.25
    assert "Frames 2 to 3, t = 0.500 s, Δt = 0.25 s, a" in labels


@pytest.fixture
def figures(monkeypatch, quick):
    """The plots that are saved."""
    from matplotlib.figure import Figure

    saved, save = [], Figure.savefig

    def savefig(self, *arguments, **options):
        saved.append(self)
        save(self, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", savefig)
    return saved


def test_a_table_comes_with_a_plot_of_its_regions_in_its_units(run, figures):
    options = "--fps 2 --pixel-size 1mm --region '_$\\x$=0,0,2,2' --region 尾=1,1,2,2"
    assert "Wrote t.svg" in run(f"fit a --table t.csv {options}").stdout
    speed, uncertainty = figures[0].axes
    assert (speed.get_ylabel(), uncertainty.get_xlabel()) == ("Speed (m/s)", "Time (s)")
    assert [text.get_text() for text in speed.get_legend().get_texts()] == ["_$\\x$", "尾"]
    right = [(time, 2e-3 * math.hypot(u, u)) for time, u in ((0, 1), (0.5, 2), (1, 3))]
    np.testing.assert_allclose(speed.lines[1].get_xydata(), right, rtol=1e-4)


def test_a_plot_replaces_only_a_plot_and_only_with_force(run, figures):
    run("fit a --table t.csv")
    Path("t.csv").unlink()
    before = Path("t.svg").read_bytes()
    assert "--force replaces it" in run("fit b --table t.csv").stdout
    assert Path("t.svg").read_bytes() == before
    run("fit b --table t.csv --force")
    assert Path("t.svg").read_bytes() != before
    Path("t.svg").write_text("<svg>my own</svg>")
    assert "another file" in run("fit a --table t.csv --force").stdout
    assert Path("t.svg").read_text() == "<svg>my own</svg>"


@pytest.mark.usefixtures("quick")
def test_without_matplotlib_the_table_comes_alone(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert run("fit a b --table t.csv").stdout.count("matplotlib is not installed") == 1
    assert [path.name for path in Path().glob("*t.*")] == ["t.csv"]


def test_a_long_curve_keeps_its_peaks_and_gaps_in_few_points():
    curve = plot._Curve()
    for time in range(9000):
        curve.add((time, math.nan if 100 < time < 200 else {777: 5, 8191: -2}.get(time, 1)))
    times, values = np.transpose(points := curve.points())
    assert len(points) <= 2000 and {(777, 5), (8191, -2)} <= set(points)
    assert (np.diff(times) > 0).all() and np.isnan(values).any()
