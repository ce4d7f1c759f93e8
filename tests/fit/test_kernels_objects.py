"""The ops of the objects model: each against its twin, and against what mathematics expects."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon._kernels.objects.align import ALIGN
from flowrecon._kernels.objects.describe import DESCRIBE, EDGES
from flowrecon._kernels.objects.fill import FILL
from flowrecon._kernels.objects.grey import GREY
from flowrecon._kernels.objects.match import MATCH
from flowrecon._kernels.objects.median import MEDIAN
from flowrecon._kernels.objects.nearby import NEARBY
from flowrecon._kernels.objects.planes import PLANES
from flowrecon._kernels.objects.refine import REFINE
from flowrecon._kernels.objects.search import SEARCH
from flowrecon._kernels.objects.trust import TRUST
from flowrecon.backend import run
from tests.helpers import assert_near

WEIGHTS = [2.0, 0.6, 0.05]
# Below, at and past a vector and a GPU's tile.
SIZES = [(1, 1), (9, 1), (1, 15), (2, 16), (3, 17), (10, 3), (19, 67)]


def arguments(name, device, size, lacks=False):
    """Random ones. With ``lacks``, without what is optional, and with the forward flow alone."""

    def draw(channels, count=2):
        return torch.rand(count, channels, *size).to(device)

    def moves(count):
        """Whole rows move alike, so that a vector of pixels meets every way of reading."""
        flow = 6 * draw(2, count) - 3
        flow[:, :, ::2] = 0.3 + 0.1 * flow[:, :, ::2]
        return flow

    count = 1 if lacks else 2
    images, grey, flow, both = 0.2 * draw(1 if lacks else 3), draw(1), moves(count), moves(2)
    features = DESCRIBE.call(draw(8)).twin()
    usable, visible = (None if lacks else (draw(1) > 0.1).float() for _ in range(2))
    other, back = (None, 0.3 * moves(1)[..., ::2, ::2]) if lacks else (moves(2), None)
    rules = [3, 1] if lacks else [0, 20, 2], 0.5, 0.02, 3.0, 2.0, 0.01, 0.02
    solver = 1 + lacks, 11 - 8 * lacks, 2.0, 9.0, 0.2, 0.1, 0.3, 1.0, 0.95, 1.0
    return {
        "grey": (GREY, images, 0.25 * lacks),
        "edges": (EDGES, grey),
        "describe": (DESCRIBE, draw(8)),
        "match": (MATCH, images, features, usable, 1 + lacks, 2.0),
        "align": (ALIGN, features, usable, flow),
        "trust": (TRUST, images, features, usable, 0.2 * both, WEIGHTS, 0.4),
        "planes": (PLANES, images, both, draw(1), other, 16, 9.0, 30.0),
        "census search": (SEARCH, images, grey, usable, flow, other, WEIGHTS, *rules),
        "descriptor search": (SEARCH, images, features, usable, flow, other, WEIGHTS, *rules),
        "nearby": (NEARBY, grey, flow, 3, 0.25, 0.7),
        "median": (MEDIAN, images, flow, visible, 2, lacks, 9.0),
        "fill": (FILL, images, grey, usable, flow, back, None, WEIGHTS, 8, 0.5, 2.0),
        "given fill": (FILL, images, grey, usable, flow, back, 2 * flow, WEIGHTS, 8, 0.5, 2.0),
        "refine": (REFINE, images, 0.3 * grey, usable, flow, visible, *solver),
    }[name]


NAMES = ["grey", "edges", "describe", "match", "align", "trust", "planes", "nearby", "median"]
NAMES += ["census search", "descriptor search", "fill", "given fill", "refine"]
# Rounding may tip one of these choices, which then spoils the pixels around it.
CHOOSING = "match", "census search", "descriptor search", "nearby", "median"


def listed(result):
    return result if isinstance(result, list) else [result]


@pytest.mark.parametrize("name", NAMES)
def test_any_size_matches_the_twin(kernel_device, name):
    wrong = pixels = 0
    for size, lacks in itertools.product(SIZES, (False, True)):
        op, *args = arguments(name, kernel_device, size, lacks)
        args[0] = args[0].mT.contiguous().mT
        for ours, twin in zip(listed(run(op, *args)), listed(op.call(*args).twin()), strict=True):
            assert ours.shape == twin.shape
            wrong += (~torch.isclose(ours, twin, 1e-4, 1e-3 if name == "planes" else 2e-4)).sum()
            pixels += ours.numel()
    assert wrong <= (0.002 * pixels if name in CHOOSING else 0)


@pytest.mark.parametrize("name", NAMES)
def test_threads_and_batches_change_no_bit(kernel_device, name):
    op, *args = arguments(name, kernel_device, (40, 41) if name == "match" else (150, 70))
    doubled = [x.repeat_interleave(2, 0) if torch.is_tensor(x) else x for x in args]
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = listed(run(op, *args))
        torch.set_num_threads(7)
        shared = listed(run(op, *doubled))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(a, b[1::2]) for a, b in zip(alone, shared, strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_flows_that_are_not_finite_read_nothing_outside(kernel_device, name):
    op, *args = arguments(name, kernel_device, (5, 35))
    for flow in (x for x in args if torch.is_tensor(x) and x.shape[1] == 2):
        flow[0, :, 2, 3:7] = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38])
    assert listed(run(op, *args))[0][1].isfinite().any()


@pytest.mark.parametrize("name", NAMES)
def test_the_op_is_registered_as_torch_expects(name):
    op, *args = arguments(name, "cpu", (4, 9))
    torch.library.opcheck(op.registered, tuple(args), test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("name", NAMES)
def test_a_tensor_that_a_kernel_would_misread_is_refused(name):
    op, *args = arguments(name, "cpu", (4, 9))
    places = [index for index, x in enumerate(args) if torch.is_tensor(x)]
    changes = [torch.Tensor.double, lambda x: x[:0]]
    changes += [lambda x: x[..., 1:], lambda x: torch.cat((x, x[:1]))] * (len(places) > 1)
    for index, change in itertools.product(places, changes):
        with pytest.raises(ValueError, match=r"must|cannot"):
            op.registered(*args[:index], change(args[index]), *args[index + 1 :])


Y, X = torch.meshgrid(torch.arange(30.0), torch.arange(45.0), indexing="ij")


def waves(u, v, device):
    """A pair of a smooth texture that moves by exactly (u, v)."""
    kx, ky, phase = torch.randn(3, 30, 1, 1)
    frames = [
        (0.5 * (kx * (X - k * u) + ky * (Y - k * v)) + 9 * phase).sin().mean(0) for k in (0, 1)
    ]
    return (0.5 + torch.stack(frames)[:, None]).to(device)


def constant(u, v, device):
    return (
        torch.tensor([[u, v], [-u, -v]], device=device)
        .float()
        .view(2, 2, 1, 1)
        .repeat(1, 1, 30, 45)
    )


def features_of(images):
    return run(DESCRIBE, run(EDGES, functional.interpolate(images, scale_factor=2, mode="bicubic")))


def test_grey_is_the_blurred_luma(exact_device):
    images = torch.rand(2, 3, 5, 37)
    kernel = torch.tensor([0.2989, 0.587, 0.114]).view(1, 3, 1, 1) * torch.outer(
        *[torch.tensor([0.2, 0.6, 0.2])] * 2
    )
    expected = functional.conv2d(functional.pad(images, (1,) * 4, "replicate"), kernel)
    assert_near(run(GREY, images.to(exact_device), 0.2), expected, 1e-6)


def test_a_ramp_has_edges_by_the_cosine_of_their_angle(exact_device):
    edges = run(EDGES, (0.3 * X - 0.1 * Y)[None, None].to(exact_device))[0, :, 1:-1, 1:-1]
    angles = torch.arange(8) * torch.pi / 4
    assert_near(
        edges, (0.3 * angles.cos() - 0.1 * angles.sin()).relu().view(8, 1, 1).expand_as(edges), 1e-5
    )


def test_matching_finds_a_far_shift_although_the_contrast_changes(exact_device):
    images = waves(14, -9, exact_device)
    images[1] *= 0.5
    flow = run(MATCH, images, features_of(images), None, 1, 0.0)
    assert (flow[0, :, 16:-7, 7:24] == constant(14, -9, exact_device)[0, :, :1, :1]).all()


def test_aligning_halves_an_error_below_a_pixel(exact_device):
    truth = constant(2, 1, exact_device)
    flow = run(ALIGN, features_of(waves(2, 1, exact_device)), None, truth + 0.4)
    assert (flow - truth)[..., 6:-6, 6:-6].abs().mean() < 0.2


def test_only_vectors_that_return_are_trusted(exact_device):
    images, flow = waves(2, 1, exact_device), constant(2, 1, exact_device)
    flow[0, 0, :, 25:] += 3
    trust, _ = run(TRUST, images, features_of(images), None, flow, WEIGHTS, 0.4)
    assert (trust[0, 0, 3:-4, 3:22] == 1).all() and not trust[0, 0, :, 25:].any()


def test_planes_fill_a_gap_from_its_own_side_of_an_edge(exact_device):
    right = (X > 22).float()
    truth = torch.stack((0.05 * X + 9 * right, 0.03 * X - 0.04 * Y))[None].to(exact_device)
    weight = 1 - ((X - 22).abs() < 4).float().to(exact_device)[None, None]
    flow = run(
        PLANES, right[None, None].to(exact_device), truth * weight, weight, None, 32, 16.0, 450.0
    )
    assert (flow - truth).abs().max() < 0.03


@pytest.mark.parametrize("described", [False, True])
def test_a_search_spreads_the_right_vector_into_a_wrong_patch(exact_device, described):
    images, truth = waves(3, -2, exact_device), constant(3, -2, exact_device)
    flow, texture = truth.clone(), features_of(images) if described else images
    flow[..., 10:18, 15:23] = 0
    rules = [8, 2], 0.5, 0.0, 3.0, 0.0, 0.01, 0.0
    assert torch.equal(run(SEARCH, images, texture, None, flow, None, WEIGHTS, *rules), truth)


def test_a_spot_that_jumps_is_found_nearby(exact_device):
    grey = torch.zeros(2, 1, 30, 45, device=exact_device)
    grey[0, :, 10:13, 20:23] = grey[1, :, 6:9, 27:30] = 1
    flow = run(NEARBY, grey, 0 * constant(1, 1, exact_device), 8, 0.1, 0.3)
    assert torch.equal(flow[0, :, 10:13, 20:23], constant(7, -4, exact_device)[0, :, :3, :3])
    assert not flow[..., 16:, :].any()


def test_the_median_is_where_half_of_the_weight_is_passed(exact_device):
    images, flow, visible = (torch.rand(2, channels, 6, 19) for channels in (3, 2, 1))
    expected = flow.double().numpy().copy()
    for dy, dx in ((2, 0), (0, 2)):
        before, steps = expected.copy(), np.arange(-3, 4)
        for n, c, y, x in np.ndindex(*flow.shape):
            line = (y + dy * steps).clip(0, 5), (x + dx * steps).clip(0, 18)
            unlike = (images[n][:, line[0], line[1]] - images[n, :, y, x, None]).abs().mean(0)
            weights = (visible[n, 0][line].clamp_min(0.1) / (1 + 4 * unlike / 8) ** 8).numpy()
            order = before[n, c][line].argsort()
            passed = weights[order].cumsum() >= weights.sum() / 2
            expected[n, c, y, x] = before[n, c][line][order][passed][0]
    found = run(MEDIAN, *(x.to(exact_device) for x in (images, flow, visible)), 2, False, 4.0)
    assert (found.cpu() != torch.from_numpy(expected)).sum() <= 2  # a tie may go either way


def test_a_hidden_pixel_takes_the_slow_flow_of_its_own_colour(exact_device):
    """A white square slides 6 px over a black ground, and hides a strip of it."""
    images, flow = torch.zeros(2, 1, 30, 45), torch.zeros(2, 2, 30, 45)
    images[0, :, 8:20, 10:22] = images[1, :, 8:20, 16:28] = 1
    flow[:, :1] = images * torch.tensor([6, -6]).view(2, 1, 1, 1)
    wrong, hidden = flow.clone(), (images.flip(0) > images).to(exact_device)
    wrong[0, 0, 8:20, 22:28] = 6
    images, wrong = images.to(exact_device), wrong.to(exact_device)
    filled, visible = run(FILL, images, images, None, wrong, None, None, WEIGHTS, 16, 0.05, 2.0)
    assert torch.equal(visible == 0, hidden)
    assert_near(filled, flow, 1e-3)


def test_refining_reaches_a_shift_of_part_of_a_pixel(exact_device):
    images, truth = waves(1.3, -0.6, exact_device), constant(1.3, -0.6, exact_device)
    numbers = 4, 10, 4.0, 0.0, 0.03, 0.015, 0.007, 5.0, 0.99, 1.0
    flow = run(REFINE, images, images, None, truth.round(), None, *numbers)
    assert fr.epe(flow[..., 4:-4, 4:-4], truth[..., 4:-4, 4:-4]).max() < 0.05
