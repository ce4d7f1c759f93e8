"""The filters of fit_flow, against their definitions one pixel at a time."""

import itertools
import math

import numpy as np
import pytest
import torch

import flowrecon as fr
from flowrecon import backend
from flowrecon._kernels.filters import FILTER, KINDS, Filter
from flowrecon.fit import filters
from tests.helpers import assert_near

# Wider than two vectors and a GPU's tile, and no multiple of either.
HEIGHT, WIDTH = 5, 37


def draw(device, *channels, size=(HEIGHT, WIDTH)):
    return [torch.rand(2, count, *size, device=device) for count in channels]


def each_pixel(define, *fields):
    """Calls ``define`` with a reader for each field: ``read(dy, dx)`` gives all channels."""
    arrays = [field.cpu().double().numpy() for field in fields]
    batch, _, height, width = arrays[0].shape

    def reader(array, n, y, x):
        return lambda dy=0, dx=0: array[
            n, :, min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)
        ]

    places = itertools.product(range(batch), range(height), range(width))
    values = np.array([define(*(reader(a, *place) for a in arrays)) for place in places])
    return torch.from_numpy(values).view(batch, height, width, -1).permute(0, 3, 1, 2)


def likeness(image, dy, dx, falloff):
    return math.exp(-falloff * np.abs(image() - image(dy, dx)).mean())


@pytest.mark.parametrize("radius", [0, 1, 3])
def test_box_mean(exact_device, radius):
    (field,) = draw(exact_device, 2)
    square = list(itertools.product(range(-radius, radius + 1), repeat=2))
    expected = each_pixel(lambda field: np.mean([field(*at) for at in square], 0), field)
    assert_near(filters.box_mean(field, radius), expected, 1e-6)


@pytest.mark.parametrize("step", [(2, 0), (0, 2), (1, 3)])
def test_the_line_median_is_where_half_of_the_weight_is_passed(exact_device, step):
    def define(field, image, trust):
        line = [(k * step[0], k * step[1]) for k in range(-3, 4)]
        weights = np.array([trust(*at)[0] * likeness(image, *at, 4.0) for at in line])
        medians = []
        for values in np.array([field(*at) for at in line]).T:
            order = values.argsort()
            passed = weights[order].cumsum() >= weights.sum() / 2
            medians.append(values[order][passed][0])
        return medians

    fields = draw(exact_device, 2, 3, 1)
    assert_near(filters.line_median(*fields, step, 4.0), each_pixel(define, *fields), 0)


@pytest.mark.parametrize("distance", [1, 16, 64])
def test_add_alike(exact_device, distance):
    around = [(0, distance), (0, -distance), (distance, 0), (-distance, 0)]

    def define(field, image):
        return field() + 0.3 * sum(field(*at) * likeness(image, *at, 4.0) for at in around)

    fields = draw(exact_device, 3, 2)
    assert_near(filters.add_alike(*fields, distance, 4.0, 0.3), each_pixel(define, *fields), 1e-6)


@pytest.mark.parametrize(("dy", "dx"), [(2, 0), (0, 8)])
def test_add_linked(exact_device, dy, dx):
    def define(field, links):
        return field() + links()[0] * field(dy, dx) + links()[1] * field(-dy, -dx)

    fields = draw(exact_device, 3, 2)
    assert_near(filters.add_linked(*fields, (dy, dx)), each_pixel(define, *fields), 1e-6)


def test_an_offer_wins_only_if_it_is_cheaper_by_more_than_the_margin(exact_device):
    field, other = draw(exact_device, 2, 2, size=(1, 4))
    cost = torch.ones(2, 1, 1, 4, device=exact_device)
    offer = torch.tensor([0.5, 0.75, 2, math.nan], device=exact_device).expand_as(cost)
    kept, least = filters.keep_cheaper(field, cost, other, offer, 0.25)
    assert torch.equal(kept, torch.cat((other[..., :1], field[..., 1:]), 3))
    assert least.flatten().tolist() == [0.75, 1, 1, 1] * 2


