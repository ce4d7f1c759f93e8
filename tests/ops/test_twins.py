"""Every kernel against its twin, over random shapes, strides, dtypes, options and wild flows."""

import os

import pytest

from tests.ops.cases import CASES, assert_matches_twin

SEEDS = int(os.environ.get("FLOWRECON_SEEDS", "60"))


@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_its_twin(kernel_device, name):
    for seed in range(SEEDS):
        assert_matches_twin(name, seed, kernel_device)
