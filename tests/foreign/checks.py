"""What must hold for any adapted network."""

import copy
import pickle

import torch
from torch.nn import functional

import flowrecon as fr


def moving_clip(height, width, frames=2, batch=1):
    """A scene in colours that moves to the left by two pixels a frame."""
    size = height, width + 2 * frames
    scene = functional.interpolate(torch.rand(batch, 3, 24, 24), size, mode="bilinear")
    return torch.stack([scene[..., 2 * t : 2 * t + width] for t in range(frames)], 2)


def assert_same_flow(found, expected):
    assert expected.abs().max() > 0.01, "The flow is too short to show a difference."
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def check_training_step(network, clip):
    """The weights that get no gradient are changed, which must leave the best flow as it was."""

    @torch.no_grad()
    def flow():
        torch.manual_seed(0)  # for dropout
        return network(clip)[-1]

    flows = network.train()(clip)  # With random weights, they may all leave the frame.
    fr.UnsupervisedLoss(masking=fr.objective.Masking(in_frame=False))(clip, flows).mean().backward()
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    assert all(weight.grad.isfinite().all() for weight in weights if weight.grad is not None)
    before = flow()
    for weight in weights:
        if weight.grad is None or not weight.grad.any():
            weight.data += 0.1 * torch.randn_like(weight)
    assert_same_flow(flow(), before)


def check_copies(network, clip):
    """A copy is made after a pass in training, when a network may hold tensors with a graph."""
    network.train()(clip)
    twin = pickle.loads(pickle.dumps(copy.deepcopy(network)))
    flows = [fr.models.estimate_flow(each, *clip.unbind(2)) for each in (twin, network)]
    assert_same_flow(*flows)