def test_a_mismatch_fades_as_a_warped_white_frame_does(exact_device):
    target, warped, flow, cost = draw(exact_device, 3, 3, 2, 1)
    flow = 8 * flow - 4
    inside = fr.resample2d(torch.ones_like(cost), flow, padding="zeros")
    within = cost + (2 * (target - warped).abs().mean(1, keepdim=True)).clamp_max(0.7)
    expected = inside * within + (1 - inside) * 3
    assert_near(filters.mismatch(target, warped, flow, cost, 2, 0.7, 3), expected, 1e-5)


def test_the_moments_lead_where_torchs_adam_goes(exact_device):
    mean, square, ours, theirs = torch.zeros(4, 2, 2, HEIGHT, WIDTH, device=exact_device)
    theirs = theirs.clone().requires_grad_()
    adam = torch.optim.Adam([theirs], lr=1, betas=(0.5, 0.9), eps=0, foreach=False)
    for step in range(1, 4):
        theirs.grad = (torch.rand_like(ours) + 1) * torch.randn_like(ours).sign()
        adam.step()
        shares = 0.5 / (1 - 0.5**step), 0.1 / (1 - 0.9**step)
        direction, mean, square = filters.adam_moments(theirs.grad, mean, square, *shares)
        ours = ours - direction
    assert_near(ours, theirs.detach(), 1e-5)


def test_no_gradient_gives_no_direction(exact_device):
    zeros = torch.zeros(1, 2, HEIGHT, WIDTH, device=exact_device)
    assert torch.equal(filters.adam_moments(zeros, zeros, zeros, 0.5, 1.0)[0], zeros)


def arguments(kind, device, size=(HEIGHT, WIDTH), step=(1, 2)):
    fields = draw(device, *(count if count > 0 else 3 for count in KINDS[kind].inputs), size=size)
    return fields, kind, list(step), [0.7, 0.4, 0.2][: KINDS[kind].reals]


@pytest.mark.parametrize("kind", KINDS)
def test_any_size_step_and_layout_matches_the_twin(kernel_device, kind):
    sizes = [(1, 1), (9, 1), (1, 15), (2, 16), (3, 17), (10, 32), (2, 67)]
    for size, step in itertools.product(sizes, [(0, 0), (1, 1), (4, 5), (0, 16)]):
        fields, *rest = arguments(kind, kernel_device, size, step)
        fields[-1] = fields[-1].mT.contiguous().mT
        torch.testing.assert_close(backend.run(FILTER, fields, *rest), Filter(fields, *rest).twin())


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_that_threads_share_matches_the_twin(kernel_device, kind):
    fields, *rest = arguments(kind, kernel_device, (70, 150))
    if kind == "weighted_median":  # weights that rounding cannot tip
        fields[1:] = map(torch.ones_like, fields[1:])
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = backend.run(FILTER, fields, *rest)
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(found, Filter(fields, *rest).twin())


def test_a_median_without_usable_weights_keeps_the_pixel(exact_device):
    field, image, trust = draw(exact_device, 2, 3, 1)
    assert torch.equal(filters.line_median(field, image, trust * math.nan, (0, 1), 1), field)


def test_a_field_that_needs_a_gradient_gets_it(exact_device):
    (field,) = draw(exact_device, 2)
    filters.box_mean(field.requires_grad_(), 1).sum().backward()
    assert_near(field.grad, torch.ones_like(field), 1e-6)


@pytest.mark.parametrize("step", [(0, -8), (-1, 0), (0, 257)])
def test_a_step_beyond_the_kernels_reach_is_refused(step):
    with pytest.raises(ValueError, match="each step"):
        filters.add_linked(*draw("cpu", 3, 2), step)


@pytest.mark.parametrize("kind", KINDS)
def test_the_op_is_registered_as_torch_expects(kind):
    torch.library.opcheck(torch.ops.flowrecon._filter, arguments(kind, "cpu"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields[:3], "takes 4 fields"),
        (lambda fields: [*fields[:3], fields[0]], "each field"),
        (lambda fields: [*fields[:2], fields[1], fields[3]], "each field"),
        (lambda fields: [*fields[:3], fields[3][..., 1:]], "each field"),
        (lambda fields: [field.double() for field in fields], "float32"),
    ],
)
def test_fields_that_a_kernel_would_misread_are_refused(change, message):
    fields, *rest = arguments("keep_cheaper", "cpu")
    with pytest.raises(ValueError, match=message):
        torch.ops.flowrecon._filter(change(fields), *rest)
