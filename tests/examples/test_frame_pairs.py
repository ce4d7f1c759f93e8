"""The examples' data: pairs of neighbours, and frames of known flow."""

import pytest
import torch

import flowrecon as fr
from flowrecon.io.video import video_writer
from tests.examples.scripts import load

frame_pairs = load("frame_pairs")


@pytest.mark.parametrize("source", ["", "*.png", "a.mp4", "a.mkv"])  # .mkv states no frame count
def test_pairs_are_neighbours_from_all_over_the_source(tmp_path, source):
    with video_writer(tmp_path / "a.mp4", 25) as mp4, video_writer(tmp_path / "a.mkv", 25) as mkv:
        for index in range(13):
            frame = torch.full((1, 16, 16), index / 15)
            frame[:, 0], frame[:, 1] = 0, 1  # so that it is not taken for dim
            fr.write_image(tmp_path / f"{index}.png", frame)
            mp4(frame), mkv(frame)
    pairs = load("train_pwcnet").read_pairs(str(tmp_path / source), 3)
    indices = [[round(frame[:, 8:].float().mean().item() / 17) for frame in pair] for pair in pairs]
    assert indices == [[0, 1], [4, 5], [8, 9]]


def test_a_pattern_may_find_each_frame_in_a_folder_of_its_own(tmp_path):
    for index in (9, 10, 11):
        (tmp_path / f"t{index}").mkdir()
        frame = torch.tensor([0, 0, index / 255, 1, 1]).expand(1, 4, 5)
        fr.write_image(tmp_path / f"t{index}/{index}.png", frame)
    pairs = load("train_pwcnet").read_pairs(str(tmp_path / "*/*.png"), 100)
    assert [[frame[0, 0, 2].item() for frame in pair] for pair in pairs] == [[9, 10], [10, 11]]


def test_the_built_in_flows_reconstruct_their_frames():
    first, second, flow, valid = (part[None] for part in frame_pairs.built_in_pair())
    errors = [fr.photometric_loss(x, first, valid) for x in (fr.resample2d(second, flow), second)]
    assert errors[0] < errors[1] / 3
    clip = frame_pairs.panning_clip(2, (20, 30), (3, 1))
    assert torch.equal(clip[:, 0, :-1, :-3], clip[:, 1, 1:, 3:])
