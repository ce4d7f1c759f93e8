import shlex

import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

import flowrecon as fr
from flowrecon.cli import _estimating, main
from tests.datasets import trees
from tests.motion.stand_in import difference, fit_with, threads


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    # Otherwise each new process that plots would list the fonts again.
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path_factory.getbasetemp() / "matplotlib"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def plots(monkeypatch):
    """A table's plot takes longer than most of these tests, so only test_drawings.py draws it."""
    monkeypatch.setattr(_estimating, "plot_table", lambda table, job: None)


@pytest.fixture
def one_thread():
    """For tests that count on the order of estimates, or on a pair's end before the next begins."""
    with threads(1):
        yield


@pytest.fixture
def run():
    def invoke(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def refused(tmp_path):
    """Runs a command that must fail in one line and change no file. Returns the line."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def invoke(line):
        before = contents()
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code in (1, 2)
        assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1
        assert contents() == before
        return result.stderr

    return invoke


@pytest.fixture
def frames(tmp_path):
    """frames/f8.png to f11.png, 36x22, whose content moves right by 1 px, left by 1, right by 2."""
    scene = functional.interpolate(torch.rand(1, 3, 6, 10), (22, 40), mode="bilinear")[0]
    (tmp_path / "frames").mkdir()
    for number, left in zip(range(8, 12), (2, 1, 2, 0), strict=True):
        fr.write_image(f"frames/f{number}.png", scene[..., left : left + 36])


@pytest.fixture
def quick(monkeypatch):
    """An estimator whose u is the second frame's level less the first's, in steps of 1/255."""
    fit_with(difference, monkeypatch.setattr)
    for folder, marks in (("a", (0, 1, 3, 6)), ("b", (0, 1, 9))):
        for number, mark in enumerate(marks, 8):
            trees.frame(f"{folder}/f{number}.png", mark)
