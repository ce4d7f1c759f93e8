import math

import pytest
import torch
from torch.testing import assert_close

from flowrecon.color import flow_to_rgb


def colors(*vectors, **options):
    flow = torch.tensor(vectors, dtype=torch.float32).T[:, None]
    return flow_to_rgb(flow, **options)[:, 0].T * 255


# Entries of Middlebury's table of 55 colours, which spans one turn in 54 steps.
@pytest.mark.parametrize(
    ("position", "rgb"),
    [
        (0, (255, 0, 0)),
        (1, (255, 17, 0)),
        (13.5, (255, 229.5, 0)),
        (15, (255, 255, 0)),
        (16, (213, 255, 0)),
        (21, (0, 255, 0)),
        (25, (0, 255, 255)),
        (27, (0, 209, 255)),
        (36, (0, 0, 255)),
        (40.5, (88, 0, 255)),
        (49, (255, 0, 255)),
        (53.9999, (255, 0, 43)),
    ],
)
def test_directions_have_middleburys_colours(position, rgb):
    angle = 2 * math.pi * position / 54
    result = colors((7 * math.cos(angle), 7 * math.sin(angle)))[0]
    assert result.tolist() == pytest.approx(rgb, abs=0.01)


def test_length_saturates_up_to_max_flow_and_darkens_past_it():
    result = colors((0, 0), (1, 0), (4, 0), (4, -0.0), (5, 0), max_flow=4)
    expected = [[255, 255, 255], [255, 191.25, 191.25], [255, 0, 0], [255, 0, 0], [191.25, 0, 0]]
    assert_close(result, torch.tensor(expected))


def test_unknown_vectors_are_black_and_do_not_set_the_scale():
    valid = torch.tensor([[[True, True, True, False, True]]])
    result = colors((math.nan, 0), (0, -math.inf), (1e9, 0), (50, 0), (2, 0), valid=valid)
    assert result.tolist() == [[0, 0, 0]] * 4 + [[255, 0, 0]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_batch_shares_one_scale(dtype):
    flow = torch.tensor([[256, 0], [512, 0]], dtype=dtype).view(2, 2, 1, 1)
    assert_close(flow_to_rgb(flow).flatten(1), torch.tensor([[1, 0.5, 0.5], [1, 0, 0]]))


@pytest.mark.parametrize("max_flow", [None, 0, 1])
def test_a_still_scene_is_white(max_flow):
    assert torch.equal(flow_to_rgb(torch.zeros(2, 3, 5), max_flow=max_flow), torch.ones(3, 3, 5))


@pytest.mark.parametrize("max_flow", [None, 0, 1.5])
def test_colours_stay_in_range(max_flow):
    torch.manual_seed(0)
    picture = flow_to_rgb(torch.randn(3, 2, 50, 70), max_flow=max_flow)
    assert picture.min() >= 0 and picture.max() <= 1


def test_it_works_on_another_device_and_on_an_empty_batch():
    picture = flow_to_rgb(torch.zeros(4, 2, 3, 5, device="meta"))
    assert picture.is_meta and picture.shape == (4, 3, 3, 5)
    assert flow_to_rgb(torch.zeros(0, 2, 3, 5)).shape == (0, 3, 3, 5)


def test_a_wrong_call_names_the_argument():
    with pytest.raises(ValueError, match=r"flow must have shape \(2, H, W\)"):
        flow_to_rgb(torch.zeros(3, 5, 2))
    with pytest.raises(ValueError, match="max_flow"):
        flow_to_rgb(torch.zeros(2, 3, 5), max_flow=-1)
