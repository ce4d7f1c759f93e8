"""What a reader owes to any file at all: a well-formed result, or a ValueError that names it."""

import torch

from flowrecon.io import read_flow, read_image


def _check_flow(path):
    flow, valid = read_flow(path)
    assert flow.dtype == torch.float32 and flow.shape[0] == 2 and flow.numel() > 0
    assert valid.dtype == torch.bool and valid.shape == (1, *flow.shape[1:])
    assert flow.abs().max() < 1e9
    assert not (flow * ~valid).any()


def _check_picture(path):
    image = read_image(path)
    assert image.dtype == torch.float32 and image.ndim == 3 and image.shape[0] in (1, 3)
    assert image.min() >= 0 and image.max() <= 1


def is_read(path, *, as_flow):
    """Whether the file is read or refused. Anything else raises."""
    try:
        (_check_flow if as_flow else _check_picture)(path)
    except ValueError as error:
        assert str(error).startswith(f"{path}: ") and "\n" not in str(error), error
        return False
    return True
