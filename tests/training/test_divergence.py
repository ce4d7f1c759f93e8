import math

import pytest

from flowrecon.models import PWCNet, save_checkpoint
from flowrecon.models.runs.divergence import has_diverged
from flowrecon.models.runs.folder import advice_after_divergence

NEW, ON_A_BLANK_FLOOR = {"inconsistency": 0.2, "score": 4}, {"inconsistency": 0.8, "score": 4}


@pytest.mark.parametrize(
    ("row", "start", "ended", "expected"),
    [
        ({"inconsistency": 0.995, "score": 5}, NEW, False, False),
        ({"inconsistency": 0.995, "score": 5}, NEW, True, True),
        ({"inconsistency": 1, "score": 4.1}, NEW, False, True),
        ({"inconsistency": 1, "score": 3.9}, NEW, True, False),
        ({"inconsistency": 1, "score": 4.1}, ON_A_BLANK_FLOOR, True, False),
        ({"inconsistency": 1, "score": 5}, ON_A_BLANK_FLOOR, True, True),
        ({"inconsistency": 0, "score": math.nan}, NEW, False, True),
        ({"inconsistency": 0, "score": 3, "visible": 0.01}, NEW, False, True),
    ],
)
def test_what_counts_as_divergence(row, start, ended, expected):
    assert has_diverged(row, start, ended) is expected


def test_the_advice_names_sound_weights_from_before(tmp_path):
    row = {"reconstruction": 3.0, "inconsistency": 0.1, "unexplained": 0.5}
    for step in (0, 400):
        save_checkpoint(tmp_path / "best.pt", PWCNet("small"), row | {"step": step})
        assert ("best.pt itself" in advice_after_divergence(tmp_path)) == bool(step)
