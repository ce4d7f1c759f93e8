"""Names that the docstring examples take for granted."""

import pytest
import torch

import flowrecon

pytest_plugins = ["tests.optional"]


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(torch=torch, fr=flowrecon)
