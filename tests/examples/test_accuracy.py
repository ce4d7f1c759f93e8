"""The accuracy table, on tiny pairs whose motion is known."""

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames
from tests.examples.scripts import load, run
from tests.test_fit import shifted


def test_every_method_is_scored_against_the_truth(tmp_path):
    scene = tmp_path / "sintel" / "tiny"
    for folder in ("clean", "final", "flow", "occlusions", "invalid"):
        (scene / folder).mkdir(parents=True)
    for number, image in enumerate(shifted(3, -2, 96, 140), 9):
        for folder in ("clean", "final"):
            fr.write_image(scene / folder / f"frame_{number:04}.png", image)
    # The truth is 1 px off on purpose, and calls twice as many pixels hidden as leave the frame.
    truth = torch.tensor([3.0, -1.0]).view(2, 1, 1).expand(2, 96, 140)
    hidden = torch.zeros(1, 96, 140)
    hidden[:, :2] = hidden[:, -2:] = hidden[..., :3] = hidden[..., -3:] = 1
    fr.write_flow(scene / "flow" / "frame_0009.flo", truth)
    fr.write_image(scene / "occlusions" / "frame_0009.png", hidden)
    fr.write_image(scene / "invalid" / "frame_0009.png", hidden * 0)

    lines = run("accuracy", tmp_path, "--only", "tiny clean").splitlines()
    errors, occlusions = (
        [float(cell) for cell in line.split("|")[2:-1]] for line in lines if "sintel" in line
    )
    assert errors[:7] == pytest.approx([1] * 7, abs=0.2)
    assert occlusions[0] == pytest.approx(100 * hidden.mean().item(), abs=0.1)
    assert occlusions[1:] == pytest.approx([100, 50, 100, 50], abs=5)


def test_every_method_is_scored_on_a_labs_frames(tmp_path):
    (folder := tmp_path / "lab" / "piv").mkdir(parents=True)
    pair = lab_frames.particles((64, 80), lab_frames.shift(1.5, -1), density=0.1)
    fr.write_image(folder / "tiny_img1.tif", pair.first)
    fr.write_image(folder / "tiny_img2.tif", pair.second)
    # The truth is 1 px off on purpose.
    fr.write_flow(folder / "tiny_flow.flo", pair.truth + torch.tensor([0.6, 0.8]).view(2, 1, 1))

    rows = run("accuracy", tmp_path, "--only", "tiny").splitlines()[-4:]
    assert "piv tiny" in rows[0] and "geometric mean" in rows[-1]
    for row in rows:
        cells = [float(cell) for cell in row.split("|")[2:-1]]
        assert cells[: len(cells) // 2] == pytest.approx([1] * (len(cells) // 2), abs=0.1)


def test_precision_and_recall_count_pixels():
    found, actual = torch.tensor([[1, 1, 0, 0, 0], [1, 0, 1, 1, 1]]).bool()
    assert load("accuracy").precision_recall(found, actual) == (0.5, 0.25)
