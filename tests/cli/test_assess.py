import json
from pathlib import Path

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames
from flowrecon.motion import Fit

_FACTORIES = """
import torch

class Constant(torch.nn.Module):
    def __init__(self, u=0.0):
        super().__init__()
        self.u = torch.nn.Parameter(torch.tensor(u))

    def forward(self, clip):
        flow = clip.new_zeros(len(clip), 2, *clip.shape[3:])
        flow[:, 0] = self.u
        return flow

def build():
    return Constant()

def talkative():
    print("Building", flush=True)
    network = Constant()
    network.register_forward_hook(lambda *_: print("Running", flush=True))
    return network

def diverged():
    return Constant(torch.nan)
"""


@pytest.fixture(autouse=True)
def _pairs():
    """Tissue that moves right by 2 px in a/, and by 4 px in b/."""
    for folder, speed in (("a", 2), ("b", 4)):
        Path(folder).mkdir()
        pair = lab_frames.tissue((48, 64), lab_frames.shift(speed), photons=4000, grain=1)
        for number, frame in enumerate(pair[:2]):
            fr.write_image(f"{folder}/{number}.png", frame)
    Path("assessed.py").write_text(_FACTORIES)


def test_json_has_the_python_calls_figures_under_the_names_as_typed(run):
    fits = {
        "fit": Fit(),
        "Fit-Fast": Fit(fast=True),
        "objects": Fit("objects"),
        "smooth+fast": Fit("smooth", fast=True),
    }
    Path("fit").mkdir()  # as an earlier -o fit leaves it
    found = json.loads(run(f"assess a/0.png a/1.png {' '.join(fits)} --json --device cpu").stdout)
    assert list(found) == list(fits)
    for name, expected in fr.motion.assess("a", fits).items():
        assert found[name].pop("seconds") > 0
        assert found[name] == {"error": expected.error, "bias": expected.bias}


def test_what_a_network_prints_stays_out_of_the_json(run):
    result = run("assess a assessed:talkative --json")
    assert list(json.loads(result.stdout)) == ["assessed:talkative"]
    assert "Building" in result.stderr and "Running" in result.stderr


def test_the_table_puts_the_best_method_first(run):
    lines = run("assess a assessed:diverged assessed:build smooth").stdout.splitlines()
    rows = [line.split() for line in lines[1:4]]
    assert [row[0] for row in rows] == ["smooth", "assessed:build", "assessed:diverged"]
    assert [float(cell) for cell in rows[1][1:3]] == pytest.approx([2, -2], abs=0.1)
    assert rows[2][1:3] == ["-", "-"]
    assert float(lines[4].split()[-2]) == pytest.approx(2, abs=0.1)


def test_without_methods_it_assesses_the_variants_of_fit(run):
    assert list(json.loads(run("assess a --json").stdout)) == ["fit", "fast", "objects", "smooth"]


def test_weights_go_into_the_users_network_only_if_they_fit_it(run):
    fr.models.save_checkpoint("ours.pt", fr.models.PWCNet("small"))
    torch.save({"u": torch.tensor(2.5)}, "own.pt")
    found = json.loads(run("assess a own.pt ours.pt --network assessed:build --json").stdout)
    assert found["own.pt"]["bias"] == pytest.approx(0.5, abs=0.1)
    assert found["ours.pt"]["error"] > 1


def test_several_recordings_give_their_mean(run):
    found = json.loads(run('assess "?/*.png" assessed:build assessed:diverged --json').stdout)
    assert found["assessed:build"]["error"] == pytest.approx(3, abs=0.1)
    assert found["assessed:diverged"]["error"] is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a smoth", "a method may be fit, fast, objects, smooth"),
        ("a smooth-objects", "two models of motion"),
        ("a fit --network assessed:build", "--network needs weights"),
        ("a --scale 2", "--scale must be at most 1"),
        ("a/0.png fit", "no pair of frames"),
        ("fit", "fit: No such file"),
    ],
)
def test_a_mistake_gets_one_line(refused, line, message):
    assert message in refused(f"assess {line}")


def test_torchrun_is_refused(refused, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without torchrun" in refused("assess a")
