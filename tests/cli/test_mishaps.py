"""What fit leaves when it is killed, when the disk is full, and when two runs meet."""

import os
import shutil
import signal
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import flowrecon as fr
from tests.cli.results import motions, rows
from tests.forked import run_script
from tests.motion.stand_in import difference, fit_with

pytestmark = [pytest.mark.usefixtures("quick"), pytest.mark.filterwarnings("ignore:the frames")]

# Trial n is a fork that dies just before the n-th time that it writes, renames or removes a file.
KILLED = """
import os, shutil, sys
import av, torch
from flowrecon.cli import _estimating, main
from tests.motion.stand_in import difference, fit_with

def die_at(left, number):
    def hook(event, arguments):
        nonlocal left
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.remove"):
            left -= 1
            if not left:
                os.kill(os.getpid(), number)
    sys.addaudithook(hook)

fit_with(difference, setattr)
_estimating.plot_table = lambda table, job: None  # as the fixture plots does
start, number, threads, *words = sys.argv[1:]
torch.set_num_threads(int(threads))
for trial in range(1, 200):
    os.chdir(shutil.copytree(start, f"{start}{trial}"))
    if not (child := os.fork()):
        die_at(trial, int(number))
        try:
            main(words)
        except SystemExit as end:
            os._exit(end.code)
    if not os.waitpid(child, 0)[1]:
        break
print(trial)
"""


def listing(folder="."):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("outputs", "number", "threads"),
    [("-o out --color c.mp4", "SIGKILL", 2), ("", "SIGKILL", 1), ("-o out", "SIGTERM", 2)],
)
def test_a_run_killed_at_any_point_leaves_old_or_whole_files_and_resumes(
    run, tmp_path, monkeypatch, outputs, number, threads
):
    start = tmp_path / "work"
    start.mkdir()
    monkeypatch.chdir(start)
    run(f"fit ../a {outputs} --table t.csv --smoothness 2 --start 1")
    old, line = listing(), f"fit ../b {outputs} --table t.csv --force"
    said = run_script(KILLED, start, int(getattr(signal, number)), threads, *line.split())
    trials = int(said.split()[-1])
    new = listing(f"{start}{trials}")
    assert trials > 10 and {"t.csv", "out/000000.flo" if outputs else "t.csv"} <= set(new)

    for trial in range(1, trials):
        monkeypatch.chdir(f"{start}{trial}")
        left = listing()
        results = {name: left[name] for name in left if name.endswith((".flo", ".csv", ".mp4"))}
        assert all(data in (old.get(name), new.get(name)) for name, data in results.items())
        assert {"t.csv", "c.mp4"} & set(old) <= set(left)
        flows = {(name, data) for name, data in results.items() if name.endswith(".flo")}
        assert flows <= old.items() or flows <= new.items()
        run(line if flows & old.items() else f"{line} --resume")
        finished = listing()
        assert finished.keys() == new.keys()
        assert all(finished[name] == new[name] for name in new if not name.endswith(".json"))


FULL = """
import os, resource, sys
from flowrecon.cli import main
folder, limit, *words = sys.argv[1:]
os.chdir(folder)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), resource.RLIM_INFINITY))
try:
    main(words, standalone_mode=False)
except Exception as error:
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    print(type(error).__name__, error, flush=True)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize(
    ("outputs", "limit", "name"),
    [
        ("-o out", 150, "000000.flo"),
        ("-o out", 250, "flowrecon.json"),
        ("--table t.csv", 100, "t.csv"),
        ("--color c.mp4", 100, "c.mp4"),
    ],
)
def test_a_full_disk_gives_one_line_and_keeps_the_old_files(run, tmp_path, outputs, limit, name):
    run(f"fit a {outputs}")
    old = listing()
    said = run_script(FULL, tmp_path, limit, *f"fit a {outputs} --force --smoothness 2".split())
    _, error = said.splitlines()  # after the model of motion
    assert error.startswith("ClickException") and name in error
    assert listing() == old


def test_a_job_that_cannot_fit_on_the_disk_says_so_first(run, refused, monkeypatch):
    def leave(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))

    each = 8 * fr.read_image("a/f8.png")[0].numel()
    leave(5 * each - 1)
    assert "--table" in refused("fit a b -o new/out")
    run("fit a b --table t.csv")
    run("fit a b -o new/out --stop 4")
    leave(2 * each)
    run("fit a b -o new/out --resume")
    leave(1)
    assert "Compression" in run("fit a -o small --format png").stderr


def test_ctrl_c_keeps_an_older_colour_video(run, monkeypatch):
    run("fit a --color c.mp4")
    old, calls = listing(), count()

    def interrupt_the_third(first, *_, **__):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return torch.zeros(1, 2, *first.shape[2:])

    fit_with(interrupt_the_third, monkeypatch.setattr)
    run("fit a --color c.mp4 --force", status=130)
    assert listing() == old


@pytest.fixture
def meeting(run, monkeypatch, quick, one_thread):
    """Runs the second command within an estimate of the first. Returns what the second printed."""

    def invoke(first, second, at, statuses):
        calls, said = count(), []

        def estimate(*frames):
            if next(calls) == at:
                said.append(run(second, statuses[1]).output)
            return difference(*frames)

        fit_with(estimate, monkeypatch.setattr)
        run(first, statuses[0])
        return said[0]

    return invoke


@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize(
    "second",
    [
        "a -o out --resume",
        "a -o out --start 1 --force",
        "b -o out --force",
        "a -o out --start 2 --table t.csv",
    ],
)
def test_a_lock_keeps_a_second_run_out(meeting, second, at):
    assert "in use" in meeting("fit a -o out --stop 3 --table t.csv", f"fit {second}", at, (0, 1))
    assert list(motions("out").values()) == [1, 2] and len(rows("t.csv")) == 2


@pytest.mark.parametrize("at", [0, 1])
def test_ranges_of_one_job_share_a_folder_at_the_same_time(run, meeting, at):
    meeting("fit a -o out --stop 3", "fit a -o out --start 2", at, (0, 0))
    assert list(motions("out").values()) == [1, 2, 3]
    assert "0 files" in run("fit a -o out --resume").stdout


@pytest.mark.parametrize("force", ["", "--force"])
@pytest.mark.parametrize(("at", "statuses", "left"), [(0, (1, 0), [3]), (1, (0, 1), [1, 2])])
def test_of_two_jobs_the_one_with_the_first_flow_keeps_the_folder(
    meeting, force, at, statuses, left
):
    meeting("fit a -o out --stop 3", f"fit a -o out --start 2 --smoothness 2 {force}", at, statuses)
    assert list(motions("out").values()) == left
