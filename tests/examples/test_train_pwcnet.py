"""Training gives one result, however it is interrupted or spread over devices."""

import csv
import signal

import pytest
import torch

import flowrecon as fr
from tests.cpu_dataparallel import cpu_data_parallel
from tests.examples.scripts import EXAMPLES, load, run
from tests.forked import run_script
from tests.helpers import run_python

SCRIPT = EXAMPLES / "train_pwcnet.py"

KILLED_IN_STEP_3 = f"""
import itertools, os, signal, sys, torch
from torch.optim.optimizer import register_optimizer_step_post_hook
sys.path.insert(0, {str(EXAMPLES)!r})
import train_pwcnet
torch.set_num_threads(1)
steps = itertools.count(1)
def kill(*_):
    if next(steps) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
register_optimizer_step_post_hook(kill)
train_pwcnet.main()
"""


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Convolutions round differently on other numbers of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    for index, frame in enumerate(load("frame_pairs").panning_clip(2, (80, 100)).unbind(1)):
        fr.write_image(folder / f"frame{index}.png", frame)
    fr.write_flow(folder / "truth.flo", torch.tensor([2.0, 1.0]).view(2, 1, 1).expand(2, 80, 100))
    return folder


@pytest.fixture(scope="module")
def options(scene):
    return [str(scene), "--cpu", "--steps=5", "--every=2", "--batch=3", "--crop", "32", "48"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory, options, scene):
    out = tmp_path_factory.mktemp("plain")
    run("train_pwcnet", *options, "--out", out, "--score", scene)
    return out


def read_log(out):
    with (out / "log.csv").open() as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def assert_same_training(out, expected):
    """Adam's moments hold the gradients. Five steps of warm-up hardly move the weights."""
    moments, losses = [], []
    for folder in (out, expected):
        state = fr.models.load_checkpoint(folder / "checkpoint.pt")[1]["optimizer"]["state"]
        moments.append(torch.cat([entry["exp_avg"].flatten() for entry in state.values()]))
        losses.append([row["loss"] for row in read_log(folder)])
    assert (moments[0] - moments[1]).norm() < 1e-3 * moments[1].norm()
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def test_a_run_leaves_a_log_pictures_and_a_checkpoint(plain, scene):
    log = read_log(plain)
    assert [row["step"] for row in log] == [2, 4, 5]
    for row in log:
        assert row["loss"] == pytest.approx(row["census"] + row["coarse"] + row["smooth"], abs=1e-4)
        assert 0.5 < row["visible"] <= 1
    model, _ = fr.models.load_checkpoint(plain / "checkpoint.pt")
    clip = torch.stack(list(fr.read_frames(scene)), 1)[None]
    error = fr.resize_flow(model(clip)[0][0], (80, 100))[0].permute(1, 2, 0) - torch.tensor([2, 1])
    assert log[-1][f"epe {scene}"] == pytest.approx(error.norm(dim=2).mean().item(), abs=1e-4)
    assert fr.read_image(plain / "step0000005.jpg").shape == (3, 160, 200)


def test_a_killed_run_resumes_to_the_same_weights(plain, options, tmp_path):
    run_script(KILLED_IN_STEP_3, *options, "--out", tmp_path, status=-signal.SIGKILL)
    assert fr.models.load_checkpoint(tmp_path / "checkpoint.pt")[1]["step"] == 2

    # Unlike the plain run, this one never reads the true flow, and crops in another process.
    assert " 2/5 " in run("train_pwcnet", *options, "--out", tmp_path, "--workers=1").split("%")[1]
    resumed, whole = (fr.models.load_checkpoint(f / "checkpoint.pt")[0] for f in (tmp_path, plain))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert [row["loss"] for row in read_log(tmp_path)] == [row["loss"] for row in read_log(plain)]


