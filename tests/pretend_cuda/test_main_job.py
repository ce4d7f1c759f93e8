"""The main job through the CUDA kernels, with both switches on. `make pretend` runs these."""

import re
from unittest import mock

import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

import flowrecon as fr
from flowrecon._native.library import Library
from flowrecon.cli import main
from tests.gpu import training
from tests.helpers import gradients


@pytest.fixture
def launched():
    """The kinds of device on which kernels have run."""
    kinds, launch = set(), Library.launch

    def noting(library, name, inputs, *args):
        kinds.add((library.variant == "cuda", inputs[0].is_cuda))
        return launch(library, name, inputs, *args)

    with mock.patch.object(Library, "launch", noting), fr.use_backend("native"):
        yield kinds
    assert (True, True) in kinds and kinds <= {(True, True), (False, False)}


def test_the_device_has_both_faults_of_a_real_one():
    image = torch.rand(1, 4, 6, 7).contiguous(memory_format=torch.channels_last)
    weight = torch.rand(4, 4, 3, 3)
    cpu, cuda = (
        (
            functional.conv2d(image.to(device), weight.to(device)).cpu(),
            gradients(lambda x: functional.avg_pool2d(x, 3, 1, 1), image.to(device))[0].cpu(),
        )
        for device in ("cpu", "cuda")
    )
    assert 1e-5 < (cpu[0] - cuda[0]).abs().max() < 1e-2
    assert (cpu[1] - cuda[1]).abs().max() > 0.1


def test_the_demo_finds_the_flow(launched, tmp_path):
    words = ["demo", "--quick", "--device", "cuda", "-o", str(tmp_path / "demo.png")]
    output = CliRunner().invoke(main, words, catch_exceptions=False).output
    before, after = re.search(r"error: (\S+) px before, (\S+) px after", output).groups()
    assert float(after) < float(before) / 4


def test_training_follows_the_cpus(launched):
    assert training.main(quick=True)
