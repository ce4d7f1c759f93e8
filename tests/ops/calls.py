"""One small valid call of each registered op."""

import torch

from flowrecon._kernels.feature_table import count_rows
from tests.helpers import rand, smooth_at

OF_ONE_IMAGE = ("resize", "_shrink", "_unit_length", "_local_mean")


def arguments(name, device="cpu", size=(6, 7), dtype=torch.float32):
    """The arguments of ``torch.ops.flowrecon.<name>``, by name and in order."""
    x, y = (rand(2, 3, *size, device=device, dtype=dtype) for _ in range(2))
    flow = smooth_at(2, 2, *size, device=device).to(dtype)
    images = {"x": x, "y": y, "mask": rand(2, 1, *size, device=device, dtype=dtype)}
    penalty = {"squared": True, "eps": 0.01, "exponent": 0.45}
    offset = torch.tensor([[1, 0], [-1, 2]], device=device)
    warp = {"offset": offset, "mode": "bilinear", "padding": "border"}
    window = {"taps": [0.25, 0.5, 0.25], "padding": "reflect", "data_range": 1.0}
    box = {"window": 5, "padding": "reflect", "data_range": 1.0, "eps": 1e-5}
    edges = {"flow": flow, "image": x, "order": 2, "edge": 3.0}
    variant = {"gaussian": False, "last_edge": False, "per_stencil": True}
    if name == "_lookup":
        table = rand(2, count_rows(*size, 2), 80, device=device, dtype=dtype)
        return {"flow": flow, "table": table, "levels": 2, "radius": 1}
    return {
        "_feature_table": {"a": x, "b": y, "levels": 3},
        "resample": {"image": x, "flow": flow, **warp},
        "sample": {"image": x, "positions": flow, "mode": "bicubic", "padding": "reflection"},
        "splat": {"image": x, "flow": flow},
        "resize": {"image": flow, "size": [9, 4], "as_flow": True},
        "_shrink": {"image": x, "size": [4, 3], "triangle": True},
        "upsample_flow": {"flow": flow, "logits": rand(2, 36, *size, device=device, dtype=dtype)},
        "correlation": {"a": x, "b": y, "patch": [3, 2], "dilation": [1, 2], "mean": True},
        "_unit_length": {"image": x},
        "_local_mean": {"image": x, "radius": 2},
        "photometric": {**images, **penalty, "rim": 1, "reduce": True},
        "ssim": {**images, **window, "luminance": True, "as_loss": True, "reduce": True},
        "_ncc": {**images, **box, "reduce": True},
        "census": {"x": x, "y": y, "window": 3},
        "smoothness": {**edges, **penalty, **variant, "reduce": True},
    }[name]


def learning(name, *args, **kwargs):
    """The arguments as a list, in which all that can have a gradient require one."""
    values = list(arguments(name, *args, **kwargs).values())
    for tensor in values[: 1 if name in ("smoothness", *OF_ONE_IMAGE) else 2]:
        tensor.requires_grad_()
    return values


def leaves(args):
    return [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def operator(name):
    return getattr(torch.ops.flowrecon, name).default
