"""`--short` must leave out what is marked, and nothing else, or CI would lose tests unseen."""

from types import SimpleNamespace
from unittest import mock

import pytest

from tests import backends
from tests.short import is_long, pytest_collection_modifyitems


def item(*marks, **parameters):
    def named(name):
        return [mark.mark for mark in marks if mark.name == name]

    return SimpleNamespace(
        iter_markers=named,
        get_closest_marker=lambda name: next(iter(named(name)), None),
        **({"callspec": SimpleNamespace(params=parameters)} if parameters else {}),
    )


LONG, EVERY_LIBRARY = pytest.mark.long, pytest.mark.every_library


@pytest.mark.parametrize(
    ("test", "left_out"),
    [
        (item(), False),
        (item(device="avx2", size=[3, 4]), False),
        (item(device="emulated"), False),
        (item(device="baseline"), True),
        (item(EVERY_LIBRARY, device="baseline"), False),
        (item(LONG), True),
        (item(LONG, EVERY_LIBRARY, device="baseline"), True),
        (item(LONG("kornia", "reference"), device="kornia"), True),
        (item(LONG("kornia", "reference"), device="native"), False),
        (item(LONG("kornia")), False),
    ],
)
def test_only_long_tests_and_those_of_spare_libraries_are_left_out(test, left_out):
    assert is_long(test, ["baseline"]) == left_out


@pytest.mark.parametrize(
    ("short", "kept"),
    [(True, ["avx2", "emulated"]), (False, ["avx2", "baseline", "wide", "emulated"])],
)
def test_the_library_that_users_load_is_always_tested(monkeypatch, short, kept):
    monkeypatch.setattr(backends, "CPU", ["avx2", "baseline", "wide"])
    items = [item(device=name) for name in (*backends.CPU, "emulated")]
    pytest_collection_modifyitems(mock.Mock(getoption={"short": short}.get), items)
    assert [test.callspec.params["device"] for test in items] == kept
