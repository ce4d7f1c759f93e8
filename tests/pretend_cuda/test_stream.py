"""The stream of flows on a GPU: batches, one thread, and no wait for each pair."""

import threading
from pathlib import Path

import pytest
import torch

import flowrecon as fr
from flowrecon.fit import pairs
from flowrecon.motion import Fit, flows
from tests.cli.conftest import _in_empty_folder, run  # noqa: F401
from tests.cli.results import rows
from tests.motion.test_results import crossing, write

# ruff: noqa: F811 (the fixture)


@pytest.mark.parametrize(
    "command", ["fit a --motion objects", "fit a --fast --scale 0.5", "apply net.pt a"]
)
def test_the_commands_take_a_gpu_and_batches_and_agree_with_the_cpu(run, monkeypatch, command):
    write(crossing(4))
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    run(f"{command} --table cpu.csv --fps 1 --device cpu")
    batches, settled, fit_pairs = [], pairs.settled, pairs.fit_pairs

    def noting(function):
        def noted(first, *args, **options):
            assert first.is_cuda and threading.current_thread() is threading.main_thread()
            batches.append(len(first))
            return function(first, *args, **options)

        return noted

    monkeypatch.setattr(pairs, "settled", noting(settled))
    monkeypatch.setattr(pairs, "fit_pairs", noting(fit_pairs))
    run(f"{command} -o out --table gpu.csv --fps 1")
    assert max(batches) >= 2 and len(list(Path("out").glob("*.flo"))) == 3
    run(f"{command} -o out --table stored.csv --fps 1 --resume")
    assert rows("stored.csv") == rows("gpu.csv")
    for ours, expected in zip(rows("gpu.csv"), rows("cpu.csv"), strict=True):
        assert float(ours["speed"]) == pytest.approx(float(expected["speed"]), abs=0.1)


def test_the_stream_itself_never_waits_and_the_next_batch_begins_first(monkeypatch):
    begun = []

    def first_level(first, *_, **__):
        begun.append(len(first))
        return pairs.Fitted(255 * first.expand(-1, 2, -1, -1))

    recording = write(torch.arange(8.0).view(8, 1, 1, 1).expand(8, 1, 6, 8) / 255)
    monkeypatch.setattr(pairs, "fit_pairs", first_level)
    monkeypatch.setattr("flowrecon.motion.methods._BATCH_PIXELS", 3 * 6 * 8)
    torch.cuda.set_sync_debug_mode("error")
    try:
        steps = flows(recording, Fit("objects", fast=True, device="cuda"), scale=0.5)
        found = [(round(step.flow.mean().item() / 2), len(begun)) for step in steps]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert begun == [3, 3, 1] and found == [(k, 2 if k < 3 else 3) for k in range(7)]
