"""The kernel and the selection behind the table's numbers."""

import numpy as np
import pytest
import torch

import flowrecon as fr
from flowrecon.motion.outputs.measures import _mean_of_fastest, per_pixel


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 5, 7), (1, 2, 9, 16), (2, 1, 34, 41)])
def test_it_matches_its_twin_also_around_unknown_pixels(kernel_device, shape):
    first, second = torch.rand(2, *shape)
    flow = 3 * torch.randn(shape[0], 2, *shape[2:])
    for maps in (first, second, flow):
        maps[torch.rand_like(maps) < 0.02] = torch.nan
    with fr.use_backend("reference"):
        expected = per_pixel(first, second, flow)
    found = per_pixel(*(x.to(kernel_device) for x in (first, second, flow)))
    torch.testing.assert_close(found.cpu(), expected, equal_nan=True)


def test_a_shift_by_whole_pixels_compares_the_frames_overlap(exact_device):
    first, second = torch.rand(2, 1, 3, 9, 37)
    flow = torch.tensor([3.0, -4.0]).view(1, 2, 1, 1).expand(1, 2, 9, 37)
    expected = torch.zeros(1, 3, 9, 37)
    expected[:, 0], expected[:, 2, 4:, :-3] = 5, 3
    expected[:, 1, 4:, :-3] = (second[..., :-4, 3:] - first[..., 4:, :-3]).abs().sum(1)
    found = per_pixel(*(x.to(exact_device) for x in (first, second, flow)))
    torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize("kind", ["spread", "mostly still", "fast where it is sampled"])
def test_the_top_speed_is_the_mean_of_the_fastest_hundredth(kind):
    speeds = torch.rand(20_000).numpy()
    if kind == "mostly still":
        speeds[150:] = 0
    if kind == "fast where it is sampled":
        speeds[::61] += 1
    assert _mean_of_fastest(speeds) == pytest.approx(np.sort(speeds)[-200:].mean(), rel=1e-6)
