"""What users store, and the numbers that each stored thing gives.

Every input and weight is a formula's, so that nothing is trained and the files compress well.
"""

import torch
from torch import nn

import flowrecon as fr

RECIPES = [
    *("default", "deepethogram", "arflow-warmup", "arflow-sintel", "arflow-kitti"),
    *("uflow-sintel", "uflow-kitti", "smurf-sintel", "smurf-kitti"),
    *("unflow-chairs", "unflow-kitti"),
]
FLOW_FORMATS = ["flo", "png", "pfm", "npy", "flo5"]
RUN = ["--steps", 3, "--every", 1, "--batch", 1, "--crop", 32, 48, "--rate", 1e-4, "--cpu"]


def wave(*shape, phase=0):
    """Between -1 and 1, with a period that no side divides."""
    index = torch.arange(torch.Size(shape).numel(), dtype=torch.float64) % 251
    return (index.square() + phase).sin().view(shape)


def with_made_up_weights(network):
    with torch.no_grad():
        for name, weight in network.named_parameters():
            scale = 0.01 if weight.dim() == 1 else weight[0].numel() ** -0.5
            weight.copy_(scale * wave(*weight.shape, phase=sum(name.encode())))
    return network


def modules():
    """One of each class, with options away from their defaults."""
    objective = fr.objective
    learnt = fr.Charbonnier(torch.tensor(0.1), nn.Parameter(torch.tensor(0.4)))
    terms = {
        "flow": [objective.Magnitude(0.1), objective.Smoothness(edge=torch.tensor(3.0))],
        "image": [objective.Sobel(penalty=learnt), objective.WeightedSSIM(0.3, ramp=(0, 10))],
    }
    return {
        "small": with_made_up_weights(fr.models.PWCNet("small", bidirectional=True)),
        "paper": with_made_up_weights(fr.models.PWCNet("paper")),
        "reconstructor": fr.Reconstructor((0.4, 0.5, 0.6), (0.2, 0.3, 0.4), antialias=True),
        "warp": fr.Resample2d(bilinear=False),
        "sampler": fr.SpatialCorrelationSampler(2, (1, 3), 2, 1),
        "photometric": fr.PhotometricLoss(penalty=learnt, reduction="batch"),
        "census": fr.CensusLoss(window=5, penalty=fr.Robust(0.1, 0.5)),
        "ssim": fr.SSIMLoss(window=5, sigma=None, padding="zeros"),
        "smoothness": fr.SmoothnessLoss(order=2, edge=3.0, penalty=fr.L1()),
        "consistency": fr.ConsistencyLoss(reduction="sum"),
        "own terms": fr.UnsupervisedLoss(terms, mean=0.1, std=0.8, units="image"),
        **{name: fr.UnsupervisedLoss.from_recipe(name) for name in RECIPES},
    }


def values():
    """What is pickled without being a module."""
    clip, flows = _clip(), _flows(0)
    return {
        "map": fr.CoordinateMap((0.5, 0.25), (-0.25, 1.0)),
        "transform": fr.objective.crop_and_zoom(clip[:, :, 0], margin=4),
        "report": fr.UnsupervisedLoss()(clip, flows),
        "reconstruction": fr.Reconstructor()(clip, flows[-1:]),
        "functions": list(filter(callable, map(vars(fr).get, fr.__all__))),
    }


def _clip():
    return 0.5 + 0.02 * wave(2, 3, 2, 36, 52)


def _flows(phase):
    return [0.6 * wave(2, 2, 36 // s, 52 // s, phase=phase + s) for s in (2, 4, 7)]


def numbers(module):
    """The sum and a weighted sum of each result, in float64."""
    clip, flows, back = _clip(), _flows(0), _flows(1)
    x, y, flow = clip[:, :, 0], clip[:, :, 1], 2 * wave(2, 2, 36, 52)
    arguments = {
        fr.models.PWCNet: (clip,),
        fr.Reconstructor: (clip, flows),
        fr.Resample2d: (x, flow),
        fr.SmoothnessLoss: (flow, x),
        fr.ConsistencyLoss: (flow, flow.flip(3)),
        fr.UnsupervisedLoss: (clip, flows, back, 5),
    }
    with torch.no_grad():
        result = module.double()(*arguments.get(type(module), (x, y)))
    return digest(result.summary() if isinstance(result, fr.LossReport) else result)


def digest(value):
    leaves = [torch.as_tensor(leaf).double() for leaf in torch.utils._pytree.tree_leaves(value)]
    return [(t * w).sum().item() for t in leaves for w in (1, wave(*t.shape, phase=1))]
