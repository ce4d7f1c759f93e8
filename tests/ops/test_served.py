"""The harness of `make cross` keeps up with the launcher. This needs no cross compiler or qemu."""

import subprocess

import torch

from tests.backends import library
from tests.data import ROOT
from tests.ops.cases import CASES, assert_matches_twin
from tests.portability.remote import served_by


def test_kernels_match_their_twins_from_another_process(tmp_path):
    server, source = tmp_path / "serve", ROOT / "tests" / "portability" / "serve.cpp"
    subprocess.run(["c++", source, "-ldl", "-o", server], check=True)
    with served_by([server, library("baseline").path]) as remote:
        for name in CASES:
            before = remote.launches
            assert_matches_twin(name, 0, torch.device("cpu"))
            assert remote.launches > before, name
