"""What users store, and the numbers that each stored thing gives.

Every input and weight is a formula's, so that nothing is trained and the files compress well.
"""

from types import FunctionType

import torch
from torch import nn

import flowrecon as fr
from flowrecon import compat
from flowrecon.models import RAFT

RECIPES = [
    *("default", "deepethogram", "arflow-warmup", "arflow-sintel", "arflow-kitti"),
    *("uflow-sintel", "uflow-kitti", "smurf-sintel", "smurf-kitti"),
    *("unflow-chairs", "unflow-kitti"),
]
TAUGHT = ["default", "arflow-sintel", "uflow-sintel", "smurf-sintel"]
NETWORKS = ["small", "paper", "raft-small", "raft"]
FLOW_FORMATS = ["flo", "png", "pfm", "npy", "npz", "flo5"]


def wave(*shape, phase=0):
    """Between -1 and 1, with a period that no side divides."""
    index = torch.arange(torch.Size(shape).numel(), dtype=torch.float64) % 251
    return (index.square() + phase).sin().view(shape)


def with_made_up_weights(network, gain=1):
    with torch.no_grad():
        for name, weight in network.named_parameters():
            scale = 0.01 if weight.dim() == 1 else weight[0].numel() ** -0.5
            weight.copy_(gain * scale * wave(*weight.shape, phase=sum(name.encode())))
        for name, statistic in network.named_buffers():
            if "running" in name:
                statistic.copy_(1 + 0.5 * wave(*statistic.shape, phase=sum(name.encode())))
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
        "raft-small": with_made_up_weights(RAFT("small", iterations=3, bidirectional=True)),
        "raft": with_made_up_weights(RAFT("large", iterations=2)),
        "flownet2 correlation": compat.Correlation(2, 3, 2, 2, 2),
        "channel norm": compat.ChannelNorm(),
        "pwc correlation": compat.ModuleCorrelation(),
        "softsplat": compat.ModuleSoftsplat("softmax"),
        "block": compat.CorrBlock(num_levels=2, radius=1),
        "alternate block": compat.AlternateCorrBlock(num_levels=3, radius=2),
        "own teacher": objective.TeacherStudentLoss(
            0.7, penalty=learnt, trust="threshold", decay=0.5, directions=(0.8, 0.2), ramp=(0, 10)
        ),
        **{f"{name} teacher": objective.TeacherStudentLoss.from_recipe(name) for name in TAUGHT},
        "step": fr.SelfSupervised(
            with_made_up_weights(fr.models.PWCNet("small")),
            loss={"directions": (0.7, 0.3)},
            teacher={"weight": 0.4, "ramp": (0, 10)},
        ),
    }


def values():
    """What is pickled without being a module."""
    clip, flows, public = _clip(), _flows(0), map(vars(fr).get, fr.__all__)
    return {
        "map": fr.CoordinateMap((0.5, 0.25), (-0.25, 1.0)),
        "transform": fr.objective.crop_and_zoom(clip[:, :, 0], margin=4),
        "report": fr.UnsupervisedLoss()(clip, flows),
        "reconstruction": fr.Reconstructor()(clip, flows[-1:]),
        "functions": [thing for thing in public if isinstance(thing, (type, FunctionType))],
    }


class Ops(nn.Module):
    """Each op that has a public name under ``torch.ops.flowrecon``."""

    def forward(self, x, y, flow):
        return (
            fr.splat(fr.resample2d(x, flow), flow),
            fr.sample(y, 4 + flow, mode="bicubic", padding="reflection"),
            fr.resize_flow(flow, (9, 6)),
            fr.correlation(x, y, radius=1),
            fr.upsample_flow(flow, torch.cat((x, y, -x), 1)),
            fr.photometric_loss(x, y, reduction="none"),
            fr.ssim_loss(x, y, reduction="batch").total,
            fr.census_distance(x, y),
            fr.smoothness_loss(flow, x, reduction="none"),
        )


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.loss = fr.UnsupervisedLoss()

    def forward(self, clip, flows, backward_flows):
        return self.loss(clip, flows, backward_flows).mean()


def programs():
    """What is exported."""
    networks = {"pwcnet": fr.models.PWCNet("small"), "raft": RAFT("small", iterations=2)}
    networks = {name: with_made_up_weights(n).double().eval() for name, n in networks.items()}
    return {"ops": Ops(), "loss": Loss(), **networks}


def program_inputs(name):
    clip = _clip()
    return {
        "ops": (clip[:, :, 0].clone(), clip[:, :, 1].clone(), 2 * wave(2, 2, 36, 52)),
        "loss": (clip, _flows(0), _flows(1)),
    }.get(name, (clip,))


def training_report(step):
    """The summary of a ``SelfSupervised`` in training mode, with its teacher at work."""
    return step.double().train()(_clip(), 5, seeds=[1, 2]).summary()


def _clip():
    return 0.5 + 0.02 * wave(2, 3, 2, 36, 52)


def _flows(phase):
    return [0.6 * wave(2, 2, 36 // s, 52 // s, phase=phase + s) for s in (2, 4, 7)]


def numbers(module):
    """The sum and a weighted sum of each result, in float64."""
    clip, flows, back = _clip(), _flows(0), _flows(1)
    x, y, flow = clip[:, :, 0], clip[:, :, 1], 2 * wave(2, 2, 36, 52)
    zoom = fr.objective.crop_and_zoom(x, margin=4)
    arguments = {
        fr.models.PWCNet: (clip,),
        RAFT: (clip,),
        fr.SelfSupervised: (clip, 5),
        fr.objective.TeacherStudentLoss: (flows, back, 0.1 * flow, -0.1 * flow, zoom, 10**6),
        compat.ChannelNorm: (x,),
        compat.ModuleSoftsplat: (x, flow, y[:, :1]),
        compat.CorrBlock: (10 + flow,),
        compat.AlternateCorrBlock: (10 + flow,),
        fr.Reconstructor: (clip, flows),
        fr.Resample2d: (x, flow),
        fr.SmoothnessLoss: (flow, x),
        fr.ConsistencyLoss: (flow, flow.flip(3)),
        fr.UnsupervisedLoss: (clip, flows, back, 5),
    }
    if isinstance(module, compat.CorrBlock):
        module.build_pyramid(x, y)
    if isinstance(module, fr.SelfSupervised):
        module.eval()  # a later release may draw other augmentations
    with torch.no_grad():
        result = module.double()(*arguments.get(type(module), (x, y)))
    return digest(result.summary() if isinstance(result, fr.LossReport) else result)


def digest(value):
    leaves = [torch.as_tensor(leaf).double() for leaf in torch.utils._pytree.tree_leaves(value)]
    return [(t * w).sum().item() for t in leaves for w in (1, wave(*t.shape, phase=1))]
