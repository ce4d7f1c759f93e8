"""fr.train and the commands, on networks and losses that are not flowrecon's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import flowrecon as fr
from flowrecon.models import RAFT, PWCNet, estimate_flow, load, registry
from flowrecon.models.checkpoint import read_extra
from flowrecon.training import progress
from flowrecon.training.probe import follows_motion
from tests.cli.conftest import _in_empty_folder, refused, run  # noqa: F401
from tests.cli.test_train import interrupt_at, log
from tests.data import real_file
from tests.test_fit import texture
from tests.training import mynet

# ruff: noqa: F811 (the fixtures)

TINY = {"steps": 2, "every": 1, "batch": 1, "crop": (16, 16), "device": "cpu"}
FLAGS = "--steps 2 --every 1 --batch 1 --crop 16 16 --device cpu"
PAIR = "clip/0.png clip/1.png"


@pytest.fixture(autouse=True)
def _users_folder(_in_empty_folder, monkeypatch):
    monkeypatch.setattr(progress, "write_curve", lambda *_: None)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    shutil.copy(mynet.__file__, "mynet.py")
    Path("clip").mkdir()
    scene = texture(56, 70).clamp(0, 1)
    for index in range(3):
        fr.write_image(f"clip/{index}.png", scene[..., index : index + 64])
    yield
    sys.modules.pop("mynet", None)


def seeded(build, seed=0):
    torch.manual_seed(seed)
    return build()


def stored(path):
    return torch.load(path)["weights"]


def plan(folder):
    return read_extra(Path(folder, "checkpoint.pt"))["plan"]


def assert_same(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def stop_after_one_step(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 1)
        fr.train(*arguments, **TINY | options)


def test_it_returns_the_best_network_and_leaves_the_given_one_and_the_generator():
    network = seeded(mynet.build)
    generator, said = torch.get_rng_state(), []
    best = fr.train(network, "clip", "run", say=said.append, **TINY)
    assert torch.equal(torch.get_rng_state(), generator)
    assert_same(network.state_dict(), seeded(mynet.build).state_dict())
    assert_same(best.state_dict(), stored("run/best.pt"))
    assert not torch.equal(stored("run/checkpoint.pt")["head.bias"], network.network.head.bias)
    assert "starts as a new network" in said[0] and len(said) == 2
    assert not any(layer._forward_pre_hooks or layer.training for layer in best.modules())


@pytest.mark.parametrize(
    ("option", "build"),
    [
        ("", fr.models.LKNet),
        ("--network pwcnet-small", lambda: PWCNet("small")),
        ("--network mynet:build", mynet.build),
        ("--network ./mynet.py:Matcher", mynet.Matcher),
        ("--init net.pt", lambda: load("net.pt")),
    ],
)
def test_the_command_and_the_function_make_the_same_run(run, option, build):
    fr.models.save_checkpoint("net.pt", seeded(lambda: PWCNet("small"), 5))
    run(f"train clip {FLAGS} {option} -o command")
    fr.train(seeded(build), ["clip"], "function", **TINY)
    assert_same(stored("function/checkpoint.pt"), stored("command/checkpoint.pt"))
    assert log("function") == log("command")


@pytest.mark.parametrize(
    ("build", "options", "tuned"),
    [
        (mynet.build, {}, False),
        (mynet.Matcher, {}, True),
        (mynet.build, {"tune": True}, True),
        (mynet.build, {"anchor": 2}, True),
        (mynet.Matcher, {"tune": False}, False),
    ],
)
def test_weights_that_follow_motion_are_tuned_and_others_are_new(build, options, tuned):
    fr.train(build(), "clip", "run", **TINY | options)
    assert plan("run")["rate"] == (5e-5 if tuned else 1e-4)
    assert ("anchor" in log("run")[-1], "bias" in log("run")[-1]) == (tuned, not tuned)


def test_the_published_raft_follows_motion_and_random_ones_do_not():
    blank = torch.full((3, 20, 20), 128, dtype=torch.uint8)
    assert follows_motion(load(real_file("weights/raft-small.pth")), (blank, blank))
    pair = tuple(fr.read_frames("clip", stop=2))
    assert not any(follows_motion(net, pair) for net in (RAFT("small"), PWCNet("small")))


@pytest.mark.parametrize("tune", [False, True])
def test_only_a_new_networks_batch_norms_follow_the_crops(tune):
    fr.train(mynet.build(), "clip", "run", tune=tune, **TINY)
    assert stored("run/checkpoint.pt")["features.1.running_mean"].any() == (not tune)


@pytest.mark.parametrize("tune", [False, True])
def test_a_run_with_dropout_and_a_learning_loss_resumes_exactly(tune):
    whole, resumed = mynet.learning_loss(), mynet.learning_loss()
    fr.train(seeded(mynet.build), "clip", "whole", loss=whole, tune=tune, **TINY)
    stop_after_one_step(seeded(mynet.build), "clip", "run", loss=mynet.learning_loss(), tune=tune)
    # A new network is built with other random weights each time.
    fr.train(seeded(mynet.build, 0 if tune else 9), "clip", "run", loss=resumed, device="cpu")
    assert_same(stored("run/checkpoint.pt"), stored("whole/checkpoint.pt"))
    assert log("run") == log("whole") and "refined" not in log("run")[-1]
    # Adam's first steps each have the length of the rate, which rises by a fiftieth a step.
    expected = plan("run")["rate"] * 3 / 50
    for loss in (whole, resumed):
        assert loss.terms["learnt"].value.item() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("tune", [False, True])
def test_a_term_that_reads_the_extras_trains_the_layer_that_makes_them(tune):
    network = mynet.build()
    loss = fr.UnsupervisedLoss.from_recipe("default", terms={"doubt": mynet.Doubt()})
    for folder, given in (("plain", None), ("doubt", loss)):
        fr.train(network, "clip", folder, loss=given, tune=tune, **TINY)
    before = network.network.head.bias[2]
    assert stored("doubt/checkpoint.pt")["head.bias"][2] > before
    assert stored("plain/checkpoint.pt")["head.bias"][2] == before


def test_a_loss_for_other_units_scales_and_layouts_trains_as_its_recipe_does():
    options = TINY | {"recipe": "deepethogram"}
    loss = fr.UnsupervisedLoss.from_recipe("deepethogram", mean=0.5, std=0.2, layout="NTCHW")
    fr.train(None, "clip", "recipe", **options)
    fr.train(None, "clip", "loss", loss=loss, **options)
    assert_same(stored("loss/checkpoint.pt"), stored("recipe/checkpoint.pt"))
    assert (loss.reconstructor.units, loss.reconstructor.mean.item()) == ("deepethogram", 0.5)


def test_weights_that_follow_motion_only_in_the_units_of_the_loss_are_not_taken_for_new():
    (network := mynet.Matcher()).gain.data /= 20
    with pytest.raises(ValueError, match=r"only with the units.*adapt"):
        fr.train(network, "clip", "run", loss=fr.UnsupervisedLoss(units="pwcnet"), **TINY)


@pytest.mark.parametrize("tune", [False, True])
def test_a_loss_with_minimum_and_uncertainty_trains_and_resumes_on_three_frames(tune):
    terms = {"least": fr.objective.Minimum(), "doubt": fr.objective.Uncertainty(name="doubt")}
    loss, network = fr.UnsupervisedLoss(terms), seeded(mynet.build)
    frames = torch.stack(list(fr.read_frames("clip")))[:, 0].numpy()
    frames[1, 20:24, 30:34] = np.nan
    np.save("clip.npy", frames)
    options = {"loss": loss, "tune": tune, "pages": "time"}
    fr.train(network, "clip.npy", "whole", **options, **TINY)
    stop_after_one_step(network, "clip.npy", "run", **options)
    fr.train(network, "clip.npy", "run", loss=loss, device="cpu")
    assert_same(stored("run/checkpoint.pt"), stored("whole/checkpoint.pt"))
    assert log("run")[-1]["least"] > 0
    assert stored("run/checkpoint.pt")["head.bias"][2] != network.network.head.bias[2]
    with pytest.raises(ValueError, match="at least 3 frames"):
        fr.train(network, PAIR.split(), "short", loss=loss, **TINY)


def test_a_network_that_learnt_on_rgb_gets_rgb_from_grey_files_too(run, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    frames = torch.stack(list(fr.read_frames("clip")))[:, :1]
    np.save("grey.npy", frames[:, 0].numpy())
    best = fr.train(mynet.Plain(), "grey.npy", "run", pages="time", **TINY)
    run("apply run grey.npy --pages time -o flows --network mynet:Plain --device cpu")
    expected = estimate_flow(best, *frames[:2].expand(-1, 3, -1, -1))
    torch.testing.assert_close(estimate_flow(best, *frames[:2]), expected)
    torch.testing.assert_close(fr.read_flow("flows/000000.flo")[0], expected)


def test_a_run_opens_in_the_bare_network_but_not_in_an_adapter_of_another_scale():
    def adapted(network, **options):
        return fr.models.adapt(network, inputs="stacked", multiple=4, **options)

    best = fr.train(adapted(nn.Conv2d(2, 2, 4, 4)), "clip", "run", **TINY)
    again, pair = adapted(load("run", nn.Conv2d(2, 2, 4, 4))), list(fr.read_frames("clip", stop=2))
    torch.testing.assert_close(estimate_flow(again, *pair), estimate_flow(best, *pair))
    for options in ({"scale": (0, 255)}, {"units": "pwcnet"}):
        with pytest.raises(ValueError, match=r"trained with scale=\(0.0, 1.0\) and units='level'"):
            load("run", adapted(nn.Conv2d(2, 2, 4, 4), **options))


def test_a_frozen_part_keeps_its_statistics_and_the_seed_fills_a_lazy_layer():
    network = mynet.Plain()
    for seed, folder in enumerate(("one", "two")):
        torch.manual_seed(seed)
        fr.train(network, "clip", folder, **TINY)
    assert_same(stored("one/checkpoint.pt"), stored("two/checkpoint.pt"))
    last = load("one/checkpoint.pt", mynet.Plain())
    assert_same(last.encoder.state_dict(), network.encoder.state_dict())
    network.spare = nn.LazyLinear(1)
    with pytest.raises(ValueError, match="lazy layer"):
        fr.train(network, "clip", "three", **TINY)


def test_resuming_names_what_differs():
    stop_after_one_step(seeded(mynet.build), "clip", "run", loss=mynet.learning_loss(), tune=True)
    wider = fr.models.adapt(mynet.Awkward(5), multiple=4)
    for network, loss, cause in [
        (wider, mynet.learning_loss(), r"features\.0\.weight was of shape \(4, 6, 4, 4\)"),
        (seeded(mynet.brighter), mynet.learning_loss(), r"scale was \(0, 1\), and is now \(0, 2\)"),
        (PWCNet("small"), mynet.learning_loss(), "class was Adapted, and is now PWCNet"),
        (seeded(mynet.build, 1), mynet.learning_loss(), "started from other weights"),
        (seeded(mynet.build), mynet.learning_loss(2), r"learnt\.weight was 1, and is now 2"),
        (seeded(mynet.build), fr.UnsupervisedLoss(), "learnt was Learnt, and is now absent"),
        (seeded(mynet.build), None, "a loss of your own"),
        (None, mynet.learning_loss(), "--network package.module:factory"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fr.train(network, "clip", "run", loss=loss)
    stop_after_one_step("pwcnet-small", "clip", "ours")
    with pytest.raises(ValueError, match=r"another network: .* was of shape"):
        fr.train(PWCNet("small", channels=1), "clip", "ours")
    with pytest.raises(ValueError, match="another loss"):
        fr.train(None, "clip", "ours", loss=fr.UnsupervisedLoss())


def test_nothing_is_imported_until_the_user_names_the_factory_again(run, refused, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    run(f"train clip {FLAGS} --tune --network mynet:build -o run")
    del sys.modules["mynet"]
    for line in ("apply run clip -o out", "train clip -o run", "train clip --init run -o out"):
        assert "Pass --network mynet:build" in refused(line)
    with pytest.raises(ValueError, match=r"load\(path, network\)"):
        load("run")
    assert "mynet" not in sys.modules

    run(f"apply run {PAIR} -o flow.flo --network mynet:build --device cpu")
    network = mynet.build()
    assert load("run", network) is network
    assert_same(network.state_dict(), stored("run/best.pt"))
    expected = estimate_flow(network, *fr.read_frames("clip", stop=2))
    torch.testing.assert_close(fr.read_flow("flow.flo")[0], expected)
    run(f"train clip {FLAGS} --init run --network mynet:build -o next")
    assert_same(stored("next/start.pt"), stored("run/best.pt"))


def test_apply_tells_two_networks_with_the_same_weights_apart(run, refused, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    torch.save(mynet.Awkward().state_dict(), "mine.pth")
    command = "apply mine.pth clip -o flows --resume --network"
    run(f"{command} mynet:build --stop 2")
    assert "architecture" in refused(f"{command} mynet:brighter")
    assert "no attribute iterations" in refused(f"{command} mynet:build --iterations 3")
    assert "1 file" in run(f"{command} mynet:build").stdout
    run(f"apply mynet:Matcher {PAIR} -o flow.flo")
    assert fr.read_flow("flow.flo")[0][:, 0, 0].tolist() == [-1, 0]


def test_a_wrong_factory_is_named_in_one_line(refused, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    torch.save(mynet.Awkward(5).state_dict(), "wide.pth")
    for options, cause in [
        ("mynet", "package.module:factory"),
        ("yournet:build", "No module named 'yournet'"),
        ("mynet:make", "has no function make"),
        ("mynet:nothing", "returned NoneType"),
        ("mynet:fr.models.adapt", "without arguments"),
        ("mynet:Fussy", "multiple=64"),  # before any step, although its crops divide
        ("mynet:Awkward", "flowrecon.models.adapt(network)"),
        ("mynet:build --init wide.pth", "has shape (5, 6, 4, 4), and not (4, 6, 4, 4)"),
    ]:
        assert cause in refused(f"train clip {FLAGS} -o run --network {options}")


def test_a_changed_network_of_ours_keeps_its_changes():
    def build():
        network = PWCNet("small")
        nn.utils.parametrizations.weight_norm(network.decoder.head)
        return network

    best = fr.train(build(), "clip", "run", tune=True, **TINY)
    assert_same(load("run", build()).state_dict(), best.state_dict())
    with pytest.raises(ValueError, match="only the weights"):
        load("run")


def test_frozen_parameters_stay_frozen_however_a_run_resumes():
    (network := PWCNet("small")).encoder.requires_grad_(False)
    for folder, given in (("same", network), ("none", None)):
        stop_after_one_step(network, "clip", folder, tune=True)
        fr.train(given, "clip", folder, device="cpu")
        last = load(f"{folder}/checkpoint.pt")
        assert_same(last.encoder.state_dict(), network.encoder.state_dict())
        assert not torch.equal(last.decoder.head.bias, network.decoder.head.bias)


def test_a_class_with_the_name_of_one_of_ours_does_not_get_its_defaults():
    fr.train(type("raft", (mynet.Matcher,), {})(), "clip", "run", tune=False, **TINY)
    assert plan("run")["rate"] == 1e-4 != registry.NETWORKS["raft"].from_scratch.rate


def test_init_takes_a_network_of_ours_that_matches_no_row(run, monkeypatch):
    monkeypatch.delitem(registry.NETWORKS, "pwcnet-small")
    fr.models.save_checkpoint("net.pt", PWCNet("small"))
    assert "Tuning PWCNet" in run(f"train clip {FLAGS} --init net.pt --tune -o run").stdout
    run("train clip -o run")
    assert load("run").size == "small"


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"step": 5}, TypeError, "no option 'step'. Did you mean steps"),
        ({"lr": 0.1}, TypeError, "Did you mean rate"),
        ({"steps": 1.5}, TypeError, "steps must be an integer"),
        ({"batch": 0}, ValueError, "batch"),
        ({"crop": 64}, TypeError, "height, width"),
        ({"crop": (8, 64)}, ValueError, "crop"),
        ({"rate": torch.nan}, ValueError, "rate"),
        ({"recipe": "uflow"}, ValueError, "recipe must be one of"),
        ({"precision": "int8"}, ValueError, "precision must be one of"),
        ({"device": "nothing"}, ValueError, "torch cannot use"),
        ({"tune": "no"}, TypeError, "True or False"),
        ({"tune": False, "anchor": 1}, ValueError, "does not go with"),
        ({"tune": True}, ValueError, "needs --init"),
        ({"loss": "uflow-sintel"}, TypeError, "recipe="),
        ({"loss": fr.UnsupervisedLoss(), "recipe": "fit"}, ValueError, "no loss to replace"),
        ({"length": 3}, ValueError, "Pass loss="),
        ({"loss": fr.UnsupervisedLoss({"score": mynet.Learnt()})}, ValueError, "Rename"),
        ({"network": mynet.build}, TypeError, "Call it"),
        ({"network": "best.pt"}, ValueError, "--init"),
        ({"network": mynet.build().requires_grad_(False)}, ValueError, "no parameter"),
        ({"sources": torch.zeros(3, 2, 4, 4)}, TypeError, "must be paths"),
        ({"output": ""}, ValueError, "empty"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(changes, error, cause):
    with pytest.raises(error, match=cause):
        fr.train(**{"network": None, "sources": "clip", "output": "run"} | TINY | changes)
    assert not Path("run").exists()


# Each process builds other random weights. The first run makes its own group, and the second not.
JOB = """
import os, torch, flowrecon as fr, mynet
from flowrecon.training import progress

