"""adapt brings a network to the contract, and a network that breaks it is told how to use adapt."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import flowrecon as fr
from flowrecon.models import Prediction, adapt, estimate_flow
from tests.cpu_dataparallel import cpu_data_parallel
from tests.distributed import in_one_process


class Pair(nn.Module):
    """Its flow is the change of red and green. It needs sides that divide by 8."""

    def __init__(self, form=None):
        super().__init__()
        self.form, self.gain = form, nn.Parameter(torch.ones(()))

    def forward(self, first, second):
        change = second.sub_(first)[:, :2]  # in place, as some networks normalise
        flow = self.gain * functional.pixel_shuffle(functional.pixel_unshuffle(change, 8), 8)
        return flow if self.form is None else self.form(flow)


class Clip(Pair):
    def forward(self, clip):
        return super().forward(*clip.clone().unbind(2))


class Stacked(Pair):
    def forward(self, frames):
        return super().forward(*frames.unflatten(1, (2, 3)).unbind(1))


def change_of(clip):
    return clip.expand(-1, 3, -1, -1, -1).diff(dim=2)[:, :2].transpose(1, 2).flatten(1, 2)


def by_keyword(network, first, second):
    return network(second=second, first=first)


def convolution(channels=3):
    layers = nn.Conv2d(2 * channels, 4, 4, 4), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 1)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize("shape", [(2, 3, 4, 13, 21), (1, 1, 2, 16, 8), (3, 3, 3, 1, 1)])
@pytest.mark.parametrize(
    ("kind", "inputs"), [(Pair, "pair"), (Stacked, "stacked"), (Clip, "clip"), (Pair, by_keyword)]
)
def test_each_pair_of_any_clip_gets_its_flow(kind, inputs, shape):
    clip = torch.rand(shape)
    before = clip.clone()
    (flow,) = adapt(kind(), inputs=inputs, scale=(-1, 2), multiple=8)(clip)
    assert_close(flow, 3 * change_of(before))
    assert torch.equal(clip, before)


def test_the_network_sees_scaled_frames_in_the_middle_of_their_padding():
    clip, seen = torch.rand(1, 3, 2, 5, 14), []
    network = Pair()
    network.register_forward_pre_hook(lambda _, frames: seen.append(frames[0].clone()))
    adapt(network, scale=(10, 255), multiple=8)(clip.transpose(1, 2).flatten(1, 2))
    assert_close(seen[0], functional.pad(10 + 245 * clip[:, :, 0], (1, 1, 1, 2), "replicate"))


@pytest.mark.parametrize(
    ("units", "u", "v"),
    [("level", 4, 4), ("image", 1, 1), ("pwcnet", 20, 20), (2.5, 2.5, 2.5), ("normalized", 12, 8)],
)
@pytest.mark.parametrize("size", [(16, 24), (13, 18)])
def test_units_refer_to_the_padded_frames(units, u, v, size):
    network = adapt(Pair(lambda flow: 1 + 0 * flow[..., ::4, ::4]), multiple=8, units=units)
    flow = estimate_flow(network, *torch.rand(2, 3, *size))
    assert_close(flow, torch.tensor([u, v]).float().view(2, 1, 1).expand(2, *size))


def test_levels_and_extras_stay_aligned_with_the_frames():
    """Each level holds the position of its pixels' centres in the padded frames."""

    def positions(stride):
        y, x = (stride * (torch.arange(side // stride) + 0.5) for side in (64, 96))
        return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]

    maps = {"where": [positions(4)], "with time": positions(4)[:, :, None]}
    result = Prediction([positions(2), positions(4)], [-positions(2)], maps)
    network = adapt(Pair(lambda _: result), multiple=32, units="image")
    (best, coarse), (backward,), extras = network(torch.rand(1, 3, 2, 41, 70))
    expected = positions(1)[..., 11:52, 13:83]
    assert_close((best, backward), (expected, -expected))
    shrunk = functional.interpolate(expected, (11, 18), mode="bilinear")
    assert_close(extras["where"][0], shrunk)
    assert_close(extras["with time"], shrunk[:, :, None])
    assert_close(coarse, shrunk * torch.tensor([18 / 70, 11 / 41]).view(2, 1, 1))


def test_the_two_directions_of_a_map_stay_a_tuple():
    def form(flow):
        return Prediction([flow], [-flow], {"doubt": (flow[:, :1], flow[:, 1:])})

    extras = adapt(Pair(form), multiple=8)(torch.rand(1, 3, 2, 13, 18)).extras
    assert type(extras["doubt"]) is tuple and extras["doubt"][1].shape == (1, 1, 13, 18)


def test_the_best_level_stays_the_best_on_one_pixel():
    network = adapt(Pair(lambda flow: [flow, 9 + flow[..., ::2, ::2]]), multiple=8)
    first, second = torch.zeros(3, 1, 1), torch.ones(3, 1, 1)
    assert_close(estimate_flow(network, first, second), torch.ones(2, 1, 1))


@pytest.mark.parametrize(
    ("form", "flows"),
    [
        (lambda flow: {"doubt": flow[:, :1], "flow": flow}, "flow"),
        (lambda flow: SimpleNamespace(flow=flow), "flow"),
        (lambda flow: (-flow, flow), 1),
        (lambda flow: {"all": [-flow]}, lambda result: -result["all"][0]),
    ],
)
def test_flows_are_picked_by_key_index_or_function(form, flows):
    clip = torch.rand(2, 3, 2, 8, 8)
    assert_close(adapt(Pair(form), flows=flows)(clip), [change_of(clip)])


def test_a_grey_network_gets_the_luma():
    network, clip = convolution(channels=1), torch.rand(1, 3, 2, 8, 12)
    luma = torch.einsum("ncthw,c->nthw", clip, torch.tensor([0.2989, 0.587, 0.114]))
    assert_close(adapt(network, inputs="stacked")(clip), [network(luma)])


def test_the_state_dict_has_the_networks_keys_alone_and_inside_another_module():
    source, target = convolution(), convolution()
    adapted = adapt(target, inputs="stacked")
    adapted.load_state_dict(source.state_dict())
    assert_close(adapted.state_dict(), source.state_dict())
    assert_close(target.state_dict(), source.state_dict())

    other = convolution()
    step = fr.SelfSupervised(adapt(other, inputs="stacked"))
    assert step.state_dict().keys() == fr.SelfSupervised(other).state_dict().keys()
    step.load_state_dict(fr.SelfSupervised(adapted).state_dict())
    assert_close(other.state_dict(), source.state_dict())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_the_same_flows_and_weights_of_its_own(duplicate):
    network, clip = adapt(convolution(), inputs="stacked", multiple=4), torch.rand(1, 3, 3, 9, 10)
    network.network.last, network.network.all = network(clip)[0], network(clip)  # with graphs
    expected, twin = network(clip), duplicate(network)
    assert not twin.training
    assert_close(twin(clip), expected)
    nn.Sequential(twin).load_state_dict(nn.Sequential(convolution()).state_dict())
    assert not torch.allclose(twin(clip)[0], expected[0])
    assert_close(network(clip), expected)


def test_data_parallel_gives_the_flows_and_gradients_of_one_device():
    network, clip = adapt(convolution(), inputs="stacked", multiple=4), torch.rand(3, 1, 3, 9, 14)

    def outcome(model):
        flows = model(clip)
        return flows, torch.autograd.grad(flows[0].square().mean(), list(network.parameters()))

    expected = outcome(network)
    with cpu_data_parallel(2):
        assert_close(outcome(nn.DataParallel(network)), expected)


def test_ddp_takes_two_self_supervised_steps(tmp_path):
    def check(rank):
        network = adapt(Pair(), multiple=8)
        step = nn.parallel.DistributedDataParallel(fr.SelfSupervised(network))
        for clip in torch.rand(2, 1, 3, 3, 20, 30):
            step(clip).mean().backward()
        assert network.network.gain.grad.abs() > 0

    in_one_process(check, tmp_path)


def test_it_compiles_to_one_graph():
    network, clip = adapt(convolution(), inputs="stacked", multiple=4), torch.rand(1, 3, 3, 9, 10)
    assert_close(torch.compile(network, fullgraph=True, backend="eager")(clip), network(clip))


def test_what_keeps_the_contract_already_comes_back():
    for network in (fr.models.PWCNet("small"), adapt(Pair())):
        assert adapt(network) is network


CALLERS = {
    "estimate_flow": lambda network, clip: estimate_flow(network, *clip.unbind(2)),
    "SelfSupervised": lambda network, clip: fr.SelfSupervised(network)(clip),
}
# A network, the size of its frames, what the error must show, and the options that it must name.
BROKEN = {
    "two frames": (Pair(), 16, r"If it takes two frames, pass flowrecon\.models\.adapt\(", {}),
    "stacked": (convolution(), 16, 'inputs="stacked"', {"inputs": "stacked"}),
    "sizes": (
        Clip(),
        20,
        r'shape \(1, 3, 2, 20, 20\).*inputs="clip", multiple=64',
        {"inputs": "clip", "multiple": 64},
    ),
    "a dict": (
        Clip(lambda flow: {"doubt": flow[:, :1], "flow": [flow]}),
        16,
        r"Clip returned {'doubt': Tensor\(1, 1, 16, 16\), 'flow': \[Tensor\(1, 2, 16, 16\)\]}\. "
        r".*inputs=\"clip\" and flows='flow'\.",
        {"inputs": "clip", "flows": "flow"},
    ),
    "a confidence": (
        Clip(lambda flow: (flow, flow[:, :1])),
        16,
        r"returned \(Tensor\(1, 2, 16, 16\), Tensor\(1, 1, 16, 16\)\)\. .* flows=0\.",
        {"inputs": "clip", "flows": 0},
    ),
    "its own padding": (
        Clip(lambda flow: functional.pad(flow, (0, -flow.shape[3] % 32) * 2)),
        24,
        r"returned Tensor\(1, 2, 32, 32\)\. .* multiple=n",
        {"inputs": "clip", "multiple": 32},
    ),
}


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_contract_names_the_option_that_mends_it(fault, caller):
    network, side, message, options = BROKEN[fault]
    clip = torch.rand(1, 3, 2, side, side)
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        CALLERS[caller](network, clip)
    assert CALLERS[caller](adapt(network, **options), clip).mean().isfinite()


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (Pair(), {}, r"adapt\(network, multiple=64\)"),
        (Stacked(), {}, "Its arguments do not fit"),
        (Pair(lambda flow: {"f": flow}), {"multiple": 8}, "adapt with flows='f'"),
        (Pair(lambda flow: {"f": flow}), {"multiple": 8, "flows": "g"}, "it returned {'f': Tensor"),
        (Pair(), {"multiple": 8, "flows": 0}, r"no such entry.*returned Tensor\(1, 2, 16, 16\)"),
    ],
)
def test_an_adapter_with_the_wrong_options_names_the_right_one(network, options, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        adapt(network, **options)(torch.rand(1, 3, 2, 12, 12))


@pytest.mark.parametrize(
    "options",
    [
        *({"scale": scale} for scale in (255, (1, 1), (0, float("inf")), "01", (0, 1, 2))),
        *({"units": units} for units in ("pixels", 0, None)),
        {"inputs": "both"},
        {"multiple": 0},
        {"flows": ["flow"]},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} must"):
        adapt(Pair(), **options)


@pytest.mark.parametrize(("units", "u", "v"), [(5, 5 / 2, 5 / 2), ("normalized", 6, 4)])
def test_the_loss_takes_the_same_units(units, u, v):
    clip, flow = torch.rand(1, 3, 2, 16, 24), torch.randn(1, 2, 8, 12) / 4
    in_pixels = flow * torch.tensor([u, v]).view(2, 1, 1)
    found = fr.UnsupervisedLoss(units=units)(clip, [flow], [-flow]).summary()
    assert_close(found, fr.UnsupervisedLoss()(clip, [in_pixels], [-in_pixels]).summary())
