import re
import threading
from unittest import mock

import pytest
import torch

import flowrecon as fr
from flowrecon._native import loader
from flowrecon._native.library import Library
from flowrecon.cli import _trials
from tests import backends
from tests.data import ROOT


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr(_trials, "_TIMING_SECONDS", 0)
    monkeypatch.setattr(_trials, "_SLOW_SECONDS", 0)


def after_each_launch(spoil):
    launch = Library.launch

    def launch_and_spoil(library, name, inputs, outputs, *options):
        launch(library, name, inputs, outputs, *options)
        spoil(name, [output for output in outputs if output is not None])

    return mock.patch.object(Library, "launch", launch_and_spoil)


def only(*names):
    return mock.patch.dict(_trials.TRIALS, {n: _trials.TRIALS[n] for n in names}, clear=True)


def test_every_kernel_runs_in_every_dtype_and_agrees(run):
    launched = set()
    with after_each_launch(lambda name, outputs: launched.add(name)):
        output = run("check").stdout
        # The fused step has other kernels on CUDA.
        with backends.running_on("emulated"):
            for name in ("default loss", "UnFlow loss"):
                assert _trials.TRIALS[name].errors(torch.device("cpu"), torch.float32)[2]
    header = (ROOT / "csrc" / "flowrecon.h").read_text()
    assert launched == set(re.findall(r"flowrecon_(\w+)\(const ", header))
    rows = re.findall(r"(?m)^warp +(\w+) .* ok$", output)
    assert rows == ["float32", "float64", "float16", "bfloat16"]
    assert output.endswith("Every kernel agrees with its twin.\n")


@pytest.mark.parametrize("kernel", ["gather", "scatter", "flow_gradient"])
@pytest.mark.parametrize("wrong", [lambda value: value + 1, lambda value: torch.nan])
def test_one_wrong_number_is_a_mismatch(run, kernel, wrong):
    def spoil(name, outputs):
        if name == kernel:
            outputs[0][1, 1, 7, 9] = wrong(outputs[0][1, 1, 7, 9])

    with only("warp", "resize"), after_each_launch(spoil):
        result = run("check", status=1)
    assert result.stdout.count("MISMATCH") == result.stdout.count(" ok\n") == 4
    assert "4 failed: warp in float32" in result.stderr


def test_a_failed_launch_leaves_the_other_rows(run):
    def spoil(name, outputs):
        if name == "gather":
            raise RuntimeError("no kernel image is available")

    with only("warp", "resize"), after_each_launch(spoil):
        output = run("check", status=1).stdout
    assert output.count("FAILED: no kernel image") == output.count(" ok\n") == 4


@pytest.mark.parametrize(
    ("backend", "largest", "timed_at"),
    [
        ("reference", 96, "2x96x128"),
        ("reference", 41, "2x41x75"),
        ("native", 41, "2x41x75"),
        ("reference", 0, "-"),
        ("native", 0, "-"),
    ],
)
def test_a_size_that_does_not_fit_in_memory_only_changes_the_timing(
    run, monkeypatch, backend, largest, timed_at
):
    timing = threading.Event()

    def call(x, flow):
        is_timed = timing.is_set() and fr.active_backend() == backend
        torch.empty(2**60 if is_timed and x.shape[2] > largest else 0, dtype=torch.uint8)
        return fr.resample2d(x, flow)

    def time(step, device):
        timing.set()
        try:
            step()
        finally:
            timing.clear()
        return 1e-3

    monkeypatch.setattr(_trials, "_time", time)
    monkeypatch.setattr(_trials, "_SLOW_SECONDS", 1)
    with mock.patch.dict(_trials.TRIALS, {"warp": _trials.Trial(call)}, clear=True):
        rows = re.findall(r"(?m)^warp .* ok$", run("check").stdout)
    assert [row.split()[4] for row in rows] == [timed_at] * 4


def test_without_kernels_it_fails_with_the_reason(run):
    with mock.patch.dict(loader.loaded, cpu="no compiler was found"):
        assert "no compiler was found" in run("check", status=1).stderr
