"""flowrecon apply, and the table that it shares with fit."""

import json
import math
import shutil
from pathlib import Path

import pytest
import torch

import flowrecon as fr
from flowrecon.fit.pairs import Fitted, settled
from flowrecon.io.video import video_writer
from tests.cli.results import rows
from tests.data import real_file


@pytest.fixture
def network():
    network = fr.models.PWCNet("small")
    torch.nn.init.normal_(network.decoder.head.weight, std=0.1)
    fr.models.save_checkpoint("net.pt", network)
    return network


@pytest.mark.parametrize("is_smooth", [False, True])
def test_it_settles_a_recordings_flow_unless_texture_moves_smoothly(
    run, frames, network, is_smooth
):
    if not is_smooth:
        for path in Path("frames").glob("*.png"):
            fr.write_image(path, 0.5 + 0.01 * torch.randn_like(fr.read_image(path)))
    run("apply net.pt frames -o flows")
    run("apply net.pt frames/f9.png frames/f10.png -o one.flo --color one.png")
    pair = [fr.read_image(f"frames/{name}.png")[None] for name in ("f9", "f10")]
    own = fr.models.estimate_flow(network, *pair)
    calm = settled(*pair, own).flow
    assert (calm - own).abs().max() > 0.1
    for path, expected in ("flows/000001.flo", own if is_smooth else calm), ("one.flo", own):
        torch.testing.assert_close(fr.read_flow(path)[0], expected[0], rtol=0, atol=0.02)


def test_refine_hands_the_networks_flow_to_fit_flow(run, refused, frames, network):
    run("apply net.pt frames -o flows --refine --motion objects --fast")
    pair = [fr.read_image(f"frames/{name}.png")[None] for name in ("f9", "f10")]
    start = fr.models.estimate_flow(network, *pair)
    expected = settled(*pair, fr.fit_flow(*pair, motion="objects", fast=True, initial=start)).flow
    assert fr.epe(fr.read_flow("flows/000001.flo")[0], expected[0]) < 0.01
    assert "--refine" in refused("apply net.pt frames -o flows --resume")


def test_iterations_are_those_of_the_option_or_else_of_the_checkpoint(run, frames):
    raft = fr.models.RAFT("small", iterations=2)
    fr.models.save_checkpoint("raft.pt", raft)
    pair = [fr.read_image(f"frames/{name}.png") for name in ("f9", "f10")]
    for option, raft.iterations in (("", 2), ("--iterations 3", 3)):
        run(f"apply raft.pt frames/f9.png frames/f10.png -o flow.flo --force {option}")
        with torch.no_grad():
            expected = raft.eval()(torch.stack(pair, 1)[None])[-1][0]
        torch.testing.assert_close(fr.read_flow("flow.flo")[0], expected, rtol=0, atol=0.02)


@pytest.mark.parametrize("older_record", [False, True])
def test_resuming_needs_the_same_iterations(run, refused, frames, older_record):
    fr.models.save_checkpoint("raft.pt", fr.models.RAFT("small", iterations=2))
    run("apply raft.pt frames -o flows --stop 2")
    if older_record:  # from before the option
        path = Path("flows/flowrecon.json")
        manifest = json.loads(path.read_text())
        del manifest["settings"]["--iterations"]
        path.write_text(json.dumps(manifest))
    assert "--iterations 2, not 3" in refused(
        "apply raft.pt frames -o flows --resume --iterations 3"
    )
    assert "1 file" in run("apply raft.pt frames -o flows --resume --stop 3").stdout
    assert "1 file" in run("apply raft.pt frames -o flows --resume --iterations 2").stdout


def test_a_published_file_is_taken(run):
    scene, weights = real_file("middlebury/Venus"), real_file("weights/raft-small.pth")
    for name in ("frame10.png", "frame11.png"):
        fr.write_image(name, fr.read_image(scene / name)[:, 100:228, 100:260])
    run(f"apply {weights} frame10.png frame11.png -o flow.flo")
    truth = fr.read_flow(scene / "flow10.flo")[0][:, 100:228, 100:260]
    assert fr.epe(fr.read_flow("flow.flo")[0], truth) < 0.2 * fr.epe(0 * truth, truth)


