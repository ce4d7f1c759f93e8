"""What a release wrote opens whole, and gives the numbers that it gave then."""

import shutil

import pytest
import torch

import flowrecon as fr
from tests.released import folders, stored
from tests.released.records import holding


def assert_same_numbers(modules, release):
    for name, module in modules.items():
        expected = release["numbers"]["modules"][name]
        assert stored.numbers(module) == pytest.approx(expected, rel=1e-8, abs=1e-10), name


def test_pickled_modules(release, files):
    modules = torch.load(files / "modules.pt", weights_only=False)
    assert list(modules) == list(release["numbers"]["modules"])
    assert all(map(repr, modules.values()))
    assert_same_numbers(modules, release)


def test_a_pickled_pwcnet_still_makes_a_checkpoint_that_opens_alone(files, tmp_path):
    modules = torch.load(files / "modules.pt", weights_only=False).values()
    parts = (part for module in modules for part in module.modules())
    old = next(part for part in parts if type(part) is fr.models.PWCNet and part.size == "small")
    fr.models.save_checkpoint(tmp_path / "net.pt", old)
    assert repr(fr.models.load_checkpoint(tmp_path / "net.pt")[0]) == repr(old)


def test_state_dicts(release, files):
    states, fresh = torch.load(files / "state.pt"), stored.modules()
    for name, state in states.items():
        for tensor in fresh[name].state_dict().values():
            tensor.zero_()
        fresh[name].load_state_dict(state)
    assert_same_numbers({name: fresh[name] for name in states}, release)


def test_checkpoints(release, files):
    names = [name for name in stored.NETWORKS if name in release["numbers"]["modules"]]
    assert len(names) >= 2
    for name in names:
        model, extra = fr.models.load_checkpoint(files / f"{name}.pt")
        assert extra == {"step": 7}
        assert_same_numbers({name: model}, release)


@holding("programs")
def test_a_pickled_training_step_trains_as_a_new_one_does(files):
    old = torch.load(files / "modules.pt", weights_only=False)["step"]
    found, expected = map(stored.training_report, (old, stored.modules()["step"]))
    assert found["teacher"] > 0
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=0)


@holding("programs")
@pytest.mark.parametrize("name", ["ops", "loss", "pwcnet", "raft"])
def test_exported_programs(release, files, name):
    if torch.__version__ < release["torch"].rpartition(".")[0]:
        pytest.skip("torch does not open the programs that a later torch exported")
    program = torch.export.load(files / f"{name}.pt2")
    assert "torch.ops.flowrecon" in program.graph_module.code
    with torch.no_grad():
        found = stored.digest(program.module()(*stored.program_inputs(name)))
    assert found == pytest.approx(release["numbers"]["programs"][name], rel=1e-8, abs=1e-10)


def test_pickled_values_and_functions(release, files):
    values = torch.load(files / "values.pt", weights_only=False)
    assert all(thing is getattr(fr, thing.__name__) for thing in values.pop("functions"))
    fresh = stored.values()
    for name, expected in release["numbers"]["values"].items():
        assert type(values[name]) is type(fresh[name])
        assert stored.digest(values[name]) == pytest.approx(expected, rel=1e-12), name


def test_flow_files(release, files):
    found = {path.name: stored.digest(fr.read_flow(path)) for path in files.glob("flow.*")}
    assert found == {name: pytest.approx(n) for name, n in release["numbers"]["flows"].items()}


@holding("run")
def test_unfinished_run_resumes(release, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(files / "run", tmp_path / "run")
    folders.take_over("run")
    log = fr.models.load_checkpoint(run / "checkpoint.pt")[1]["log"]
    assert [row["loss"] for row in log] == pytest.approx(release["numbers"]["run"], rel=1e-3)
