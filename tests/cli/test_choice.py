"""A recording's model of motion is chosen once, and all of its flows and rows keep to it."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from flowrecon.fit import pairs
from flowrecon.io.video import video_writer
from tests.cli.results import motions, rows
from tests.datasets import trees
from tests.motion.stand_in import without_rival

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore:the frames"),
]
U_OF = {"objects": 1, "smooth": 2, "auto": 3}


class Chooser:
    """Chooses ``answer``, notes the levels of its pairs, and gives flows that show their model."""

    def __init__(self):
        self.answer, self.seen, self.interrupt_at = "smooth", [], None

    def choose(self, samples, motion, fast):
        self.seen.append([[round(255 * x.mean().item()) for x in pair] for pair in samples])
        return pairs.Model(self.answer if motion == "auto" else motion)

    def fit(self, first, second, model, **_):
        if round(255 * first.mean().item()) == self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        u = U_OF[getattr(model, "motion", model)]
        return pairs.Fitted(torch.full((1, 2, *first.shape[2:]), float(u)))


@pytest.fixture(autouse=True)
def chooser(monkeypatch):
    chooser = Chooser()
    monkeypatch.setattr(pairs, "choose_model", chooser.choose)
    monkeypatch.setattr(pairs, "fit_pairs", chooser.fit)
    without_rival(monkeypatch.setattr)
    write_stack("s.tif", 4)
    return chooser


def write_stack(name, count):
    pages = np.arange(count, dtype=np.uint8)[:, None, None].repeat(6, 1).repeat(8, 2)
    tifffile.imwrite(name, pages, photometric="minisblack")


def values(folder="out"):
    return list(motions(folder).values())


def as_version_1(text):
    fields = json.loads(text)
    del fields["choices"]
    fields["settings"].pop("--motion", None)
    return json.dumps({**fields, "version": 1})


def test_any_range_chooses_from_the_same_pairs_all_over_the_recording(run, chooser):
    write_stack("s.tif", 101)
    assert "s.tif: the model of motion is smooth" in run("fit s.tif -o out --stop 2").stdout
    run("fit s.tif --table t.csv --start 98")
    assert next(fr.motion.flows("s.tif", start=50)).flow.unique() == 2
    assert chooser.seen == [[[k, k + 1] for k in (10, 30, 50, 70, 90)]] * 3
    next(fr.motion.flows("s.tif", gap=51))
    assert chooser.seen[-1] == [[k, k + 51] for k in (5, 15, 25, 35, 45)]


@pytest.mark.filterwarnings("error")
def test_a_broken_tail_or_frame_does_not_stop_the_choice(run, chooser):
    for level in range(8):
        trees.frame(f"a/{level}.png", level)
    for name in ("a/4.png", "a/7.png"):
        Path(name).write_bytes(Path(name).read_bytes()[:-25])
    with video_writer("whole.mkv", 25) as write:
        for frame in torch.rand(60, 3, 16, 16):
            write(frame)
    whole = Path("whole.mkv").read_bytes()
    Path("cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    for line in ("a", "cut.mkv", "cut.mkv whole.mkv --join"):
        assert not run(f"fit {line} -o out --stop 2 --force").stderr
        assert len(chooser.seen.pop()) >= 3


def test_each_recording_has_its_own_choice(run, chooser):
    write_stack("t.tif", 3)
    run("fit s.tif t.tif -o out --stop 2")
    chooser.answer = "objects"
    said = run("fit s.tif t.tif -o out --resume").stdout
    assert "s.tif: the model of motion is smooth" in said and "t.tif: the model" in said
    assert (values("out/s"), values("out/t")) == ([2, 2, 2], [1, 1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--resume", 2), ("--start 1", 2), ("--force --start 1", 2), ("--force", 1)],
)
def test_the_stored_choice_holds_while_a_flow_of_it_stays(run, chooser, options, expected):
    run("fit s.tif -o out --stop 2")
    chooser.answer = "objects"
    run(f"fit s.tif -o out {options}")
    assert values() == [expected] * 3 and len(chooser.seen) == 1 + (expected == 1)


def test_a_forced_run_that_chooses_anew_leaves_no_flow_of_the_old_choice(run, chooser):
    run("fit s.tif -o out")
    chooser.answer, chooser.interrupt_at = "objects", 1
    run("fit s.tif -o out --force", status=130)
    assert values() == [1]


def test_unfinished_rows_keep_the_choice(run, chooser):
    chooser.interrupt_at = 2
    run("fit s.tif --table t.csv", status=130)
    chooser.answer = "objects"
    run("fit s.tif --table t.csv --resume")
    assert [row["u"] for row in rows("t.csv")] == ["2"] * 3


@pytest.mark.parametrize("option", ["--motion objects", "--fast", "--scale 0.5"])
def test_resuming_needs_the_same_options(run, refused, option):
    run("fit s.tif -o out --stop 2")
    run(f"fit s.tif -o other --stop 2 {option}")
    for line in (f"out {option}", "other"):
        assert option.split()[0] in refused(f"fit s.tif --resume -o {line}")


@pytest.mark.parametrize("option", ["", "--motion objects"])
def test_a_folder_of_version_1_goes_on_with_objects(run, refused, option):
    write_stack("t.tif", 3)
    run("fit s.tif t.tif -o out --motion objects")
    for name in ("s/000001.flo", "t/000001.flo"):
        Path("out", name).unlink()
    path = Path("out/flowrecon.json")
    path.write_text(as_version_1(path.read_text()))
    assert "objects, not smooth" in refused("fit s.tif t.tif -o out --resume --motion smooth")
    run(f"fit s.tif t.tif -o out --resume --stop 4 {option}")  # which leaves t.tif for later
    run(f"fit s.tif t.tif -o out --resume {option}")
    assert values("out/s") + values("out/t") == [1] * 5


def test_rows_of_version_1_go_on_with_objects_and_have_no_uncertainty(run, chooser):
    chooser.interrupt_at = 1
    run("fit s.tif --table t.csv", status=130)
    manifest = as_version_1(Path("t.csv.rows").read_text().splitlines()[0])
    Path("t.csv.rows").write_text(manifest + '\n["000000", "5", "5", "53.1301", "3", "4", "0"]')
    run("fit s.tif --table t.csv --resume")
    found = [(row["u"], bool(row["uncertainty"])) for row in rows("t.csv")]
    assert found == [("3", False), ("1", True), ("1", True)]


def test_a_lone_pair_and_those_of_a_data_set_choose_for_themselves(run, chooser):
    root = trees.sintel(Path("set"))
    first, second, *_ = sorted(root.glob("training/final/alley_1/*.png"))
    run(f"fit {first} {second} -o one/a.flo")
    run(f"fit {root}/training/final -o out")
    assert not chooser.seen and values("one") == [3] and values("out/alley_1") == [3, 3]
