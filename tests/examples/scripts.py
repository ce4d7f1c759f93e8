"""Runs the examples as their users do, but in this process."""

import importlib

import pytest
from click.testing import CliRunner

from tests.data import ROOT

EXAMPLES = ROOT / "examples"


def load(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module(name)


def run(name, *args, fails=False):
    """What the script prints."""
    result = CliRunner().invoke(load(name).main, list(map(str, args)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output