progress.write_curve = lambda *_: None
rank, options = int(os.environ.get("RANK", 0)), {"steps": 3, "batch": 2, "crop": (16, 16)}
torch.manual_seed(rank)
network, loss = mynet.build(), mynet.learning_loss()
results = {"new": fr.train(network, "clip", "new", loss=loss, device="cpu", **options)}
torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/group", rank=rank, world_size=2)
network.network.dropout.p = 0
results["tuned"] = fr.train(network, "clip", "tuned", tune=True, device="cpu", **options)
torch.save({k: v.state_dict() for k, v in (results | {"loss": loss}).items()}, f"{rank}.pt")
torch.distributed.destroy_process_group()
"""


def test_two_processes_train_it_as_one_does_and_both_get_the_best_network():
    Path("job.py").write_text(JOB)
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, *torchrun.split(), "job.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    first, second = torch.load("0.pt"), torch.load("1.pt")
    assert_same(first, second)
    assert_same(second["new"], stored("new/best.pt"))
    assert second["loss"]["terms.learnt.value"] > 0

    network = seeded(mynet.build)
    network.network.dropout.p = 0
    fr.train(network, "clip", "alone", tune=True, **TINY | {"steps": 3, "batch": 2})
    for ours, expected in zip(log("tuned"), log("alone"), strict=True):
        assert ours == pytest.approx(expected, abs=1e-4)
    moments = (read_extra(Path(f, "checkpoint.pt"))["optimizer"] for f in ("tuned", "alone"))
    torch.testing.assert_close(*(each["state"] for each in moments), rtol=1e-3, atol=1e-6)
