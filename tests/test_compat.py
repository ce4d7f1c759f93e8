"""Other projects' layers, each against a loop over its published definition."""

import copy
import itertools
import math
import pickle
from argparse import Namespace

import numpy as np
import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon import compat
from tests import oracles
from tests.data import ROOT
from tests.helpers import assert_near, gradcheck, gradients, rand, smooth_at


def flownet2_correlation(a, b, pad, kernel, reach, stride, step):
    half, radius = (kernel - 1) // 2, reach // step
    a, b = (np.pad(t.cpu().numpy(), [(0, 0)] * 2 + [(pad, pad)] * 2) for t in (a, b))
    size = [math.ceil((side - 2 * (reach + half)) / stride) for side in a.shape[2:]]
    shifts = list(itertools.product(range(-radius * step, radius * step + 1, step), repeat=2))
    out = np.zeros((len(a), len(shifts), *size))
    for (k, (dy, dx)), i, j in itertools.product(enumerate(shifts), *map(range, size)):
        y, x, side = i * stride + reach, j * stride + reach, 2 * half + 1
        first = a[:, :, y : y + side, x : x + side]
        second = b[:, :, y + dy : y + dy + side, x + dx : x + dx + side]
        out[:, k, i, j] = (first * second).sum((1, 2, 3)) / (kernel**2 * a.shape[1])
    return out


@pytest.mark.parametrize(
    "options",
    [
        (4, 1, 4, 1, 1),  # PWC-Net's
        (6, 1, 6, 1, 2),
        (5, 1, 5, 2, 2),
        (1, 1, 3, 1, 1),
        (0, 1, 2, 3, 2),
        (4, 1, 2, 2, 1),
        (3, 3, 2, 1, 2),
        (2, 2, 2, 1, 1),
        (1, 4, 2, 2, 1),
    ],
)
def test_flownet2s_correlation(backend_device, options):
    a, b = rand(2, 2, 3, 7, 10, device=backend_device)
    layer = compat.Correlation(*options)
    out = layer(a, b)
    assert out.is_contiguous()
    assert_near(out, flownet2_correlation(a, b, *options), 1e-14)
    assert torch.equal(compat.CorrelationFunction.apply(a, b, *options, 1), out)
    assert layer(a.half(), b.half()).dtype == torch.float16
    gradcheck(lambda a, b: functional.leaky_relu_(layer(a, b), 0.1), a, b)


def test_flownet2s_keywords_and_defaults():
    a, b = rand(2, 1, 2, 38, 39)
    options = {"pad_size": 20, "kernel_size": 1, "max_displacement": 20, "corr_multiply": 1}
    out = compat.Correlation(**options)(input1=a, input2=b)
    assert torch.equal(out, fr.correlation(a, b, radius=10, dilation=2))
    expected = flownet2_correlation(a, b, 3, 3, 20, 1, 2)
    assert_near(compat.CorrelationFunction.apply(a, b), expected, 1e-14)
    flow = smooth_at(1, 2, 38, 39)
    assert_near(compat.Resample2d()(input1=a, input2=flow), oracles.resample(a, flow), 1e-13)


@pytest.mark.parametrize("norm_deg", [2, 1])
def test_channel_norm_is_euclidean_with_no_gradient_at_zero(norm_deg):
    x = rand(2, 3, 4, 5) - 0.5
    x[0, :, 1, 2] = 0
    layer, length = compat.ChannelNorm(norm_deg=norm_deg), np.hypot.reduce(x.numpy(), 1)[:, None]
    assert_near(layer(input1=x), length, 1e-15)
    assert_near(gradients(layer, x)[0], x.numpy() / (length + 1e-9), 1e-7)
    # Their squares would overflow float16.
    assert layer(torch.tensor([300.0, 400.0]).half().view(1, 2, 1, 1)).item() == 500


@pytest.mark.parametrize(
    "names", [("tenOne", "tenTwo"), ("tenFirst", "tenSecond"), ("tensorFirst", "tensorSecond")]
)
def test_pytorch_pwcs_correlation_under_each_spelling(names):
    a, b = rand(2, 2, 3, 6, 7)
    expected = flownet2_correlation(a, b, 4, 1, 4, 1, 1)
    for function in (compat.FunctionCorrelation, compat.ModuleCorrelation()):
        assert_near(function(a, b), expected, 1e-14)
        assert_near(function(**{names[1]: b, names[0]: a}), expected, 1e-14)


