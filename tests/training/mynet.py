"""Networks and a term as a user would write them. The tests copy this file to their own folder."""

import torch
from torch import nn
from torch.nn import functional

import flowrecon as fr


class Awkward(nn.Module):
    """It has an idle layer, dropout, a norm of one value, and more flows in training than after."""

    def __init__(self, width=4):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(6, width, 4, 4), nn.BatchNorm2d(width))
        self.context, self.dropout = nn.BatchNorm2d(width), nn.Dropout(0.2)
        self.head, self.idle = nn.Conv2d(width, 3, 1), nn.Linear(2, 2)

    def forward(self, first, second):
        features = self.features(torch.cat((first, second), 1))
        features = self.dropout(features) + self.context(features.mean((2, 3), keepdim=True))
        flow, doubt = (0.05 * self.head(features)).split(2, 1)
        flows = [0.5 * flow, flow] if self.training else [flow]
        return fr.models.Prediction(flows, extras={"doubt": doubt})


class Matcher(nn.Module):
    """Finds a global shift of up to 3 px by trying each, and so counts as trained."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, clip):
        shifts = [(u, v) for u in range(-3, 4) for v in range(-3, 4)]
        first, second = functional.avg_pool3d(clip.mean(1, True), (1, 2, 2), 1).unbind(2)
        costs = [(first.roll((v, u), (2, 3)) - second).abs().mean((1, 2, 3)) for u, v in shifts]
        best = clip.new_tensor(shifts)[torch.stack(costs).argmin(0)]
        return (self.gain * best)[..., None, None].expand(-1, -1, *clip.shape[3:])


class Plain(nn.Module):
    """It keeps the contract for RGB without saying so, and has a lazy layer and a frozen part."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(6, 4, 4, 4), nn.BatchNorm2d(4)).requires_grad_(False)
        self.head = nn.LazyConv2d(2, 1)

    def forward(self, clip):
        return 0.05 * self.head(self.encoder(clip.flatten(1, 2)))


class Fussy(Plain):
    def forward(self, clip):
        if clip.shape[-2] % 16:
            raise ValueError("The height must divide by 16.")
        return super().forward(clip)


class Learnt(fr.objective.Term):
    """It is least when its parameter is 1."""

    def __init__(self, weight=1.0):
        super().__init__(weight)
        self.value = nn.Parameter(torch.zeros(()))

    def forward(self, view):
        ones = view.flow.new_ones(len(view.flow))
        return fr.WeightedSum((self.value - 1).square() * ones, ones)


class Doubt(fr.objective.Term):
    """It is least when the network's extra map is 1."""

    def forward(self, view):
        misses = (view.extras["doubt"] - 1).square().mean((1, 2, 3))
        return fr.WeightedSum(misses, torch.ones_like(misses))


def build():
    return fr.models.adapt(Awkward(), multiple=4)


def brighter():
    return fr.models.adapt(Awkward(), multiple=4, scale=(0, 2))


def nothing():
    pass


def learning_loss(weight=1.0):
    return fr.UnsupervisedLoss.from_recipe("default", terms={"learnt": Learnt(weight)})
