"""Any module that keeps the contract serves every caller, and a network of ours is one row."""

import re

import pytest
import torch
from click.testing import CliRunner
from torch import nn

import flowrecon as fr
from flowrecon.cli import main
from flowrecon.models import Prediction, estimate_flow, registry
from tests.data import ROOT

FORMS = {
    "a flow": lambda good, bad: good,
    "iterations": lambda good, bad: [bad, good],
    "levels, finest first": lambda good, bad: (good, bad[..., ::2, ::2]),
    "levels, finest last": lambda good, bad: [bad[..., ::2, ::2], good],
    "both directions": lambda good, bad: ([good], [-good]),
    "a prediction of tensors": lambda good, bad: Prediction(good, -good),
    "a prediction with extras": lambda good, bad: Prediction([bad, good], extras={"doubt": bad}),
}


class Brightening(nn.Module):
    """It has no parameters. Its flow, at half size, is 10 times the change of the first channel."""

    def __init__(self, form=FORMS["a flow"]):
        super().__init__()
        self.form = form

    def forward(self, clip):
        change = 10 * clip[:, :1].diff(dim=2).mean((3, 4), keepdim=True)
        flow = change.expand(-1, 2, -1, clip.shape[3] // 2, clip.shape[4] // 2)
        return self.form(flow, flow + 5)


def brightening_clip(channels=3):
    frame = 0.6 * torch.rand(2, channels, 1, 16, 24)
    return frame + torch.tensor([0, 0.1, 0.3]).view(3, 1, 1)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_its_best_flow_in_the_frames_pixels(form):
    first, second, _ = brightening_clip(channels=5).unbind(2)
    flow = estimate_flow(Brightening(FORMS[form]), first, second)
    torch.testing.assert_close(flow, torch.full((2, 2, 16, 24), 2.0))


@pytest.mark.parametrize("form", ["a flow", "both directions", "a prediction of tensors"])
def test_each_pair_gets_its_own_backward_flow(form):
    step = fr.SelfSupervised(Brightening(FORMS[form]), return_flows=True).eval()
    flows, backward_flows, _ = step(brightening_clip())[1]
    torch.testing.assert_close(flows[0][:, 0, 0, 0], torch.tensor([1.0, 2, 1, 2]))
    torch.testing.assert_close(backward_flows[0], -flows[0])


def test_a_prediction_trains_as_its_lists_do():
    clip = brightening_clip()
    found, expected = (
        fr.SelfSupervised(Brightening(FORMS[form]))(clip, seeds=[1, 2]).summary()
        for form in ("a prediction of tensors", "both directions")
    )
    torch.testing.assert_close(found, expected)


def test_a_subclass_with_its_own_forward_keeps_its_switches_as_they_are():
    class Backward(fr.models.PWCNet):
        def forward(self, clip):
            return super().forward(clip)[1]

    network, frames = Backward("small", bidirectional=True), torch.rand(2, 3, 16, 16)
    expected = fr.resize_flow(network(torch.stack(list(frames), 1)[None])[0], (16, 16))[0]
    torch.testing.assert_close(estimate_flow(network, *frames), expected)


def test_the_manuals_network_needs_only_its_row(tmp_path, monkeypatch):
    page = (ROOT / "docs/dev/extending.md").read_text(encoding="utf-8")
    fences = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    names = dict(vars(registry))
    exec(fences[0], names)
    ((name, entry),) = eval(f"{{{fences[1]}}}", names).items()
    monkeypatch.setitem(registry.NETWORKS, name, entry)
    # The command listed its choices when it was imported.
    (option,) = (p for p in main.commands["train"].params if p.name == "network")
    monkeypatch.setattr(option, "type", type(option.type)())
    monkeypatch.chdir(tmp_path)
    frames = brightening_clip()[0, :, :2].unbind(1)
    for file, frame in zip(("a.png", "b.png"), frames, strict=True):
        fr.write_image(file, frame)
    short = "a.png b.png --steps 2 --every 2 --batch 1 --crop 16 16 --device cpu"
    for line in (
        f"train {short} -o run --network tiny",
        f"train {short} -o tuned --init run",
        "apply tuned a.png b.png -o flow.flo --device cpu",
    ):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    network, _ = fr.models.load_checkpoint("tuned/best.pt")
    assert type(network) is names["Tiny"]
    expected = estimate_flow(network, fr.read_image("a.png"), fr.read_image("b.png"))
    torch.testing.assert_close(fr.read_flow("flow.flo")[0], expected)