GUARDS = {
    "": lambda mass: mass + 1e-7,
    "-addeps": lambda mass: mass + 1e-7,
    "-zeroeps": lambda mass: mass + (mass == 0),
    "-clipeps": lambda mass: mass.maximum(torch.tensor(1e-7, dtype=mass.dtype)),
    "-unknown": lambda mass: mass,
}


def splat_inputs(mode, device="cpu"):
    """With holes, and weights so faint that the guards differ."""
    image, flow, metric = rand(2, 3, 6, 9), smooth_at(2, 2, 6, 9), -24 * rand(2, 1, 6, 9)
    weight = metric.exp() if mode in ("linear", "soft") else torch.ones_like(metric)
    total, mass = oracles.splat(image * weight, flow), oracles.splat(weight, flow)
    assert (mass == 0).any()
    metric = {"linear": weight.to(device), "soft": metric.to(device)}.get(mode)
    return (image.to(device), flow.to(device), metric), total, mass


@pytest.mark.parametrize("suffix", GUARDS)
@pytest.mark.parametrize("mode", ["sum", "avg", "linear", "soft"])
def test_softsplat(backend_device, mode, suffix):
    (image, flow, metric), total, mass = splat_inputs(mode, backend_device)
    out = compat.softsplat(tenIn=image, tenFlow=flow, tenMetric=metric, strMode=mode + suffix)
    assert_near(out, total if mode == "sum" else total / GUARDS[suffix](mass), 1e-11)


@pytest.mark.parametrize("mode", ["linear", "soft-zeroeps", "soft-clipeps"])
def test_softsplat_has_all_three_gradients(backend_device, mode):
    args = rand(1, 2, 5, 7), smooth_at(1, 2, 5, 7, reach=1), 0.5 + rand(1, 1, 5, 7)
    gradcheck(lambda *args: compat.softsplat(*args, mode), *(t.to(backend_device) for t in args))


@pytest.mark.parametrize("suffix", ["", "-zeroeps", "-clipeps"])
@pytest.mark.parametrize("top", [85.0, 200.0, 900.0])
def test_softsplat_is_right_beside_a_metric_whose_exponential_overflows(
    backend_device, suffix, top
):
    """Each odd pixel lands on the one before it, and the two weigh e to 1."""
    image = torch.tensor([255.0, 55.0]).repeat(3).view(1, 1, 1, 6)
    metric = torch.tensor([top, top - 1, 3, 2, 0, -math.inf]).view(1, 1, 1, 6)
    flow = torch.zeros(1, 2, 1, 6)
    flow[0, 0, 0, 1::2] = -1
    args = [tensor.to(backend_device).requires_grad_() for tensor in (image, flow, metric)]
    out = compat.softsplat(*args, "soft" + suffix)
    share = math.e / (math.e + 1)
    mean, slope = 55 + 200 * share, 200 * share * (1 - share)
    torch.testing.assert_close(out.flatten().cpu(), torch.tensor([mean, 0, mean, 0, 255, 0]))
    (grad,) = torch.autograd.grad(out[..., ::2].sum(), args[2])
    expected = torch.tensor([slope, -slope, slope, -slope, 0, 0])
    torch.testing.assert_close(grad.flatten().cpu(), expected, rtol=1e-5, atol=1e-4)


def test_softsplat_skips_a_target_that_is_not_finite_and_adds_in_float32():
    image, flow = torch.ones(1, 1, 1, 4).half(), torch.zeros(1, 2, 1, 4)
    flow[0, 0, 0, :2] = torch.tensor([math.nan, math.inf])
    out = compat.softsplat(image, flow, 20 * image, "soft")  # e²⁰ overflows float16
    torch.testing.assert_close(out.flatten(), torch.tensor([0, 0, 1, 1]).half())


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("summation", "sum"), ("average", "avg"), ("linear", "linear"), ("softmax", "soft")],
)
def test_softsplats_older_names(kind, mode):
    (image, flow, metric), total, mass = splat_inputs(mode)
    expected = total if mode == "sum" else total / GUARDS["-zeroeps"](mass)
    named = {"tenInput": image, "tenFlow": flow, "tenMetric": metric}
    assert_near(compat.FunctionSoftsplat(**named, strType=kind), expected, 1e-11)
    named["tenMetric"] = image[:, :1] if metric is None else metric
    assert_near(compat.ModuleSoftsplat(strType=kind)(**named), expected, 1e-11)