def test_resuming_needs_the_same_weights_and_completes_the_table(run, refused, frames, network):
    run("apply net.pt frames -o whole --table whole.csv --fps 10")
    run("apply net.pt frames -o flows --stop 2")
    fr.models.save_checkpoint("other.pt", fr.models.PWCNet("small"))
    assert "with weights" in refused("apply other.pt frames -o flows --resume")
    run("apply net.pt frames -o flows --resume --table flows.csv --fps 10")
    assert rows("flows.csv") == rows("whole.csv")


def test_the_table_holds_time_speed_direction_and_error(run, frames, network, monkeypatch):
    motions = iter([(1, 0), (0, -2), (3, 4)])

    def estimate(_, first, second):
        flow = torch.zeros(2, *first.shape[2:])
        flow[:, : len(flow[0]) // 2] = torch.tensor(next(motions)).view(2, 1, 1)
        return flow[None]

    monkeypatch.setattr(fr.models, "estimate_flow", estimate)
    monkeypatch.setattr(fr.fit.pairs, "settled", lambda a, b, f, **_: Fitted(f, f[:, :1] + 1))
    with video_writer("a.mp4", 50) as write:
        for frame in fr.read_frames("frames"):
            write(frame)
    run("apply net.pt a.mp4 -o flows --table t.csv --device cpu")
    names = "frame", "time", "speed", "top_speed", "direction", "u", "v", "uncertainty"
    assert [[float(row[name]) for name in names] for row in rows("t.csv")] == [
        [0, 0, 0.5, 1, 0, 0.5, 0, 1.5],
        [1, 0.02, 1, 2, -90, 0, -1, 1],
        [2, 0.04, 2.5, 5, pytest.approx(math.degrees(math.asin(0.8)), abs=1e-4), 1.5, 2, 2.5],
    ]
    first, second = fr.read_frames("a.mp4", stop=2)
    misses = (second[:, :11, 1:] - first[:, :11, :-1], second[:, 11:] - first[:, 11:])
    expected = torch.cat([miss.flatten() for miss in misses]).abs().mean().item()
    assert float(rows("t.csv")[0]["error"]) == pytest.approx(expected, rel=1e-4)


def test_fit_has_the_table_too_and_pictures_count_frames(run, frames):
    result = run("fit frames -o flows --stop 3 --table t.csv")
    assert result.stderr.count("time counts frames") == 1
    assert [(float(row["time"]), round(float(row["u"]))) for row in rows("t.csv")] == [
        (0, 1),
        (1, -1),
    ]


@pytest.mark.parametrize("name", ["=1+1", "+a", "@a", "1e3", "2024-01-05", 'a,"ü"'])
def test_a_sources_name_stays_text(run, frames, network, name):
    shutil.move("frames", name)
    run(f"apply net.pt '{name}' -o flows --stop 2 --fps 1 --table t.csv")
    written = rows("t.csv")[0]["source"]
    assert Path(written) == Path(name) and (written[0].isalpha() or written.startswith("./"))


def test_mistakes_are_named_before_anything_is_written(refused, frames, network):
    Path("t.csv").write_text("mine")
    shutil.copy("net.pt", "net.npy")
    for line, message in [
        ("net.pt frames -o flows --table t.csv", "t.csv exists"),
        ("net.pt frames -o flows --table t.xlsx", "extension must be"),
        ("net.npy frames/f8.png frames/f9.png -o net.npy --force", "also an input"),
        ("frames net.pt -o flows", "no run's folder"),
        ("net.pt frames -o flows --iterations 24", "--iterations is for RAFT"),
        ("net.pt frames -o flows --fast", "--fast needs --refine"),
        ("missing.pt frames -o flows", "missing.pt"),
    ]:
        assert message in refused(f"apply {line}")
