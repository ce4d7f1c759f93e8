import itertools

import pytest
import torch

from flowrecon.ops.blur import local_mean
from tests.helpers import assert_near, gradcheck, rand


@pytest.mark.parametrize(
    ("size", "radius"), [((5, 19), 1), ((9, 4), 3), ((1, 1), 2), ((35, 2), 12)]
)
def test_each_pixel_gets_the_mean_of_its_windows_part_in_the_frame(exact_device, size, radius):
    image = rand(1, 2, *size, device=exact_device)
    expected = torch.empty(image.shape, dtype=image.dtype)
    for y, x in itertools.product(*map(range, size)):
        rows, columns = (slice(max(at - radius, 0), at + radius + 1) for at in (y, x))
        expected[..., y, x] = image.cpu()[..., rows, columns].mean((2, 3))
    assert_near(local_mean(image, radius), expected, 1e-14)
    gradcheck(lambda image: local_mean(image, radius), image)
