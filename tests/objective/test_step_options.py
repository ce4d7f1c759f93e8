"""SelfSupervised with a mask, a teacher of its own, a network's extras, and other units."""

import copy
import math
import pickle
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel

import flowrecon as fr
from flowrecon import objective
from flowrecon.objective import self_supervised
from tests.cpu_dataparallel import cpu_data_parallel
from tests.distributed import in_two_processes
from tests.objective.test_extras import Reads
from tests.objective.test_self_supervised import Network, assert_same, clips
from tests.objective.test_units import from_pixels

SEEDS = torch.tensor([4, 5, 6])


class Doubting(Network):
    """It also gives the log of a variance, from a layer that the flows do not use."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(6, 1, 3, padding=1).double()

    def forward(self, clip):
        pairs = torch.cat((clip[:, :, :-1], clip[:, :, 1:]), 1).transpose(1, 2).flatten(0, 1)
        flows = [flow / 4 for flow in super().forward(clip)]
        return fr.models.Prediction(flows, extras={"uncertainty": self.head(pairs)})


def uncertain(recipe="default", network=None, **options):
    loss = {"terms": {"doubt": objective.Uncertainty(0.5)}}
    return fr.SelfSupervised(network or Doubting(), recipe, loss=loss, **options)


def other_than(network):
    other = copy.deepcopy(network)
    with torch.no_grad():
        other.layer.weight.mul_(0.5)
    return other


def zoomed(maps):
    """UFlow's transform on frames of 32 by 40."""
    return functional.interpolate(maps[..., 8:-8, 8:-8], (32, 40), mode="bilinear")


def zoomed_flow(flow):
    return zoomed(flow) * flow.new_tensor([40 / 24, 32 / 16]).view(2, 1, 1)


def patchy(frames=None):
    mask = torch.ones(3, 1, *[frames] * bool(frames), 32, 40, dtype=torch.bool)
    mask[0, ..., :12, :] = mask[1, ..., 15:22] = False
    if frames:
        mask[2, :, 1, 10:20] = False
    return mask


@pytest.mark.parametrize("frames", [None, 3])
def test_the_mask_is_the_losss(frames):
    network, clip, mask = Network(), clips(3), patchy(frames)
    report, (flows, backward, _) = fr.SelfSupervised(network, return_flows=True).eval()(
        clip, mask=mask
    )
    expected = fr.UnsupervisedLoss()(clip, flows, backward, mask=mask)
    assert_same((report.mean(), report.visible), (expected.mean(), expected.visible))


def test_the_teacher_counts_only_under_the_mask():
    network, clip, mask = Network(), clips(), patchy()
    teacher = {"trust": None, "weight": 1, "divisor": "mask", "directions": (1, 0)}
    step = fr.SelfSupervised(network, "uflow-sintel", teacher=teacher | {"penalty": fr.L1()})
    found = step(clip, mask=mask).summary()["teacher"]
    student, label = network(network.calls[-1][0])[0], zoomed_flow(network(clip)[0])
    weight = zoomed(mask.double())
    assert_same(found, ((student - label).abs() * weight).sum() / (2 * weight.sum()))


@pytest.mark.parametrize("loss", [{}, {"mean": 0.4, "std": 0.2}])
def test_nan_under_the_mask_is_black_to_the_network(loss):
    clip, mask = clips(), patchy(2)
    step = fr.SelfSupervised(Network(), loss=loss).double()
    reports = [
        step(step._normalised(clip.where(mask, value)), seeds=SEEDS, mask=mask).summary()
        for value in (torch.nan, 0.0)
    ]
    assert_same(*reports)


def test_a_mask_and_known_pixels_both_apply():
    step, clip, mask, known = fr.SelfSupervised(Network()), clips(), patchy(2), patchy(2).flip(0)

    def summary(**masks):
        return step(clip, seeds=SEEDS, **masks).summary()

    assert_same(summary(mask=mask | True, known=known), summary(known=known))
    assert_same(summary(mask=mask, known=known | True), summary(mask=mask))


def test_known_pixels_come_in_the_layout_of_the_clip():
    class TimeFirst(Network):
        def forward(self, clip):
            return super().forward(clip.transpose(1, 2))

    clip, known = clips(), patchy(2)
    expected = fr.SelfSupervised(Network())(clip, seeds=SEEDS, known=known)
    step = fr.SelfSupervised(TimeFirst(), loss={"layout": "NTCHW"})
    found = step(clip.transpose(1, 2), seeds=SEEDS, known=known.transpose(1, 2))
    assert_same(found.summary(), expected.summary())
    with pytest.raises(ValueError, match=r"known must have shape \(3, 2, 1, 32, 40\)"):
        step(clip.transpose(1, 2), known=known)


