"""``--gap``. The frames of the folder ``a`` have the levels 0, 1, 3 and 6."""

import pytest

from tests.cli.results import motions, rows
from tests.datasets import trees

pytestmark = pytest.mark.usefixtures("quick")


def test_a_flow_has_the_number_and_the_time_of_its_first_frame(run):
    run("fit a -o flows --gap 2 --table t.csv --fps 2")
    assert motions("flows") == {"000000.flo": 3, "000001.flo": 5}
    found = [(row["frame"], float(row["time"]), float(row["u"])) for row in rows("t.csv")]
    assert found == [("0", 0, 3), ("1", 0.5, 5)]


def test_ranges_share_a_folder_and_another_gap_or_a_changed_frame_is_another_job(run, refused):
    run("fit a -o flows --gap 2 --start 1")
    run("fit a -o flows --gap 2 --stop 3")
    assert motions("flows") == {"000000.flo": 3, "000001.flo": 5}
    assert "--gap 2, not unset" in refused("fit a -o flows --resume")
    trees.frame("a/f11.png", 7)
    assert "000001.flo was made from" in refused("fit a -o flows --gap 2 --resume")


def test_a_gap_that_leaves_no_pair_is_refused(refused):
    assert "fewer than 5 frames" in refused("fit a -o flows --gap 4")
    assert "--stop must be at least 4" in refused("fit a -o flows --gap 3 --stop 3")
    assert "double frames" in refused("fit a -o flows --gap 2 --pairs double")
    assert "not for two pictures" in refused("fit a/f8.png a/f9.png -o a.flo --gap 2")
