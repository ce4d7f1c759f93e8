"""The CPU kernels of the other of x86-64 and aarch64, under qemu, against their twins."""

import os
import shlex
import subprocess
from unittest import mock

import pytest
import torch

from flowrecon._kernels.filters import KINDS
from flowrecon._native import loader
from tests import test_filters
from tests.ops.cases import CASES, assert_matches_twin
from tests.ops.test_twins import SEEDS
from tests.portability.remote import RemoteLibrary


@pytest.fixture
def library():
    command = shlex.split(os.environ["FLOWRECON_SERVER"])  # `make cross` sets it
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        remote = RemoteLibrary(process)
        with mock.patch.dict(loader.loaded, cpu=remote):
            yield remote


@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_its_twin_on_the_other_architecture(library, name):
    for seed in range(SEEDS):
        assert_matches_twin(name, seed, torch.device("cpu"))
    assert library.launches >= SEEDS


@pytest.mark.parametrize("kind", KINDS)
def test_filter_matches_its_twin_on_the_other_architecture(library, kind):
    test_filters.test_any_size_step_and_layout_matches_the_twin("cpu", kind)
    assert library.launches
