import pytest
import torch
from torch import nn

from flowrecon import resample2d
from flowrecon.alignment import CoordinateMap, coordinate_map, crop_aligned


def test_cropping_undoes_padding_and_passes_the_gradient():
    image, pad = torch.rand(2, 3, 5, 7, requires_grad=True), nn.ReflectionPad2d((1, 4, 3, 0))
    cropped = crop_aligned(pad(image), coordinate_map(pad, image), image.shape[-2:])
    assert torch.equal(cropped, image)
    assert torch.equal(torch.autograd.grad(cropped.sum(), image)[0], torch.ones_like(image))


def test_cropping_compiles_without_a_graph_break():
    found, tensor = CoordinateMap((1.0, 1.0), (1.0, 2.0)), torch.rand(1, 1, 8, 8)
    crop = torch.compile(lambda x: crop_aligned(x, found, (4, 5)), fullgraph=True, backend="eager")
    assert torch.equal(crop(tensor), tensor[..., 1:5, 2:7])


@pytest.mark.parametrize(
    ("found", "error", "message"),
    [
        (CoordinateMap((1, 0.5), (0, 0)), ValueError, "scale"),
        (CoordinateMap((1, 1), (0.5, 0)), ValueError, "whole offsets"),
        (CoordinateMap((1, 1), (0, float("nan"))), ValueError, "whole offsets"),
        (CoordinateMap((1, 1), (0, -1)), ValueError, "must cover"),
        (CoordinateMap((1, 1), (5, 0)), ValueError, "must cover"),
        (CoordinateMap(1, 0), TypeError, "pair"),
        ([CoordinateMap((1, 1), (0, 0))], TypeError, "one CoordinateMap"),
    ],
)
def test_a_crop_that_cannot_align_is_refused(found, error, message):
    with pytest.raises(error, match=message):
        crop_aligned(torch.zeros(1, 1, 8, 8), found, (4, 4))


def test_offset_xy_is_the_offset_of_a_warp():
    output, map = torch.rand(1, 1, 9, 12), CoordinateMap((1, 1), (2, 5))
    warped = resample2d(output, torch.zeros(1, 2, 4, 6), offset=torch.tensor([map.offset_xy]))
    assert torch.equal(warped, crop_aligned(output, map, (4, 6)))
