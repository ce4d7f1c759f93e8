"""Each operation's map, against coordinate ramps pushed through it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from flowrecon.alignment import coordinate_map
from tests.alignment.helpers import Net, assert_ramps_agree, averaging, box, follow, ramp_errors

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

LAYERS = [
    nn.Conv2d(4, 2, (3, 4), stride=(2, 3), padding=(4, 1), dilation=(2, 1)),
    nn.Conv2d(4, 2, (2, 4), padding="same", dilation=(1, 3)),
    nn.Conv2d(4, 2, 4, padding="valid", groups=2),
    nn.Conv2d(4, 2, 4, padding="same", padding_mode="reflect"),
    nn.Conv2d(4, 2, 3, padding=(1, 3), padding_mode="circular"),
    nn.ConvTranspose2d(4, 2, (2, 3), stride=1, padding=(1, 0), dilation=(3, 2)),
    nn.AvgPool2d((2, 5), stride=(3, 2), padding=(1, 2), ceil_mode=True),
    nn.LPPool2d(1, (2, 3)),
    nn.LPPool2d(1, 3, 2, ceil_mode=True),
    nn.AdaptiveAvgPool2d((16, None)),
    nn.ZeroPad2d((1, 2, -3, 4)),
    nn.ReplicationPad2d((3, 0, 1, 2)),
    nn.PixelUnshuffle(3),
    nn.UpsamplingBilinear2d(scale_factor=2),
]


def max_and_min(pool):
    """On a ramp, the largest and the smallest value of a window straddle its centre."""
    return lambda x: pool(x) - pool(-x)


def rewritten(x):
    x = x.clone()
    x[:, :2, 1:] = x[:, 2:, 1:] * 2
    x[:, 0] += x[:, 1]
    x[..., :1].zero_()
    x[x < 0] = 0
    return x


class Trim(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x[..., 3:] * 2


FUNCTIONS = {
    "conv positional": lambda x: F.conv2d(x, box(1, 4, 3, 2), None, 2, (0, 3), (1, 2)),
    "conv keywords": lambda x: torch.conv2d(weight=box(1, 4, 3, 3), input=x, stride=[2]),
    "conv 3d": lambda x: F.conv3d(x[:, None], box(1, 1, 2, 3, 4), stride=(1, 2, 3)),
    "avg pool": lambda x: F.avg_pool2d(input=x, kernel_size=(2, 3)),
    "max pool": max_and_min(lambda x: F.max_pool2d(x, 3, (2, 1), 1, (1, 2), True)),
    "torch max pool": max_and_min(lambda x: torch.max_pool2d(x, [2, 3], [])),
    "indices": max_and_min(lambda x: F.max_pool2d(x, 3, stride=2, return_indices=True)[0]),
    "adaptive max": max_and_min(lambda x: F.adaptive_max_pool2d(x, (24, 20), True)[0]),
    "pad columns": lambda x: F.pad(x, pad=(-2, 1)),
    "pad channels": lambda x: F.pad(x, (1, 0, 2, 0, -1, 0)),
    "slices": lambda x: x[..., 3::2, -50:-1:3],
    "mixed index": lambda x: x[0, None, [2, 0], 1:],
    "narrow": lambda x: torch.narrow(x.narrow(-1, -40, 30), dim=2, start=3, length=30),
    "chunk channels": lambda x: sum(x[:, :, 1:].chunk(2, 1)),
    "split rows": lambda x: torch.split(x, [7, 41], dim=2)[1],
    "split and join": lambda x: torch.cat(x.split(7, -1)[1:], axis=3),
    "stack": lambda x: torch.stack(x[..., 2:].unbind(1), dim=-1).mean(-1),
    "loop over batch": lambda x: torch.stack([image[:, 2:] for image in x]),
    "autograd function": lambda x: Trim.apply(x),
    "select": lambda x: x.select(1, 2)[:, 3:],
    "flip": lambda x: x[..., 2:].flip(2, 3)[..., 1::2],
    "transposed twice": lambda x: x.mT[..., 3:].transpose(dim0=2, dim1=3),
    "channels last": lambda x: (x.permute(0, 2, 3, 1)[:, 2:] @ box(4, 3)).movedim(-1, 1),
    "tokens": lambda x: F.linear(x[..., 4:].flatten(2).mT, box(3, 4)).mT.reshape(1, 3, 48, 56),
    "rows as batch": lambda x: F.avg_pool1d(x.reshape(-1, 1, 60), 3).view(1, 4, 48, 20),
    "shuffle": lambda x: x.view(1, 2, 2, 48, 60).transpose(1, 2).flatten(1, 2)[..., 1:],
    "channel maximum": lambda x: torch.max(x.max(1, keepdim=True).values, x)[..., 1:],
    "repeat": lambda x: x[:, :1, 2:].repeat(1, 2, 1, 1).expand(3, -1, -1, -1, -1),
    "in place": lambda x: F.relu(x[..., 1:] * 2, inplace=True).add_(x[..., 1:]).div_(3),
    "assignment": rewritten,
}


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_a_layer_moves_a_ramp_as_its_map_says(layer):
    assert_ramps_agree(averaging(layer))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_moves_a_ramp_as_its_map_says(name):
    assert_ramps_agree(Net(FUNCTIONS[name]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.conv_transpose2d(x, box(4, 1, 4, 3), None, (2, 3), (1, 0), (1, 2), 1, (1, 2)),
        lambda x: F.conv_transpose2d(x, box(4, 1, 2, 5), stride=4, padding=3),
        lambda x: F.pixel_shuffle(x, 2),
    ],
)
def test_upsampling_centres_an_impulse_where_the_map_says(function):
    impulse = torch.zeros(1, 4, 12, 14, dtype=torch.float64)
    impulse[..., 5, 8] = 1
    found = coordinate_map(Net(function), impulse)
    centre = function(impulse)[0, 0].nonzero().double().mean(0)
    expected = [found.scale[0] * 5 + found.offset[0], found.scale[1] * 8 + found.offset[1]]
    assert centre.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    "target",
    [
        {"size": (31, 77)},
        {"scale_factor": (1.7, 0.63)},
        {"scale_factor": (1.7, 0.63), "recompute_scale_factor": True},
    ],
    ids=str,
)
def test_linear_interpolation_moves_a_ramp_as_its_map_says(target, align_corners):
    resize = Net(lambda x: F.interpolate(x, mode="bilinear", align_corners=align_corners, **target))
    assert_ramps_agree(resize)


@pytest.mark.parametrize("size", [(24, 32), (93, 125)])
def test_antialiasing_with_aligned_corners_moves_a_ramp_as_its_map_says(size):
    resize = Net(lambda x: F.interpolate(x, size, None, "bilinear", True, antialias=True))
    assert_ramps_agree(resize, size=(47, 63))


def test_trilinear_interpolation_moves_a_ramp_as_its_map_says():
    assert_ramps_agree(Net(lambda x: F.interpolate(x[None], None, (2, 3, 0.5), "trilinear")))


@pytest.mark.parametrize("factor", [2, 3, 0.5, 0.25, 1.5, 0.75])
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "nearest-exact"},
        {"mode": "area"},
        {"mode": "bicubic"},
        {"mode": "bilinear", "antialias": True},
    ],
    ids=str,
)
def test_other_interpolation_is_unbiased_about_its_map(options, factor):
    resize = Net(lambda x: F.interpolate(x, scale_factor=factor, **options))
    # The margin leaves whole periods of every staircase.
    for errors in ramp_errors(resize, (64, 80), margin=6):
        assert errors.mean().abs() < 1e-6
        assert errors.abs().max() <= 0.5


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.BatchNorm2d(4), nn.InstanceNorm2d(4), nn.GroupNorm(2, 4), nn.LocalResponseNorm(2)),
        *(nn.Dropout(), nn.Dropout2d(inplace=True), nn.AlphaDropout(), nn.ChannelShuffle(2)),
        *(nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(), nn.PReLU(4), nn.RReLU(), nn.ELU(), nn.SELU()),
        *(nn.CELU(), nn.GELU(), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.Hardsigmoid(), nn.Tanh()),
        *(nn.Softplus(), nn.Softsign(), nn.LogSigmoid(), nn.Threshold(0, 1), nn.Softshrink()),
        *(nn.Softmax2d(), nn.LogSoftmax(1), nn.GLU(1), nn.Identity(), nn.RMSNorm(36)),
        Net(lambda x: torch.where(~(x > 0.5) & (x < 1), 1 - x, 2 / x**2).half().type_as(x)),
        Net(lambda x: x / x.norm(2, 1, True) + F.normalize(x) * torch.randn_like(x)),
        Net(lambda x: x * x.new_empty(2, 1, 1, 1).bernoulli_(0.5).div_(0.5)),
        Net(lambda x: (x - torch.tensor([1, 2, 3, 4]).view(4, 1, 1)) / x.std(False)),
        Net(lambda x: torch.cat([x, torch.linspace(0, 1, 36).expand_as(x)], 1)),
    ],
    ids=str,
)
def test_pointwise_layers_move_nothing(layer):
    found = follow(lambda x, layer: layer(x[..., 2:, :]), layer=layer)
    assert found == ((1, 1), (-2, 0))
