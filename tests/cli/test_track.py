"""``flowrecon track`` on a real recording, beside another program's tracks."""

import numpy as np
import pytest

from tests.data import real_file


@pytest.mark.filterwarnings("ignore:the frames")
def test_points_on_a_real_plate_move_as_dice_finds(run):
    """DICe correlates 27 px around each point with the first frame."""
    plate = real_file("lab/dic_plate")
    paths = sorted(plate.glob("dice/*.txt"))[:5]
    dice = np.stack([np.loadtxt(path, delimiter=",", skiprows=21) for path in paths])
    np.savetxt("points.csv", dice[0, :, :2], delimiter=",", header="x,y", comments="")
    said = run(f"track '{plate}/frames' --points points.csv -o tracks.csv --stop 6").stdout
    assert "0 of 230 points are hidden, lost or outside" in said
    found = np.loadtxt("tracks.csv", delimiter=",", skiprows=1, usecols=(3, 4)).reshape(6, -1, 2)
    misses = np.linalg.norm(found[1:] - dice[..., :2] - dice[..., 2:4], axis=2)
    assert np.median(misses, 1).max() < 0.02 and misses.max() < 0.1
