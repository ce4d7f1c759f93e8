"""An error in one process ends a run under torchrun, and is shown."""

import subprocess
import sys
from unittest import mock

import pytest
import torch

from flowrecon.training import devices

# gloo's group can be destroyed alone. NCCL's waits for the others, so this one is made to.
SCRIPT = """
import time, torch
from flowrecon.training import devices

def work(device):
    if devices.rank() == 1:
        raise ValueError("Process 1 cannot read its frames.")
    time.sleep(600)

torch.distributed.destroy_process_group = lambda: time.sleep(600)
devices.run_joined(torch.device("cpu"), work)
"""


def test_one_process_that_fails_ends_the_job_with_its_error(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    command = [sys.executable, *torchrun.split(), tmp_path / "job.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode and "ValueError: Process 1 cannot read its frames." in result.stderr


@pytest.mark.parametrize("processes", [1, 2])
def test_a_run_that_ends_well_leaves_no_group(monkeypatch, processes):
    monkeypatch.setenv("WORLD_SIZE", str(processes))
    monkeypatch.setattr(devices, "dist", mock.Mock(is_initialized=lambda: False))
    devices.run_joined(torch.device("cpu"), lambda device: None)
    assert devices.dist.destroy_process_group.call_count == processes - 1
