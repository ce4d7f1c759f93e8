"""What each command says when memory runs out."""

import errno
import json
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import flowrecon as fr
from flowrecon.cli import _memory, _trials, main
from tests.helpers import run_python
from tests.motion.stand_in import fit_with

# Each command gets 150 MiB more than the process holds, once all that it imports is loaded.
UNDER_A_LIMIT = """
import json, os, resource, sys
import torch._dynamo, PIL.PngImagePlugin, skimage.data
from click.testing import CliRunner
from flowrecon.cli import main

os.chdir(sys.argv[1])
for line in sys.argv[2:]:
    held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + 150 * 2**20, resource.RLIM_INFINITY))
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    print(json.dumps([result.exit_code, result.stderr]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space through /proc")
@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's driver maps more than any limit")
def test_a_failed_allocation_is_one_line_with_a_cure(tmp_path, frames):
    for name in ("a.png", "b.png"):
        Image.new("L", (3000, 3000), 100).save(name)
    np.savez_compressed("large.npz", flow=np.zeros((6000, 6000, 2), np.float32))
    fr.models.save_checkpoint("net.pt", fr.models.RAFT("small"))
    cures = {
        "train frames -o run --batch 512 --crop 512 512 --steps 1": "Lower --batch or --crop",
        "fit a.png b.png -o flow.flo": "Lower --scale",
        "apply net.pt a.png b.png -o flow.flo": "Lower --scale",
        "warp a.png large.npz -o c.png": "Use a smaller picture",
        "show large.npz -o c.png": "Use smaller flows",
        "eval large.npz large.npz": "Use smaller flows",
        "convert large.npz -o flow.flo": "Use smaller flows",
    }
    output = run_python("-c", UNDER_A_LIMIT, str(tmp_path), *cures, OMP_NUM_THREADS="1")
    for line, advice in zip(output.splitlines(), cures.values(), strict=True):
        status, message = json.loads(line)
        assert (status, message.splitlines()[-1]) == (1, f"Error: Out of memory. {advice}.")


def allocate_too_much(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def test_the_cure_is_for_the_part_that_ran_out(run, frames, monkeypatch):
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    fit_with(allocate_too_much, monkeypatch.setattr)
    monkeypatch.setattr(fr, "fit_flow", allocate_too_much)
    assert "Leave out --refine" in run("apply net.pt frames -o flows --refine", 1).stderr
    assert "Pass --quick" in run("demo", 1).stderr
    monkeypatch.setattr(_trials.Trial, "errors", allocate_too_much)
    result = run("check", 1)
    assert "Out of memory" in result.stderr and "FAILED" not in result.stdout


@pytest.mark.parametrize(
    ("error", "on_gpu"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), True),
        (RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), True),
        (RuntimeError("flowrecon's census kernel failed: out of memory"), False),
        (RuntimeError("could not create a primitive"), False),
        (RuntimeError("std::bad_alloc"), False),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), False),
    ],
)
def test_only_a_full_gpu_is_cured_by_the_cpu(refused, frames, monkeypatch, error, on_gpu):
    fit_with(mock.Mock(side_effect=error), monkeypatch.setattr)
    message = refused("fit frames/f8.png frames/f9.png -o flow.flo")
    assert "Out of memory" in message and ("--device cpu" in message) == on_gpu


def test_other_errors_are_not_taken_for_it(run, frames, monkeypatch):
    error = RuntimeError("could not create a primitive descriptor")
    fit_with(mock.Mock(side_effect=error), monkeypatch.setattr)
    with pytest.raises(RuntimeError):
        run("fit frames -o flows")
    Path("out of memory.flo").write_bytes(b"")
    assert "Out of memory" not in run("show 'out of memory.flo' -o a.png", 1).stderr


def test_cures_name_only_options_of_their_commands():
    for command, advice in _memory.ADVICE.items():
        options = {name for option in main.commands[command].params for name in option.opts}
        assert set(re.findall(r"--[\w-]+", advice)) <= options
