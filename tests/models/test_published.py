"""Published RAFT weights open as people have them, and give the published flows."""

import argparse
import fractions

import pytest
import torch

import flowrecon as fr
from flowrecon.models import RAFT, estimate_flow, load_checkpoint, save_checkpoint
from flowrecon.models.checkpoint import load_network
from tests.data import real_file
from tests.models.published import NETWORKS, golden_clip, miss, state_dict


def assert_same_weights(model, network="princeton_small"):
    expected = RAFT.from_published(state_dict(network)).state_dict()
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("network", NETWORKS)
@torch.no_grad()
def test_each_origin_and_size_gives_its_authors_flow(network):
    model = RAFT.from_published(state_dict(network), iterations=4)
    flows = model(golden_clip())
    assert model.size == network.split("_")[1]
    assert miss(flows[0], f"{network}_flow_1") < 1e-3
    assert miss(flows[3], f"{network}_flow_4") < 1e-3


@torch.no_grad()
def test_float64_weights_keep_their_precision():
    weights = {key: value.double() for key, value in state_dict("princeton_large").items()}
    (flow,) = RAFT.from_published(weights, iterations=1)(golden_clip(torch.float64))
    assert miss(flow, "princeton_large_flow_1") < 1e-10


def test_the_first_of_several_networks_is_taken():
    weights = {"student": state_dict("princeton_small"), "teacher": state_dict("princeton_large")}
    assert_same_weights(RAFT.from_published(weights))


def test_the_published_small_network_gives_its_authors_flow():
    model = RAFT.from_published(real_file("weights/raft-small.pth"))
    assert miss(estimate_flow(model, *golden_clip().unbind(2)), "pretrained_flow_12") < 1e-3


def test_the_published_small_network_scores_on_middlebury():
    model, errors = RAFT.from_published(real_file("weights/raft-small.pth")), []
    for scene in ("Dimetrodon", "Grove3", "RubberWhale", "Urban3", "Venus"):
        folder = real_file(f"middlebury/{scene}")
        frames = (fr.read_image(folder / f"frame{index}.png") for index in (10, 11))
        errors.append(fr.epe(estimate_flow(model, *frames), *fr.read_flow(folder / "flow10.flo")))
    assert torch.stack(errors).mean().item() == pytest.approx(0.52, abs=0.01)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state("module."),
        lambda state: state("_orig_mod.module."),
        lambda state: {"epoch": 3, "model": state(), "args": argparse.Namespace(lr=0.1)},
        lambda state: {"state_dict": {**state("model.raft."), "loss.weight": torch.ones(1)}},
    ],
    ids=["DataParallel", "compiled", "torchvision's trainer", "Lightning"],
)
@pytest.mark.parametrize("archive", [True, False], ids=["zip", "before torch 1.6"])
def test_files_open_however_they_were_saved(tmp_path, wrap, archive):
    contents = wrap(lambda prefix="": state_dict("torchvision_small", prefix))
    torch.save(contents, tmp_path / "raft.pth", _use_new_zipfile_serialization=archive)
    assert_same_weights(RAFT.from_published(str(tmp_path / "raft.pth")))
    assert argparse.Namespace not in torch.serialization.get_safe_globals()


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    torch.save(state_dict("princeton_small"), tmp_path / "raft.pth")
    assert_same_weights(RAFT.from_published("~/raft.pth"))


def test_second_names_and_counters_may_be_missing():
    weights = state_dict("princeton_large").items()
    kept = {key: value for key, value in weights if "norm3" not in key and "batches" not in key}
    assert_same_weights(RAFT.from_published(kept), "princeton_large")


def test_loading_changes_neither_the_state_dict_nor_the_seed():
    weights = {key: value.half() for key, value in state_dict("princeton_small").items()}
    keys, seed = list(weights), torch.get_rng_state()
    model = RAFT.from_published(weights, size="small", iterations=3, bidirectional=True)
    assert list(weights) == keys and torch.equal(torch.get_rng_state(), seed)
    assert (model.iterations, model.bidirectional) == (3, True)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("update_block.gru.convr.bias", None, "update_block.gru.convr.bias is missing"),
        ("att.to_qk.weight", torch.ones(1), "att.to_qk.weight has no place in it"),
        ("cnet.conv2.bias", torch.ones(3), r"cnet.conv2.bias has shape \(3,\) and not \(160,\)"),
        ("cnet.conv2.bias", "zero", "cnet.conv2.bias is no float tensor"),
    ],
)
def test_another_network_is_refused_by_its_own_keys(key, value, message):
    weights = {**state_dict("princeton_small"), key: value}
    with pytest.raises(ValueError, match=f"not the plain small RAFT, since {message}"):
        RAFT.from_published(weights)


def test_mistakes_are_named(tmp_path):
    weights, path = state_dict("princeton_small"), tmp_path / "raft.pth"
    with pytest.raises(ValueError, match="size is 'large', but the weights are the small"):
        RAFT.from_published(weights, size="large")
    with pytest.raises(TypeError, match="a path or a state dict, but got Identity"):
        RAFT.from_published(torch.nn.Identity())
    with pytest.raises(FileNotFoundError):
        RAFT.from_published(path)
    torch.save({"model": weights, "share": fractions.Fraction(1, 2)}, path)
    with pytest.raises(ValueError, match=r"raft\.pth: .*other objects could run code"):
        RAFT.from_published(path)
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"raft\.pth: not a checkpoint, or a damaged one"):
        RAFT.from_published(path)


def test_each_loader_points_to_the_other_and_one_opens_both(tmp_path):
    ours, theirs = tmp_path / "ours.pt", tmp_path / "theirs.pth"
    torch.save(state_dict("princeton_small"), theirs)
    save_checkpoint(ours, load_network(theirs)[0])
    assert_same_weights(load_network(ours)[0])
    with pytest.raises(ValueError, match=r"opens with RAFT\.from_published"):
        load_checkpoint(theirs)
    with pytest.raises(ValueError, match="opens with load_checkpoint"):
        RAFT.from_published(ours)


@pytest.mark.parametrize("network", NETWORKS)
def test_weights_are_written_back_as_they_were_published(network):
    origin, model = network.split("_")[0], RAFT.from_published(state_dict(network))
    written = model.to_published(origin)
    expected = state_dict(network, "module." if origin == "princeton" else "")
    torch.testing.assert_close(written, expected, rtol=0, atol=0)
    for tensor in written.values():
        tensor.zero_()
    assert_same_weights(model, network)
