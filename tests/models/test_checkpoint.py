"""Checkpoints come back exactly, or not at all."""

import argparse

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from flowrecon.models import RAFT, PWCNet, load_checkpoint, save_checkpoint


@pytest.fixture
def path(tmp_path):
    save_checkpoint(tmp_path / "net.pt", PWCNet("small"), {"step": 3})
    return tmp_path / "net.pt"


def rewrite(path, **changes):
    torch.save(torch.load(path) | changes, path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_options_weights_and_extras_come_back(tmp_path, dtype):
    model = PWCNet("small", channels=1, bidirectional=True).to(dtype)
    save_checkpoint(tmp_path / "net.pt", model, {"rates": (0.5, torch.ones(2))})
    loaded, extra = load_checkpoint(tmp_path / "net.pt")
    clip = torch.rand(1, 1, 2, 20, 30, dtype=dtype)
    torch.testing.assert_close(loaded(clip), model(clip), rtol=0, atol=0)
    torch.testing.assert_close(extra, {"rates": (0.5, torch.ones(2))})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", ["small", "large"])
def test_raft_comes_back_with_its_options(tmp_path, size):
    model = RAFT(size, bidirectional=True)
    model.iterations = np.int64(1)
    save_checkpoint(tmp_path / "net.pt", model)
    loaded, clip = load_checkpoint(tmp_path / "net.pt")[0], torch.rand(1, 6, 20, 30)
    assert repr(loaded) == repr(model)
    torch.testing.assert_close(loaded(clip), model(clip), rtol=0, atol=0)


def test_loading_draws_no_random_numbers(path):
    before = torch.get_rng_state()
    load_checkpoint(path)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_later_format_asks_for_an_upgrade(path):
    rewrite(path, version=2)
    with pytest.raises(ValueError, match=r"net\.pt: .* version 2, .* Upgrade flowrecon"):
        load_checkpoint(path)


def test_objects_are_never_unpickled(path):
    rewrite(path, extra={"options": argparse.Namespace()})
    with pytest.raises(ValueError, match="UnpicklingError"):
        load_checkpoint(path)


@pytest.mark.parametrize("changes", [{"weights": {}}, {"options": {"size": "paper"}}])
def test_weights_that_do_not_fit_are_refused(path, changes):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match="do not make a PWCNet"):
        load_checkpoint(path)


def test_a_bare_state_dict_is_refused(path):
    torch.save(PWCNet("small").state_dict(), path)
    with pytest.raises(ValueError, match=r"not a file that .*save_checkpoint wrote"):
        load_checkpoint(path)


@pytest.mark.parametrize("damage", ["empty", "cut", "altered"])
def test_damage_is_noticed(path, damage):
    data = path.read_bytes()
    half = len(data) // 2
    altered = data[:half] + bytes(1000) + data[half + 1000 :]
    path.write_bytes({"empty": b"", "cut": data[:half], "altered": altered}[damage])
    with pytest.raises(ValueError, match=r"net\.pt: not a checkpoint, or a damaged one"):
        load_checkpoint(path)


@pytest.mark.parametrize("setting", [{"save.compute_crc32": False}, {"load.mmap": True}])
def test_a_checkpoint_opens_under_torchs_settings_for_speed(path, setting):
    config = pytest.importorskip("torch.utils.serialization").config  # since torch 2.7
    model = PWCNet("small")
    with config.patch(setting):
        save_checkpoint(path, model)
        torch.testing.assert_close(load_checkpoint(path)[0].state_dict(), model.state_dict())


def test_what_could_not_be_read_back_is_not_written(path):
    with pytest.raises(TypeError, match=r"extra must hold only .* numpy"):
        save_checkpoint(path, PWCNet("small"), {"loss": np.float64(1)})
    with pytest.raises(TypeError, match="without its wrapper"):
        save_checkpoint(path, torch.nn.DataParallel(PWCNet("small")))
    assert load_checkpoint(path)[1] == {"step": 3}
    assert list(path.parent.iterdir()) == [path]


def flow_of_a_version_1_file(path, size):
    """The weights follow from their names and shapes, so the file need not be kept."""
    weights = {}
    for name, tensor in PWCNet(size).state_dict().items():
        wave = torch.arange(tensor.numel(), dtype=torch.float64).square().add(sum(name.encode()))
        weights[name] = wave.sin().view_as(tensor) * (3 / tensor[0].numel()) ** 0.5
    options = {"size": size, "channels": 3, "bidirectional": False}
    header = {"format": "flowrecon.models.PWCNet", "version": 1}
    torch.save({**header, "options": options, "weights": weights, "extra": {}}, path)
    clip = torch.arange(6 * 64 * 64, dtype=torch.float64).square().cos().view(1, 6, 64, 64).abs()
    return load_checkpoint(path)[0](clip)[0][0, :, 5, 9].tolist()


@pytest.mark.parametrize(
    ("size", "recorded"), [("small", [14.519392, 4.367275]), ("paper", [-2.9936644, 17.501367])]
)
def test_version_1_files_keep_their_meaning(tmp_path, size, recorded):
    """If this fails, stored files have changed meaning: raise the version and convert them."""
    assert flow_of_a_version_1_file(tmp_path / "net.pt", size) == pytest.approx(recorded, rel=1e-6)


class Doubled(PWCNet):
    def forward(self, clip):
        return [2 * flow for flow in super().forward(clip)]


CHANGES = {
    "subclass": lambda net: setattr(net, "__class__", Doubled),
    "further layer": lambda net: net.add_module("head", nn.Linear(2, 2)),
    "weight norm": lambda net: nn.utils.parametrizations.weight_norm(net.decoder.head),
    "pruning": lambda net: prune.random_unstructured(net.decoder.head, "weight", 0.5),
    "other shape": lambda net: setattr(net.decoder.head, "bias", nn.Parameter(torch.zeros(3))),
    "other layer": lambda net: net.encoder[0][0].add_module("1", nn.ReLU()),
    "other option": lambda net: setattr(net.encoder[0][0][1], "negative_slope", 0.2),
    "hook": lambda net: net.register_forward_hook(lambda _, clip, flows: flows[:1]),
    "patched": lambda net: setattr(net.decoder.head, "forward", torch.zeros_like),
    "mixed dtypes": lambda net: net.encoder.half(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_network_never_comes_back_as_the_plain_one(path, change):
    model, twin = PWCNet("small"), PWCNet("small")
    for network in (model, twin):
        CHANGES[change](network)
    save_checkpoint(path, model, {"step": 5})
    with pytest.raises(ValueError, match=r"holds only the weights .* pass the network itself"):
        load_checkpoint(path)
    assert load_checkpoint(path, twin) == (twin, {"step": 5})
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("error")
def test_saving_a_plain_network_is_silent_and_draws_no_random_numbers(path):
    model = PWCNet("small", channels=np.uint8(1), bidirectional=np.True_).half().eval()
    before = torch.get_rng_state()
    save_checkpoint(path, model)
    assert torch.equal(torch.get_rng_state(), before)
