import sys

import pytest

from tests.packaging.environment import Environment


@pytest.fixture
def user(tmp_path):
    return Environment(tmp_path, sys.executable)