def princeton(block):
    return lambda a, b, coords, **options: block(fmap1=a, fmap2=b, **options)(coords=coords)


def torchvision(a, b, coords, **options):
    block = compat.CorrBlock(**options)
    block.build_pyramid(b, a)
    block.build_pyramid(fmap1=a, fmap2=b)
    out = block.index_pyramid(centroids_coords=coords)
    assert out.shape[1] == block.out_channels
    return out


@pytest.mark.parametrize("case", [0, 1])
@pytest.mark.parametrize(
    "lookup", [princeton(compat.CorrBlock), princeton(compat.AlternateCorrBlock), torchvision]
)
def test_corr_block_gives_rafts_own_numbers(backend_device, lookup, case):
    with np.load(ROOT / "tests" / "golden" / "raft_ops.npz") as file:
        golden = {name: torch.from_numpy(file[name]) for name in file}
    names, step = ("fmap1", "fmap2", "coords"), int(golden["step"][case])
    args = [golden[f"{name}_{case}"].to(backend_device, torch.float64) for name in names]
    options = {name: int(golden[name][case]) for name in ("num_levels", "radius")}
    out = lookup(*(arg.requires_grad_() for arg in args), **options)
    assert_near(out[..., ::step, ::step], golden[f"output_{case}"], 1e-6)
    grads = torch.autograd.grad(out, args, golden[f"grad_output_{case}"].to(out))
    for name, grad in zip(names, grads, strict=True):
        expected = golden[f"grad_{name}_{case}"]
        assert_near(grad, expected, 1e-6 * expected.abs().max())


def test_corr_block_answers_in_float32_under_autocast():
    a, b, coords = *torch.rand(2, 1, 4, 16, 18).bfloat16(), 9 * torch.rand(1, 2, 16, 18)
    with torch.autocast("cpu", torch.bfloat16):
        out = compat.CorrBlock(a, b)(coords)
    assert out.shape == (1, 324, 16, 18)
    torch.testing.assert_close(out, compat.CorrBlock(a.float(), b.float())(coords))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_corr_block_reads_coordinates_in_the_features_precision(dtype):
    block, coords = compat.CorrBlock(*rand(2, 1, 4, 3, 300), 1, 1), rand(1, 2, 3, 300).to(dtype)
    assert_near(block(coords), block(coords.double()), 1e-13)


def sea_raft_lookup(a, b, coords, dilation, levels, radius):
    """One place at a time, on features that are halved by interpolation, as SEA-RAFT's are."""
    costs, steps = [], range(-radius, radius + 1)
    for level in range(levels):
        for dx, dy in itertools.product(steps, steps):
            x, y = coords[:, 0] / 2**level, coords[:, 1] / 2**level
            x, y = x + dx * dilation[:, 0], y + dy * dilation[:, 0]
            grid = torch.stack(((2 * x + 1) / b.shape[3] - 1, (2 * y + 1) / b.shape[2] - 1), 3)
            read = functional.grid_sample(b, grid, align_corners=False)
            costs.append((a * read).sum(1) / math.sqrt(a.shape[1]))
        b = functional.interpolate(b, scale_factor=0.5, mode="bilinear")
    return torch.stack(costs, 1)


@pytest.mark.parametrize("steps", ["ones", "learnt ones", "any"])
def test_corr_block_takes_sea_rafts_options_and_dilation(backend_device, steps):
    a, b, coords = *rand(2, 2, 4, 9, 11), 12 * rand(2, 2, 9, 11) - 1
    dilation = 3 * rand(2, 1, 9, 11) if steps == "any" else torch.ones_like(coords[:, :1])
    args, weights = [a, b, coords, dilation], rand(2, 27, 9, 11)
    leaves = [arg.requires_grad_() for arg in args[: 4 if steps == "learnt ones" else 3]]
    a, b, coords, dilation = (arg.to(backend_device) for arg in args)
    block = compat.CorrBlock(a, b, Namespace(corr_levels=3, corr_radius=1, iters=4))
    found = [
        (costs, *torch.autograd.grad(costs, leaves, weights))
        for costs in (block(coords, dilation=dilation).cpu(), sea_raft_lookup(*args, 3, 1))
    ]
    torch.testing.assert_close(*found, rtol=0, atol=1e-11)