def test_a_finished_run_is_left_alone(plain, options):
    before = (plain / "checkpoint.pt").read_bytes()
    assert "step: 5" in run("train_pwcnet", *options, "--out", plain)
    message = run("train_pwcnet", *options, "--out", plain, "--seed=1", fails=True)
    assert "has seed=0, not 1" in message
    assert (plain / "checkpoint.pt").read_bytes() == before


def test_two_processes_with_uneven_shares_train_as_one_does(plain, options, tmp_path):
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    run_python(*torchrun.split(), SCRIPT, *options, "--out", tmp_path, OMP_NUM_THREADS="1")
    assert_same_training(tmp_path, plain)


def test_data_parallel_trains_as_one_device_does(plain, options, tmp_path):
    shares = []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, x: shares.append(len(x[0])) if type(module) is fr.UnsupervisedLoss else None
    )
    # Adam's moments and the pictures are made outside the pretend devices.
    with hook, cpu_data_parallel(2, check_devices=False):
        run("train_pwcnet", *options, "--out", tmp_path, "--data-parallel")
    assert set(shares) == {2, 1}
    assert_same_training(tmp_path, plain)


def test_data_parallel_keeps_the_dtype_of_autocast(scene, tmp_path):
    dtypes = set()

    def note(module, _, output):
        if type(module) is torch.nn.Conv2d and torch.is_grad_enabled():
            dtypes.add(output.dtype)

    short = [scene, "--cpu", "--steps=1", "--batch=2", "--crop", 16, 16, "--autocast=float16"]
    hook = torch.nn.modules.module.register_module_forward_hook(note)
    with hook, cpu_data_parallel(2, check_devices=False):
        run("train_pwcnet", *short, "--out", tmp_path, "--data-parallel")
    assert dtypes == {torch.float16}  # the threads of a CPU would choose bfloat16


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_autocast_rounds_differently_and_keeps_the_loss(scene, tmp_path, dtype):
    short = [scene, "--cpu", "--steps=2", "--batch=1", "--crop", 16, 16]
    losses, weights = [], []
    for name, extra in (("full", []), ("half", ["--autocast", dtype])):
        run("train_pwcnet", *short, "--out", tmp_path / name, *extra)
        model, state = fr.models.load_checkpoint(tmp_path / name / "checkpoint.pt")
        losses.append(state["log"][0]["loss"])
        weights.append(next(model.parameters()))
    assert losses[0] == pytest.approx(losses[1], abs=0.01)
    assert not torch.equal(*weights)
    assert bool(state["scaler"]) == (dtype == "float16")


def test_without_sources_it_learns_the_built_in_pair(tmp_path):
    run("train_pwcnet", "--out", tmp_path, "--cpu", "--steps=200", "--batch=1")
    _, _, truth, valid = load("frame_pairs").built_in_pair()
    of_zero_flow = fr.epe(torch.zeros_like(truth), truth, valid).item()
    assert read_log(tmp_path)[-1]["epe built-in"] < of_zero_flow / 2


def test_a_run_that_diverges_stops_and_says_so(scene, tmp_path):
    wild = [scene, "--cpu", "--steps=40", "--every=5", "--batch=1", "--crop", 16, 16, "--rate=1"]
    assert "diverged" in run("train_pwcnet", *wild, "--out", tmp_path, fails=True)
    assert all(row["visible"] > 0 for row in read_log(tmp_path))


def test_bad_sources_are_named_before_anything_is_written(scene, tmp_path):
    def message(*args):
        return run("train_pwcnet", *args, "--out", tmp_path / "run", fails=True)

    assert "nothing.mp4: no such video or folder" in message(tmp_path / "nothing.mp4")
    fr.write_image(tmp_path / "a.png", torch.rand(3, 8, 8))
    assert "at least two frames" in message(tmp_path)
    fr.write_image(tmp_path / "b.png", torch.rand(3, 8, 9))
    assert "size changes from (8, 8) to (8, 9)" in message(tmp_path)
    assert "a scene needs two frames and one" in message(scene, "--score", tmp_path)
    assert not (tmp_path / "run").exists()
