"""Several processes share a job's pairs, and write what one process does."""

import json
import os
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

import flowrecon as fr
from flowrecon.cli import main
from flowrecon.fit import pairs
from flowrecon.io.lock import locked
from flowrecon.io.video import video_writer
from flowrecon.motion import shares
from tests.cli.results import motions, rows
from tests.datasets import trees
from tests.distributed import in_two_processes
from tests.motion.stand_in import difference, fit_with

pytestmark = pytest.mark.filterwarnings("ignore:the frames")

ALL_OUTPUTS = "fit a.mp4 -o {0} --table {0}.csv --color {0}.mp4 --fields {0}.tif --motion objects"


def invoke(line):
    result = CliRunner().invoke(main, [*shlex.split(line), "--device", "cpu"])
    return result.exit_code, result.output


def contents(*names):
    files = [file for name in names for file in sorted(Path(name).rglob("*.flo")) or [Path(name)]]
    return [file.read_bytes() for file in files]


def write_recordings():
    """A video whose motion changes, and a folder whose frame k has the level k."""
    scene = functional.interpolate(torch.rand(1, 3, 8, 16), (32, 64), mode="bilinear")[0]
    with video_writer("a.mp4", 30) as write:
        for left in (0, 1, 3, 4, 7, 8, 10, 13):
            write(scene[..., left : left + 48])
    for level in range(13):
        trees.frame(f"b/{level}.png", level)
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))


def real_flows_are_those_of_one_process(rank):
    fitted, fit_pairs = [], pairs.fit_pairs
    pairs.fit_pairs = lambda *args, **options: fitted.append(0) or fit_pairs(*args, **options)
    status, said = invoke(ALL_OUTPUTS.format("two"))
    assert status == 0 and (not said if rank else said.count("Wrote 7 files") == 1)
    assert 3 <= len(fitted) < 7
    assert invoke("apply net.pt a.mp4 --table net_two.csv")[0] == 0


def estimate_with(log, mishap=lambda level: None):
    def estimate(first, second):
        mishap(level := round(255 * first[0, 0, 0, 0].item()))
        log.append(level)
        return difference(first, second)

    fit_with(estimate, setattr)


def a_run_ends_in_one_line_and_resumes(rank, outputs, where, how):
    def mishap(level):
        if level == where and how == "error":
            raise ValueError("it went wrong.")
        if level == where:
            signal.raise_signal(how)

    estimate_with([], mishap)
    status, said = invoke(f"fit b --fps 1 {outputs}")
    cause = "Process 1: it went wrong." if where % 4 > 1 else "Error: it went wrong."
    assert status and (not said if rank else how != "error" or said.count(cause) == 1)
    assert rank or not Path("t.csv").exists()
    estimate_with(log := [])
    assert invoke(f"fit b --fps 1 {outputs} --resume")[0] == 0
    assert log and min(log) >= (where - 3 if how == "error" else 0)
    if not rank:
        assert [row["frame"] for row in rows("t.csv")] == [str(k) for k in range(12)]
        Path("t.csv").unlink()


def a_gap_is_shared_and_a_reference_is_not(rank):
    estimate_with([])
    assert invoke("fit b -o gap --gap 3")[0] == 0
    assert rank or motions("gap") == {f"{k:06}.flo": 3 for k in range(10)}
    status, said = invoke("fit b -o none --reference 0")
    assert status and (rank or "without torchrun" in said)
    assert "without torchrun" in invoke("stabilize b -o none.tif")[1]


def refusals_end_all(rank):
    status, said = invoke(f"fit b -o none --smoothness {1 + rank}")
    assert status == 1 and (not said if rank else "Process 1 has other frames" in said)
    status, said = invoke(f"fit {'missing' if rank else 'b'} -o none")
    assert status == 1 and (not said if rank else said.startswith("Error: Process 1: missing"))
    with locked(Path(".other.lock" if rank else ".t.csv.lock")):
        status, said = invoke("fit b --table t.csv")
    assert status == 1 and (not said if rank else "in use" in said)


def a_break_keeps_only_the_pairs_before_it(rank):
    if not rank:
        Path("b/4.png").write_bytes(Path("b/4.png").read_bytes()[:-25])
    torch.distributed.barrier()
    status, said = invoke("fit b -o broken")
    assert status == 1 and (rank or (said.count("4.png") == 1 and len(motions("broken")) == 3))


def all_checks(folder, rank):
    os.chdir(folder)
    shares._LONGEST = 2
    real_flows_are_those_of_one_process(rank)
    a_run_ends_in_one_line_and_resumes(rank, "--table t.csv", 7, "error")
    a_run_ends_in_one_line_and_resumes(rank, "--table t.csv -o a", 5, "error")
    a_run_ends_in_one_line_and_resumes(rank, "--table t.csv", 6, signal.SIGTERM)
    a_run_ends_in_one_line_and_resumes(rank, "--table t.csv -o c", 4, signal.SIGINT)
    a_gap_is_shared_and_a_reference_is_not(rank)
    refusals_end_all(rank)
    a_break_keeps_only_the_pairs_before_it(rank)


def test_two_processes_share_the_pairs_the_errors_and_the_outputs(tmp_path, one_thread):
    """The checks share their processes, which take seconds to start."""
    write_recordings()
    invoke(ALL_OUTPUTS.format("one"))
    invoke("apply net.pt a.mp4 --table net_one.csv")
    in_two_processes(partial(all_checks, tmp_path), tmp_path)
    names = "{}", "{}.csv", "{}.mp4", "{}.tif", "net_{}.csv"
    one, two = (contents(*(name.format(n) for name in names)) for n in ("one", "two"))
    assert one == two and len(one) == 11
    manifests = [json.loads(Path(n, "flowrecon.json").read_text()) for n in ("one", "two")]
    assert manifests[0] == manifests[1]


def test_torchrun_itself_gives_one_table(run):
    write_recordings()
    run("fit a.mp4 --table one.csv --fast")
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    line = f"{torchrun} -m flowrecon fit a.mp4 --table two.csv --fast"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, *line.split()], env=environment, capture_output=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(b"Wrote two.csv") == 1 and contents("one.csv") == contents("two.csv")