def test_corr_block_takes_the_options_by_name_and_refuses_a_dilation_of_another_size():
    block = compat.CorrBlock(*rand(2, 1, 4, 6, 7), args=Namespace(corr_levels=2, corr_radius=3))
    assert block(rand(1, 2, 6, 7), dilation=None).shape == (1, 98, 6, 7)
    with pytest.raises(ValueError, match="dilation"):
        block(rand(1, 2, 6, 7), dilation=torch.ones(1, 1, 6, 8))


class LookingUp(torch.nn.Module):
    """It uses its block as torchvision's RAFT does."""

    def __init__(self):
        super().__init__()
        self.block = compat.CorrBlock(num_levels=2, radius=1)

    def forward(self, a, b, coords):
        self.block.build_pyramid(a, b)
        return self.block.index_pyramid(centroids_coords=coords)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch cannot script")
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_corr_block_can_be_scripted_and_saved(tmp_path, dtype):
    network = LookingUp()
    args = *rand(2, 1, 4, 6, 7, dtype=dtype), 5 * rand(1, 2, 6, 7, dtype=dtype)
    expected = network(*args), *gradients(network, *args)
    torch.jit.script(network).save(tmp_path / "scripted.pt")
    for model in (torch.jit.load(tmp_path / "scripted.pt"), network):
        torch.testing.assert_close((model(*args), *gradients(model, *args)), expected)
    assert not network.state_dict()


def test_corr_block_can_be_made_inside_compiled_code():
    def lookup(a, b, coords):
        return compat.CorrBlock(a, b, 2, 1)(coords)

    args = *rand(2, 1, 4, 6, 7), 5 * rand(1, 2, 6, 7)
    assert_near(torch.compile(lookup, fullgraph=True, backend="eager")(*args), lookup(*args), 1e-14)


def test_layers_add_nothing_to_a_state_dict_and_survive_a_pickle():
    layers = torch.nn.Sequential(
        compat.Correlation(4, 1, 4, 1, 1),
        compat.ChannelNorm(),
        compat.ModuleCorrelation(),
        compat.ModuleSoftsplat("average"),
        compat.CorrBlock(radius=3),
    )
    features = rand(1, 2, 16, 16).requires_grad_()
    layers[-1].build_pyramid(features, features)
    assert not layers.state_dict()
    for copied in (pickle.loads(pickle.dumps(layers)), copy.deepcopy(layers)):
        assert repr(copied) == repr(layers)


X, FLOW = torch.zeros(1, 3, 4, 5), torch.zeros(1, 2, 4, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (compat.Correlation, "kernel_size must be at least 1, but got 0"),
        (lambda: compat.Correlation(0, 1, 2)(X, X), "Inputs of 4x5 leave no result"),
        (lambda: compat.Correlation(10**6, 1, 2)(X, X), "The cost volume would hold"),
        (lambda: compat.Correlation(1, 1, 1)(X, FLOW), "input2 must have the shape of input1"),
        (lambda: compat.ChannelNorm()(X[0]), "input1 must have shape"),
        (lambda: compat.FunctionCorrelation(X), "exactly one of tenTwo, .* but got 0"),
        (lambda: compat.FunctionCorrelation(X, X, tenFirst=X), "exactly one of tenOne"),
        (lambda: compat.softsplat(X, FLOW, None, "softmax"), "strMode must be one of"),
        (lambda: compat.softsplat(X, FLOW, None, "soft"), "needs a tenMetric"),
        (lambda: compat.softsplat(X, FLOW, X[:, :1], "avg"), "takes no tenMetric"),
        (lambda: compat.softsplat(X, FLOW, X, "soft"), r"tenMetric must have shape \(N, 1"),
        (lambda: compat.FunctionSoftsplat(X, FLOW, None, "softmax"), "'softmax' needs a tenMetric"),
        (lambda: compat.ModuleSoftsplat("soft"), "strType must be one of"),
        (lambda: compat.CorrBlock(X), r"fmap2 must be a torch\.Tensor"),
        (lambda: compat.CorrBlock()(FLOW), "call build_pyramid first"),
        (lambda: compat.CorrBlock(X, X)(X), r"coords must have shape \(N, 2"),
        (lambda: compat.CorrBlock(X, X)(FLOW[..., :3]), "coords must have the height and width"),
    ],
)
def test_bad_call_is_named(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call()
