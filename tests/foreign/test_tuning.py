"""Tuning, applying and scoring torchvision's and ptlflow's models, as the guide does it."""

import json
import shutil
import sys
from pathlib import Path

import ptlflow
import pytest
import torch
from torchvision.models.optical_flow import raft_small

import flowrecon as fr
from flowrecon.io.video import video_writer
from flowrecon.models import RAFT, estimate_flow
from flowrecon.training import progress
from tests.cli.conftest import _in_empty_folder, refused, run  # noqa: F401
from tests.data import real_file
from tests.datasets import trees
from tests.foreign.checks import assert_same_flow, moving_clip

# ruff: noqa: F811 (the fixtures)

FACTORIES = {
    "torchvision": "from torchvision.models.optical_flow import raft_small\n"
    "def build():\n    return raft_small()\n",
    "ptlflow": "import ptlflow\ndef build():\n    return ptlflow.get_model('raft_small')\n",
}
TINY = {"steps": 2, "every": 2, "batch": 1, "crop": (32, 32), "device": "cpu"}
FLAGS = "--steps 2 --every 2 --crop 32 32 --device cpu"


@pytest.fixture(autouse=True)
def frames(_in_empty_folder, monkeypatch):
    monkeypatch.setattr(progress, "write_curve", lambda *_: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(real_file("weights/raft-small.pth"), "raft-small.pth")
    frames = moving_clip(128, 128)[0].unbind(1)
    Path("Sintel/training/final/a").mkdir(parents=True)
    with video_writer("mouse.mp4", 30) as write:
        for number, frame in enumerate(frames, 1):
            write(frame)
            fr.write_image(f"Sintel/training/final/a/frame_000{number}.png", frame)
    trees.flow("Sintel/training/flow/a/frame_0001.flo", (-2, 0), (128, 128))
    yield frames
    sys.modules.pop("mynet", None)


@pytest.mark.parametrize("project", FACTORIES)
def test_the_commands_and_the_functions_tune_apply_and_score_alike(run, refused, project):
    Path("mynet.py").write_text(FACTORIES[project])
    said = run(f"train mouse.mp4 -o run --network mynet:build --init raft-small.pth {FLAGS}").stdout
    assert said.startswith("Tuning")
    assert "--network mynet:build" in refused("apply run Sintel -o flows")
    run("apply run Sintel -o flows --network mynet:build --device cpu")
    scores = json.loads(run("eval flows Sintel --json").stdout)["benchmark"]
    assert scores["final"]["epe"] < 0.3

    model = sys.modules["mynet"].build()
    fr.models.load("raft-small.pth", model)
    tuned = fr.train(model, "mouse.mp4", "python", **TINY)
    assert fr.evaluate(tuned, "Sintel") == scores
    start, *ends = (
        torch.load(name)["weights"]
        for name in ("run/start.pt", "run/checkpoint.pt", "python/checkpoint.pt")
    )
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    assert sum(not torch.equal(start[key], ends[0][key]) for key in start) > len(start) / 2

    run("apply run Sintel -o once --network mynet:build --iterations 1 --device cpu")
    fr.models.load("run", model)
    (network := fr.models.adapt(model)).iterations = 1
    once = json.loads(run("eval once Sintel --json").stdout)["benchmark"]
    assert fr.evaluate(network, "Sintel") == once != scores


def test_a_run_of_torchvisions_raft_is_written_back_in_both_projects_keys(frames):
    network = fr.models.load("raft-small.pth", raft_small())
    network.iterations = 2
    fr.train(network, "mouse.mp4", "run", **TINY | {"rate": 1e-3})
    before = estimate_flow(network, *frames)
    tuned = fr.models.load("run/checkpoint.pt", network)
    expected = estimate_flow(tuned, *frames)
    assert fr.epe(expected, before) > 0.005

    raft_small().load_state_dict(tuned.state_dict(), strict=True)
    ours = RAFT.from_published(tuned.state_dict(), iterations=2)
    assert_same_flow(estimate_flow(ours, *frames), expected)
    authors = ptlflow.get_model("raft_small")  # it has the authors' layers and keys
    torch.nn.DataParallel(authors).load_state_dict(ours.to_published("princeton"), strict=True)
    authors.iters = 2
    assert_same_flow(estimate_flow(fr.models.adapt(authors), *frames), expected)


def test_a_model_of_ptlflow_needs_no_factory(run, refused):
    torch.save(ptlflow.get_model("fastflownet").state_dict(), "fast.pth")
    said = run(f"train mouse.mp4 -o run --init ptlflow:fastflownet:fast.pth --tune {FLAGS}").stdout
    assert said.startswith("Tuning")
    assert "--network ptlflow:fastflownet," in refused("apply run mouse.mp4 -o flows")
    run("apply run mouse.mp4 -o flows --network ptlflow:fastflownet")
