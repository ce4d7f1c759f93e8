"""Unknown pixels take no part in a flow, and every channel of a frame does."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import flowrecon as fr
from flowrecon.models import estimate_flow
from tests.data import real_file
from tests.test_fit import error, shifted

HEIGHT, WIDTH = 64, 80
Y, X = torch.meshgrid(torch.arange(HEIGHT), torch.arange(WIDTH), indexing="ij")
RADIUS = torch.hypot(Y - 32.0, X - 40.0)
# What is unknown in the first frame, and in the second.
GAPS = {
    "moving borders": ((X < 9) | (Y > 57), (X > 69) | (Y < 5)),
    "a round field of view": (RADIUS > 28, RADIUS > 28),
    "a hole": (RADIUS < 10, RADIUS < 10),
    "a corner of the second": (RADIUS < 0, X + Y < 36),
}


def with_gaps(frames, gaps):
    return [frame.masked_fill(gap, torch.nan) for frame, gap in zip(frames, gaps, strict=True)]


def near(gaps):
    """The known pixels of the first frame within 3 px of either frame's gap."""
    reach = functional.max_pool2d((gaps[0] | gaps[1])[None].float(), 7, 1, 3)[0]
    return (reach > 0) & ~gaps[0]


class Matcher(nn.Module):
    """A network without weights: the best whole shift in each window. A still edge misleads it."""

    channels = 3

    def forward(self, clip):
        first, second = clip.unbind(2)
        costs = fr.correlation(first, second, radius=4) * 2
        costs = costs - fr.correlation(torch.ones_like(first), second.square(), radius=4)
        best = functional.avg_pool2d(costs, 7, 1, 3).argmax(1)
        return torch.stack((best % 9 - 4, best // 9 - 4), 1).float()


@pytest.mark.parametrize("name", GAPS)
@pytest.mark.parametrize("refines", [False, True])
def test_a_fit_is_right_up_to_a_gap(name, refines):
    gaps, initial = GAPS[name], None
    first, second = with_gaps([900 * x - 40 for x in shifted(4, -2, HEIGHT, WIDTH, 1)], gaps)
    if refines:
        initial = torch.tensor([4.0, -2]).view(2, 1, 1) + 0 * first
    flow = fr.fit_flow(first, second, initial=initial)
    assert torch.equal(flow.isnan(), gaps[0].expand(2, -1, -1))
    assert error(flow, 4, -2)[near(gaps)].mean() < 0.06


def test_dead_pixels_all_over_the_frames_leave_the_rest_its_flow():
    gaps = torch.rand(2, HEIGHT, WIDTH) < 0.2
    flow = fr.fit_flow(*with_gaps(shifted(4, -2, HEIGHT, WIDTH), gaps))
    assert error(flow, 4, -2)[~gaps[0]].mean() < 0.12


@pytest.mark.parametrize("motion", ["auto", "objects", "smooth"])
@pytest.mark.parametrize("gap", [Y % 2 == 0, X % 2 == 1, (X + Y) % 2 == 0], ids=list("yxc"))
def test_frames_of_which_every_other_line_is_unknown_keep_their_motion(gap, motion):
    first, second = with_gaps(shifted(4, -2, HEIGHT, WIDTH, 1), (gap, gap))
    flow = fr.fit_flow(first, second, motion=motion)
    assert error(flow, 4, -2)[~gap].mean() < 0.1
    assert fr.flow_uncertainty(first, second, flow).nanmean() < 0.1


def test_a_border_that_moves_is_no_motion_of_a_still_scene():
    scene = shifted(0, 0, HEIGHT, WIDTH, 1)[0]
    frames = scene + 0.01 * torch.randn(2, 1, HEIGHT, WIDTH)
    assert not fr.fit_flow(*with_gaps(frames, (X < 10, X < 14)))[:, :, 10:].any()


@pytest.mark.parametrize("name", [name for name in GAPS if name != "moving borders"])
def test_a_networks_flow_is_right_up_to_a_gap(name):
    gaps = GAPS[name]
    flow = estimate_flow(Matcher(), *with_gaps(shifted(2, -1, HEIGHT, WIDTH), gaps))
    assert torch.equal(flow.isnan(), gaps[0].expand(2, -1, -1))
    # At the frame's own edge it is wrong with or without gaps.
    inner = near(gaps) & (X > 14) & (X < 64) & (Y > 10) & (Y < 52)
    assert error(flow, 2, -1)[inner].mean() < 0.1


def test_to_a_trained_network_an_unknown_border_is_the_frames_edge():
    network = fr.models.RAFT.from_published(real_file("weights/raft-small.pth"), iterations=6)
    frames, gaps = shifted(3, 1, HEIGHT, WIDTH), GAPS["moving borders"]
    flow = estimate_flow(network, *with_gaps(frames, gaps))
    both = ..., slice(5, 58), slice(9, 70)
    expected = estimate_flow(network, *(frame[both] for frame in frames))
    torch.testing.assert_close(flow[both], expected)
    # What only the first frame knows continues that flow.
    assert error(flow, 3, 1)[~gaps[0] & gaps[1]].mean() < 2 * error(expected, 3, 1).mean()


ESTIMATORS = {"fit": fr.fit_flow, "network": lambda *frames: estimate_flow(Matcher(), *frames)}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_wholly_unknown_frame_gives_unknown_flow_and_leaves_its_batch_alone(name):
    first, second = (frame.repeat(4, 1, 1, 1) for frame in shifted(2, 1, 20, 24))
    first[0], second[1], first[2, 1, 5, 6] = torch.nan, torch.nan, torch.nan
    flows = ESTIMATORS[name](first, second)
    assert flows[:2].isnan().all()
    assert flows[2].isnan().nonzero().tolist() == [[0, 5, 6], [1, 5, 6]]
    assert torch.equal(flows[3], ESTIMATORS[name](first[3], second[3]))


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (5, 3), (17, 2)])
def test_tiny_frames_and_gaps_that_do_not_overlap_give_a_finite_flow(name, size):
    first, second = torch.rand(2, 1, *size)
    first[..., 1::2], second[..., ::2] = torch.nan, torch.nan
    expected = first.isnan() | second.isnan().all()
    assert torch.equal(~ESTIMATORS[name](first, second).isfinite(), expected.expand(2, -1, -1))


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("channels", [2, 4, 7])
def test_a_dim_stain_counts_beside_a_bright_one_and_an_empty_one(name, channels):
    """Each stain marks one half of the frame, and the other channels hold only noise."""
    left = torch.stack(shifted(2, 0, HEIGHT, WIDTH, 1)) * (X < 40)
    right = torch.stack(shifted(-1, 2, HEIGHT, WIDTH, 1)) * (X >= 40)
    empty = 0.01 * torch.randn(2, channels - 2, HEIGHT, WIDTH)
    flow = ESTIMATORS[name](*torch.cat((0.9 * left, empty, 0.002 * right + 0.1), 1))
    assert error(flow, 2, 0)[6:-6, 6:30].mean() < 0.1
    assert error(flow, -1, 2)[6:-6, 50:-6].mean() < 0.1
