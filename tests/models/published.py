"""Weights under the published names, drawn as they were for the golden flows."""

import functools

import numpy as np
import torch

from tests.data import ROOT

NETWORKS = [f"{who}_{size}" for who in ("princeton", "torchvision") for size in ("small", "large")]


@functools.cache
def golden():
    with np.load(ROOT / "tests/golden/raft_networks.npz") as file:
        return dict(file)


def golden_clip(dtype=torch.float32):
    return torch.from_numpy(golden()["frames"]).to(dtype) / 255


def miss(flow, name):
    """The largest difference from a stored flow, in pixels."""
    step, stored = int(golden()["step"]), torch.from_numpy(golden()[name])
    return (flow[..., ::step, ::step].cpu() - stored).abs().max().item()


@functools.cache
def _draw(network):
    random, state = np.random.RandomState(golden()["seed"]), {}
    for key, sides in zip(golden()[f"{network}_keys"], golden()[f"{network}_shapes"], strict=True):
        key, shape = str(key), sides[sides > 0]
        if key.endswith("num_batches_tracked"):
            state[key] = torch.tensor(0)
            continue
        values = random.uniform(-1, 1, shape)
        if len(shape) == 4:
            values *= (3 / shape[1:].prod()) ** 0.5
        else:
            values = 1 + values / 2 if key.endswith(("weight", "running_var")) else values / 10
        state[key] = torch.from_numpy(values).float()
    return {key: state[key.replace(".norm3.", ".downsample.1.")] for key in state}


def state_dict(network, prefix=""):
    return {prefix + key: value for key, value in _draw(network).items()}
