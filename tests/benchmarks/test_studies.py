"""The two studies of training, from end to end with two steps."""

import csv

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import flowrecon as fr
from benchmarks import flow_peers, learning, teaching
from benchmarks.training_recordings import known_recording
from flowrecon.datasets import Rendered
from flowrecon.training.plan import fingerprint

pytest.importorskip("cv2")

SHORT = ["--steps", "2", "--batch", "1", "--crop", "32", "32"]
SMALL = [*SHORT, "--size", "48", "64", "--scenes", "1", "--tests", "2"]


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def columns_of(run):
    with (run / "log.csv").open() as log:
        return next(csv.reader(log))


def test_teaching_scores_unseen_scenes_and_resumes(tmp_path, capsys, monkeypatch):
    words = ["-o", str(tmp_path), *SMALL, "--seeds", "0", "--rows", "library", "library-no-teacher"]
    teaching.main(words)
    printed = capsys.readouterr().out
    rows = {name: numbers for name, *numbers in cells(printed)}
    scores = fr.evaluate(lambda first, _: 0 * first[:2], Rendered(2, (48, 64), seed=1))["rendered"]
    expected = [scores[f"epe{region}"] for region in ("", "_matched", "_hidden", "_out_of_frame")]
    assert list(map(float, rows["Zero flow"][:4])) == pytest.approx(expected, abs=1e-3)
    assert list(rows) == [*teaching.PEERS, "library", "library-no-teacher"]
    differences = set(columns_of(tmp_path / "library-0")) ^ set(
        columns_of(tmp_path / "library-no-teacher-0")
    )
    assert differences == {"teacher"}

    with pytest.raises(ValueError, match="steps"):
        teaching.main([*words, "--steps", "3"])
    monkeypatch.setattr(fr, "train", None)
    teaching.main(words)
    assert capsys.readouterr().out == printed


def test_each_ablation_of_the_default_changes_what_is_learnt(tmp_path):
    rows = [row for row in teaching.ROWS if row.startswith("default")]
    teaching.main(["-o", str(tmp_path), *SMALL, "--steps", "8", "--seeds", "0", "--rows", *rows])
    networks = (fr.models.load(tmp_path / f"{row}-0" / "checkpoint.pt") for row in rows)
    assert len({fingerprint(network) for network in networks}) == len(rows) == 5


def test_teaching_counts_a_run_that_diverges(tmp_path, capsys):
    wild = ["--network", "pwcnet-small", "--rate", "100"]
    teaching.main(["-o", str(tmp_path), *SMALL, "--seeds", "0", "--rows", "uflow", *wild])
    assert cells(capsys.readouterr().out)[-1][:2] == ["uflow (1 of 1 diverged)", ""]


def test_a_cell_has_the_mean_and_half_the_range_of_the_seeds():
    runs = [{"errors": {"x": [error] * 4}, "minutes": 10 * error} for error in (1, 2)]
    assert cells(teaching.table("x", {}, {"row": runs})) == [
        ["row", *["1.500 ± 0.500"] * 4, "15.0"]
    ]


def test_teaching_learns_from_sintels_test_split_and_scores_the_other(tmp_path, capsys):
    frames, flows, hidden, outside = Rendered(1, (48, 64), length=4).scene(0)

    def place(folder, time, suffix="png"):
        (folder := tmp_path / "Sintel" / folder / "cave").mkdir(parents=True, exist_ok=True)
        return folder / f"frame_{time + 1:04}.{suffix}"

    for render in ("clean", "final"):
        for split, count in (("training", 2), ("test", 4)):
            for time in range(count):
                fr.write_image(place(f"{split}/{render}", time), frames[time])
    fr.write_flow(place("training/flow", 0, "flo"), flows[0])
    fr.write_image(place("training/occlusions", 0), (hidden | outside)[0].float())
    words = ["--sintel", str(tmp_path / "Sintel"), "--seeds", "0", "--rows", "deepethogram"]
    teaching.main(["-o", str(tmp_path / "study"), *SHORT, *words])
    printed, messages = capsys.readouterr()
    assert "learns from 6 pairs" in messages
    length = flows[0].norm(dim=0, keepdim=True)[hidden[0]].mean().item()
    zero_rows = [cells(table)[0] for table in printed.split("\n\n")]
    assert [float(row[3]) for row in zero_rows] == pytest.approx([length] * 2, abs=1e-3)


def test_learning_scores_what_apply_wrote_and_resumes(tmp_path, capsys, monkeypatch):
    if not flow_peers.has_opencv_contrib():
        pytest.skip("DeepFlow needs opencv-contrib-python")
    sizes = ["--size", "48", "64", "--length", "3", "--later", "3"]
    words = ["-o", str(tmp_path), "--recordings", "animal", *sizes, *SHORT]
    assert learning.main(words) == 0
    printed = capsys.readouterr().out
    rows = {(name, method): numbers for name, method, *numbers in cells(printed)}
    assert rows["animal: on the animal", "Zero flow"][:2] == ["3.000", "3.000"]
    assert rows["animal: on the floor", "Zero flow"][:2] == ["0.000", "0.000"]
    truth = known_recording("animal", 0, (48, 64), 6).flows[3:]
    flows = [fr.read_flow(path)[0] for path in sorted(tmp_path.glob("*/flows-run-later/*.flo"))]
    error = (torch.stack(flows) - truth).norm(dim=1)[truth.any(1)].mean().item()
    assert float(rows["animal: on the animal", "Trained"][1]) == pytest.approx(error, abs=1e-3)
    log = np.genfromtxt(next(tmp_path.glob("*/run/log.csv")), delimiter=",", names=True)
    weights = {name: 1 if name.endswith("animal") else 6 for name in log.dtype.names}
    errors = sum(weight * log[name] for name, weight in weights.items() if name.startswith("epe"))
    expected = spearmanr(log["score"], errors).statistic
    assert float(rows["animal: on the floor", "Trained"][-1]) == pytest.approx(expected, abs=0.01)

    monkeypatch.delattr(learning.subprocess, "run")
    assert learning.main(words) == 0 and capsys.readouterr().out == printed
