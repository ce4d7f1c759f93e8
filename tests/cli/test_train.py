"""flowrecon train gives one result, however it is interrupted or spread over processes."""

import csv
import multiprocessing
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import flowrecon as fr
from flowrecon.io.digest import digest
from flowrecon.io.video import video_writer
from flowrecon.objective.recipes import RECIPES
from flowrecon.training import loop, pace, progress, record, validation
from flowrecon.training.objective import build
from flowrecon.training.sampler import Sampler
from tests.examples.scripts import load

SHORT = "--steps 4 --every 2 --batch 3 --crop 32 32 --device cpu"


@pytest.fixture(autouse=True)
def _video():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # convolutions round differently on other numbers of threads
    Path("clip").mkdir()
    for index, frame in enumerate(load("frame_pairs").panning_clip(14, (48, 64)).unbind(1)):
        fr.write_image(f"clip/{index}.png", frame)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def no_curves(monkeypatch):
    """They take most of a tiny run's time."""
    monkeypatch.setattr(progress, "write_curve", lambda *_: None)


def log(folder):
    with Path(folder, "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [{k: float(v) for k, v in row.items() if v and k != "seconds"} for row in rows]


def weights(path):
    return fr.models.load_checkpoint(path)[0].state_dict()


def assert_same_run(folder, expected):
    for name in ("checkpoint.pt", "best.pt"):
        torch.testing.assert_close(
            *(weights(f"{f}/{name}") for f in (folder, expected)), rtol=0, atol=0
        )
    assert log(folder) == log(expected)


def test_two_commands_lead_from_a_video_to_a_table(run):
    with video_writer("mouse.mp4", 50) as write:
        for frame in fr.read_frames("clip"):
            write(frame)
    said = run("train mouse.mp4 -o run --steps 4 --every 2 --crop 32 32").stdout
    assert "lknet for 4 steps" in said and "from 10 pairs, and 1 more score it" in said
    assert sorted(path.name for path in Path("run").iterdir()) == [
        *("best.pt", "checkpoint.pt", "curve.png", "log.csv", "step0000002.jpg", "step0000004.jpg"),
        "verdict.txt",
    ]
    assert [row["step"] for row in log("run")] == [2, 4] and log("run")[-1]["fit"] > 0
    assert fr.read_image("run/curve.png").std() > 0.01
    run("apply run mouse.mp4 -o flows --table motion.csv")
    assert len(list(Path("flows").glob("*.flo"))) == 13
    assert len(Path("motion.csv").read_text().splitlines()) == 14


@pytest.mark.parametrize("init", ["", "--network pwcnet-small", "--init start.pt --tune"])
def test_it_resumes_to_the_same_result_whichever_write_is_interrupted(
    run, monkeypatch, no_curves, init
):
    fr.models.save_checkpoint("start.pt", fr.models.PWCNet("small"))
    command, save, writes = f"train clip {SHORT} --batch 1 {init} -o", record.save_network, []

    def counted(*arguments):
        if len(writes) == limit:
            raise KeyboardInterrupt
        writes.append(save(*arguments))

    monkeypatch.setattr(record, "save_network", counted)
    limit = None
    run(f"{command} whole")
    for stop in range(len(writes)):
        limit, writes = stop, []
        run(f"{command} run{stop}", 130)
        limit = None
        run(f"{command} run{stop}")
        assert_same_run(f"run{stop}", "whole")


def test_a_run_remembers_its_options_and_refuses_others(run, refused, no_curves):
    said = run(f"train clip {SHORT} --seed 5 -o run").stdout
    before = Path("run/checkpoint.pt").read_bytes()
    shutil.move("clip", "moved")
    assert run("train moved -o run").stdout.splitlines()[1:] == said.splitlines()[1:]
    assert Path("run/verdict.txt").read_text() == said.partition("\n")[2].replace("run/", "")
    assert Path("run/checkpoint.pt").read_bytes() == before
    assert "has seed=5, not 1" in refused("train moved -o run --seed 1")
    assert "has init=None" in refused("train moved -o run --init run/best.pt")
    fr.write_image("moved/0.png", torch.rand(3, 48, 64))
    assert "other frames" in refused("train moved -o run")


def test_a_resumed_run_keeps_its_precision_and_its_validations(run, monkeypatch, no_curves):
    command = f"train clip {SHORT} --batch 1 --precision bf16 -o"
    run(f"{command} whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 3)
        run(f"{command} run", 130)
    assert "in bfloat16" in run("train clip --device cpu -o run").stdout
    assert_same_run("run", "whole")


def test_a_run_with_minutes_goes_through_its_whole_schedule_and_resumes(
    run, refused, monkeypatch, no_curves
):
    """Each step takes ten seconds of a made-up clock."""
    lengths, places = [], []

    def timed(now, steps, real=loop.schedule):
        if len(lengths) == stop:
            raise KeyboardInterrupt
        lengths.append(steps)
        return real(now, steps)

    def place(self, step, real=pace.Pace.place):
        places.append(real(self, step))
        return places[-1]

    monkeypatch.setattr(pace, "monotonic", lambda: 10.0 * len(lengths))
    monkeypatch.setattr(pace.Pace, "place", place)
    monkeypatch.setattr(loop, "schedule", timed)
    stop = 4
    said = run("train clip --minutes 1.5 --every 3 --batch 1 --crop 32 32 -o run", 130).stdout
    assert "for 1.5 minutes" in said
    stop = None
    assert "Resuming at step 3" in run("train clip -o run").stdout
    assert [row["step"] for row in log("run")] == [3, 6, 9]
    planned = fr.models.load_checkpoint("run/checkpoint.pt")[1]["plan"]["steps"]
    assert places[-1] == planned * 8 // 9 and lengths[-1] == 9
    assert "for fit_flow" in run("train clip --minutes 1.5 -o run").stdout and len(lengths) == 10
    assert "has minutes=1.5, not 2" in refused("train clip --minutes 2 -o run")
    assert "has steps=None" in refused(f"train clip --steps {planned} -o run")


def test_a_run_that_starts_anew_leaves_no_weights_of_the_old_start(run, refused, monkeypatch):
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    with monkeypatch.context() as patch:
        patch.setattr(progress, "write_log", mock.Mock(side_effect=KeyboardInterrupt))
        run(f"train clip {SHORT} --init net.pt -o run", 130)
    assert Path("run/best.pt").exists()
    interrupt_at(monkeypatch, 0)
    run(f"train clip {SHORT} -o run", 130)
    assert "has only begun" in refused("apply run clip -o flows")


def test_the_error_on_a_known_pair_is_logged_and_changes_nothing(run, refused, no_curves):
    assert "two frames and one" in refused("train clip -o run --score clip")
    Path("known").mkdir()
    for name in ("0.png", "1.png"):
        shutil.copy(f"clip/{name}", "known")
    fr.write_flow("known/truth.flo", torch.tensor([2.0, 1]).view(2, 1, 1).expand(2, 48, 64))
    run(f"train clip {SHORT} --batch 1 --score known -o scored")
    run(f"train clip {SHORT} --batch 1 -o plain")
    torch.testing.assert_close(*map(weights, ("scored/best.pt", "plain/best.pt")), rtol=0, atol=0)
    network = fr.models.load_checkpoint("scored/checkpoint.pt")[0]
    clip = torch.stack(list(fr.read_frames("clip", stop=2)), 1)[None]
    miss = fr.resize_flow(network(clip)[0], (48, 64))[0].permute(1, 2, 0) - torch.tensor([2, 1])
    assert log("scored")[-1]["epe known"] == pytest.approx(miss.norm(dim=2).mean().item(), abs=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("network", "layer"), [("lknet", "coarse"), ("pwcnet-small", "decoder")])
def test_mixed_precision_rounds_differently_and_keeps_the_loss(
    run, no_curves, dtype, network, layer
):
    options = f"{SHORT} --steps 2 --batch 1 --crop 16 16 --network {network}"
    for name in ("float32", dtype):
        run(f"train clip {options} --precision {name} -o {name}")
    full, half = (log(name)[0]["loss"] for name in ("float32", dtype))
    assert half == pytest.approx(full, abs=0.01)
    heads = (
        weights(f"{name}/checkpoint.pt")[f"{layer}.head.weight"] for name in ("float32", dtype)
    )
    assert not torch.equal(*heads)
    state = fr.models.load_checkpoint(f"{dtype}/checkpoint.pt")[1]
    assert bool(state["scaler"]) == (dtype == "float16")


def interrupt_at(monkeypatch, step):
    def schedule(now, steps, real=loop.schedule):
        if now == step:
            raise KeyboardInterrupt
        return real(now, steps)

    monkeypatch.setattr(loop, "schedule", schedule)


def score_in_turn(monkeypatch, scores):
    def validate(*_):
        columns = {"reconstruction": 1, "inconsistency": 0, "score": scores[0], "spread": 0}
        return validation.Validated(columns, [scores.pop(0)])

    monkeypatch.setattr(validation.Validation, "__call__", validate)


def test_the_best_weights_are_kept_and_may_be_the_first(run, monkeypatch, no_curves):
    fr.models.save_checkpoint("start.pt", fr.models.PWCNet("small"))
    for folder, scores, step in (("a", [3, 1, 2], 2), ("b", [1, 2, 3], 0)):
        score_in_turn(monkeypatch, scores)
        run(f"train clip {SHORT} --init start.pt --tune -o {folder}")
        assert fr.models.load_checkpoint(f"{folder}/best.pt")[1]["step"] == step
    torch.testing.assert_close(weights("b/best.pt"), weights("start.pt"), rtol=0, atol=0)


def test_a_new_network_that_does_not_improve_keeps_its_start_and_says_so(
    run, monkeypatch, no_curves
):
    score_in_turn(monkeypatch, [1, 2, 3])
    assert "did not improve" in run(f"train clip {SHORT} --seed 7 -o run").stdout
    torch.manual_seed(7)
    first = fr.models.LKNet().state_dict()
    torch.testing.assert_close(weights("run/best.pt"), first, rtol=0, atol=0)
    with pytest.warns(UserWarning, match="untrained"):
        fr.models.load("run")


@pytest.mark.parametrize("init", ["--network pwcnet-small", "--init net.pt --tune"])
def test_a_run_that_diverges_fails_keeps_nothing_worse_and_is_not_applied(
    run, refused, no_curves, init
):
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    said = run(f"train clip --rate 1 --steps 12 --batch 1 --crop 32 32 {init} -o run", 1).stderr
    assert "Error: Training diverged before step" in said
    best = fr.models.load_checkpoint("run/best.pt")[0]
    assert fr.models.estimate_flow(best, *fr.read_frames("clip", stop=2)).abs().mean() < 3
    for line in ("apply run", "apply run/checkpoint.pt", "train --init run"):
        assert "diverged before step" in refused(f"{line} clip -o out")


def test_a_run_that_diverged_late_may_go_on_from_its_last_sound_step(
    run, refused, monkeypatch, no_curves
):
    command = f"train clip {SHORT} --network pwcnet-small -o"
    run(f"{command} whole")
    with monkeypatch.context() as patch:
        patch.setattr(loop, "schedule", lambda *a, real=loop.schedule: real(*a) + 1e4 * (a[0] > 1))
        assert "diverged before step 4" in run(f"{command} run", 1).stderr
    assert "diverged before step 4" in refused("apply run clip -o flows")
    run(f"train clip {SHORT} -o run")
    assert_same_run("run", "whole")
    run("apply run clip -o flows --stop 2")


def test_a_run_of_version_1_that_diverged_in_silence_is_refused(run, refused, no_curves):
    run(f"train clip {SHORT} -o run")
    network, state = fr.models.load_checkpoint("run/checkpoint.pt")
    old = {key: state[key] for key in ("plan", "step", "log", "optimizer", "scaler")}
    old["plan"]["frames"] = [[13], [digest(Path("clip/0.png"))]]
    old["log"][-1]["inconsistency"] = 1.0
    del old["log"][-1]["spread"]  # version 1 had no such column
    fr.models.save_checkpoint("run/checkpoint.pt", network, old)
    fr.models.save_checkpoint("run/best.pt", network, old["log"][-1])
    for line in ("apply run clip -o out", "apply run/best.pt clip -o out", "train clip -o run"):
        assert "diverged" in refused(line)


def test_a_run_of_a_later_version_is_refused(run, refused, no_curves):
    run(f"train clip {SHORT} -o run")
    network, state = fr.models.load_checkpoint("run/checkpoint.pt")
    assert state["version"] == 5
    fr.models.save_checkpoint("run/checkpoint.pt", network, state | {"version": 6})
    assert "format version 6" in refused("train clip -o run")


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_refused(refused, value):
    network = fr.models.PWCNet("small")
    network.decoder.head.bias.data[0] = value
    fr.models.save_checkpoint("net.pt", network)
    for line in ("apply net.pt", "train --init net.pt"):
        assert "NaN or infinite" in refused(f"{line} clip -o out")


def test_a_readers_error_is_the_same_line_with_workers(run, no_curves):
    Path("clip/3.png").write_bytes(Path("clip/3.png").read_bytes()[:100])
    command = "train clip --steps 50 --every 50 --crop 32 32 --device cpu -o run --workers"
    alone, shared = (run(f"{command} {n}", 1).stderr.partition("Error: ")[2] for n in (0, 2))
    assert alone == shared and alone.startswith("clip/3.png") and alone.count("\n") == 1


@pytest.mark.skipif(multiprocessing.get_start_method() != "fork", reason="the patch is inherited")
def test_a_worker_that_the_system_kills_names_the_option_to_lower(run, monkeypatch):
    def killed(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(Sampler, "__call__", killed)
    assert "Lower --workers." in run(f"train clip {SHORT} --workers 1 -o run", 1).stderr


def test_the_anchor_holds_a_network_near_its_start(run, no_curves):
    start = fr.models.PWCNet("small")
    fr.models.save_checkpoint("start.pt", start)
    frames, drifts = list(fr.read_frames("clip", stop=2)), []
    for anchor in (1e-6, 1e3):
        options = f"--steps 20 --every 20 --batch 1 --crop 32 32 --rate 0.003 --anchor {anchor}"
        run(f"train clip --init start.pt {options} -o {anchor}x")
        tuned = fr.models.load_checkpoint(f"{anchor}x/checkpoint.pt")[0]
        drifts.append(fr.epe(*(fr.models.estimate_flow(n, *frames) for n in (tuned, start))))
    assert drifts[1] < 0.3 * drifts[0]


@pytest.mark.parametrize(
    "options",
    [
        *(f"--recipe {name}" for name in RECIPES if "kitti" not in name),
        "--recipe SMURF_Kitti --network raft_small --precision bf16",
        "--network pwcnet-small --recipe fit",
        "--network raft-small --recipe fit",
        "--network lknet --recipe default",
        "--network lknet --recipe smurf-sintel",
        "--init lk.pt --tune",
        "--init grey.pt --tune --recipe fit",
        "--init grey.pt",
        "--init grey.pt --tune",
        "--init grey.pt --tune --recipe uflow-sintel",
    ],
)
def test_every_recipe_and_kind_of_network_trains_on_one_pair(run, no_curves, options):
    fr.models.save_checkpoint("grey.pt", fr.models.PWCNet("small", channels=1))
    fr.models.save_checkpoint("lk.pt", fr.models.LKNet(channels=1))
    said = run(
        f"train clip/0.png clip/1.png --steps 2 --every 2 --batch 1 --crop 32 32 {options} -o r"
    )
    assert "from 1 pair. Too few to hold any back" in said.stdout
    moments = fr.models.load_checkpoint("r/checkpoint.pt")[1]["optimizer"]["state"].values()
    means = (entry.get("exp_avg", entry.get("momentum")) for entry in moments)
    assert log("r")[-1]["loss"] > 0 and any(mean.any() for mean in means)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_gpu_is_used_with_mixed_precision(run, no_curves, precision):
    options = "--steps 2 --every 2 --crop 32 32 --workers 0"
    said = run(f"train clip {options} --precision {precision} -o gpu").stdout
    assert "on cuda:0" in said and (precision == "auto" or precision in said)
    run(f"train clip {options} --device cpu -o cpu")
    assert log("gpu")[-1] == pytest.approx(log("cpu")[-1], abs=0.05)
    for name, device in (("a", "auto"), ("b", "cpu")):
        run(f"apply gpu clip/0.png clip/1.png -o {name}.flo --device {device}")
    assert fr.epe(fr.read_flow("a.flo")[0], fr.read_flow("b.flo")[0]) < 0.01


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("name", "length", "term", "dtype"),
    [
        ("lknet", 3, "fit", "bfloat16"),
        ("lknet", 3, "fit", "float16"),
        ("pwcnet-small", 2, "teacher", "bfloat16"),
        ("pwcnet-small", 2, "teacher", "float16"),
    ],
)
def test_a_later_step_never_waits_for_the_gpu_in_a_run_that_began_on_a_cpu(
    run, no_curves, dtype, name, length, term
):
    run(f"train clip {SHORT} --batch 1 --network {name} -o run")
    network, state = fr.models.load_checkpoint("run/checkpoint.pt")
    plan, device = state["plan"] | {"steps": 8}, torch.device("cuda", 0)
    steps = loop.Loop(build(network, None, plan), plan, state, device=device, autocast=dtype)
    clips = torch.rand(1, 3, length, 64, 64, device=device)
    steps._descend(clips)  # the first call checks the frames
    torch.cuda.set_sync_debug_mode("error")
    try:
        summary = steps._descend(clips)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert summary[term] > 0


def test_under_torchrun_a_process_takes_its_gpu_before_it_tries_one(refused, monkeypatch):
    taken = []
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    assert "torch cannot use" in refused("train clip -o run --device nothing")
    assert taken == [2]


@pytest.mark.parametrize("network", ["lknet", "pwcnet-small"])
def test_two_processes_with_uneven_shares_train_as_one_does(run, no_curves, network):
    train = f"train clip {SHORT} --network {network} -o"
    run(f"{train} one")
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    command = [sys.executable, *f"{torchrun} -m flowrecon {train} two".split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("best.pt holds") == 1
    for ours, expected in zip(log("two"), log("one"), strict=True):
        assert ours == pytest.approx(expected, abs=1e-3)


def test_anchored_tuning_resumes_exactly_and_is_the_same_in_two_processes(monkeypatch, no_curves):
    Path("tune.py").write_text(
        "import torch, flowrecon as fr\n"
        "from flowrecon.training import anchored_muon\n"
        "from unittest import mock\n"
        "def tune(folder):\n"
        "    torch.manual_seed(0)\n"
        "    network = fr.models.RAFT('small', iterations=2)\n"
        "    options = dict(tune=True, steps=4, every=2, batch=2, crop=(32, 32), rate=0.01)\n"
        "    with mock.patch.multiple(anchored_muon, _COLLAGES=2, _SIZE=(64, 64)):\n"
        "        fr.train(network, 'clip', folder, device='cpu', **options)\n"
        "if __name__ == '__main__':\n"
        "    tune('two')\n"
    )
    tune = runpy.run_path("tune.py")["tune"]
    tune("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 3)
        tune("resumed")
    tune("resumed")
    assert_same_run("resumed", "whole")

    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    command, environment = [sys.executable, *torchrun.split(), "tune.py"], {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=os.environ | environment, check=True, timeout=600)
    paths = "whole/start.pt", "whole/checkpoint.pt", "two/checkpoint.pt"
    start, one, two = (torch.cat([x.flatten() for x in weights(path).values()]) for path in paths)
    assert (two - one).norm() < 0.1 * (one - start).norm()


def test_two_processes_agree_on_when_their_minutes_are_over():
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    Path("timed.py").write_text(
        "import itertools, os, flowrecon as fr\n"
        "from flowrecon.training import pace\n"
        "pace.monotonic = itertools.count(0, 5 + 20 * int(os.environ['RANK'])).__next__\n"
        "fr.train(None, 'clip', 'run', minutes=1, every=100, batch=2, crop=(16, 16), device='cpu')"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, *torchrun.split(), "timed.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert 5 <= log("run")[-1]["step"] <= 12  # by the second process's clock there would be two


def test_mistakes_are_named_before_anything_is_written(refused):
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    Path("other").mkdir()
    shutil.copy("net.pt", "other/checkpoint.pt")
    Path("mine").mkdir()
    shutil.copy("net.pt", "mine/start.pt")
    for line, message in [
        ("clip -o mine --init mine/start.pt", "has a start.pt"),
        ("nothing.mp4 -o run", "nothing.mp4: No such file"),
        ("clip/0.png -o run", "at least two frames"),
        ("clip -o clip", "also an input"),
        ("clip -o run.pt", "names a file"),
        ("clip -o other", "not from flowrecon train"),
        ("clip -o run --init clip", "no run's folder"),
        ("clip -o run --init clip/0.png", "not a checkpoint"),
        ("clip -o run --init net.pt --network raft", "holds a pwcnet-small"),
        ("clip -o run --anchor 1", "needs --init"),
        ("clip -o run --rate nan", "finite"),
        ("clip -o run --minutes 0", "above 0"),
        ("clip -o run --minutes 1e300", "at most 1,000,000"),
        ("clip -o run --minutes 5 --steps 9", "Give only one"),
    ]:
        assert message in refused(f"train {line}")
