"""The CPU kernels of the other of x86-64 and aarch64, under qemu, against their twins."""

import os
import shlex

import pytest
import torch

from tests.fit import test_kernels_objects as objects
from tests.ops.cases import CASES, assert_matches_twin
from tests.ops.test_twins import SEEDS
from tests.portability.remote import served_by


@pytest.fixture
def library():
    command = shlex.split(os.environ["FLOWRECON_SERVER"])  # `make cross` sets it
    with served_by(command) as remote:
        yield remote


@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_its_twin_on_the_other_architecture(library, name):
    for seed in range(SEEDS):
        assert_matches_twin(name, seed, torch.device("cpu"))
    assert library.launches >= SEEDS


@pytest.mark.parametrize("name", objects.NAMES)
def test_a_fit_op_matches_its_twin_on_the_other_architecture(library, name):
    objects.test_any_size_matches_the_twin("cpu", name)
    assert library.launches