@pytest.mark.parametrize("wrap", [lambda network: network, AveragedModel])
def test_the_labels_come_from_the_teachers_network(wrap):
    network, clip = Network(), clips()
    other = other_than(network)
    options = {"trust": None, "weight": 1, "divisor": "mask", "penalty": fr.L1()}
    options["directions"] = (1, 0)
    step = fr.SelfSupervised(network, "uflow-sintel", teacher=options, teacher_network=wrap(other))
    report = step.train()(clip)
    report.mean().backward()
    student, label = network(network.calls[-1][0])[0], zoomed_flow(other(clip)[0])
    assert_same(report.summary()["teacher"], (student - label).abs().mean())
    assert not any(part.training for part in step.teacher_network.modules())
    assert not any(weight.requires_grad for weight in step.teacher_network.parameters())
    assert network.training and network.layer.weight.grad.any()


def test_an_average_is_called_as_its_network_is_and_can_be_updated():
    network, clip = fr.models.PWCNet("small"), torch.rand(1, 2, 3, 16, 16)
    average = AveragedModel(network)
    steps = [
        fr.SelfSupervised(network, loss={"layout": "NTCHW"}, teacher_network=teacher)
        for teacher in (None, average)
    ]
    average.update_parameters(network)
    torch.testing.assert_close(*(step(clip, seeds=[1]).summary() for step in steps))


def test_a_teacher_that_cannot_serve_is_refused():
    network = Network()
    for teacher in (network, nn.Sequential(network)):
        with pytest.raises(ValueError, match="shares weights"):
            fr.SelfSupervised(network, teacher_network=teacher)
    assert network.layer.weight.requires_grad
    with pytest.raises(ValueError, match="has no teacher"):
        fr.SelfSupervised(network, "deepethogram", teacher_network=Network())
    with pytest.raises(TypeError, match="teacher_network must be"):
        fr.SelfSupervised(network, teacher_network="average")


def test_a_pickle_keeps_its_teacher_and_an_older_one_has_none():
    step = fr.SelfSupervised(Network(), teacher_network=other_than(Network()))
    expected = step(clips(), seeds=SEEDS).summary()
    step.network.calls.clear()
    assert_same(pickle.loads(pickle.dumps(step))(clips(), seeds=SEEDS).summary(), expected)
    del step.teacher_network, step.return_flows
    old, new = pickle.loads(pickle.dumps(step)).train(), fr.SelfSupervised(Network())
    assert_same(old(clips(), seeds=SEEDS), new(clips(), seeds=SEEDS))


def test_the_flows_come_back_in_pixels_with_their_gradients():
    network, clip = Doubting(), clips(3)
    step = fr.SelfSupervised(network, loss={"units": "pwcnet"}, return_flows=True)
    report, (flows, backward, extras) = step(clip)
    own = network(clip)
    assert isinstance(report, fr.LossReport)
    assert_same(flows, [20 * own.flows[0], 10 * own.flows[1]])
    assert_same(backward[0][0], 20 * network(clip[:1, :, [1, 0]]).flows[0][0])
    (forward_map,), (backward_map,) = extras["uncertainty"]
    assert_same(forward_map, own.extras["uncertainty"])
    assert_same(backward_map[0], network(clip[:1, :, [1, 0]]).extras["uncertainty"][0])
    assert flows[0].requires_grad and forward_map.requires_grad


def test_a_term_reads_the_networks_maps_of_both_directions():
    network, clip, term = Doubting(), clips(3), Reads("uncertainty")
    fr.SelfSupervised(network, loss=fr.UnsupervisedLoss({"own": term})).eval()(clip)
    assert len(network.calls) == 2  # the reversed run gives the backward flows and their maps
    reverse = torch.stack((clip[:, :, 1:], clip[:, :, :-1]), 3).transpose(1, 2).flatten(0, 1)
    assert_same(term.seen[0, False], network(clip).extras["uncertainty"])
    assert_same(term.seen[0, True], network(reverse).extras["uncertainty"])


def test_a_map_that_no_term_reads_gets_zeros():
    network = Doubting()
    fr.SelfSupervised(network)(clips()).mean().backward()
    assert not network.head.weight.grad.any()


def likelihood(alpha, flow, label, mask):
    distance = (flow - label).abs().sum(1, keepdim=True).detach()
    return ((math.sqrt(2) * (-alpha / 2).exp() * distance + alpha / 2) * mask).sum() / mask.sum()


def test_uncertainty_is_the_likelihood_of_the_students_error_in_both_directions():
    network, clip, mask = Doubting(), clips(), patchy(2)
    step = uncertain("uflow-sintel", network, teacher={"trust": "consistency"})
    found = step(clip, mask=mask).terms["doubt"].mean()
    harder, expected = network.calls[4][0], 0
    teachers = [network(frames).flows[0] for frames in (clip, clip.flip(2))]
    for side, frames in enumerate((harder, harder.flip(2))):
        (flow, _), _, extras = network(frames)
        visible = fr.visibility(teachers[side], teachers[1 - side], method="consistency")
        trusted = zoomed((visible & mask[:, :, side]).double())
        label = zoomed_flow(teachers[side])
        expected += 0.5 * likelihood(extras["uncertainty"], flow, label, trusted) / 2
    assert_same(found, expected)
    weights = [network.head.weight, network.layer.weight]
    slopes = torch.autograd.grad(found, weights, allow_unused=True)
    assert_same(slopes[0], torch.autograd.grad(expected, weights[0])[0])
    assert slopes[1] is None


