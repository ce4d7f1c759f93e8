"""Each short example does what it says."""

import csv

import pytest

from tests.cpu_dataparallel import cpu_data_parallel
from tests.examples.scripts import load, run


@pytest.mark.parametrize("degrees", [17, -8.25])
def test_the_rotation_is_found(degrees):
    found = float(run("learn_rotation", "--degrees", degrees).split()[-1])
    assert found == pytest.approx(degrees, abs=0.1)


def test_raft_iterations_learn_and_improve_on_each_other():
    lines = run("raft_iterations", "--steps=60").splitlines()
    errors = [float(line.split()[-2]) for line in lines]
    assert errors[-1] < errors[0] and errors[-1] < 1  # zero flow gives 2.0


def test_data_parallel_gives_the_losses_of_one_device():
    alone = [float(line.split()[-1]) for line in run("data_parallel", "--steps=3").splitlines()]
    with cpu_data_parallel(2):
        assert load("data_parallel").train(3) == pytest.approx(alone, abs=1e-4)
    assert alone[-1] < alone[0]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_lightning_lowers_the_loss_and_logs_every_term(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("lightning_clips", "--steps=10", "--frames=3")
    with (tmp_path / "runs/lightning/version_0/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 10 and {"census", "coarse", "smooth", "visible"} < set(rows[0])
    assert float(rows[-1]["loss"]) < 0.9 * float(rows[0]["loss"])
