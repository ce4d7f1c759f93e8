"""A missing sample file must not turn CI's tests on real frames into skips."""

import pytest

from tests.data import real_file


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_what_lacks_its_data_is_skipped_but_never_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(BaseException, match=r"absent\.png is not under") as raised:
        real_file("absent.png")
    assert raised.type is outcome.Exception
