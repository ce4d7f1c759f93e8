"""What a release wrote opens whole, and gives the numbers that it gave then."""

import shutil

import pytest
import torch

import flowrecon as fr
from tests.examples import scripts
from tests.released import stored


def assert_same_numbers(modules, release):
    for name, module in modules.items():
        expected = release["numbers"]["modules"][name]
        assert stored.numbers(module) == pytest.approx(expected, rel=1e-8, abs=1e-10), name


def test_pickled_modules(release, files):
    modules = torch.load(files / "modules.pt", weights_only=False)
    assert list(modules) == list(release["numbers"]["modules"])
    assert all(map(repr, modules.values()))
    assert_same_numbers(modules, release)


def test_state_dicts(release, files):
    states, fresh = torch.load(files / "state.pt"), stored.modules()
    for name, state in states.items():
        for tensor in fresh[name].state_dict().values():
            tensor.zero_()
        fresh[name].load_state_dict(state)
    assert_same_numbers({name: fresh[name] for name in states}, release)


@pytest.mark.parametrize("size", ["small", "paper"])
def test_checkpoints(release, files, size):
    model, extra = fr.models.load_checkpoint(files / f"{size}.pt")
    assert extra == {"step": 7}
    assert_same_numbers({size: model}, release)


def test_pickled_values_and_functions(release, files):
    values = torch.load(files / "values.pt", weights_only=False)
    assert all(thing is getattr(fr, thing.__name__) for thing in values.pop("functions"))
    fresh = stored.values()
    for name, expected in release["numbers"]["values"].items():
        assert type(values[name]) is type(fresh[name])
        assert stored.digest(values[name]) == pytest.approx(expected, rel=1e-12), name


@pytest.mark.parametrize("suffix", stored.FLOW_FORMATS)
def test_flow_files(release, files, suffix):
    expected = release["numbers"]["flows"][f"flow.{suffix}"]
    assert stored.digest(fr.read_flow(files / f"flow.{suffix}")) == pytest.approx(expected)


def test_unfinished_run_resumes(release, files, tmp_path):
    run = shutil.copytree(files / "run", tmp_path / "run")
    scripts.run("train_pwcnet", *stored.RUN, "--out", run)
    log = fr.models.load_checkpoint(run / "checkpoint.pt")[1]["log"]
    assert [row["loss"] for row in log] == pytest.approx(release["numbers"]["run"], rel=1e-3)
