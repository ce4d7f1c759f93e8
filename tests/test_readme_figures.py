"""The README's figures of accuracy, measured again on the real frames."""

import re
from statistics import fmean

import pytest
import torch
from click.testing import CliRunner

import flowrecon as fr
from flowrecon.cli import main
from tests.data import ROOT, real_file
from tests.examples.scripts import load

UNSEEN = ["Grove3", "Urban3", "Venus"]
MIDDLEBURY = ["Dimetrodon", "RubberWhale", *UNSEEN]
# Those of the command in docs/training.md.
SOURCES = ["video/bmx_trees", "video/mirror_mouse/test_vid.mp4", "things/0006"]
SOURCES += ["chairs/0000000", "chairs/0000001"]


def stated(words):
    """The number that follows these words in the README."""
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    found = re.findall(rf"{words} (\d+\.\d+)", readme)
    assert len(found) == 1, f"The README must have one figure after {words!r}, but has {found}."
    return float(found[0])


def mean_error(method, scenes):
    errors = []
    for folder in (real_file(f"middlebury/{scene}") for scene in scenes):
        flow = method(*(fr.read_image(folder / f"frame{number}.png") for number in (10, 11)))
        truth, valid = fr.read_flow(folder / "flow10.flo")
        errors.append((flow - truth).norm(dim=0)[valid[0]].mean().item())
    return fmean(errors)


@pytest.mark.parametrize(
    ("method", "words"),
    [("fit_flow", "end-point error of"), ("DeepFlow", "DeepFlow has"), ("DIS", "its DIS")],
)
def test_fit_flow_and_its_peers_have_the_stated_errors(method, words):
    error = mean_error(load("accuracy").NATURAL[method], MIDDLEBURY)
    assert error == pytest.approx(stated(words), abs=0.01)


def test_zero_flow_has_the_stated_error():
    error = mean_error(lambda first, second: torch.zeros_like(first[:2]), UNSEEN)
    assert error == pytest.approx(stated("zero flow has"), abs=0.05)


def test_an_eighth_of_the_small_networks_run_comes_within_two_pixels(tmp_path):
    """The README's figure takes 4,800 steps. docs/dev/testing.md says what this run shows."""
    sources = [str(real_file(source)) for source in SOURCES]
    options = ["--steps", "600", "--every", "200", "--seed", "1", "--device", "cpu"]
    result = CliRunner().invoke(main, ["train", *sources, *options, "-o", str(tmp_path / "run")])
    assert result.exit_code == 0, result.output
    network, _ = fr.models.load_checkpoint(tmp_path / "run" / "best.pt")
    assert mean_error(lambda *pair: fr.models.estimate_flow(network, *pair), UNSEEN) < 2
