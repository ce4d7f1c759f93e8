"""The examples' frames have the flow that they are said to have."""

import torch

import flowrecon as fr
from tests.examples.scripts import load

frame_pairs = load("frame_pairs")


def test_the_built_in_flows_reconstruct_their_frames():
    first, second, flow, valid = (part[None] for part in frame_pairs.built_in_pair())
    errors = [fr.photometric_loss(x, first, valid) for x in (fr.resample2d(second, flow), second)]
    assert errors[0] < errors[1] / 3
    clip = frame_pairs.panning_clip(2, (20, 30), (3, 1))
    assert torch.equal(clip[:, 0, :-1, :-3], clip[:, 1, 1:, 3:])
