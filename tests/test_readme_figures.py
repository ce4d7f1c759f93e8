"""The README's figures of accuracy, measured again, and shorter runs of training."""

import re
from statistics import fmean

import pytest
from click.testing import CliRunner

import flowrecon as fr
from benchmarks import learning
from benchmarks.training_recordings import known_recording
from flowrecon.cli import main
from tests.data import ROOT, real_file
from tests.examples.scripts import load

UNSEEN = ["Grove3", "Urban3", "Venus"]
MIDDLEBURY = ["Dimetrodon", "RubberWhale", *UNSEEN]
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


def test_an_eighth_of_the_default_run_beats_both_peers_on_noisy_tissue(tmp_path):
    trial = learning.Trial(known_recording("tissue-20", seed=1), 26, tmp_path)
    trained = trial.train(["--steps", "190", "--every", "95", "--device", "cpu"], [])["Trained"]
    for peer in ("DIS", "DeepFlow"):
        assert trained["seen"]["inner"] < trial.score_peer(learning.PEERS[peer])["seen"]["inner"]


def test_the_default_loss_teaches_the_small_pwcnet_within_600_steps(tmp_path):
    """Zero flow is 5 px off on these unseen scenes."""
    sources = [str(real_file(source)) for source in SOURCES]
    options = ["--network", "pwcnet-small", "--steps", "600", "--every", "200", "--seed", "1"]
    options += ["--device", "cpu", "-o", str(tmp_path / "run")]
    result = CliRunner().invoke(main, ["train", *sources, *options])
    assert result.exit_code == 0, result.output
    network, _ = fr.models.load_checkpoint(tmp_path / "run" / "best.pt")
    assert mean_error(lambda *pair: fr.models.estimate_flow(network, *pair), UNSEEN) < 2