def test_uncertainty_takes_the_painted_shapes_as_labels_too():
    network, clip, made = Doubting(), clips(), []

    def note(*arguments, harder=self_supervised.make_harder):
        made.extend(harder(*arguments))
        return made

    with mock.patch.object(self_supervised, "make_harder", note):
        found = uncertain(network=network)(clip).summary()["doubt"]
    (frames, transform), (forward, backward) = (
        made,
        (network(c)[0][0] for c in (clip, clip.flip(2))),
    )
    trusted = transform.mask(fr.visibility(forward, backward, method="consistency").double())
    (flow, _), _, extras = network(frames)
    label = transform.flow(forward)
    assert_same(found, 0.5 * likelihood(extras["uncertainty"], flow, label, trusted))


def test_uncertainty_waits_for_the_teacher():
    step = uncertain()
    report = step(clips(), 0)
    report.mean().backward()
    assert report.summary()["doubt"] == 0 and not step.network.head.weight.grad.any()
    assert step.eval()(clips()).summary()["doubt"] == 0


def test_uncertainty_rises_with_the_teachers_ramp_whatever_the_type_of_the_step():
    step = uncertain(teacher={"ramp": (100, 200)})
    whole = step(clips(), seeds=SEEDS).summary()["doubt"]
    for number, share in ((50, 0), (125, 0.25)):
        for given in (number, torch.tensor(number)):
            assert_same(step(clips(), given, seeds=SEEDS).summary()["doubt"], share * whole)


def test_uncertainty_says_what_it_lacks():
    clip, flows = clips(), [torch.zeros(3, 2, 32, 40, dtype=torch.float64)]
    with pytest.raises(ValueError, match="needs a teacher's label"):
        uncertain().loss(clip, flows, extras={"uncertainty": flows[0][:, :1]})
    for options in ({"recipe": "deepethogram"}, {"teacher": {"weight": 0}}):
        with pytest.raises(ValueError, match="needs a teacher's label"):
            uncertain(**options)
    with pytest.raises(KeyError, match=r"Prediction\(flows, extras=\{'uncertainty'"):
        uncertain(network=Network())(clip, 0)  # long before the term's first step
    network = Doubting()
    network.head = nn.Conv2d(6, 2, 1).double()
    with pytest.raises(ValueError, match="one channel"):
        uncertain(network=network)(clip)


def everything():
    terms = {"doubt": objective.Uncertainty(), "least": objective.Minimum(decay=1)}
    teacher = AveragedModel(other_than(Doubting()))
    loss = {"terms": terms | {"own": Reads("uncertainty")}}
    return fr.SelfSupervised(Doubting(), loss=loss, teacher_network=teacher, return_flows=True)


def trained(model, step, rows=slice(None), distributed=False):
    model.zero_grad()
    report, prediction = model(clips(3)[rows], step, seeds=SEEDS[rows], mask=patchy(3)[rows])
    flow = prediction.flows[0]
    report += {"size": fr.photometric_loss(flow, 0 * flow, reduction="batch")}
    report.mean(distributed).backward()
    slopes = [weight.grad.clone() for weight in model.parameters() if weight.requires_grad]
    return report.summary(distributed), slopes, prediction


@pytest.mark.parametrize("step", [0, 2000])
def test_data_parallel_gives_the_report_and_the_flows_of_the_whole_batch(step):
    expected = trained(everything(), step)
    with cpu_data_parallel(2):
        assert_same(trained(nn.DataParallel(everything()), step), expected)


def _check_one_process(rank):
    for build in (everything, lambda: fr.SelfSupervised(Doubting(), return_flows=True)):
        parallel = nn.parallel.DistributedDataParallel(build())
        for step, split in ((0, 2), (2000, 2), (2000, 3)):
            rows = (slice(split), slice(split, None))[rank]
            assert_same(trained(parallel, step, rows, True)[:2], trained(build(), step)[:2])


def test_two_processes_give_the_loss_and_the_gradients_of_one(tmp_path):
    in_two_processes(_check_one_process, tmp_path)


class InUnits(Network):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def forward(self, clip):
        return [from_pixels(flow, (32, 40), self.units) for flow in super().forward(clip)]


@pytest.mark.parametrize("units", [2.5, 1, "normalized"])
@pytest.mark.parametrize("recipe", ["default", "smurf-sintel"])
def test_the_units_of_a_network_do_not_change_its_step(recipe, units):
    found = []
    for network, loss in ((Network(), {}), (InUnits(units), {"units": units})):
        step = fr.SelfSupervised(network, recipe, loss=loss, return_flows=True)
        report, prediction = step(clips(), seeds=SEEDS, known=patchy(2))
        slope = torch.autograd.grad(report.mean(), network.layer.weight)
        found.append((report.summary(), prediction, slope))
    torch.testing.assert_close(*found, rtol=1e-7, atol=1e-10)
