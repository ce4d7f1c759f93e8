"""A module made of a function, and an oracle that measures maps from values."""

import torch
from torch import nn

from flowrecon.alignment import coordinate_map


class Net(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        self.names = list(parts)

    def forward(self, *inputs):
        return self.function(*inputs, *(getattr(self, name) for name in self.names))


def follow(function, shape=(2, 4, 24, 36), tolerance=0, **parts):
    return coordinate_map(Net(function, **parts), torch.rand(shape), tolerance=tolerance)


def box(*shape):
    return torch.ones(shape, dtype=torch.float64)


def averaging(module):
    """Give every convolution equal weights and no bias."""
    for name, parameter in module.named_parameters():
        nn.init.constant_(parameter, 0 if name.endswith("bias") else 1 / parameter[0].numel())
    return module.double()


def ramp_errors(module, size, margin):
    """For y and x: the coordinate that each inner pixel averages, minus the one its map claims."""
    ones = box(1, 4, *size)
    found = coordinate_map(module, ones)
    for axis, shape in enumerate([(-1, 1), (1, -1)]):
        ramp = torch.arange(size[axis]).view(shape)
        measured = (module(ones * ramp) / module(ones)).flatten(0, -3).mean(0)
        index = torch.arange(measured.shape[axis], dtype=torch.float64).view(shape)
        errors = measured - (index - found.offset[axis]) / found.scale[axis]
        inner = errors[margin : errors.shape[0] - margin, margin : errors.shape[1] - margin]
        assert min(inner.shape) >= 2
        yield inner.detach()


def assert_ramps_agree(module, size=(48, 60), margin=5):
    for errors in ramp_errors(module, size, margin):
        assert errors.abs().max() < 1e-9
