"""models.load opens names, files and folders. Its downloads come from a server on the loopback."""

import re
import socket
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch.testing import assert_close

import flowrecon as fr
from flowrecon.cli import main
from flowrecon.models import RAFT, PWCNet, _download, _ptlflow, load, loading, save_checkpoint
from flowrecon.models.checkpoint import save_network
from flowrecon.models.runs.state import VERSION
from tests.models.published import state_dict
from tests.models.server import allow_only_the_loopback, serving
from tests.models.test_published import assert_same_weights

CACHE = Path("home/hub/checkpoints")


@pytest.fixture(autouse=True)
def server(request, tmp_path, monkeypatch):
    allow_only_the_loopback(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    # The flows of the golden weights are so wild that a run would count as diverged.
    calm = hasattr(request, "param")
    weights = RAFT("small").to_published() if calm else state_dict("torchvision_small")
    with serving(weights) as server:
        monkeypatch.setattr(loading, "PUBLISHED", dict.fromkeys(loading.PUBLISHED, server.url))
        yield server


def test_a_name_is_downloaded_once_and_its_terms_are_shown(server, capsys):
    for _ in range(2):
        assert_same_weights(load("raft-small"), "torchvision_small")
    assert server.requests == 1 and list(CACHE.iterdir()) == [CACHE / server.name]
    shown = capsys.readouterr()
    assert not shown.out and shown.err.count("torchvision's weights. The terms") == 1


@pytest.mark.parametrize("fault", ["cut", "altered", "missing", "silent", "closed"])
def test_a_failed_download_leaves_nothing_and_its_advice_works(server, fault, monkeypatch):
    server.fault = fault
    if fault == "silent":
        monkeypatch.setattr(_download, "_TO_ANSWER", 0.1)
    with socket.socket() as deaf, pytest.raises(OSError, match="Could not download") as caught:
        deaf.bind(("127.0.0.1", 0))
        if fault == "closed":
            port = deaf.getsockname()[1]
            loading.PUBLISHED["raft-small"] = f"http://127.0.0.1:{port}/{server.name}"
        load("raft-small")
    assert not list(CACHE.iterdir())
    url, path = re.search(r"Fetch (\S+) .* save it as (\S+)", str(caught.value)).groups()
    assert url == loading.PUBLISHED["raft-small"]
    Path(path).write_bytes(server.body)
    assert_same_weights(load("raft-small"), "torchvision_small")


def test_other_weights_that_were_put_in_the_cache_are_refused_and_kept(server):
    CACHE.mkdir(parents=True)
    torch.save(state_dict("princeton_small"), CACHE / server.name)
    with pytest.raises(ValueError, match="damaged or is another file"):
        load("raft-small")
    assert (CACHE / server.name).exists() and not server.requests


@pytest.mark.parametrize("name", ["raft-small", "ptlflow:raft:things"])
def test_a_path_that_exists_wins_over_a_name(server, name):
    save_checkpoint(name, network := PWCNet("small"))
    assert_close(load(name).state_dict(), network.state_dict())
    assert not server.requests


def test_a_published_file_opens():
    torch.save(state_dict("princeton_small", "module."), "raft.pth")
    assert_same_weights(load(Path("raft.pth")))


def test_a_run_gives_its_best_weights_unless_it_diverged():
    Path("run").mkdir()
    with pytest.raises(ValueError, match=r"holds no best\.pt"):
        load("run")
    save_checkpoint("run/best.pt", best := PWCNet("small"))
    state = {"version": VERSION, "plan": {"frames": None}, "diverged": None}
    save_checkpoint("run/checkpoint.pt", PWCNet("small"), state)
    assert_close(load("run").state_dict(), best.state_dict())
    save_checkpoint("run/checkpoint.pt", PWCNet("small"), state | {"diverged": 70})
    with pytest.raises(ValueError, match="diverged before step 70"):
        load("run")
    assert_close(load("run/best.pt").state_dict(), best.state_dict())


def test_a_diverged_run_of_the_first_version_is_known_by_its_log():
    Path("run").mkdir()
    save_checkpoint("run/best.pt", PWCNet("small"))
    state = {"plan": {"frames": None, "steps": 9}, "step": 9, "log": [{"step": 9, "visible": 0}]}
    save_checkpoint("run/checkpoint.pt", PWCNet("small"), state)
    with pytest.raises(ValueError, match="diverged before step 9"):
        load("run")


def test_weights_that_are_not_finite_are_refused():
    network = PWCNet("small")
    next(network.parameters()).data[0] = torch.nan
    save_checkpoint("net.pt", network)
    with pytest.raises(ValueError, match="NaN or infinite"):
        load("net.pt")


class Intruder:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_runs_no_code(zipped):
    contents = {**state_dict("torchvision_small"), "other": Intruder()}
    torch.save(contents, "net.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match="could run code"):
        load("net.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["raft_small", ""])
def test_an_unknown_name_gets_the_known_ones(name):
    with pytest.raises(FileNotFoundError, match="raft-small, raft or ptlflow:MODEL:WEIGHTS"):
        load(name)


def test_a_missing_ptlflow_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ptlflow", None)
    with pytest.raises(ImportError, match="pip install ptlflow"):
        load("ptlflow:raft:things")


@pytest.mark.parametrize("server", ["calm"], indirect=True)
def test_the_commands_take_a_name(server):
    for file, frame in zip(("a.png", "b.png"), torch.rand(2, 3, 32, 40), strict=True):
        fr.write_image(file, frame)
    server.fault = "missing"
    apply = "apply raft-small a.png b.png -o flow.flo --iterations 2 --device cpu"
    result = CliRunner().invoke(main, apply, catch_exceptions=False)
    assert result.exit_code == 1 and server.url in result.output

    server.fault = None
    train = "train a.png b.png -o run --init raft-small --steps 1 --crop 32 32 --device cpu"
    for line in (apply, train):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    network = RAFT.from_published(CACHE / server.name, iterations=2)
    expected = fr.models.estimate_flow(network, fr.read_image("a.png"), fr.read_image("b.png"))
    assert_close(fr.read_flow("flow.flo")[0], expected)
    assert_close(load("run/start.pt").state_dict(), network.state_dict())


class Centring(torch.nn.Module):
    """As ptlflow's VCN does, it takes a mean from its checkpoint that is not among its weights."""

    __module__ = "ptlflow.models.base_model.base_model"

    def __init__(self):
        super().__init__()
        self.gain, self.extra_params = torch.nn.Parameter(torch.tensor(1.0)), None

    def forward(self, inputs):
        mean = (self.extra_params or {}).get("mean", 0)
        return {"flows": self.gain * (inputs["images"][:, :1, :2] - mean)}


@pytest.mark.parametrize("name", ["vcn.ckpt", "ptlflow:vcn:things"])
def test_a_model_of_ptlflow_keeps_its_checkpoints_settings_through_a_run(name, monkeypatch):
    published = Centring()
    published.gain.data.fill_(2)
    published.extra_params = {"mean": 0.25}
    settings = {"extra_params": published.extra_params}
    torch.save({"state_dict": published.state_dict(), "hyper_parameters": settings}, "vcn.ckpt")
    monkeypatch.setattr(_ptlflow, "load", lambda *_: (published, Path("vcn.ckpt")))
    start = load(name, Centring())
    save_network("best.pt", start, {})
    for network in (start, load("best.pt", Centring())):
        assert network(torch.ones(1, 3, 2, 4, 6))[0].eq(2 * (1 - 0.25)).all()
