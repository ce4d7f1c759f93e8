"""Applying a checkpoint writes the network's own flows."""

import pytest
import torch

import flowrecon as fr
from flowrecon.io.video import video_writer
from tests.datasets import trees
from tests.examples.scripts import run
from tests.models.test_pwcnet import assert_close, lively


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with video_writer("in.mp4", 25) as write:
        for index, frame in enumerate(torch.rand(3, 3, 22, 38)):
            write(frame)
            fr.write_image(f"{index}.png", frame)
    model = lively("small", bidirectional=True)
    fr.models.save_checkpoint("net.pt", model)
    return model


def flows_of(model, source):
    clip = torch.stack(list(fr.read_frames(source)), 1)[None]
    return fr.resize_flow(model(clip)[0][0].view(2, 2, 8, 12), (22, 38))


def test_a_pair_gives_a_flow_file_and_a_picture(model):
    expected = flows_of(model, ".")[0]
    run("apply_pwcnet", "net.pt", "0.png", "1.png", "--flow=out.flo", "--colours=out.png")
    assert_close(fr.read_flow("out.flo")[0], expected)
    assert (fr.read_image("out.png") - fr.flow_to_rgb(expected)).abs().max() < 1 / 255


@pytest.mark.parametrize("source", ["in.mp4", "."])
def test_a_video_or_folder_gives_a_flow_for_each_pair(model, source):
    run("apply_pwcnet", "net.pt", source, "--flow=flows", "--colours=out.mp4")
    written = torch.stack([fr.read_flow(f"flows/00000{index}.flo")[0] for index in (0, 1)])
    assert_close(written, flows_of(model, source))
    assert len(list(fr.read_frames("out.mp4"))) == 2


def test_no_flow_spans_two_scenes(model, tmp_path):
    for scene in (0, 1):
        for number in (10, 11):
            trees.frame(f"image_2/{scene:06}_{number}.png", 30 * scene + number, (22 + scene, 38))
    run("apply_pwcnet", "net.pt", "image_2", "--flow=flows")
    assert [fr.read_flow(path)[0].shape[1] for path in sorted(tmp_path.glob("flows/*"))] == [22, 23]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.pt 0.png 1.png", "Say what to write"),
        ("net.pt 0.png --flow=flows", "needs two frames"),
        ("0.png 1.png 2.png --flow=out.flo", "0.png: not a checkpoint"),
        ("net.pt in.mp4 --colours=in.mp4", "would overwrite an input"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    assert message in run("apply_pwcnet", *arguments.split(), fails=True)
