"""A flow in any units gives the results of the same flow in pixels."""

import contextlib

import pytest
import torch

import flowrecon as fr
from tests.objective.paths import Brightness, composed, launches, smooth_call

pytestmark = pytest.mark.parametrize("units", [2.5, 1, "normalized"])


def from_pixels(flow, image_size, units):
    """A flow in pixels of its level, as a network of these units would emit it."""
    of_width = flow / flow.new_tensor([flow.shape[3], flow.shape[2]]).view(2, 1, 1)
    if units == "normalized":
        return 2 * of_width
    return of_width * flow.new_tensor(image_size[::-1]).view(2, 1, 1) / units


def test_the_reconstructor_undoes_a_shift_in_those_units(units):
    first = torch.rand(1, 3, 8, 20, dtype=torch.float64)
    clip = torch.stack((first, first.roll((2, 4), (2, 3))), 2)
    shift = clip.new_tensor([4, 2]).view(1, 2, 1, 1)
    flows = [shift.expand(1, 2, 8, 20), shift.expand(1, 2, 4, 10) / 2]
    flows = [from_pixels(flow, (8, 20), units) for flow in flows]
    targets, warped, _ = fr.Reconstructor(None, None, units=units)(clip, flows)
    torch.testing.assert_close(warped[0][..., :-2, :-4], first[..., :-2, :-4])
    torch.testing.assert_close(warped[1][..., :-1, :-2], targets[1][..., :-1, :-2])


@pytest.mark.parametrize("path", ["fused", "composed"])
@pytest.mark.parametrize("recipe", ["default", "unflow-kitti"])
def test_the_loss_and_its_gradient_are_those_of_pixels(recipe, units, path):
    clip, forward, backward = smooth_call((16, 24), (1, 2, 4))

    def outcome(units, *sides):
        criterion = fr.UnsupervisedLoss.from_recipe(
            recipe, units=units, terms={"own": Brightness()}
        )
        report = criterion(clip, *sides)
        return report.summary(), torch.autograd.grad(report.mean(), [*forward, *backward])

    expected = outcome("level", forward, backward)
    sides = [[from_pixels(flow, (16, 24), units) for flow in side] for side in (forward, backward)]
    with composed() if path == "composed" else contextlib.nullcontext(), launches() as names:
        found = outcome(units, *sides)
    assert ("columns" in names) == (path == "fused")
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-10)
